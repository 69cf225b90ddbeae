"""A measured motion between two states. Alignment, the network, wheels and most priors end in one."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from epivot.geometry import Array, Pose
from epivot.odometry.estimate import Source
from epivot.odometry.estimator.state import BodyState, Linearisation, Variable
from epivot.odometry.gaussian import translation_of
from epivot.odometry.se3 import adjoint, between, invert


@dataclass(frozen=True, eq=False)
class RelativePose:
    """The residual is `log(start_T_end⁻¹ · start⁻¹ · end)`."""

    source: Source
    start: BodyState
    end: BodyState
    start_T_end: Pose  # of the body
    information: Array  # 6×6, on the right
    # A calibration that the measurement was corrected by, and the twist that a unit error of it would add.
    calibration: tuple[Variable, Array] | None = None
    # For a pose among the landmarks of bundle adjustment: the relative uncertainty of their scale. Such a
    # factor repeats what the window knows, so it stays open and is withdrawn when a newer one comes.
    scale_sigma: float | None = None
    # A covariance that is allowed in the vote alone, for a sensor that is either very exact or grossly wrong.
    tolerance: Array | None = None

    @classmethod
    def of_camera(
        cls,
        source: Source,
        start: BodyState,
        end: BodyState,
        start_T_end: Pose,
        information: Array,
        calibration: tuple[Variable, Array] | None = None,
    ) -> "RelativePose":
        camera_T_base, to_camera = end.camera_T_base, end.to_camera
        if calibration:
            calibration = calibration[0], adjoint(end.base_T_camera) @ calibration[1]
        pose = start.base_T_camera @ start_T_end @ camera_T_base
        return cls(source, start, end, pose, to_camera.T @ information @ to_camera, calibration)

    def linearise(self) -> Linearisation:
        to_end = adjoint(invert(self.end.value))
        rows, blocks = [self.start.rows, self.end.rows], [-to_end, to_end]
        if self.calibration:
            rows.append(self.calibration[0].rows)
            blocks.append(-self.calibration[1])
        error = between(invert(self.start.value) @ self.end.value, self.start_T_end)
        jacobian = np.ascontiguousarray(np.concatenate(blocks, axis=1))
        return Linearisation(np.concatenate(rows), jacobian, self.information, self.information @ error)

    def moved(self, errors: Array) -> None:
        """It has no unknowns of its own."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ScaledPose(RelativePose):
    """A pose among landmarks, whose scale another sensor can change: the camera's move grows with `scale`."""

    scale: Variable
    measured_at: float  # the scale that the landmarks had

    def linearise(self) -> Linearisation:
        """The scale's Jacobian is from the states: the measurement's noise would pull the scale to zero."""
        found = invert(self.start.value) @ self.end.value
        growth = self._move(self.start_T_end) * (self.scale.value[0] / self.measured_at - 1)
        error = between(found, self.start_T_end) + growth
        rows, jacobian = self._jacobian(self.end, self.end.value, found)
        return Linearisation(rows, jacobian, self.information, self.information @ error)

    def step_jacobian(self, previous: BodyState) -> tuple[NDArray[np.int64], Array]:
        """Of the step from `previous` that it measures."""
        return self._jacobian(previous, self.start.value @ self.start_T_end, self.start_T_end)

    def _jacobian(
        self, end: BodyState, world_T_end: Pose, start_T_end: Pose
    ) -> tuple[NDArray[np.int64], Array]:
        to_end, by_scale = (
            adjoint(invert(world_T_end)),
            self._move(start_T_end) / self.least_scale(self.scale),
        )
        rows = np.concatenate([self.start.rows, end.rows, self.scale.rows])
        return rows, np.column_stack([-to_end, to_end, -by_scale])

    def _move(self, start_T_end: Pose) -> Array:
        mount = self.end.base_T_camera
        return np.asarray(adjoint(mount) @ translation_of(self.start.camera_T_base @ start_T_end @ mount))

    @staticmethod
    def least_scale(scale: Variable) -> float:
        """A scale that is still vague can be estimated as negative."""
        return max(float(scale.value[0]), 0.1)
