"""What the smoother estimates, and what it asks of a factor."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from epivot.geometry import Array, Pose
from epivot.odometry.se3 import adjoint, invert


@dataclass(eq=False)
class Variable:
    """A vector: a velocity, a bias or a scale. Once it is in the smoother, that updates `value` in place."""

    value: Array
    lengths: Array | float = 0.0  # 1 for each entry that is in the window's unit of length
    rows: NDArray[np.int64] = field(init=False)  # in the smoother's covariance

    def growth(self, origin: Array) -> Array:
        """Its error if the window is stretched about a point, by a relative error of 1."""
        return self.lengths * self.value


class LogScale(Variable):
    """The logarithm of a factor on inverse depths."""

    def growth(self, origin: Array) -> Array:
        return -np.ones(1)


@dataclass(eq=False)
class BodyState(Variable):
    """`world_T_base` at one frame. Its error is a twist on the left: the truth is `exp(error) @ value`.

    On the left, moving the whole window is the same twist of every pose, wherever they are linearised. So no
    factor can seem to measure it, and first-estimate Jacobians are not needed.
    """

    base_T_camera: Pose = field(default_factory=lambda: np.eye(4))

    def growth(self, origin: Array) -> Array:
        return np.append(self.world_T_camera[:3, 3] - origin, np.zeros(3))

    @cached_property
    def camera_T_base(self) -> Pose:
        return invert(self.base_T_camera)

    @cached_property
    def to_camera(self) -> Array:
        """Takes a twist of the body to one of the camera."""
        return adjoint(self.camera_T_base)

    @property
    def world_T_camera(self) -> Pose:
        return self.value @ self.base_T_camera


class Linearisation(NamedTuple):
    """The cost `y·information·y / 2 − pull·y`, where `y = jacobian @ errors[rows]`."""

    rows: NDArray[np.int64]
    jacobian: Array
    information: Array
    pull: Array

    def linearise(self) -> "Linearisation":
        """A factor that is linear is its own."""
        return self


class Factor(Protocol):
    def linearise(self) -> Linearisation: ...


class OpenFactor(Factor, Protocol):
    def moved(self, errors: Array) -> None:
        """Told of each step of the smoother, for any unknowns that it has eliminated."""
