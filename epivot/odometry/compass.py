"""Holds a ground robot's heading to the building's own axes, so that a blind turn leaves no lasting error."""

import math

import numpy as np

from epivot.frame import Frame
from epivot.geometry import Array, Pose, adjoint, invert, yaw_rad
from epivot.odometry.edges import Edges

_QUARTER_RAD = math.pi / 2  # edges give a heading only up to right angles
_OFFSETS = np.fft.fftfreq(900) * _QUARTER_RAD  # of the true heading from the believed one, against the axes
_HARMONICS = 4 * np.arange(len(_OFFSETS) // 2 + 1)
_ALIGNED = 0.5  # the chance that an edge runs along an axis
_ASKEW = 0.2  # the chance that all those of a view belong to something that does not
_INDEPENDENT = 0.7  # the share of edges that are witnesses in their own right
_BEST_RAD = 0.01  # no view gives the heading more exactly
_CLEAR, _CLEAR_RAD = 0.7, 0.04  # so much of the votes, so near to their peak, make new axes
_FADING = 0.01  # the chance that the axes change from one view to the next


class Compass:
    """A Kalman filter over the errors of the camera's pose and of the axes' direction."""

    def __init__(self) -> None:
        self._edges, self._covariance = Edges(), np.zeros((7, 7))
        self._axes_rad, self._founded = 0.0, False
        self._votes = np.ones(len(_OFFSETS))  # the last few views' likelihoods, whatever the filter believes
        self._unread = np.zeros((3, 3))  # the covariance of the turns since the last of them

    def move(self, step: Pose, covariance: Array) -> None:
        carry = np.eye(7)
        carry[:6, :6] = adjoint(invert(step))
        self._covariance = carry @ self._covariance @ carry.T
        self._covariance[:6, :6] += covariance
        self._unread = self._unread + covariance[3:, 3:]

    def read(self, frame: Frame, map_T_camera: Pose, base_T_camera: Pose) -> Array:
        """The twist that corrects the camera's pose, given the edges that it sees."""
        up, heading_rad = base_T_camera[2, :3], yaw_rad(base_T_camera @ map_T_camera @ invert(base_T_camera))
        seen_rad, spread_rad = self._edges.headings(frame, base_T_camera)
        likelihood = _likelihood(seen_rad - heading_rad + self._axes_rad, spread_rad)
        votes = ((1 - _FADING) * _moved(self._votes, 0, float(up @ self._unread @ up)) + _FADING) * likelihood
        self._votes, self._unread = votes / votes.mean(), np.zeros((3, 3))

        row = np.array([0, 0, 0, *up, -1])
        peak_rad, variance = _OFFSETS[votes.argmax()], row @ self._covariance @ row + _BEST_RAD**2
        apart_rad = _wrapped(_OFFSETS - peak_rad)
        near = np.abs(apart_rad) < _CLEAR_RAD
        # A wing at another angle gets axes of its own. It must not turn a heading that is sure.
        if votes[near].sum() > _CLEAR * votes.sum() and (
            not self._founded or abs(peak_rad) > _CLEAR_RAD + 3 * variance**0.5
        ):
            self._found(row, peak_rad, np.average(apart_rad[near] ** 2, weights=votes[near]))
        elif self._founded:
            return self._update(row, variance, likelihood)
        return np.zeros(6)

    def _found(self, row: Array, offset_rad: float, variance: float) -> None:
        """New axes are as wrong as the heading they were seen from, and more: they may be furniture's."""
        carry = np.eye(7)
        carry[6] += row
        self._covariance = carry @ self._covariance @ carry.T
        self._covariance[6, 6] += 4 * (variance + _BEST_RAD**2)
        self._axes_rad, self._founded = self._axes_rad - offset_rad, True
        self._votes = _moved(self._votes, -offset_rad, 0)

    def _update(self, row: Array, variance: float, likelihood: Array) -> Array:
        """The likelihood has several peaks, so the filter takes the mean and variance of the result."""
        belief = np.exp(-(_OFFSETS**2) / (2 * variance)) * likelihood
        offset_rad = np.average(_OFFSETS, weights=belief)
        learnt = max(variance - np.average((_OFFSETS - offset_rad) ** 2, weights=belief), 0)
        gain = self._covariance @ row / variance
        self._covariance -= np.outer(gain, gain) * learnt
        self._axes_rad += gain[6] * offset_rad
        self._votes = _moved(self._votes, -row @ gain * offset_rad, 0)
        return np.asarray(gain[:6] * offset_rad)


def _likelihood(offsets_rad: Array, spread_rad: Array) -> Array:
    """Of each of `_OFFSETS`, with a mean of 1."""
    spread_rad = np.hypot(spread_rad, _BEST_RAD / 2)[:, None]
    density = np.exp(-((_wrapped(offsets_rad[:, None] - _OFFSETS) / spread_rad) ** 2) / 2) / (
        2.5 * spread_rad
    )
    score = _INDEPENDENT * np.log(1 - _ALIGNED + _ALIGNED * _QUARTER_RAD * density).sum(0)
    likelihood = np.exp(score - score.max())
    return np.asarray((1 - _ASKEW) * likelihood / likelihood.mean() + _ASKEW)


def _moved(votes: Array, by_rad: float, variance: float) -> Array:
    """Shifted and blurred around their circle."""
    spectrum = np.fft.rfft(votes) * np.exp(-1j * _HARMONICS * by_rad - _HARMONICS**2 * variance / 2)
    return np.maximum(np.fft.irfft(spectrum), 0)


def _wrapped(angles_rad: Array) -> Array:
    return (angles_rad + _QUARTER_RAD / 2) % _QUARTER_RAD - _QUARTER_RAD / 2
