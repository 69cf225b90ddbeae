"""Recent `nav_msgs/Odometry` messages, asked for the pose at an image's stamp."""

from bisect import bisect_right
from collections import deque

import numpy as np
from nav_msgs.msg import Odometry

from epivot import geometry
from epivot.geometry import Pose
from epivot.recordings.decoding import stamp_ns
from epivot.trajectory import MAX_GAP_NS, MAX_OFFSET_NS
from epivot_ros import messages

_MAX_AHEAD_NS = 100_000_000


class PoseHistory:
    def __init__(self, extrapolates: bool = True) -> None:
        self._extrapolates = extrapolates
        self._messages: deque[Odometry] = deque(maxlen=1000)

    @property
    def newest(self) -> Odometry | None:
        return self._messages[-1] if self._messages else None

    def add(self, message: Odometry) -> None:
        if self._messages and stamp_ns(message) <= stamp_ns(self._messages[-1]):
            self.clear()  # the clock jumped back
        self._messages.append(message)

    def clear(self) -> None:
        self._messages.clear()

    def last_until(self, at_ns: int) -> Odometry | None:
        index = bisect_right(self._messages, at_ns, key=stamp_ns)
        return self._messages[index - 1] if index else None

    def at(self, at_ns: int) -> Pose | None:
        """As `Trajectory.at` gives it, or carried a little past the newest message by its twist."""
        if (pose := self._interpolated(at_ns)) is not None:
            return pose
        index = bisect_right(self._messages, at_ns, key=stamp_ns)
        around = [self._messages[one] for one in (index - 1, index) if 0 <= one < len(self._messages)]
        near = [one for one in around if abs(stamp_ns(one) - at_ns) <= MAX_OFFSET_NS]
        return messages.read_pose(near[0].pose.pose) if near else None

    def _interpolated(self, at_ns: int) -> Pose | None:
        index = bisect_right(self._messages, at_ns, key=stamp_ns)
        if index == 0:
            return None
        before = self._messages[index - 1]
        start, elapsed_ns = messages.read_pose(before.pose.pose), at_ns - stamp_ns(before)
        if start is None or elapsed_ns == 0:
            return start
        if index == len(self._messages):
            twist = messages.read_twist(before.twist.twist)
            usable = self._extrapolates and elapsed_ns <= _MAX_AHEAD_NS and np.isfinite(twist).all()
            return start @ geometry.exp(twist * elapsed_ns / 1e9) if usable else None
        after = self._messages[index]
        end, gap_ns = messages.read_pose(after.pose.pose), stamp_ns(after) - stamp_ns(before)
        if end is None or gap_ns > MAX_GAP_NS:
            return None
        return geometry.interpolate(start, end, elapsed_ns / gap_ns)
