"""A recording's wheel odometry and IMU, published ahead of the images that need them."""

from collections.abc import Callable

import numpy as np
from geometry_msgs.msg import TransformStamped
from nav_msgs.msg import Odometry
from numpy.typing import NDArray
from rclpy.node import Node
from sensor_msgs.msg import Imu
from tf2_msgs.msg import TFMessage

from epivot.geometry import invert
from epivot.recordings import Recording
from epivot_ros import messages, qos
from epivot_ros.frames import beside

_BEFORE_START_NS = 100_000_000


class AidOutput:
    def __init__(self, node: Node, recording: Recording, base: str, optical: str) -> None:
        self._recording, self._optical, self._imu_frame = recording, optical, beside(base, "imu_link")
        self._streams: list[_Stream] = []
        if wheels := recording.wheels:
            odometry = node.create_publisher(Odometry, "wheel_odom", qos.streaming(200))

            def send_pose(index: int) -> None:
                header = messages.header(wheels.stamps_ns[index], beside(base, "wheel_odom"))
                message = Odometry(header=header, child_frame_id=base)
                message.pose.pose = messages.pose(wheels.poses[index])
                odometry.publish(message)

            self._streams.append(_Stream(wheels.stamps_ns, send_pose))
        if imu := recording.imu:
            samples = node.create_publisher(Imu, "imu", qos.streaming(200))
            if not recording.mount_moves:
                mount = TFMessage(transforms=self.mounts(0))
                node.create_publisher(TFMessage, "/tf_static", qos.latched()).publish(mount)

            def send_sample(index: int) -> None:
                message = Imu(
                    header=messages.header(imu.stamps_ns[index], self._imu_frame),
                    angular_velocity=messages.vector(imu.gyro[index]),
                    linear_acceleration=messages.vector(imu.accel[index]),
                )
                message.orientation_covariance[0] = -1  # not measured
                samples.publish(message)

            self._streams.append(_Stream(imu.stamps_ns, send_sample))

    def mounts(self, stamp_ns: int) -> list[TransformStamped]:
        """The IMU's place at that time, if there is one. A head may turn the camera without it."""
        if (imu_T_camera := self._recording.imu_T_camera(stamp_ns)) is None:
            return []
        return [messages.transform(stamp_ns, self._optical, self._imu_frame, invert(imu_T_camera))]

    def publish_until(self, stamp_ns: int) -> None:
        for stream in self._streams:
            stream.send_until(stamp_ns)


class _Stream:
    def __init__(self, stamps_ns: NDArray[np.int64], send: Callable[[int], None]) -> None:
        self._stamps_ns, self._send = stamps_ns, send
        self._next, self._until_ns = 0, np.inf

    def send_until(self, stamp_ns: int) -> None:
        """And one sample more, so that the stamp lies between two."""
        if stamp_ns < self._until_ns:  # the first frame, or the clock jumped back
            self._next = int(np.searchsorted(self._stamps_ns, stamp_ns - _BEFORE_START_NS))
        end = min(int(np.searchsorted(self._stamps_ns, stamp_ns)) + 1, len(self._stamps_ns))
        for index in range(self._next, end):
            self._send(index)
        self._next, self._until_ns = max(end, self._next), stamp_ns
