"""Frames as a camera driver publishes them, with the clock that they were taken by."""

from geometry_msgs.msg import TransformStamped
from rclpy.node import Node
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Int64MultiArray
from tf2_msgs.msg import TFMessage

from epivot.frame import Frame
from epivot.geometry import Pose
from epivot.recordings.pairing import Stream
from epivot_ros import messages, qos
from epivot_ros.frames import beside
from epivot_ros.image_stream import TOPICS
from epivot_ros.lockstep import Step

BASE_FRAME = "base_link"
OPTICAL_FRAME = "camera_optical_frame"


class CameraOutput:
    def __init__(
        self, node: Node, base_T_camera: Pose | None, lockstep: bool, base: str = BASE_FRAME
    ) -> None:
        """Without `base_T_camera` the camera moves on the robot: call `publish_mount` before each frame."""
        self.base, self.optical = base.lstrip("/"), beside(base, OPTICAL_FRAME)
        profile = qos.latched() if lockstep else qos.streaming(5)
        self._clock = node.create_publisher(Clock, "/clock", qos.latched())
        self._steps = node.create_publisher(Int64MultiArray, "step", qos.output(lockstep))
        self._streams = [
            (
                node.create_publisher(CameraInfo, f"{TOPICS[stream]}/camera_info", profile),
                node.create_publisher(Image, f"{TOPICS[stream]}/image", profile),
            )
            for stream in Stream
        ]
        if base_T_camera is None:
            self._mounts = node.create_publisher(TFMessage, "/tf", 100)
        else:
            self._mounts = node.create_publisher(TFMessage, "/tf_static", qos.latched())
            self.publish_mount(0, base_T_camera)

    @property
    def has_audience(self) -> bool:
        return any(images.get_subscription_count() for _, images in self._streams)

    def publish_mount(self, stamp_ns: int, base_T_camera: Pose, *others: TransformStamped) -> None:
        """The other edges go in the same message, so that no node has one without the other."""
        edge = messages.transform(stamp_ns, self.base, self.optical, base_T_camera)
        self._mounts.publish(TFMessage(transforms=[edge, *others]))

    def announce(self, step: Step) -> None:
        self._clock.publish(Clock(clock=messages.time(step.stamp_ns)))
        self._steps.publish(step.message())

    def publish(self, frame: Frame) -> None:
        self.announce(step := Step.of(frame))
        shots = ((step.colour_ns, frame.rgb), (step.depth_ns, frame.depth_m))
        for (infos, images), (stamp_ns, pixels) in zip(self._streams, shots, strict=True):
            if stamp_ns is not None and pixels is not None:
                header = messages.header(stamp_ns, self.optical)
                infos.publish(messages.camera_info(header, frame.camera))
                images.publish(messages.image(header, pixels))
