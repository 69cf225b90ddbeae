"""Dense alignment of two views."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from epivot.geometry import Array, Pose, between
from epivot.mapping.keyframe import Keyframe
from epivot.odometry.estimate import Source
from epivot.odometry.frontend import keyframe as odometry
from epivot.odometry.frontend import pyramid
from epivot.odometry.frontend.direct.alignment import Lag, Pair, align
from epivot.odometry.frontend.direct.distortion import UNCALIBRATED
from epivot.odometry.frontend.direct.information import PoseMeasurement, measurements
from epivot.odometry.gaussian import UncertainPose, diagonal
from epivot.sensors.rig import Rig

_UNKNOWN_TWIST = diagonal(0.3, 0.5)


class Registration(NamedTuple):
    key_T_new: Pose
    information: Array  # 6×6, on the right; singular in the directions that the images leave open


class Pyramid:
    """A keyframe made ready for alignment."""

    def __init__(self, keyframe: Keyframe) -> None:
        twist = np.zeros(6) if keyframe.twist is None else keyframe.twist
        self.timing = odometry.Timing(
            twist, _UNKNOWN_TWIST * (keyframe.twist is None), keyframe.frame.depth_delay_s
        )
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
    levels = range(min(len(key.images.intrinsics), len(new.images.intrinsics)) - 1, -1, -1)
    prior = UncertainPose(key_T_guess, covariance)
    found = align(pair, key_T_guess, prior, levels)
    information, pull = np.zeros((6, 6)), np.zeros(6)
    for stream in measurements(pair, found, UNCALIBRATED, prior)[0]:
        information += stream.information
        pull += stream.information @ between(found.key_T_new, stream.key_T_new)
    both = PoseMeasurement.solving(Source.DEPTH, found.key_T_new, information, pull)
    return Registration(both.key_T_new, information)
