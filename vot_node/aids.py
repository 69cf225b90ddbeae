"""Wheel odometry and an IMU, as the odometry takes them."""

from collections.abc import Callable, Iterator

import numpy as np
from nav_msgs.msg import Odometry
from rclpy.node import Node
from rclpy.subscription import Subscription

from epivot.geometry import Array, Pose, invert, transform_covariance
from epivot.recordings.decoding import stamp_ns
from epivot.sensors.imu import Imu
from epivot_ros import qos
from epivot_ros.graph import why_silent
from epivot_ros.lockstep import Step
from epivot_ros.mounts import Mounts
from epivot_ros.pose_history import PoseHistory
from vot_node.imu_topics import ImuTopics
from vot_node.settings import VotSettings

_IMU_BEHIND_NS, _IMU_AHEAD_NS = 250_000_000, 5_000_000_000  # of a frame, on the same clock


class Aids:
    def __init__(
        self, node: Node, settings: VotSettings, mounts: Mounts, on_sample: Callable[[], None]
    ) -> None:
        self._node, self._mounts, self._settings = node, mounts, settings
        profile = qos.aid(settings.lockstep, reliable=False)
        self._wheels = (
            qos.polled(node, Odometry, "wheel_odom", profile) if settings.subscribe_wheels else None
        )
        wake = on_sample if settings.publish_fast_odom else None
        self._imu = ImuTopics(node, settings.lockstep, wake) if settings.subscribe_imu else None
        self._poses = PoseHistory(extrapolates=not settings.lockstep)  # then none is still on its way
        self._fits: set[str] = set()  # those whose stamps have fitted a frame's
        self._used: set[str] = set()  # since `problems` was last asked
        self._steps = 0
        self._awaited: dict[str, int] = {}  # in lock-step: how often `problems` has found each missing

    @property
    def newest_ns(self) -> int | None:
        return max((at_ns for name, _, _, at_ns in self._sources() if name in self._fits), default=None)

    @property
    def expects_imu(self) -> bool:
        """Whether one is running, and none of its samples has come yet."""
        return self._imu is not None and self._imu.newest is None and self._imu.has_publisher

    def collect(self) -> None:
        for message in qos.queued(self._wheels) if self._wheels else ():
            self._poses.add(message)
        if self._imu:
            self._imu.collect()

    def has(self, step: Step) -> bool:
        """In lock-step, whether what was sent with the step has come, and can be placed on the robot."""
        self.collect()
        sent_ns = {"wheels": step.wheels_ns, "imu": step.imu_ns}
        self._awaited = {
            name: self._awaited.get(name, 0)
            for name, _, frame, at_ns in self._sources()
            if sent_ns[name] is not None and (at_ns != sent_ns[name] or self._mount(frame) is None)
        }
        return not self._awaited

    def wheels_at(self, at_ns: int) -> tuple[Pose | None, Array | None]:
        """The base's pose by its wheels, and the covariance of its twist. Call it once a step."""
        self._steps += 1
        odom_T_child, newest, last = self._poses.at(at_ns), self._poses.newest, self._poses.last_until(at_ns)
        if odom_T_child is None or newest is None or (mount := self._mount(newest.child_frame_id)) is None:
            return None, None
        self._note("wheels")
        covariance = np.reshape(last.twist.covariance, (6, 6)) if last else np.zeros((6, 6))
        known = np.isfinite(covariance).all() and covariance.any() and covariance.diagonal().min() >= 0
        return odom_T_child @ invert(mount), transform_covariance(mount, covariance) if known else None

    def new_samples(self, at_ns: int, base_T_camera: Pose) -> Imu | None:
        """The IMU's since the last call, with its place at that stamp."""
        if not (self._imu and self._imu.newest) or (mount := self._mount(self._imu.frame, at_ns)) is None:
            return None
        stamps_ns, gyro, accel = self._imu.take()
        measures = self._imu.newest.angular_velocity_covariance[0] >= 0
        if measures and -_IMU_BEHIND_NS < stamp_ns(self._imu.newest) - at_ns < _IMU_AHEAD_NS:
            self._note("imu")
        return Imu(stamps_ns, gyro, accel, invert(base_T_camera) @ mount)

    def problems(self) -> list[str]:
        """Call once a second."""
        problems = []
        self._awaited = {name: count + 1 for name, count in self._awaited.items()}
        for name, subscription, frame, _ in self._sources():
            if (name in self._used or self._steps < 2) and self._awaited.get(name, 0) < 2:
                continue
            topic, base = subscription.topic_name, self._settings.base_frame
            if frame is None:
                # A replay subscribes to both in case the recording has them.
                if name in self._awaited or not self._settings.lockstep or self._node.count_publishers(topic):
                    problems.append(why_silent(self._node, subscription))
            elif self._mount(frame) is None:
                self._mounts.follow_tf()
                problems.append(f"no TF from {base!r} to {frame!r}, so {topic} is unused")
            else:
                problems.append(f"{topic} has stopped, or is stamped by another clock")
        self._used, self._steps = set(), 0
        return problems

    def _sources(self) -> Iterator[tuple[str, Subscription, str | None, int]]:
        """Each one's name and subscription, and the frame and stamp of its newest message."""
        if self._wheels:
            pose = self._poses.newest
            yield "wheels", self._wheels, pose and pose.child_frame_id, stamp_ns(pose) if pose else -1
        if imu := self._imu:
            yield "imu", imu.subscription, imu.frame, stamp_ns(imu.newest) if imu.newest else -1

    def _note(self, name: str) -> None:
        self._used.add(name)
        self._fits.add(name)

    def _mount(self, frame: str | None, at_ns: int | None = None) -> Pose | None:
        base = self._settings.base_frame
        return self._mounts.lookup(base, frame or base, at_ns)
