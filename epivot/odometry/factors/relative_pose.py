"""A measured motion between two states. Alignment, the network, wheels and most priors end in one."""

from dataclasses import dataclass

import numpy as np

from epivot.geometry import Array, Pose
from epivot.odometry.estimate import Source
from epivot.odometry.estimator.state import BodyState, Linearisation, Variable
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
