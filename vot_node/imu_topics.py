"""An IMU's samples, from one topic or from a gyroscope's and an accelerometer's."""

from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from rclpy.node import Node
from rclpy.subscription import Subscription
from sensor_msgs.msg import Imu

from epivot.geometry import Array
from epivot.recordings.decoding import frame_id, stamp_ns
from epivot.recordings.inertial import decode_imu, resampled
from epivot_ros import qos

_ACCEL_PATIENCE_NS = 100_000_000  # for how long a gyroscope's sample waits for the accelerometer's next
_CLOCK_JUMP_NS = 1_000_000_000
_KEPT_ACCELS = 8


class ImuTopics:
    """`gyro` and `accel` are dropped once `imu` brings the same. Each sample calls `on_sample`."""

    def __init__(self, node: Node, lockstep: bool, on_sample: Callable[[], None] | None) -> None:
        self._node, self._on_sample, profile = node, on_sample, qos.aid(lockstep, reliable=False)
        self.newest: Imu | None = None
        self._rates: deque[Imu] = deque(maxlen=profile.depth)
        self._accels: deque[Imu] = deque(maxlen=profile.depth)
        self._topics = {
            name: node.create_subscription(Imu, name, partial(self._wake, name), profile)
            if on_sample and name != "accel"
            else qos.polled(node, Imu, name, profile)
            for name in ("imu", "gyro", "accel")[: 1 if lockstep else 3]
        }

    @property
    def subscription(self) -> Subscription:
        """The one that brings the angular velocity, or should."""
        return self._topics["gyro" if self.newest and "gyro" in self._topics else "imu"]

    @property
    def frame(self) -> str | None:
        return None if self.newest is None else frame_id(self.newest)

    @property
    def has_publisher(self) -> bool:
        return any(self._node.count_publishers(one.topic_name) for one in self._topics.values())

    def collect(self) -> None:
        for name in list(self._topics):
            for message in list(qos.queued(self._topics[name])) if name in self._topics else ():
                self._keep(name, message)

    def take(self) -> tuple[NDArray[np.int64], Array, Array]:
        """Stamps, angular velocities and accelerations that are new, as far as both are known."""
        rates = list(self._rates)
        if rates and self._accels:
            until_ns = stamp_ns(self._accels[-1])
            if 0 < stamp_ns(rates[-1]) - until_ns < _ACCEL_PATIENCE_NS:
                rates = [one for one in rates if stamp_ns(one) <= until_ns]
        for _ in rates:
            self._rates.popleft()
        stamps_ns, gyro, accel = decode_imu(rates)
        if rates and self._accels:
            accel_ns, _, values = decode_imu(self._accels)
            accel = np.where(np.isnan(accel), resampled(accel_ns, values, stamps_ns), accel)
            while len(self._accels) > _KEPT_ACCELS and stamp_ns(self._accels[_KEPT_ACCELS]) < stamps_ns[-1]:
                self._accels.popleft()
        return stamps_ns, gyro, accel

    def _wake(self, name: str, message: Imu) -> None:
        assert self._on_sample
        self._keep(name, message)
        self._on_sample()

    def _keep(self, name: str, message: Imu) -> None:
        waiting = self._accels if name == "accel" else self._rates
        if name == "imu" and "gyro" in self._topics:
            self._drop("gyro")
            self._rates.clear()
        if name == "imu" and "accel" in self._topics and np.isfinite(decode_imu([message])[2]).all():
            self._drop("accel")
            self._accels.clear()
        if waiting and stamp_ns(message) < stamp_ns(waiting[-1]) - _CLOCK_JUMP_NS:
            waiting.clear()
        if name in self._topics:
            waiting.append(message)
            self.newest = self.newest if name == "accel" else message

    def _drop(self, name: str) -> None:
        self._node.destroy_subscription(self._topics.pop(name))
