"""Uncertain rigid motions, and how they chain and combine."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from epivot.geometry import Array, Pose, between, exp, invert, transform_covariance
from epivot.odometry.kernels import inverse, solved

if TYPE_CHECKING:
    from epivot.odometry.alignment.warp import Warp

_PLAUSIBLE = 12.6  # squared Mahalanobis distance: 95 % in six dimensions
_OPEN = 0.1  # metres or radians
_IDENTITY = np.eye(6)


def diagonal(metres: float, radians: float) -> Array:
    """The covariance with these standard deviations on every axis."""
    return _IDENTITY * ((metres**2,) * 3 + (radians**2,) * 3)


def softened(information: Array, covariance: Array) -> Array:
    """What is left of `information`, which may be singular, when `covariance` is added to its inverse."""
    return solved(_IDENTITY + information @ covariance, information)


def rigid(pose: Pose) -> Pose:
    """Without its rounding errors, which would double with every product of a pose and its inverse."""
    rotation, cleaned = pose[:3, :3], pose.copy()
    cleaned[:3, :3] = 1.5 * rotation - 0.5 * rotation @ rotation.T @ rotation
    return cleaned


@dataclass(frozen=True, eq=False)
class Fix:
    """What the images say about a pose. They may be blind in some directions, so it has no covariance."""

    key_T_new: Pose
    information: Array
    agreement: float  # near 1 when the two views fit perfectly, near 0 when they do not at all
    scale_spread: float = 0.0  # the relative uncertainty of lengths, on top of `information`
    lesson: Callable[[], "Warp"] | None = None  # the depth camera's warp, if this pair is learnt from
    obscured: bool = False  # whether something has come in front of much that was in view

    def blind(self, constraints: Array | float = 0.0) -> bool:
        """Whether some direction is left open, even with that further information."""
        return bool(np.linalg.eigvalsh(self.information + constraints)[0] < _OPEN**-2)


@dataclass(frozen=True, eq=False)
class Motion:
    pose: Pose
    covariance: Array  # 6×6, on the right

    @cached_property
    def information(self) -> Array:
        return inverse(self.covariance)

    @cached_property
    def whitening(self) -> Array:
        """Takes an error to standard deviations along the covariance's own axes."""
        variances, axes = np.linalg.eigh(self.covariance)
        return (axes / np.sqrt(variances)).T

    def then(self, step: "Motion") -> "Motion":
        carried = transform_covariance(invert(step.pose), self.covariance)
        return Motion(self.pose @ step.pose, carried + step.covariance)

    def fused(self, pose: Pose, information: Array) -> "Motion":
        """Combined with a measurement, and giving way to one that flatly contradicts it: wheels slip."""
        error = between(self.pose, pose)
        doubt = max(1.0, self._misfit(error, information) / _PLAUSIBLE)
        covariance = inverse(self.information / doubt + information)
        return Motion(self.pose @ exp(covariance @ information @ error), (covariance + covariance.T) / 2)

    def misfit(self, pose: Pose, information: Array) -> float:
        """The squared Mahalanobis distance to a measurement."""
        return self._misfit(between(self.pose, pose), information)

    def log_likelihood(self, pose: Pose, information: Array) -> float:
        """Of a measurement, up to a constant that depends on it alone."""
        volume = np.linalg.slogdet(_IDENTITY + information @ self.covariance)[1]
        return -(self.misfit(pose, information) + volume) / 2

    def surprise(self, pose: Pose) -> float:
        """The squared Mahalanobis distance of `pose`."""
        error = between(self.pose, pose)
        return float(error @ self.information @ error)

    def _misfit(self, error: Array, information: Array) -> float:
        return float(error @ softened(information, self.covariance) @ error)


STILL = Motion(np.eye(4), np.zeros((6, 6)))
