"""Errors that the solvers do not model. They change the reported covariance, and never steer a pose."""

import math

import numpy as np

from epivot.geometry import Array, angle_rad, distance_m
from epivot.odometry.kernels import inverse
from epivot.odometry.keyframe import ASSUMED
from epivot.odometry.motion import Fix, Motion, diagonal
from epivot.odometry.prediction import Expectation

_SWERVE, _TWIRL = 0.01, 0.005  # the landmarks' errors in any direction, as shares of a step and of a turn
_SHUTTER_S = 0.045  # how far a row's exposure may lie from the stamp: readout, blur and the clock together
_STEADY_S = 0.5  # the time in which a hand or a base changes its speed altogether
_SHARPER = 0.75  # how much more the images say at rest
_USUAL_PERIOD_S, _SLOWEST = 0.07, 1.5  # at which steps' errors just add up; the most that they grow beyond it
_DRAG = 0.25  # by a moving thing in a second: radians, and a share of the scene's distance
_STRETCH = 0.3  # the share by which it may change the scale in a second
_MENDED_S = 3.0  # the time in which the floor or wheels make that good


class Allowance:
    def __init__(self) -> None:
        self.covariance: Array = np.zeros((6, 6))  # on top of the last step's own
        self._lasting: Array = np.zeros((6, 6))  # and on top of that, in the path alone
        self._scale_spread = 0.0  # on top of the keyframe's

    @property
    def drift(self) -> Array:
        """On top of what the last step adds to the path's covariance."""
        return self.covariance + self._lasting

    def widened(self, scale_spread: float) -> float:
        return math.hypot(scale_spread, self._scale_spread)

    def for_step(self, step: Motion, expected: Expectation, fix: Fix | None, elapsed_s: float) -> None:
        """Starts the allowance of a new step, to which the other methods add."""
        self.covariance, self._lasting = np.zeros((2, 6, 6))
        if fix and fix.scale_spread:
            # Colour alone places a view as if the one before were exact, though it is just as unsure.
            astray = diagonal(_SWERVE * distance_m(step.pose), _TWIRL * angle_rad(step.pose))
            self.covariance += step.covariance + astray
            if expected.metric or expected.floor is not None:
                self._scale_spread *= math.exp(-elapsed_s / _MENDED_S)
        elif fix:
            self._scale_spread = 0.0

    def for_rest(self, step: Motion, fix: Fix) -> None:
        """The solver allows for blur and timing, but a command leaves the camera at rest."""
        self.covariance += inverse(step.information + _SHARPER * fix.information) - step.covariance

    def for_shutter(self, step: Motion, elapsed_s: float, keyframe: bool) -> None:
        """A rolling shutter skews an image by the camera's speed, so a step errs by the change of speed.

        Between frames that follow closely these errors cancel, except that a keyframe's stays in the map.
        """
        if keyframe or elapsed_s > _STEADY_S:
            share = _SHUTTER_S / max(elapsed_s, _STEADY_S)
            self.covariance += diagonal(share * distance_m(step.pose), share * angle_rad(step.pose))

    def for_rate(self, step: Motion, elapsed_s: float) -> None:
        """Errors from an RGB-D keyframe partly cancel, so more frames a second make no more drift."""
        self._lasting = (min(math.sqrt(elapsed_s / _USUAL_PERIOD_S), _SLOWEST) - 1) * step.covariance

    def for_correction(self, twist: Array) -> None:
        """The mending of earlier steps becomes part of this one."""
        self.covariance += np.outer(twist, twist)

    def for_mover(self, expected: Expectation, elapsed_s: float, typical_inverse_depth: float) -> None:
        """What is not cut out pulls at the pose, and the rest hides landmarks that hand on the scale."""
        drag = diagonal(_DRAG / typical_inverse_depth, _DRAG) * elapsed_s
        self.covariance += inverse(inverse(drag) + expected.constraints)
        self._scale_spread = min(math.sqrt(self._scale_spread**2 + _STRETCH**2 * elapsed_s), ASSUMED)
