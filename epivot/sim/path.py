"""The robot's pose at any recent time, smooth enough for an IMU to measure."""

import math
from collections import deque

import numpy as np
from numpy.typing import ArrayLike

from epivot.geometry import Array, Pose, yaw_rad

_KEPT_NS = 1_000_000_000


class SmoothPath:
    """Straight moves, averaged over the last `2 * lag_s` with triangular weights.

    Acceleration is then continuous, a pose depends on no later move, and a robot that stops comes to rest
    exactly where its moves led. With no lag the path is the moves themselves.
    """

    def __init__(self, world_T_base: Pose, lag_s: float) -> None:
        self._lag_s = lag_s
        self._settled = self._end = np.append(world_T_base[:3, 3], yaw_rad(world_T_base))
        self._moves: deque[tuple[int, int, Array]] = deque()  # start, end, and the change of x, y, z and yaw

    def extend(self, start_ns: int, end_ns: int, world_T_base: Pose) -> None:
        """Poses from a second before `start_ns` stay available."""
        while self._moves and self._moves[0][1] < start_ns - _KEPT_NS - 2e9 * self._lag_s:
            self._settled = self._settled + self._moves.popleft()[2]
        turn_rad = math.remainder(yaw_rad(world_T_base) - self._end[3], math.tau)
        change = np.append(world_T_base[:3, 3] - self._end[:3], turn_rad)
        self._moves.append((start_ns, max(end_ns, start_ns + 1), change))
        self._end = self._end + change

    def __call__(self, stamps_ns: ArrayLike) -> Array:
        """(N, 4, 4): `world_T_base` at each stamp."""
        stamps = np.asarray(stamps_ns, np.int64)[:, None]
        states = np.tile(self._settled, (len(stamps), 1))
        if self._moves:
            starts, ends, changes = map(np.array, zip(*self._moves, strict=True))
            done_s = self._ramp((stamps - starts) / 1e9) - self._ramp((stamps - ends) / 1e9)
            states += (done_s / ((ends - starts) / 1e9)) @ changes
        poses = np.tile(np.eye(4), (len(stamps), 1, 1))
        cos, sin = np.cos(states[:, 3]), np.sin(states[:, 3])
        poses[:, 0, 0], poses[:, 0, 1], poses[:, 1, 0], poses[:, 1, 1] = cos, -sin, sin, cos
        poses[:, :3, 3] = states[:, :3]
        return poses

    def _ramp(self, seconds: Array) -> Array:
        """max(seconds, 0), after the averaging."""
        late_s = seconds - self._lag_s
        if not self._lag_s:
            return np.maximum(late_s, 0)
        return np.maximum(late_s, 0) + np.maximum(self._lag_s - np.abs(late_s), 0) ** 3 / (6 * self._lag_s**2)
