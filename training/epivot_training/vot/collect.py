"""Fills a folder with shards, on every core. It needs no torch, so it runs wherever a simulator does."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import TypeAlias

import numpy as np

from epivot.odometry.preprocess import ViewSettings
from epivot.sim import BUILDINGS, Library, generate_building
from epivot.sim.homes.materials import Materials
from epivot.sim.settings import Building
from epivot_training.vot import shards
from epivot_training.vot.walks import WALK_LENGTH, Walker
from epivot_training.workers import spread

VIEWS_PER_SHARD = 512

Walks: TypeAlias = Iterator[Iterable[shards.Sample]]
Source: TypeAlias = Callable[[int, int], Walks]  # from a seed and a number of views


def building_of(seed: int) -> Building:
    """Homes for odd seeds, and the other kinds in turn for even ones."""
    return "home" if seed % 2 else BUILDINGS[1 + seed // 2 % (len(BUILDINGS) - 1)]


def walker(library: Path | None, building: Building | None, seed: int) -> Walker:
    kind, rng = building or building_of(seed), np.random.default_rng(seed)
    assets = _library(library) if library else None
    return Walker(generate_building(kind, seed, assets), rng, Materials(rng, assets), resize=kind == "home")


def varied_walks(
    library: Path | None, building: Building | None, conditions: Collection[str] | None, seed: int, views: int
) -> Walks:
    """Without a kind of building or conditions, it mixes them."""
    visitor = walker(library, building, seed)
    return (visitor.walk(conditions) for _ in range(0, views, WALK_LENGTH))


def collect(
    source: Source,
    folder: Path,
    view: ViewSettings,
    views: int,
    seed: int,
    workers: int,
    keep: int | None = None,
    prefix: str = "",
) -> None:
    """Shard k has seed `seed + k`, and one that exists is left as it is, so a stopped run carries on.

    With `keep`, only that many of this run's newest shards stay on disk, for a trainer that reads along.
    """
    sizes = [min(VIEWS_PER_SHARD, views - start) for start in range(0, views, VIEWS_PER_SHARD)]
    written: deque[Path] = deque()
    shards_to_make = list(enumerate(sizes, seed))
    make = partial(_write_shard, source, folder, prefix, view)
    for path in filter(None, spread(make, shards_to_make, workers, "shards")):
        written.append(path)
        if keep and len(written) > keep:
            written.popleft().unlink()


def _write_shard(
    source: Source, folder: Path, prefix: str, view: ViewSettings, shard: tuple[int, int]
) -> Path | None:
    seed, views = shard
    path = folder / f"{prefix}{seed:09d}{shards.SUFFIX}"
    if path.exists():
        return None
    shards.write(path, shards.pack(source(seed, views), view), view)
    return path


_library = cache(Library.load)
