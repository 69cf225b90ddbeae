"""The pose that is published. It follows the one in the map, but neither jumps nor trembles."""

import math

import numpy as np

from epivot.geometry import Array, Pose, between, exp, invert, log, planar_pose, yaw_rad
from epivot.odometry.motion import STILL, Motion

_CATCH_UP = 0.5  # the most that a correction may add to a step, as a share of it
_CREEP = 1e-3  # metres or radians a frame, when there is no step
_TREMBLE = np.eye(6) / 0.002**2  # however poor the images, noise is taken to be no more than this
_AT_REST, _MOVED_OFF = 6.0, 30.0  # squared Mahalanobis distances of the map's pose from the published one


class Path:
    def __init__(self) -> None:
        self._travelled, self._resting = STILL, True
        self._owed = np.zeros(6)  # the correction that has yet to be paid in
        self._stretch = np.zeros(3)  # the error from a wrong scale since depth was last seen

    @property
    def odom_T_camera(self) -> Pose:
        return self._travelled.pose

    @property
    def covariance(self) -> Array:
        return self._travelled.covariance.copy()

    def advance(
        self, step: Motion, allowance: Array, scale_spread: float, map_T_camera: Pose, may_rest: bool
    ) -> None:
        """The pose rests while the map's is within noise of it, so a still camera does not drift at all."""
        away = between(self.odom_T_camera, map_T_camera)
        self._resting = may_rest and float(away @ (step.information + _TREMBLE) @ away) < (
            _MOVED_OFF if self._resting else _AT_REST
        )
        if self._resting:
            self._owed = away
            return
        twist, owed = log(step.pose), between(self.odom_T_camera @ step.pose, map_T_camera)
        share = min(1.0, (_CATCH_UP * math.hypot(*twist) + _CREEP) / (math.hypot(*owed) + 1e-12))
        paid = share * owed
        moved = self._travelled.then(Motion(step.pose @ exp(paid), step.covariance + allowance))
        if share < 1 or self._owed.any():
            # A correction that must wait is an error of the pose now, and one of the motion while it is paid.
            waiting, old = (1 - share) * (owed - self._owed), self._owed
            moved.covariance[:] += np.outer(waiting, waiting) + share * (2 - share) * np.outer(old, old)
        if scale_spread:
            # A wrong scale errs the same way step after step: its variance grows with the distance squared.
            error = scale_spread * twist[:3]
            repeats = 2 * math.hypot(*self._stretch) / (math.hypot(*error) + 1e-12)
            moved.covariance[:3, :3] += (1 + repeats) * np.outer(error, error)
            self._stretch = (self._stretch + error) @ step.pose[:3, :3]
        else:
            self._stretch = np.zeros(3)
        self._travelled, self._owed = moved, owed - paid


def levelled(odom_T_camera: Pose, base_T_camera: Pose) -> Pose:
    """With the base put back on the floor that it started from."""
    moved = base_T_camera @ odom_T_camera @ invert(base_T_camera)
    return invert(base_T_camera) @ planar_pose(moved[0, 3], moved[1, 3], yaw_rad(moved)) @ base_T_camera
