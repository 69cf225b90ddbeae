"""Dense alignment of two views."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from epivot.geometry import Array, Pose, between
from epivot.mapping.keyframe import Keyframe
from epivot.mapping.self_calibration import SelfCalibration
from epivot.odometry.estimate import Source
from epivot.odometry.frontend import keyframe as odometry
from epivot.odometry.frontend import pyramid
from epivot.odometry.frontend.direct.alignment import COLOUR, Alignment, Lag, Pair, align
from epivot.odometry.frontend.direct.distortion import UNCALIBRATED, DepthDistortion
from epivot.odometry.frontend.direct.information import PoseMeasurement, measurements
from epivot.odometry.gaussian import UncertainPose, diagonal
from epivot.odometry.shutter import steady
from epivot.sensors.rig import Rig

_UNKNOWN_TWIST = diagonal(0.3, 0.5)
_WEAK_M = 0.04  # a standard deviation
_UNSTAMPED_S = 0.015  # by which exposures differ from their stamps, row by row


class Registration(NamedTuple):
    key_T_new: Pose
    information: Array  # 6×6, on the right; singular in the directions that the images leave open
    equations: Array | None  # of the distortion, if the same one has corrected both views


class Pyramid:
    """A keyframe made ready for alignment."""

    def __init__(self, keyframe: Keyframe, calibration: SelfCalibration) -> None:
        """The calibration has corrected the keyframe's depth already."""
        self.distortion, (colour_s, depth_s, offset_s) = calibration.remaining, calibration.times_s
        self.readouts_s, delay_s = (colour_s, depth_s), keyframe.frame.depth_delay_s + offset_s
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
    pair = Pair(key.samples, key.samples.samples, new.images, _lag(key, new))
    coarsest = min(len(key.images.intrinsics), len(new.images.intrinsics)) - 1
    prior, shared = UncertainPose(key_T_guess, covariance), key.distortion is new.distortion
    distortion = key.distortion if shared else UNCALIBRATED
    coarse = align(pair, key_T_guess, prior, range(coarsest, 0, -1))
    fine = align(pair, coarse.key_T_new, prior, range(1))
    both, equations = _measured(pair, fine, distortion, prior)
    # In noisy images, faint texture stands out only at half the size.
    if _weakest_m(both) > _WEAK_M and fine.in_view[COLOUR]:
        both = min(both, _measured(pair, coarse, distortion, prior)[0], key=_weakest_m)
    return Registration(both.key_T_new, both.information, equations if shared else None)


def _lag(key: Pyramid, new: Pyramid) -> Lag:
    """A row's skew is the twist times the readout time, so another camera's time scales its twist."""
    readouts_s = max(key.readouts_s, new.readouts_s, key=_length)
    key_twist, new_twist = (
        one.timing.twist * _length(one.readouts_s) / (_length(readouts_s) or 1) for one in (key, new)
    )
    lag = Lag.between(key.timing, new.timing)
    return lag._replace(key_twist=key_twist, velocity=steady(new_twist), readouts_s=readouts_s)


def _length(readouts_s: tuple[float, float]) -> float:
    return math.hypot(*readouts_s)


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
