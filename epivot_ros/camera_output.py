"""Frames as a camera driver publishes them, with the clock that they were taken by."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from geometry_msgs.msg import TransformStamped
from rclpy.node import Node
from rclpy.publisher import Publisher
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header, Int64MultiArray
from tf2_msgs.msg import TFMessage

from epivot.camera import Camera
from epivot.frame import Frame
from epivot.geometry import Pose, make_pose
from epivot.recordings.pairing import AnyStream, Side, Stream
from epivot.sensors.stereo import StereoCamera
from epivot_ros import messages, qos
from epivot_ros.frames import beside
from epivot_ros.image_stream import camera_name, topic_folder
from epivot_ros.lockstep import Step

BASE_FRAME = "base_link"
OPTICAL_FRAME = "camera_optical_frame"


class CameraOutput:
    """Topics beyond the first camera's colour and depth appear with their first image."""

    def __init__(
        self, node: Node, base_T_camera: Pose | None, lockstep: bool, base: str = BASE_FRAME
    ) -> None:
        """Without `base_T_camera` the camera moves on the robot: call `publish_mounts` before each frame."""
        self._node, self._prefix = node, base
        self.base, self.optical = base.lstrip("/"), beside(base, OPTICAL_FRAME)
        self._profile = qos.latched() if lockstep else qos.streaming(5)
        self._clock = node.create_publisher(Clock, "/clock", qos.latched())
        self._steps = node.create_publisher(Int64MultiArray, "step", qos.output(lockstep))
        self._streams: dict[tuple[int, AnyStream], tuple[Publisher, Publisher]] = {}
        self._stereo: dict[int, StereoCamera] = {}
        self._fixed: dict[str, TransformStamped] = {}
        self._static = node.create_publisher(TFMessage, "/tf_static", qos.latched())
        for stream in Stream:
            self._publishers(0, stream)
        if base_T_camera is None:
            self._moving = node.create_publisher(TFMessage, "/tf", 100)
        else:
            self.fix({self.optical: base_T_camera})

    @property
    def has_audience(self) -> bool:
        return any(images.get_subscription_count() for _, images in self._streams.values())

    def frame_id(self, camera: int, stream: AnyStream = Stream.COLOUR) -> str:
        return beside(self._prefix, f"{camera_name(camera)}{'_right' * (stream is Side.RIGHT)}_optical_frame")

    def fix(self, mounts: Mapping[str, Pose], parent: str | None = None) -> None:
        """Puts frames on the base, or on `parent`, for good."""
        for child, pose in mounts.items():
            self._fixed[child] = messages.transform(0, parent or self.base, child, pose)
        self._static.publish(TFMessage(transforms=list(self._fixed.values())))

    def publish_mounts(self, stamp_ns: int, mounts: Mapping[str, Pose]) -> None:
        """In one message, so that no node has one without the others."""
        edges = [messages.transform(stamp_ns, self.base, child, pose) for child, pose in mounts.items()]
        self._moving.publish(TFMessage(transforms=edges))

    def publish_clock(self, stamp_ns: int) -> None:
        self._clock.publish(Clock(clock=messages.time(stamp_ns)))

    def announce(self, step: Step) -> None:
        self.publish_clock(step.stamp_ns)
        self._steps.publish(step.message())

    def publish(self, frame: Frame, step: Step | None = None) -> None:
        """`step` adds which camera took the frame, and what was sent with it."""
        self.announce(step := step or Step.of(frame))
        camera = step.camera
        if frame.right is not None and frame.stereo is not None:
            if (
                camera not in self._stereo and frame.rgb is None
            ):  # the right image needs the left's camera info
                header = messages.header(frame.stamp_ns, self.frame_id(camera))
                self._publishers(camera, Stream.COLOUR)[0].publish(messages.camera_info(header, frame.camera))
            if self._stereo.get(camera) != frame.stereo:
                self._stereo[camera] = frame.stereo
                self.fix(
                    {self.frame_id(camera, Side.RIGHT): frame.stereo.left_T_right}, self.frame_id(camera)
                )
        images = frame.rgb, frame.depth_m, frame.right
        for (stream, stamp_ns), pixels in zip(step.images_ns.items(), images, strict=True):
            if stamp_ns is not None and pixels is not None:
                header = messages.header(stamp_ns, self.frame_id(camera, stream))
                stereo = frame.stereo if stream is Side.RIGHT else None
                baseline_m = stereo.baseline_m if stereo and _is_rectified(frame.camera, stereo) else 0.0
                info = _camera_info(stereo.camera if stereo else frame.camera, baseline_m)
                info.header = header
                infos, pictures = self._publishers(camera, stream)
                infos.publish(info)
                pictures.publish(messages.image(header, pixels))

    def _publishers(self, camera: int, stream: AnyStream) -> tuple[Publisher, Publisher]:
        if (camera, stream) not in self._streams:
            folder = topic_folder(stream, camera)
            self._streams[camera, stream] = (
                self._node.create_publisher(CameraInfo, f"{folder}/camera_info", self._profile),
                self._node.create_publisher(Image, f"{folder}/image", self._profile),
            )
        return self._streams[camera, stream]


@lru_cache(maxsize=16)
def _camera_info(camera: Camera, baseline_m: float) -> CameraInfo:
    info = messages.camera_info(Header(), camera)
    info.p[3] -= camera.fx * baseline_m
    return info


def _is_rectified(left: Camera, stereo: StereoCamera) -> bool:
    """Only then can the projection matrix state the right camera's pose. Otherwise TF alone does."""
    beside_it = make_pose(np.eye(3), [stereo.baseline_m, 0, 0])
    return left == stereo.camera and not left.distortion and np.array_equal(stereo.left_T_right, beside_it)
