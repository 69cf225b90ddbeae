"""What a map knows about a camera: its depth's distortion, and when its rows and its depth are exposed.

The times are the odometry's. The distortion has the odometry's model, but is solved here in batches of
alignments: their baselines are wider, so they also show the part of it that keeps planes flat. Left
uncorrected, that part biases every edge's length in the same way.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from epivot.geometry import Array
from epivot.mapping.keyframe import Keyframe
from epivot.odometry.frontend.direct.distortion import UNCALIBRATED, DepthDistortion

_FIRST_BATCH = 25  # alignments; each later batch is twice as large
_SETTLED_BATCH = 200
_REMEMBERED = 0.25  # of the earlier batches' information: they were linearised further from the answer
_NEGLIGIBLE = 3e-4  # 1/m, root mean square: 0.1 % at 3 m
_NEGLIGIBLE_S = 0.003
_PRIOR = np.linalg.inv(UNCALIBRATED.covariance)
# A file holds what becomes of this inverse depth image, a wall at 3 m, and so suits any model of distortion.
_WALL = np.full((24, 32), 1 / 3, np.float32)


class SensorTiming(NamedTuple):
    """Each is of colour's readout, depth's readout, and how much later than stamped the depth is taken."""

    times_s: tuple[float, ...]
    sigmas_s: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class SelfCalibration:
    distortion: DepthDistortion = UNCALIBRATED
    batch: int = 0  # how many alignments its last estimate had
    times_s: tuple[float, ...] = (0.0, 0.0, 0.0)  # as in `SensorTiming`

    @classmethod
    def from_row(cls, wall: bytes, uncertainty: float, batch: int, *times_s: float) -> "SelfCalibration":
        corrections = np.frombuffer(wall, "<f8").reshape(_WALL.size) - _WALL.ravel()
        if not (np.abs(corrections).max() < _WALL.max() and uncertainty > 0 and np.isfinite(times_s).all()):
            raise ValueError("a calibration is not valid")
        offsets = np.linalg.lstsq(_corrections_by_offsets(), corrections, rcond=None)[0]
        return cls(DepthDistortion(offsets, uncertainty**2 * UNCALIBRATED.covariance), batch, times_s)

    def row(self) -> tuple:
        wall = self.distortion.corrected(_WALL).astype("<f8").tobytes()
        return wall, self.distortion.uncertainty, self.batch, *self.times_s

    @property
    def settled(self) -> bool:
        return self.batch >= _SETTLED_BATCH

    @cached_property
    def remaining(self) -> DepthDistortion:
        """What is left in an image that has been corrected."""
        return DepthDistortion(UNCALIBRATED.offsets, self.distortion.covariance)

    def corrected(self, keyframe: Keyframe) -> Keyframe:
        if not self.batch or (depth_m := keyframe.frame.depth_m) is None:
            return keyframe
        read = depth_m > 0
        inverse_depth = np.divide(1, depth_m, np.full_like(depth_m, np.nan), where=read)
        depth_m = np.divide(1, self.distortion.corrected(inverse_depth), np.zeros_like(depth_m), where=read)
        return Keyframe(replace(keyframe.frame, depth_m=depth_m), keyframe.twist)

    def timed(self, timing: SensorTiming) -> "SelfCalibration":
        """With those times that clearly differ. An odometry that has just begun knows less than the map."""
        times_s = tuple(
            new if abs(new - old) > max(2 * sigma, _NEGLIGIBLE_S) else old
            for old, new, sigma in zip(self.times_s, *timing, strict=True)
        )
        return self if times_s == self.times_s else replace(self, times_s=times_s)

    def differs_from(self, other: "SelfCalibration") -> bool:
        bent = np.mean((self.distortion.offsets - other.distortion.offsets) ** 2) > _NEGLIGIBLE**2
        return bool(bent or self.times_s != other.times_s)


NO_CALIBRATION = SelfCalibration()


class DistortionBatch:
    """Sums alignments of images that one distortion has corrected, for a Gauss-Newton step from it."""

    def __init__(self) -> None:
        self._information, self._gradient, self._count = np.zeros_like(_PRIOR), np.zeros(len(_PRIOR)), 0

    def add(self, equations: Array, pose_information: Array) -> None:
        """The equations are over the pose, the residual and the offsets. The pose is marginalised."""
        gain = np.linalg.solve(equations[:6, :6] + pose_information, equations[:6, 7:])
        # By einsum, since BLAS would wake its threads for a product of this size and leave them spinning.
        self._information += equations[7:, 7:] - np.einsum("ki,kj", gain, equations[:6, 7:])
        self._gradient += equations[7:, 6] - equations[:6, 6] @ gain
        self._count += 1

    def solved(self, calibration: SelfCalibration) -> SelfCalibration | None:
        """None until the batch is large enough to improve on that calibration."""
        if self._count < max(_FIRST_BATCH, 2 * calibration.batch):
            return None
        before = calibration.distortion
        remembered = _REMEMBERED * (np.linalg.inv(before.covariance) - _PRIOR)
        covariance = np.linalg.inv(_PRIOR + remembered + self._information)
        offsets = before.offsets - covariance @ (self._gradient + _PRIOR @ before.offsets)
        distortion = DepthDistortion(offsets, (covariance + covariance.T) / 2)
        return replace(calibration, distortion=distortion, batch=self._count)


@cache
def _corrections_by_offsets() -> Array:
    step = 0.1  # 1/m: large against single precision
    walls = [replace(UNCALIBRATED, offsets=step * one).corrected(_WALL) for one in np.eye(len(_PRIOR))]
    return np.reshape(walls - _WALL, (len(_PRIOR), -1)).T.astype(float) / step
