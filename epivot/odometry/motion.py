"""Uncertain rigid motions, and how they chain and combine."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from epivot.geometry import Array, Pose, exp, invert, log, transform_covariance


@dataclass(frozen=True, eq=False)
class Motion:
    pose: Pose
    covariance: Array  # 6×6, on the right

    @cached_property
    def information(self) -> Array:
        return np.asarray(np.linalg.inv(self.covariance), float)

    def after(self, pose: Pose) -> "Motion":
        """The same motion, begun at `pose`."""
        return Motion(pose @ self.pose, self.covariance)

    def then(self, step: "Motion") -> "Motion":
        carried = transform_covariance(invert(step.pose), self.covariance)
        return Motion(self.pose @ step.pose, carried + step.covariance)

    def fused(self, pose: Pose, information: Array) -> "Motion":
        """Combined with a measurement, whose `information` may be blind in some directions."""
        covariance = np.linalg.inv(self.information + information)
        pull = covariance @ information @ log(invert(self.pose) @ pose)
        return Motion(self.pose @ exp(pull), (covariance + covariance.T) / 2)

    def surprise(self, pose: Pose) -> float:
        """The squared Mahalanobis distance of `pose`."""
        error = log(invert(self.pose) @ pose)
        return float(error @ self.information @ error)


@dataclass(frozen=True, eq=False)
class Velocity:
    twist: Array
    covariance: Array

    def lag(self, delay_s: float) -> Motion:
        """`depth_T_colour` for depth stamped `delay_s` after colour. Stamps and shutters are not exact."""
        covariance = (self.covariance + _SHAKE) * delay_s**2 + _REGISTRATION
        covariance += (np.outer(self.twist, self.twist) + np.diag(self.twist**2) * 0.25) * _STAMP_ERROR_S**2
        return Motion(exp(-self.twist * delay_s), covariance)


def diagonal(metres: float, radians: float) -> Array:
    """The covariance with these standard deviations on every axis."""
    return np.diag(np.repeat([metres, radians], 3) ** 2)


_SHAKE = diagonal(0.1, 0.3)
_REGISTRATION = diagonal(3e-4, 3e-4)
_STAMP_ERROR_S = 0.005


def softened(information: Array, covariance: Array) -> Array:
    """What is left of `information`, which may be singular, when `covariance` is added to its inverse."""
    return np.asarray(np.linalg.solve(np.eye(6) + information @ covariance, information), float)
