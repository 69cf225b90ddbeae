"""Poses with Gaussian uncertainty. Information may be singular: it leaves some directions open."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.linalg import lapack
from scipy.special import chdtri

from epivot.geometry import Array, Pose
from epivot.odometry import tuning
from epivot.odometry.kernels import inverse, solved
from epivot.odometry.se3 import between, exp, invert, transform_covariance

_IDENTITY = np.eye(6)


@cache
def gate(probability: float, dimensions: int = 6) -> float:
    """The squared Mahalanobis distance that a Gaussian error exceeds with this probability."""
    return float(chdtri(dimensions, probability))


def far_gate() -> float:
    """Twice as far out as an alignment's errors reach."""
    return 2**2 * gate(tuning.IMAGE_FAULT_PROBABILITY)


def is_degenerate(informations: list[Array]) -> bool:
    """Whether together they leave a direction open."""
    least = lapack.dsyev(np.add.reduce(informations), compute_v=False)[0][0] if informations else 0.0
    return bool(least < tuning.DEGENERATE_SIGMA**-2 / 2)


def is_firm(informations: list[Array]) -> bool:
    """Whether together they fix every direction to about three centimetres."""
    return not is_degenerate([each / 20 for each in informations])


def open_directions(information: Array) -> Array:
    """(6, K): those that it all but leaves open, each `DEGENERATE_SIGMA` long."""
    values, axes, _ = lapack.dsyev(information)
    return np.ascontiguousarray(axes[:, values < tuning.DEGENERATE_SIGMA**-2] * tuning.DEGENERATE_SIGMA)


def diagonal(metres: float, radians: float) -> Array:
    """The covariance with these standard deviations on every axis."""
    return _IDENTITY * ((metres**2,) * 3 + (radians**2,) * 3)


def isotropic(sigma: float) -> Array:
    """The same in metres and in radians: a turn moves what is a metre away as far as a step does."""
    return _IDENTITY * sigma**2


def along(twist: Array) -> Array:
    """The covariance of an error that is a standard normal multiple of `twist`."""
    return twist[:, None] * twist


def translation_of(pose: Pose) -> Array:
    """The twist, on the right, that lengthens a pose's translation by its own length."""
    twist = np.zeros(6)
    twist[:3] = pose[:3, 3] @ pose[:3, :3]
    return twist


def positive_part(matrix: Array) -> Array:
    """The nearest covariance to a symmetric matrix."""
    variances, axes, _ = lapack.dsyev(matrix)
    return np.asarray((axes * np.maximum(variances, 1e-12)) @ axes.T)


def softened(information: Array, covariance: Array) -> Array:
    """What is left of `information` when `covariance` is added to its inverse."""
    return solved(_IDENTITY + information @ covariance, information)


@dataclass(frozen=True, eq=False)
class UncertainPose:
    pose: Pose
    covariance: Array  # 6×6, on the right

    @cached_property
    def information(self) -> Array:
        return inverse(self.covariance)

    def then(self, step: "UncertainPose") -> "UncertainPose":
        carried = transform_covariance(invert(step.pose), self.covariance)
        return UncertainPose(self.pose @ step.pose, carried + step.covariance)

    def between_frames(self, new_T_start: Pose, new_T_end: Pose) -> "UncertainPose":
        """The same motion, of a frame that is fixed to each of its two ends."""
        pose = new_T_start @ self.pose @ invert(new_T_end)
        return UncertainPose(pose, transform_covariance(new_T_end, self.covariance))

    def widened(self, covariance: Array) -> "UncertainPose":
        return UncertainPose(self.pose, self.covariance + covariance)

    def updated(self, pose: Pose, information: Array) -> "UncertainPose":
        """The posterior after a measurement."""
        covariance = inverse(self.information + information)
        return UncertainPose(self.pose @ exp(covariance @ information @ between(self.pose, pose)), covariance)

    def chi_square(self, pose: Pose, information: Array | None = None) -> float:
        """The squared Mahalanobis distance to an exact pose, or to a measurement with this information."""
        error = between(self.pose, pose)
        weight = self.information if information is None else softened(information, self.covariance)
        return float(error @ weight @ error)
