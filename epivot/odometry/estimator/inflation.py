"""The one model of what the smoother leaves out. It widens the covariance, and never moves a pose."""

import math
from typing import NamedTuple

import numpy as np

from epivot.geometry import Array, Pose
from epivot.odometry import tuning
from epivot.odometry.clock import Interval
from epivot.odometry.gaussian import UncertainPose, along, diagonal, isotropic
from epivot.odometry.se3 import log
from epivot.sensors.rig import Rig

_ACROSS = np.array([[0.0, 0, 0], [0, 0, 1], [0, -1, 0]])  # the cross product with the way ahead
_CUT = diagonal(tuning.USUAL_DEPTH_M, math.pi / 3)  # a robot that is carried off is put down a room away


class Unmodelled(NamedTuple):
    scale_sigma: float  # the relative errors that all lengths share,
    turn_sigma: float  # and all turns
    unchecked: bool  # whether nothing would show a wrong focal length, as on colour alone
    stamp_sigma_s: float  # the error that all stamps share
    ambiguity: Array  # the covariance of having chosen the wrong one of two motions
    cut: bool  # whether the camera may have been moved anywhere
    disturbance: float  # the share of the image that moves by itself
    at_rest: bool  # whether both images were taken at rest, as after a command


class _Net:
    """An error that is a share of a net motion: going back undoes it, so only its peak counts."""

    def __init__(self) -> None:
        self._sum, self._variance = np.zeros(3), 0.0

    def added(self, motion: Array, step: Pose, share: float) -> Array:
        """The standard error that a step adds. A new `share` counts for the past motion too."""
        self._sum = self._sum @ step[:3, :3] + motion
        squared = float(self._sum @ self._sum)
        before, self._variance = self._variance, max(self._variance, share**2 * squared)
        return np.asarray(self._sum * math.sqrt((self._variance - before) / (squared + 1e-12)))


class Inflation:
    def __init__(self, rig: Rig) -> None:
        self._shutter_s = rig.shutter_s
        self._velocity, self._shake = np.zeros(6), np.zeros(6)
        self._aside = np.zeros(6)
        self._swept, self._sidestep, self._late, self._turned = _Net(), _Net(), _Net(), _Net()
        self._guessed_m = 0.0  # the length of the path on guessed depths
        self._misled = False
        self._systematic = np.zeros((2, 3))  # the error so far from a wrong scale of lengths and of turns

    def inflate(
        self, step: UncertainPose, growth: Array, interval: Interval, unmodelled: Unmodelled
    ) -> tuple[Array, Array]:
        """The covariance of a step, and what it adds to that of the path. `growth` is the smoother's."""
        twist, seconds = log(step.pose), interval.seconds
        own, repeated = self._miscalibration(twist, step, unmodelled)
        # What is masked too late has pulled at the pose already.
        drag = (
            isotropic(tuning.DRAG_PER_ROOT_S * max(unmodelled.disturbance - 2 * tuning.RIVAL_SHARE, 0))
            * seconds
        )
        both = own + drag + unmodelled.ambiguity + unmodelled.cut * _CUT
        # Errors against one keyframe mostly cancel, so more frames a second make no more drift.
        drift = growth + step.covariance * min(1, seconds / tuning.DRIFT_PERIOD_S) / 4 + both + repeated
        drift += self._confusion(twist, step, unmodelled)
        if unmodelled.at_rest:
            return step.covariance + both, drift
        # A rolling shutter or a late stamp shifts a pose by the velocity, and so a step by its change.
        velocity = twist / seconds
        self._shake += ((velocity - self._velocity) ** 2 - self._shake) / tuning.CLOCK_FRAMES
        late_rad = self._late.added(velocity[3:] - self._velocity[3:], np.eye(4), unmodelled.stamp_sigma_s)
        drift[3:, 3:] += along(late_rad)
        self._velocity, speeds = velocity, (math.hypot(*velocity[:3]), math.hypot(*velocity[3:]))
        timing = along(velocity * interval.sigma_s) + np.diag(self._shake) * self._shutter_s**2
        skew = diagonal(*speeds) * self._shutter_s**2 * min(seconds / tuning.VELOCITY_MEMORY_S, 1)
        # The skew is corrected, by a velocity that is known the better the shorter the step is.
        return step.covariance + both + timing + skew, drift + skew * min(1 / 5 + 2 * seconds, 1) ** 2

    def _miscalibration(
        self, twist: Array, step: UncertainPose, unmodelled: Unmodelled
    ) -> tuple[Array, Array]:
        """A wrong scale errs alike at every step, so its variance grows with the distance squared."""
        own, repeated = np.zeros((2, 6, 6))
        for k, sigma in enumerate(unmodelled[:2]):
            part, block = slice(3 * k, 3 * k + 3), self._systematic[k]
            # A scale multiplies, so the truth may lie farther above the estimate than below it.
            error = twist[part] * math.hypot(sigma * (1 + sigma / 2), tuning.CALIBRATION_SIGMA)
            own[part, part] = along(error)
            repeated[part, part] = 2 * math.hypot(*block) / (math.hypot(*error) + 1e-12) * own[part, part]
            block += error
        self._systematic = self._systematic @ step.pose[:3, :3]
        if unmodelled.unchecked:
            repeated[3:, 3:] += along(self._turned.added(twist[3:], step.pose, 2 * tuning.CALIBRATION_SIGMA))
        # Clearly wrong intrinsics also turn the path aside.
        if (share := 2 * (unmodelled.turn_sigma - tuning.INTRINSICS_TOLERANCE)) > 0:
            metres, radians = math.hypot(*twist[:3]), math.hypot(*twist[3:])
            aside = share * np.repeat([metres + radians * tuning.USUAL_DEPTH_M / 2, radians], 3)
            repeated += np.diag(aside * (aside + 2 * self._aside))
            self._aside += aside
        return own, repeated

    def _confusion(self, twist: Array, step: UncertainPose, unmodelled: Unmodelled) -> Array:
        """A turn and a step aside shift the image alike, so each can pass for the other."""
        # Errors of the intrinsics make a turn look like a move, by a share of how far the view sweeps.
        swept_m = _ACROSS @ twist[3:] * tuning.USUAL_DEPTH_M / 2
        share = max(2 * unmodelled.turn_sigma, tuning.INTRINSICS_TOLERANCE)
        metres = math.hypot(*self._swept.added(swept_m, step.pose, share))
        # What moves while the first depths are guessed can spoil their relief until the parallax is wide.
        guessed = unmodelled.scale_sigma >= tuning.GUESSED_SCALE_SIGMA
        first = guessed and self._guessed_m < tuning.PARALLAX_RAD * tuning.USUAL_DEPTH_M
        self._misled |= first and unmodelled.disturbance > tuning.RIVAL_SHARE / 2
        self._guessed_m += guessed * math.hypot(*twist[:3])
        if not (guessed and self._misled and self._guessed_m < tuning.USUAL_DEPTH_M / 2):
            return diagonal(metres, 0)
        aside_rad = _ACROSS @ twist[:3] / tuning.USUAL_DEPTH_M
        radians = self._sidestep.added(aside_rad, step.pose, tuning.REVERSAL_PROBABILITY**0.5)
        return diagonal(metres, 0) + along(np.concatenate([np.zeros(3), radians]))
