"""Poses over time: TUM files, interpolation, alignment and the error against ground truth."""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from epivot import geometry
from epivot.errors import InputError
from epivot.geometry import Array, Pose
from epivot.tables import Row, format_stamp, read_table

log = logging.getLogger(__name__)

TUM_HEADER = "# timestamp tx ty tz qx qy qz qw\n"
MAX_GAP_NS = 250_000_000  # a straight line across a longer gap is no longer ground truth
MAX_OFFSET_NS = 20_000_000  # beside a gap or an end, a pose this near stands in


@dataclass(frozen=True, eq=False)
class Trajectory:
    stamps_ns: NDArray[np.int64]  # (N,), ascending
    poses: Array  # (N, 4, 4), world_T_sensor

    @classmethod
    def from_poses(cls, stamped: Iterable[tuple[int, Pose]]) -> "Trajectory":
        ordered = sorted(stamped, key=lambda entry: entry[0])
        stamps_ns = np.array([stamp_ns for stamp_ns, _ in ordered], np.int64)
        return cls(stamps_ns, np.array([pose for _, pose in ordered], float).reshape(-1, 4, 4))

    @classmethod
    def read(cls, path: Path, unit: str = "s") -> "Trajectory":
        """From a TUM file. Rows of NaN, which motion capture writes when it loses sight, are gaps."""
        rows = read_table(path, TUM_HEADER.split()[2:], unit).rows
        if jump := next((row for row in rows if row.lap), None):
            log.warning("%s: the clock jumps back, so some times have two poses", jump.place)
        stamped = ((row.stamp_ns, _parse_pose(row)) for row in rows)
        return cls.from_poses(entry for entry in stamped if np.isfinite(entry[1]).all())

    def write(self, path: Path) -> None:
        path.write_text(TUM_HEADER + "".join(map(tum_line, self.stamps_ns, self.poses)))

    def __len__(self) -> int:
        return len(self.stamps_ns)

    @property
    def positions(self) -> Array:
        return self.poses[:, :3, 3]

    @property
    def length_m(self) -> float:
        return float(np.linalg.norm(np.diff(self.positions, axis=0), axis=1).sum())

    def at(self, stamp_ns: int) -> Pose | None:
        """The interpolated pose, or None where the trajectory does not cover that time."""
        after = int(np.searchsorted(self.stamps_ns, stamp_ns))
        around = [index for index in (after - 1, after) if 0 <= index < len(self)]
        offsets_ns = [abs(int(self.stamps_ns[index]) - int(stamp_ns)) for index in around]
        if len(around) == 2 and sum(offsets_ns) <= MAX_GAP_NS:
            fraction = offsets_ns[0] / sum(offsets_ns)
            return geometry.interpolate(self.poses[after - 1], self.poses[after], fraction)
        if around and min(offsets_ns) <= MAX_OFFSET_NS:
            return self.poses[around[int(np.argmin(offsets_ns))]]
        return None


@dataclass(frozen=True, eq=False)
class Comparison:
    """An estimate moved onto the ground truth, both at the stamps that they share."""

    estimate: Trajectory
    truth: Trajectory
    scale: float  # what the estimate was multiplied by
    whole_estimate: Trajectory  # moved alike, with the poses that have no ground truth

    @property
    def from_same_start(self) -> Trajectory:
        """The whole estimate, aligned by its first pose alone. A straight path leaves the fit's roll open."""
        shift = self.truth.poses[0] @ geometry.invert(self.estimate.poses[0])
        return Trajectory(self.whole_estimate.stamps_ns, shift @ self.whole_estimate.poses)

    @property
    def errors_m(self) -> Array:
        return np.linalg.norm(self.estimate.positions - self.truth.positions, axis=1)

    @property
    def ate_m(self) -> float:
        """Absolute trajectory error: the root mean square of the distances."""
        return float(np.sqrt(np.mean(self.errors_m**2)))


def compare(estimate: Trajectory, truth: Trajectory, *, fit_scale: bool = False) -> Comparison:
    """Align rigidly, or with a scale as well for odometry that never saw depth."""
    true_poses = [truth.at(stamp_ns) for stamp_ns in estimate.stamps_ns]
    covered = np.array([pose is not None for pose in true_poses], bool)
    if not covered.any():
        raise InputError("the ground truth does not cover the time of any pose")
    stamps_ns, poses = estimate.stamps_ns[covered], estimate.poses.copy()
    truth = Trajectory(stamps_ns, np.array([pose for pose in true_poses if pose is not None]))
    world_T_odom, scale = align(poses[covered, :3, 3], truth.positions, fit_scale=fit_scale)
    poses[:, :3, 3] *= scale
    moved = Trajectory(estimate.stamps_ns, world_T_odom @ poses)
    return Comparison(Trajectory(stamps_ns, moved.poses[covered]), truth, scale, moved)


def align(points: Array, targets: Array, *, fit_scale: bool = False) -> tuple[Pose, float]:
    """The pose and scale that bring `scale * points` nearest to `targets`, both (N, 3) (Umeyama, 1991)."""
    centre, target_centre = points.mean(axis=0), targets.mean(axis=0)
    left, singular, right = np.linalg.svd((targets - target_centre).T @ (points - centre))
    signs = np.array([1.0, 1.0, np.sign(np.linalg.det(left @ right))])
    rotation = left * signs @ right
    spread = float(np.sum((points - centre) ** 2))
    scale = float(singular @ signs) / spread if fit_scale and spread > 1e-18 else 1.0
    return geometry.make_pose(rotation, target_centre - scale * rotation @ centre), scale


def tum_line(stamp_ns: int, pose: Pose) -> str:
    position = " ".join(f"{value:.6f}" for value in pose[:3, 3])
    rotation = " ".join(f"{value:.9f}" for value in geometry.quaternion(pose))
    return f"{format_stamp(stamp_ns)} {position} {rotation}\n"


def _parse_pose(row: Row) -> Pose:
    try:
        x, y, z, qx, qy, qz, qw = map(float, row.fields)
    except ValueError as error:
        raise InputError(f"{row.place}: expected `tx ty tz qx qy qz qw`, found {row.rest[:80]!r}") from error
    if abs(math.hypot(qx, qy, qz, qw) - 1) > 0.05:
        raise InputError(f"{row.place}: the last four numbers are not a unit quaternion")
    return geometry.from_quaternion((x, y, z), (qx, qy, qz, qw))
