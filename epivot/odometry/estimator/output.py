"""The pose that is published. It follows the smoother's, but stays continuous (REP 105) and still at rest."""

import math

import numpy as np

from epivot.geometry import Array, Pose
from epivot.odometry import tuning
from epivot.odometry.gaussian import UncertainPose, along, gate
from epivot.odometry.se3 import between, exp, log


class ContinuousPose:
    def __init__(self) -> None:
        self.odom_T_base = UncertainPose(np.eye(4), np.zeros((6, 6)))
        self._resting, self._pending = True, np.zeros(6)  # the correction that is yet to be applied

    def advance(self, step: UncertainPose, drift: Array, world_T_base: Pose, may_rest: bool) -> None:
        """The pose is held while the smoother's is within noise of it, so a still camera does not drift."""
        pose, twist = self.odom_T_base.pose, log(step.pose)
        may_rest &= self._resting or math.hypot(*twist) < 4 * tuning.SMALLEST_SIGMA
        away = between(pose, world_T_base) if may_rest else self._pending
        chi_square = float(away @ step.information @ away + away @ away / tuning.SMALLEST_SIGMA**2)
        self._resting = may_rest and chi_square < gate(
            tuning.IMAGE_FAULT_PROBABILITY if self._resting else 0.5
        )
        if self._resting:
            self._pending = away
            return
        correction = between(pose @ step.pose, world_T_base)
        allowed = math.hypot(*twist) / 2 + tuning.SMALLEST_SIGMA / 2
        share, old = min(1.0, allowed / (math.hypot(*correction) + 1e-12)), self._pending
        if share < 1 or old.any():
            # A correction that waits is an error of the pose now, and of the motion while it is applied.
            drift = drift + along((1 - share) * (correction - old)) + share * (2 - share) * along(old)
        self.odom_T_base = self.odom_T_base.then(UncertainPose(step.pose @ exp(share * correction), drift))
        self._pending = (1 - share) * correction
