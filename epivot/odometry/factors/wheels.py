"""Wheel odometry: the step that it reports, corrected for the wheels' sizes and the distance between them.

Its scale is learnt from depth or an IMU, and the errors of its turns while there are images.
"""

import math

import numpy as np

from epivot.frame import Sensors
from epivot.geometry import Array, Pose, angle_rad, distance_m
from epivot.odometry import tuning
from epivot.odometry.estimate import Source
from epivot.odometry.estimator.smoother import Smoother
from epivot.odometry.estimator.state import BodyState, Variable
from epivot.odometry.factors.relative_pose import RelativePose
from epivot.odometry.gaussian import diagonal, translation_of
from epivot.odometry.se3 import exp, invert, log
from epivot.sensors.rig import Rig


class Wheels:
    def __init__(self, smoother: Smoother, rig: Rig) -> None:
        self._slip, self._log_scale = rig.wheel_slip, Variable(np.zeros(1))
        self._odom_T_base: Pose | None = None
        self.state: BodyState | None = None  # at that reading
        self._is_added, self._age_s, self._inertial_s = False, 0.0, 0.0
        # On the other axes a driver states a huge variance, although the floor holds them.
        self._measured = [0, 1, 5] if rig.holonomic else [0, 5]
        self.step: Pose | None = None  # the last one, as it was reported, if it was of one frame
        self._smoother, self._turn_errors = smoother, Variable(np.zeros(2))  # for each radian and each metre

    def start(self, odom_T_base: Pose | None, state: BodyState) -> None:
        self._odom_T_base, self.state, self._age_s = odom_T_base, None if odom_T_base is None else state, 0.0

    def factors(
        self,
        after: Pose | None,
        covariance: Array | None,
        end: BodyState,
        seconds: float,
        sensors: Sensors | None,
        inertial: bool,
    ) -> list[RelativePose]:
        """`after` is their `odom_T_base` at the end of the step, and `covariance` that of their twist.

        `inertial` is whether an accelerometer gives lengths.
        """
        before, start, is_next = self._odom_T_base, self.state, not self._age_s
        self._age_s, self.step = self._age_s + seconds, None
        seconds = self._age_s
        # A factor spans the frames that came without a reading, such as another camera's.
        if after is not None or seconds > tuning.SUSPENSION_S / 2:
            self.start(after, end)
        if before is None or after is None or start is None:
            return []
        reported = invert(before) @ after
        self.step = reported if is_next else None
        if not self._is_added:
            self._smoother.add([self._log_scale, self._turn_errors], np.diag([1, 1, 0.1]) * self._slip**2)
            self._is_added = True
        by_errors = np.zeros((6, 2))
        by_errors[5] = log(reported)[[5, 0]]
        step = reported @ exp(by_errors @ self._turn_errors.value)
        step[:3, 3] *= math.exp(self._log_scale.value[0])
        metres, radians = distance_m(step), angle_rad(step)
        sigma_m, sigma_rad = (
            tuning.BUMP_M + self._slip * metres,
            tuning.BUMP_M + self._slip * (radians + metres),
        )
        # Until its bias has settled, an accelerometer knows lengths less well than wheels do.
        self._inertial_s = (self._inertial_s + seconds) * inertial
        measured = sensors in (Sensors.RGBD, Sensors.DEPTH) or (
            sensors and self._inertial_s > tuning.LONG_MEMORY_S
        )
        calibration = (self._log_scale, translation_of(step)[:, None]) if measured else None
        of_turns = (self._turn_errors, by_errors) if sensors else None
        # Drivers' covariances are mostly constants that know nothing of slip, so they only add to it.
        variances = np.repeat([sigma_m, sigma_rad], 3) ** 2
        if covariance is not None:
            variances[self._measured] += covariance.diagonal()[self._measured].clip(0, 1e6) * seconds**2
        # Each stands alone in the vote, since a base that steers by skidding has only the distance right.
        return [
            RelativePose(Source.WHEELS, start, end, step, diagonal(1, 0) / variances, calibration),
            RelativePose(Source.WHEELS, start, end, step, diagonal(0, 1) / variances, of_turns),
        ]
