"""Dense alignment of two views."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from epivot.geometry import Array, Pose, between
from epivot.mapping.keyframe import Keyframe
from epivot.mapping.rolling_shutter import readout_equations
from epivot.mapping.self_calibration import Equations
from epivot.odometry.estimate import Source
from epivot.odometry.frontend import keyframe as odometry
from epivot.odometry.frontend import pyramid
from epivot.odometry.frontend.direct.alignment import COLOUR, Alignment, Lag, Pair, align
from epivot.odometry.frontend.direct.distortion import UNCALIBRATED, DepthDistortion
from epivot.odometry.frontend.direct.information import PoseMeasurement, measurements
from epivot.odometry.gaussian import UncertainPose, diagonal
from epivot.sensors.rig import Rig

_UNKNOWN_TWIST = diagonal(0.3, 0.5)
_WEAK_M = 0.04  # a standard deviation
_UNSTAMPED_S = 0.015  # by which exposures differ from their stamps, row by row


class Registration(NamedTuple):
    key_T_new: Pose
    information: Array  # 6×6, on the right; singular in the directions that the images leave open
    equations: Equations | None  # of the calibration, if the same one has corrected both views


class Pyramid:
    """A keyframe made ready for alignment."""

    def __init__(self, keyframe: Keyframe, distortion: DepthDistortion) -> None:
        """`distortion` is what may be left in its depth, which has been corrected."""
        self.distortion, self.has_twist = distortion, keyframe.twist is not None
        delay_s = keyframe.frame.depth_delay_s
        if keyframe.twist is None:  # how far the camera moved between its two exposures is unknown
            self.timing = odometry.Timing(np.zeros(6), _UNKNOWN_TWIST, math.hypot(delay_s, _UNSTAMPED_S))
        else:
            self.timing = odometry.Timing(keyframe.twist, np.zeros((6, 6)), delay_s)
        self.images = pyramid.Pyramid.of(keyframe.frame, UNCALIBRATED, Rig()).without_blanks()

    @property
    def has_colour(self) -> bool:
        """False for an image that shows nothing, as in the dark."""
        return bool(self.images.contrast)

    @property
    def has_depth(self) -> bool:
        return bool(self.images.inverse_depth)

    @cached_property
    def samples(self) -> odometry.Keyframe:
        depth = self.images.inverse_depth[0]
        return odometry.Keyframe(0, 0, self.images, depth, timing=self.timing)


def register(key: Pyramid, new: Pyramid, key_T_guess: Pose, covariance: Array) -> Registration | None:
    """Aligns from a guess that is good to about 15 cm and 5°. The key needs depth; the new view, a sensor.

    The guess's covariance holds the pose in the directions that the images leave open, and is no part of the
    information. None if the two share no sensor.
    """
    if not (key.has_depth and key.images.shares_a_sensor(new.images)):
        return None
    pair = Pair(key.samples, key.samples.samples, new.images, Lag.between(key.timing, new.timing))
    coarsest = min(len(key.images.intrinsics), len(new.images.intrinsics)) - 1
    prior, shared = UncertainPose(key_T_guess, covariance), key.distortion is new.distortion
    distortion = key.distortion if shared else UNCALIBRATED
    coarse = align(pair, key_T_guess, prior, range(coarsest, 0, -1))
    fine = align(pair, coarse.key_T_new, prior, range(1))
    both, equations = _measured(pair, fine, distortion, prior)
    # In noisy images, faint texture stands out only at half the size.
    if _weakest_m(both) > _WEAK_M and fine.in_view[COLOUR]:
        both = min(both, _measured(pair, coarse, distortion, prior)[0], key=_weakest_m)
    moving = shared and key.has_twist and new.has_twist
    readout = readout_equations(pair, fine, new.timing.twist) if moving else np.zeros((2, 2))
    return Registration(both.key_T_new, both.information, Equations(equations, readout) if shared else None)


def _measured(
    pair: Pair, found: Alignment, distortion: DepthDistortion, prior: UncertainPose
) -> tuple[PoseMeasurement, Array | None]:
    """By both sensors together, and the equations of the distortion."""
    streams, equations = measurements(pair, found, distortion, prior)
    information, pull = np.zeros((6, 6)), np.zeros(6)
    for stream in streams:
        information += stream.information
        pull += stream.information @ between(found.key_T_new, stream.key_T_new)
    return PoseMeasurement.solving(Source.DEPTH, found.key_T_new, information, pull), equations


def _weakest_m(measured: PoseMeasurement) -> float:
    return math.sqrt(np.linalg.inv(measured.information + np.eye(6))[:3, :3].trace())
