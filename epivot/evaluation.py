"""How good a trajectory is, beyond its ATE: relative errors, drift, and the error against its own sigma."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from epivot import geometry
from epivot.geometry import Array, invert
from epivot.trajectory import Comparison

_MOST_MISS_S, _MOST_MISS_M = 0.25, 0.1  # by which a pair may differ from a second, or a metre
_SHOWN = {  # a figure's name for people, the factor to its unit, and the unit
    "ate_m": ("ATE", 100, "cm"),
    "ate_scaled_m": ("ATE, scale fitted", 100, "cm"),
    "rotation_error_deg": ("Rotation error", 1, "°"),
    "rpe_m": ("RPE, 1 s", 100, "cm"),
    "rpe_deg": ("Rotation RPE, 1 s", 1, "°"),
    "drift_m_per_m": ("Drift, 1 m", 100, "cm"),
    "drift_deg_per_m": ("Rotation drift, 1 m", 1, "°"),
}


def error_figures(comparison: Comparison) -> dict[str, float]:
    """Root mean squares. Those over a second or a metre are left out if the run is shorter."""
    truth = comparison.truth
    since_start = step_errors(comparison, np.zeros(len(truth), int), np.arange(len(truth)))
    figures = {"rotation_error_deg": _rms(since_start[:, 1])}
    seconds = (truth.stamps_ns - truth.stamps_ns[0]) / 1e9
    travelled_m = np.r_[0, np.linalg.norm(np.diff(truth.positions, axis=0), axis=1).cumsum()]
    half_period_s = float(np.median(np.diff(seconds))) / 2 if len(seconds) > 1 else 0
    for names, pairs in (
        (("rpe_m", "rpe_deg"), _pairs_one_apart(seconds, min(half_period_s, _MOST_MISS_S))),
        (("drift_m_per_m", "drift_deg_per_m"), _pairs_one_apart(travelled_m, _MOST_MISS_M)),
    ):
        if len(errors := step_errors(comparison, *pairs)):
            figures.update(zip(names, map(_rms, errors.T), strict=True))
    return figures


def shown(figures: dict[str, float]) -> dict[str, str]:
    """The errors among `figures`, for people to read."""
    return {
        name: f"{factor * figures[key]:.2f} {unit}".replace(" °", "°")
        for key, (name, factor, unit) in _SHOWN.items()
        if key in figures
    }


def step_errors(comparison: Comparison, starts: NDArray[np.int_], ends: NDArray[np.int_]) -> Array:
    """(N, 2): the relative pose error of each step between two poses, in metres and degrees."""
    estimate, truth = comparison.estimate.poses, comparison.truth.poses
    errors = [
        invert(truth[end]) @ truth[start] @ invert(estimate[start]) @ estimate[end]
        for start, end in zip(starts, ends, strict=True)
    ]
    sizes = [(geometry.distance_m(error), np.degrees(geometry.angle_rad(error))) for error in errors]
    return np.array(sizes).reshape(-1, 2)


@dataclass(frozen=True, eq=False)
class Consistency:
    """The error since the first pose that has ground truth, beside the sigma that the odometry claimed."""

    stamps_ns: NDArray[np.int64]
    errors: Array  # (N, 6) twists, along the body's axes of each moment
    sigmas: Array  # (N, 6)

    @classmethod
    def of(cls, comparison: Comparison, covariances: Array, body_T_camera: Array) -> "Consistency":
        """`comparison` has no fitted scale. There is a covariance and a mount for each of its poses."""
        estimate, truth = comparison.estimate.poses, comparison.truth.poses
        errors, variances = [], []
        for index, mount in enumerate(body_T_camera):
            now_T_first = invert(estimate[index]) @ estimate[0]
            error = geometry.log(now_T_first @ invert(truth[0]) @ truth[index])
            gained = covariances[index] - geometry.transform_covariance(now_T_first, covariances[0])
            errors.append(geometry.adjoint(mount) @ error)
            variances.append(geometry.transform_covariance(mount, gained).diagonal())
        return cls(comparison.estimate.stamps_ns, np.array(errors), np.sqrt(np.clip(variances, 0, None)))

    @property
    def within_2_sigma(self) -> Array:
        """For each axis, the share of the poses after the first. Gaussian errors give 0.95."""
        return np.mean(np.abs(self.errors[1:]) <= 2 * self.sigmas[1:], axis=0)


def _pairs_one_apart(progress: Array, most_miss: float) -> tuple[NDArray[np.int_], NDArray[np.int_]]:
    """Each index, with the later one whose ascending `progress` is nearest to 1 more."""
    beyond = np.searchsorted(progress, progress + 1).clip(max=len(progress) - 1)
    candidates = np.stack([np.maximum(beyond - 1, 0), beyond])
    misses = np.abs(progress[candidates] - progress - 1)
    starts = np.flatnonzero(misses.min(axis=0) <= most_miss)
    return starts, candidates[misses.argmin(axis=0)[starts], starts]


def _rms(values: Array) -> float:
    return round(float(np.sqrt(np.mean(values**2))), 6)
