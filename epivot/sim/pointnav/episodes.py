"""Where a robot starts and where it must go."""

import gzip
import math
import zlib
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from epivot.errors import InputError
from epivot.geometry import Array, Pose, from_quaternion
from epivot.sim.habitat import from_habitat
from epivot.sim.simulator import Floor, on_floor

SHORTEST_M, LONGEST_M = 2.0, 15.0
_ONE_STOREY_M = 0.5
_MAX_FILE_BYTES = 512 << 20


@dataclass(frozen=True, eq=False)
class Episode:
    name: str
    world_T_start: Pose
    goal_m: Array  # in the world
    seed: int  # of the noise


def length_m(path: Array) -> float:
    return float(np.linalg.norm(np.diff(path, axis=0), axis=1).sum())


def sample_episodes(floor: Floor, count: int, seed: int) -> list[Episode]:
    """Episodes of 2 to 15 m on one storey. Asking for more adds to the list and changes none."""
    return [_sample(floor, np.random.default_rng([seed, number]), str(number)) for number in range(count)]


def _sample(floor: Floor, rng: np.random.Generator, name: str) -> Episode:
    for _ in range(2000):
        start, goal = floor.random_point(rng), floor.random_point(rng)
        path = floor.shortest_path(start, goal) if math.dist(start, goal) <= LONGEST_M else None
        if (
            path is not None
            and SHORTEST_M <= length_m(path) <= LONGEST_M
            and np.ptp(path[:, 2]) < _ONE_STOREY_M
        ):
            return Episode(
                name, on_floor(start, rng.uniform(-math.pi, math.pi)), goal, int(rng.integers(2**31))
            )
    raise InputError(f"the scene's floor is too small for episodes of {SHORTEST_M:g} m or more")


class _Goal(msgspec.Struct):
    position: tuple[float, float, float]


class _Entry(msgspec.Struct):
    episode_id: str | int
    scene_id: str
    start_position: tuple[float, float, float]
    start_rotation: tuple[float, float, float, float]  # x, y, z, w
    goals: list[_Goal]


class _File(msgspec.Struct):
    episodes: list[_Entry]


def read_episodes(path: Path, seed: int = 0) -> dict[str, list[Episode]]:
    """The episodes of each `scene_id` in one of habitat-lab's PointNav files.

    Those of large data sets are in a file for each scene, in a folder `content` beside an empty main file.
    """
    entries = _entries(path) or [
        entry for part in sorted(path.with_name("content").glob("*.json.gz")) for entry in _entries(part)
    ]
    if not entries:
        raise InputError(f"{path} holds no episodes")
    scenes: dict[str, list[Episode]] = {}
    for number, entry in enumerate(entries):
        if not (entry.goals and any(entry.start_rotation)):
            raise InputError(f"episode {entry.episode_id} of {path} has no goal or no start rotation")
        x, y, _ = from_habitat(-from_quaternion((0, 0, 0), entry.start_rotation)[:3, 2])  # agents face −z
        start = on_floor(from_habitat(entry.start_position), math.atan2(y, x))
        noise_seed = int(np.random.default_rng([seed, number]).integers(2**31))
        episode = Episode(str(entry.episode_id), start, from_habitat(entry.goals[0].position), noise_seed)
        scenes.setdefault(entry.scene_id, []).append(episode)
    return scenes


def find_scene(scene_id: str, place: Path) -> Path | None:
    """The file that an episode names, if `place` is that file or a folder on the way to it."""
    parts = Path(scene_id).parts
    if not place.is_dir():
        return place if place.name.split(".")[0] == Path(scene_id).name.split(".")[0] else None
    return next((path for cut in range(len(parts)) if (path := place.joinpath(*parts[cut:])).is_file()), None)


def _entries(path: Path) -> list[_Entry]:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            text = file.read(_MAX_FILE_BYTES + 1)
        if len(text) > _MAX_FILE_BYTES:
            raise InputError(f"{path} holds over {_MAX_FILE_BYTES >> 20} MB of episodes")
        return msgspec.json.decode(text, type=_File).episodes
    except (OSError, EOFError, zlib.error, msgspec.DecodeError) as error:
        raise InputError(f"cannot read {path} as PointNav episodes: {error}") from error
