"""Simulated drives for the mapping benchmark. Each is rendered and tracked once, and then read from disk."""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from epivot.frame import Frame
from epivot.geometry import Array, Pose, yaw_rad
from epivot.odometry import Estimate, Odometry
from epivot.sim import BuiltinSimulator, on_floor
from epivot.trajectory import Trajectory

PERIOD_S = 0.1
_LIMITS = np.array([0.6, 0.9])  # m/s and rad/s
_LOOK_AHEAD = 8  # cells


@dataclass
class Drive:
    """Frames with their odometry and their true poses."""

    folder: Path
    estimates: list[Estimate]
    truth: Trajectory

    @classmethod
    def cached(cls, folder: Path, frames: Callable[[], Iterable[tuple[Frame, Pose]]]) -> "Drive":
        """Remove its `estimates.pickle` after changing the odometry."""
        if not (folder / "truth.pickle").exists():
            folder.mkdir(parents=True, exist_ok=True)
            truth = []
            for number, (frame, world_T_camera) in enumerate(frames()):
                truth.append((frame.stamp_ns, world_T_camera))
                (folder / f"{number}.pickle").write_bytes(pickle.dumps(frame))
            (folder / "truth.pickle").write_bytes(pickle.dumps(Trajectory.from_poses(truth)))
        drive = cls(folder, [], pickle.loads((folder / "truth.pickle").read_bytes()))
        if not (folder / "estimates.pickle").exists():
            odometry = Odometry()
            estimates = [odometry.track(drive.frame(number)) for number in range(len(drive.truth))]
            (folder / "estimates.pickle").write_bytes(pickle.dumps(estimates))
        return replace(drive, estimates=pickle.loads((folder / "estimates.pickle").read_bytes()))

    def frame(self, number: int) -> Frame:
        return pickle.loads((self.folder / f"{number}.pickle").read_bytes())

    def __iter__(self) -> Iterator[tuple[Frame, Estimate]]:
        return ((self.frame(number), estimate) for number, estimate in enumerate(self.estimates))


def lap(simulator: BuiltinSimulator, seed: int, stops: int = 8) -> Array:
    """A closed path through places that are spread over the whole floor."""
    floor, rng = simulator.floor.main, np.random.default_rng(seed)
    points = np.array([floor.random_point(rng) for _ in range(400)])
    points = points[[floor.room_at_m(point) > 0.45 for point in points]]
    chosen = points[:1]
    while len(chosen) < stops:
        chosen = np.vstack([chosen, points[np.linalg.norm(points[:, None] - chosen, axis=2).min(1).argmax()]])
    x, y, _ = (chosen - chosen.mean(0)).T
    chosen = chosen[np.argsort(np.arctan2(y, x))]
    return np.vstack([floor.roomy_path(a, b) for a, b in zip(chosen, np.roll(chosen, -1, 0), strict=True)])


def follow(
    simulator: BuiltinSimulator,
    cells: Array,
    length_m: float,
    heading_rad: float | None = None,
    seed: int = 0,
) -> Iterator[tuple[Frame, Pose]]:
    for _ in pursue(simulator, cells, length_m, heading_rad, seed):
        yield replace(simulator.observe().uncut, action=None), simulator.world_T_camera


def pursue(
    simulator: BuiltinSimulator,
    cells: Array,
    length_m: float,
    heading_rad: float | None = None,
    seed: int = 0,
) -> Iterator[None]:
    """Pure pursuit along the path, until its end or for that length. It pauses at each frame."""
    path = ndimage.gaussian_filter1d(cells, 2, axis=0, mode="nearest")
    if heading_rad is None:
        heading_rad = math.atan2(*(path[_LOOK_AHEAD] - path[0])[1::-1])
    simulator.reset(on_floor(path[0], heading_rad), seed)
    passed, driven_m, velocity = 0, 0.0, np.zeros(2)
    while driven_m < length_m and passed < len(path) - 3:
        yield
        here = simulator.world_T_base[:3, 3]
        while passed < len(path) - 1 and math.dist(path[passed], here) < 0.3:
            passed += 1
        bearing = math.atan2(*(path[passed] - here)[1::-1]) - yaw_rad(simulator.world_T_base)
        bearing = math.remainder(bearing, math.tau)
        wanted = np.clip([_LIMITS[0] * max(1 - (bearing / 0.7) ** 2, 0), 3 * bearing], -_LIMITS, _LIMITS)
        velocity += np.clip(wanted - velocity, -2 * _LIMITS * PERIOD_S, 2 * _LIMITS * PERIOD_S)
        simulator.drive(*velocity, PERIOD_S)
        driven_m += max(velocity[0], 0.02) * PERIOD_S


def errand(
    simulator: BuiltinSimulator, route: Array, seed: int, length_m: float, within_m: float = 1.5
) -> Iterator[tuple[Frame, Pose]]:
    """From a random place and heading near the route, towards another."""
    floor, rng = simulator.floor.main, np.random.default_rng([seed, 7])

    def place() -> Array:
        while True:
            point = floor.random_point(rng)
            near = route[np.linalg.norm(route[:, :2] - point[:2], axis=1).argmin()]
            roomy = math.dist(point[:2], near[:2]) < within_m and floor.room_at_m(point) > 0.3
            if roomy and len(floor.shortest_path(point, near)) <= 2:  # and not behind a wall
                return point

    start = place()
    while math.dist(start, goal := place()) < length_m + 1:
        pass
    return follow(simulator, floor.roomy_path(start, goal), length_m, rng.uniform(-math.pi, math.pi), seed)
