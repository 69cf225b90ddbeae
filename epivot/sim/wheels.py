"""The wheel odometry of a differential drive. `inertial.py` has an example."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from epivot.geometry import Array, Pose, between, exp, interpolate
from epivot.sim.settings import WheelSettings

# Each robot's errors are from half to one and a half times these, either way.
SCALE_ERROR = 0.02  # of the wheels' radius
TRACK_ERROR = 0.02  # of the distance between them, which scales turns
VEER_RAD_PER_M = 0.005  # from wheels of unequal size
SLIP = 0.005  # a standard deviation, in m per √m that a wheel rolls
_TRACK_M = 0.23
_MAX_STEP_NS = 20_000_000
_KEPT = 200  # steps
_UNMEASURED = 1e6  # the variance with which drivers mark height, roll and pitch
_LEAST_VARIANCE = 1e-6


class WheelReading(NamedTuple):
    stamp_ns: int
    odom_T_base: Pose
    twist: Array  # in the base's frame
    twist_covariance: Array  # 6×6, as in nav_msgs/Odometry


class SimulatedWheels:
    def __init__(self, settings: WheelSettings, start_ns: int, seed: int) -> None:
        self._noise, self._rng = settings.noise, np.random.default_rng([seed, 4])
        sizes = self._noise * self._rng.uniform(0.5, 1.5, 3) * self._rng.choice([-1, 1], 3)
        scale, track, veer = sizes * (SCALE_ERROR, TRACK_ERROR, VEER_RAD_PER_M)
        self.scale = math.exp(scale)  # reported over true distance
        self._turn_scale, self._veer_rad_per_m = math.exp(scale + track), veer
        self._readings = deque(
            [WheelReading(start_ns, np.eye(4), np.zeros(6), self._covariance(0, 0))], _KEPT
        )

    def roll(self, path: Callable[[NDArray[np.int64]], Array], until_ns: int) -> None:
        """Follows `path`, which gives (N, 4, 4) `world_T_base`. Wheels do not notice a slide sideways."""
        since_ns = self._readings[-1].stamp_ns
        steps = math.ceil((until_ns - since_ns) / _MAX_STEP_NS)
        stamps_ns = since_ns + (until_ns - since_ns) * np.arange(steps + 1) // max(steps, 1)
        poses = path(stamps_ns)
        for stamp_ns, before, after in zip(stamps_ns[1:].tolist(), poses, poses[1:], strict=False):
            ahead_m, *_, turn_rad = between(before, after)
            rolled_m = np.abs(ahead_m + np.array([-0.5, 0.5]) * _TRACK_M * turn_rad)
            left_m, right_m = self._noise * SLIP * np.sqrt(rolled_m) * self._rng.normal(size=2)
            step = np.zeros(6)
            step[0] = self.scale * ahead_m + (left_m + right_m) / 2
            step[5] = self._turn_scale * turn_rad + self._veer_rad_per_m * ahead_m
            step[5] += (right_m - left_m) / _TRACK_M
            last = self._readings[-1]
            step_s = (stamp_ns - last.stamp_ns) / 1e9
            covariance = self._covariance(rolled_m.sum() / step_s**2, step[5] / step_s)
            self._readings.append(
                WheelReading(stamp_ns, last.odom_T_base @ exp(step), step / step_s, covariance)
            )

    def at(self, stamp_ns: int) -> WheelReading:
        """For a stamp between the last few readings."""
        after = self._readings[-1]
        for before in reversed(self._readings):
            if before.stamp_ns < stamp_ns < after.stamp_ns:
                share = (stamp_ns - before.stamp_ns) / (after.stamp_ns - before.stamp_ns)
                pose = interpolate(before.odom_T_base, after.odom_T_base, share)
                return after._replace(stamp_ns=stamp_ns, odom_T_base=pose)
            if before.stamp_ns < stamp_ns:
                break
            after = before
        return after

    def _covariance(self, rolled_m_per_s2: float, turn_rad_s: float) -> Array:
        slip = (self._noise * SLIP) ** 2 * rolled_m_per_s2
        turn = slip / _TRACK_M**2 + (self._noise * TRACK_ERROR * turn_rad_s) ** 2
        return np.diag(np.array([slip / 4, slip / 4, *[_UNMEASURED] * 3, turn]) + _LEAST_VARIANCE)
