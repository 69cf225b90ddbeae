"""Dense alignment of two views. It is all that mapping takes from inside the odometry."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from epivot.geometry import Array, Pose, exp
from epivot.mapping.keyframe import Keyframe
from epivot.odometry import keyframe as odometry
from epivot.odometry.alignment.evidence import conclude
from epivot.odometry.alignment.refine import refine
from epivot.odometry.alignment.warp import NO_WARP
from epivot.odometry.motion import Motion, diagonal
from epivot.odometry.view import View

_STAMP_ERROR_S = 0.005
_UNKNOWN_TWIST = diagonal(0.3, 0.5)
_TWIST_ERROR = diagonal(0.1, 0.3)
_CALIBRATION_ERROR = diagonal(3e-4, 3e-4)


class Registration(NamedTuple):
    key_T_new: Pose
    information: Array  # 6×6, on the right; singular in the directions that the images leave open
    inlier_score: float  # from 0 to 1


class Pyramid:
    """A keyframe made ready for alignment."""

    def __init__(self, keyframe: Keyframe) -> None:
        known, delay_s = keyframe.twist is not None, keyframe.frame.depth_delay_s
        twist = np.zeros(6) if keyframe.twist is None else keyframe.twist
        late = np.outer(twist, twist) + np.diag(twist**2) / 4 if known else _UNKNOWN_TWIST
        covariance = (_TWIST_ERROR if known else _UNKNOWN_TWIST) * delay_s**2 + late * _STAMP_ERROR_S**2
        depth_T_colour = Motion(exp(-twist * delay_s), covariance + _CALIBRATION_ERROR)
        self.view = View.of(keyframe.frame, depth_T_colour, NO_WARP, None, False)

    @property
    def has_colour(self) -> bool:
        """False for an image that shows nothing, as in the dark."""
        return bool(self.view.contrast)

    @property
    def has_depth(self) -> bool:
        return bool(self.view.inverse_depth)

    @cached_property
    def samples(self) -> odometry.Keyframe:
        return odometry.Keyframe(np.eye(4), self.view, self.view.inverse_depth[0], 0.0)


def register(key: Pyramid, new: Pyramid, key_T_guess: Pose, covariance: Array) -> Registration | None:
    """Aligns from a guess that is good to about 15 cm and 5°. The key needs depth; the new view, a sensor.

    The guess's covariance holds the pose in the directions that the images leave open, and is no part of the
    information. None if the two share no sensor.
    """
    if not (key.has_depth and key.view.shares_a_sensor(new.view)):
        return None
    prior = Motion(key_T_guess, covariance)
    levels = range(min(len(key.view.lenses), len(new.view.lenses)) - 1, -1, -1)
    fix = conclude(refine(key.samples, new.view, key_T_guess, prior, levels), key.samples, new.view, prior)
    return Registration(fix.key_T_new, fix.information, fix.agreement)
