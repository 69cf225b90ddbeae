"""What a map's own alignments show about a camera: its depth's distortion, and its rolling shutters.

Left uncorrected, distortion bends walls by some per cent, which biases every edge's heading and length in
the same way. Its model is the odometry's. A rolling shutter misplaces the keyframes of fast turns.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from epivot.geometry import Array
from epivot.mapping.keyframe import Keyframe
from epivot.mapping.rolling_shutter import unrolled
from epivot.odometry.frontend.direct.distortion import UNCALIBRATED, DepthDistortion

_FIRST_BATCH = 25  # alignments; each later batch is twice as large
_SETTLED_BATCH = 200
_REMEMBERED = 0.25  # of the earlier batches' information: they were linearised further from the answer
_NEGLIGIBLE = 3e-4  # 1/m, root mean square: 0.1 % at 3 m
_READOUT_SIGMA_S, _READOUT_S = 0.02, (0.007, 0.05)  # a shorter one is taken for a global shutter
_PRIOR = np.linalg.inv(UNCALIBRATED.covariance)


class Equations(NamedTuple):
    """The normal equations of one alignment."""

    distortion: Array | None  # over the pose, the residual and the offsets
    readout: Array  # as `readout_equations` gives them


@dataclass(frozen=True, eq=False)
class SelfCalibration:
    distortion: DepthDistortion = UNCALIBRATED
    readouts_s: tuple[float, float] = (0.0, 0.0)  # from the first row to the last, of colour and of depth
    batch: int = 0  # how many alignments the last estimate had

    @classmethod
    def stored(
        cls, offsets: bytes, covariance: bytes, colour_s: float, depth_s: float, batch: int
    ) -> "SelfCalibration":
        values = np.frombuffer(offsets, "<f8").reshape(len(_PRIOR))
        spread = np.frombuffer(covariance, "<f8").reshape(_PRIOR.shape)
        if not np.isfinite(colour_s + depth_s + values.sum() + np.linalg.cholesky(spread).sum()):
            raise ValueError("a calibration is not valid")
        return cls(DepthDistortion(values.copy(), spread.copy()), (colour_s, depth_s), batch)

    @property
    def settled(self) -> bool:
        return self.batch >= _SETTLED_BATCH

    @cached_property
    def remaining(self) -> DepthDistortion:
        """What is left in an image that has been corrected."""
        return DepthDistortion(UNCALIBRATED.offsets, self.distortion.covariance)

    def corrected(self, keyframe: Keyframe) -> Keyframe:
        if not self.batch:
            return keyframe
        frame, twist, (colour_s, depth_s) = keyframe.frame, keyframe.twist, self.readouts_s
        rgb, depth_m = frame.rgb, frame.depth_m
        if depth_m is not None:
            read = depth_m > 0
            inverse_depth = np.divide(1, depth_m, np.full_like(depth_m, np.nan), where=read)
            depth_m = np.divide(
                1, self.distortion.corrected(inverse_depth), np.zeros_like(depth_m), where=read
            )
            if twist is not None and depth_s:
                depth_m = unrolled(depth_m, keyframe.depth_camera, twist * depth_s, keyframe.typical_depth_m)
        if rgb is not None and twist is not None and colour_s:
            rgb = unrolled(rgb, frame.camera, twist * colour_s, keyframe.typical_depth_m)
        return Keyframe(replace(frame, rgb=rgb, depth_m=depth_m), twist)

    def differs_from(self, other: "SelfCalibration") -> bool:
        bent = np.mean((self.distortion.offsets - other.distortion.offsets) ** 2) > _NEGLIGIBLE**2
        return bool(bent or np.abs(np.subtract(self.readouts_s, other.readouts_s)).max() > _READOUT_S[0])


NO_CALIBRATION = SelfCalibration()


class CalibrationBatch:
    """Sums alignments of images that one calibration has corrected, for a Gauss-Newton step from it."""

    def __init__(self, calibration: SelfCalibration) -> None:
        self.calibration, self.count = calibration, 0
        self._information, self._gradient = np.zeros_like(_PRIOR), np.zeros(len(_PRIOR))
        self._readout = np.zeros((2, 2))

    @property
    def full(self) -> bool:
        return self.count >= max(_FIRST_BATCH, 2 * self.calibration.batch)

    def add(self, both: Equations, pose_information: Array) -> None:
        """The pose, of which that much else is known, is marginalised."""
        self._readout += both.readout
        if (equations := both.distortion) is None:
            return
        gain = np.linalg.solve(equations[:6, :6] + pose_information, equations[:6, 7:])
        # By einsum, since BLAS would wake its threads for a product of this size and leave them spinning.
        self._information += equations[7:, 7:] - np.einsum("ki,kj", gain, equations[:6, 7:])
        self._gradient += equations[7:, 6] - equations[:6, 6] @ gain
        self.count += 1

    def solved(self) -> SelfCalibration:
        before = self.calibration.distortion
        remembered = _REMEMBERED * (np.linalg.inv(before.covariance) - _PRIOR)
        covariance = np.linalg.inv(_PRIOR + remembered + self._information)
        offsets = before.offsets - covariance @ (self._gradient + _PRIOR @ before.offsets)
        distortion = DepthDistortion(offsets, (covariance + covariance.T) / 2)
        information, gradient = self._readout.T
        readouts_s = self.calibration.readouts_s - gradient / (information + _READOUT_SIGMA_S**-2)
        colour_s, depth_s = (readouts_s.clip(0, _READOUT_S[1]) * (readouts_s > _READOUT_S[0])).tolist()
        return SelfCalibration(distortion, (colour_s, depth_s), max(self.count, self.calibration.batch))
