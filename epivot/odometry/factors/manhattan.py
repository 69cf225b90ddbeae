"""The Manhattan-world heading: level edges run along a building's two axes.

It holds a ground robot's heading, so that a turn in front of a bare wall leaves no lasting error. The axes
are a pose in the smoother, and the residual is the body's yaw against them, up to right angles.
"""

import math
from dataclasses import dataclass

import numpy as np

from epivot.geometry import Array, planar_pose, yaw_rad
from epivot.odometry import tuning
from epivot.odometry.estimator.smoother import Smoother
from epivot.odometry.estimator.state import BodyState, Linearisation
from epivot.odometry.gaussian import along
from epivot.odometry.se3 import adjoint, invert

_QUARTER_RAD = math.pi / 2
_OFFSETS = np.fft.fftfreq(900) * _QUARTER_RAD  # of the true heading from the believed one
_HARMONICS = 4 * np.arange(len(_OFFSETS) // 2 + 1)


@dataclass(frozen=True)
class _Heading:
    axes: BodyState
    state: BodyState
    information: float
    pull: float

    def linearise(self) -> Linearisation:
        yaw = adjoint(invert(self.state.value))[5:]
        rows = np.concatenate([self.axes.rows, self.state.rows])
        return Linearisation(
            rows, np.hstack([-yaw, yaw]), np.array([[self.information]]), np.array([self.pull])
        )


class ManhattanHeading:
    def __init__(self, smoother: Smoother) -> None:
        self._smoother = smoother
        self.axes: BodyState | None = None
        self._recent = np.ones(
            len(_OFFSETS)
        )  # the last few frames' likelihood, whatever the smoother believes
        self._turn_variance = 0.0  # since the last of them

    def turn(self, variance: float) -> None:
        self._turn_variance += variance

    def observe(self, state: BodyState, headings_rad: Array, sigmas_rad: Array) -> None:
        """`headings_rad` is the body's heading from each edge."""
        believed_rad, variance = yaw_rad(state.value), 0.0
        if self.axes:
            relative = self._smoother.relative(self.axes, state)
            believed_rad, variance = yaw_rad(relative.pose), relative.covariance[5, 5]
        likelihood, change = (
            _likelihood(headings_rad - believed_rad, sigmas_rad),
            tuning.AID_FAULT_PROBABILITY,
        )
        recent = ((1 - change) * _convolved(self._recent, 0, self._turn_variance) + change) * likelihood
        self._recent, self._turn_variance = recent / recent.mean(), 0.0

        peak_rad, total = _OFFSETS[recent.argmax()], variance + tuning.HEADING_SIGMA_RAD**2
        apart_rad, clear_rad = _wrapped(_OFFSETS - peak_rad), 4 * tuning.HEADING_SIGMA_RAD
        near = np.abs(apart_rad) < clear_rad
        # A wing at another angle gets axes of its own. It must not turn a heading that is sure.
        elsewhere = not self.axes or abs(peak_rad) > clear_rad + 3 * total**0.5
        if elsewhere and recent[near].sum() > tuning.CLEAR_AXES * recent.sum():
            self._new_axes(
                state, believed_rad + peak_rad, np.average(apart_rad[near] ** 2, weights=recent[near])
            )
            self._recent = _convolved(self._recent, -peak_rad, 0)
        elif self.axes:
            # The likelihood has several peaks, so the factor matches the posterior's mean and variance.
            posterior = np.exp(-(_OFFSETS**2) / (2 * total)) * likelihood
            offset_rad = np.average(_OFFSETS, weights=posterior)
            learnt = max(total - np.average((_OFFSETS - offset_rad) ** 2, weights=posterior), 0)
            gain = variance / total
            after = variance - gain**2 * learnt
            self._smoother.absorb(
                _Heading(self.axes, state, 1 / after - 1 / variance, gain * offset_rad / after)
            )
            self._smoother.solve()
            self._recent = _convolved(self._recent, -gain * offset_rad, 0)

    def _new_axes(self, state: BodyState, heading_rad: float, variance: float) -> None:
        """They are as wrong as the pose that they were seen from, and more: they may be furniture's."""
        self.axes = BodyState(state.value @ planar_pose(0, 0, -heading_rad))
        noise = along(adjoint(state.value)[:, 5]) * 4 * (variance + tuning.HEADING_SIGMA_RAD**2)
        self._smoother.add([self.axes], noise, [state], np.eye(6))


def _likelihood(offsets_rad: Array, sigmas_rad: Array) -> Array:
    """Of each of `_OFFSETS`, with a mean of 1. An edge is as likely to run along an axis as not."""
    sigmas_rad = np.hypot(sigmas_rad, tuning.HEADING_SIGMA_RAD / 2)[:, None]
    density = np.exp(-((_wrapped(offsets_rad[:, None] - _OFFSETS) / sigmas_rad) ** 2) / 2)
    density /= math.sqrt(2 * math.pi) * sigmas_rad
    score = np.log(1 + _QUARTER_RAD * density).sum(0) / tuning.EDGE_CORRELATION
    likelihood = np.exp(score - score.max())
    return np.asarray(
        (1 - tuning.ASKEW_PROBABILITY) * likelihood / likelihood.mean() + tuning.ASKEW_PROBABILITY
    )


def _convolved(values: Array, shift_rad: float, variance: float) -> Array:
    """Shifted and blurred around their circle."""
    spectrum = np.fft.rfft(values) * np.exp(-1j * _HARMONICS * shift_rad - _HARMONICS**2 * variance / 2)
    return np.maximum(np.fft.irfft(spectrum), 0)


def _wrapped(angles_rad: Array) -> Array:
    return (angles_rad + _QUARTER_RAD / 2) % _QUARTER_RAD - _QUARTER_RAD / 2
