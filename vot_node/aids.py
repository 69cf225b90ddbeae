"""Wheel odometry and a gyroscope, brought to the time of each frame."""

from collections import deque

from nav_msgs.msg import Odometry
from rclpy.node import Node
from rclpy.subscription import Subscription
from sensor_msgs.msg import Imu

from epivot.geometry import Array, Pose, invert
from epivot.recordings.decoding import frame_id, stamp_ns
from epivot.sensors.gyro import CameraRate
from epivot_ros import messages, qos
from epivot_ros.graph import why_silent
from epivot_ros.mounts import Mounts
from epivot_ros.pose_history import PoseHistory
from vot_node.settings import VotSettings


class Aids:
    def __init__(self, node: Node, settings: VotSettings, mounts: Mounts) -> None:
        self._node, self._mounts, self._base = node, mounts, settings.base_frame
        profile = qos.streaming(200, reliable=False)
        self._wheels = (
            qos.polled(node, Odometry, "wheel_odom", profile) if settings.subscribe_wheels else None
        )
        self._imu = qos.polled(node, Imu, "imu", profile) if settings.subscribe_imu else None
        self._poses = PoseHistory()
        self._spins: deque[Imu] = deque(maxlen=400)
        self._previous_ns: int | None = None
        self._rate = CameraRate()
        self._used: set[Subscription] = set()  # since `problems` was last asked
        self._frames = 0

    def at(self, frame_ns: int, base_T_camera: Pose) -> tuple[Pose | None, Array | None]:
        """The base's pose by its wheels, and the camera's mean angular velocity since the previous frame."""
        wheels = self._wheel_pose(self._wheels, frame_ns) if self._wheels else None
        spin = self._spin_of_camera(self._imu, frame_ns, base_T_camera) if self._imu else None
        self._previous_ns, self._frames = frame_ns, self._frames + 1
        return wheels, spin

    def problems(self) -> list[str]:
        problems = []
        wheels, imu = self._poses.newest, self._spins[-1] if self._spins else None
        for subscription, frame in (
            (self._wheels, wheels and wheels.child_frame_id),
            (self._imu, imu and frame_id(imu)),
        ):
            if subscription is None or subscription in self._used or self._frames < 2:
                continue
            if frame is None:
                problems.append(why_silent(self._node, subscription))
            elif self._mount(frame) is None:
                self._mounts.follow_tf()
                problems.append(
                    f"no TF from {self._base!r} to {frame!r}, so {subscription.topic_name} is unused"
                )
            else:
                problems.append(f"{subscription.topic_name} has stopped, or is stamped by another clock")
        self._used, self._frames = set(), 0
        return problems

    def _wheel_pose(self, source: Subscription, frame_ns: int) -> Pose | None:
        for message in qos.queued(source):
            self._poses.add(message)
        odom_T_child, newest = self._poses.at(frame_ns), self._poses.newest
        if odom_T_child is None or newest is None or (mount := self._mount(newest.child_frame_id)) is None:
            return None
        self._used.add(source)
        return odom_T_child @ invert(mount)

    def _spin_of_camera(self, source: Subscription, frame_ns: int, base_T_camera: Pose) -> Array | None:
        self._spins += qos.queued(source)
        since_ns = frame_ns if self._previous_ns is None else self._previous_ns
        during = [imu for imu in self._spins if since_ns < stamp_ns(imu) <= frame_ns]
        # A covariance of -1 marks a quantity that the sensor does not measure.
        if not during or during[0].angular_velocity_covariance[0] < 0:
            return None
        if (mount := self._mount(frame_id(during[0]), frame_ns)) is None:
            return None
        samples_rad_s = [messages.read_vector(imu.angular_velocity) for imu in during]
        if (spin := self._rate.at(frame_ns, samples_rad_s, invert(mount) @ base_T_camera)) is not None:
            self._used.add(source)
        return spin

    def _mount(self, frame: str, at_ns: int | None = None) -> Pose | None:
        return self._mounts.lookup(self._base, frame or self._base, at_ns)
