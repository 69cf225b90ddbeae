"""The pose that is published: it follows the map's, but never jumps."""

import numpy as np

from epivot.geometry import Array, Pose, exp, invert, log
from epivot.odometry.motion import STILL, Motion

_CATCH_UP = 0.5  # the most that a correction may add to a step, as a share of it
_CREEP = 1e-3


class Path:
    def __init__(self) -> None:
        self._travelled = STILL
        self._owed = np.zeros(6)

    @property
    def odom_T_camera(self) -> Pose:
        return self._travelled.pose

    @property
    def covariance(self) -> Array:
        return self._travelled.covariance + np.outer(self._owed, self._owed)

    def advance(self, step: Motion, map_T_camera: Pose) -> None:
        moved = self._travelled.then(step)
        owed = log(invert(moved.pose) @ map_T_camera)
        allowed = _CATCH_UP * np.linalg.norm(log(step.pose)) + _CREEP
        paid = owed * min(1.0, allowed / (np.linalg.norm(owed) + 1e-12))
        self._travelled, self._owed = Motion(moved.pose @ exp(paid), moved.covariance), owed - paid
