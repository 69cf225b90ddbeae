"""Floor plans: a rectangle cut into rooms, which doorways join."""

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from epivot.geometry import Array

HALF_WALL_M = 0.06
CORRIDOR_M = 2.5  # a room narrower than this is a corridor
_PIER_M = 0.25  # of wall that stays beside an opening


class Doorway(NamedTuple):
    centre_m: Array  # (x, y), in the middle of the wall
    axis: int  # along which one walks through it
    width_m: float
    glazed: bool = False  # filled with glass, so there is no way through


@dataclass(eq=False)
class Room:
    """`low` and `high` are its (x, y) corners, in the middle of the walls."""

    low: Array
    high: Array
    doorways: list[Doorway] = field(default_factory=list)

    @property
    def size(self) -> Array:
        return self.high - self.low


def plan_rooms(rng: Generator, size_m: Array, largest_m: float, corridor: bool) -> list[Room]:
    """Rooms with sides of at most `largest_m`, each of which can be reached from every other."""
    blocks, rooms = [Room(np.zeros(2), size_m)], []
    if corridor:
        axis, width = int(size_m.argmin()), rng.uniform(1.4, CORRIDOR_M)
        before, rest = cut(blocks[0], axis, (size_m[axis] - width) * rng.uniform(0.42, 0.58))
        passage, after = cut(rest, axis, width)
        blocks, rooms = [before, after], [passage]
    while blocks:
        block = blocks.pop()
        axis, length = int(block.size.argmax()), block.size.max()
        if length > largest_m:
            blocks += cut(block, axis, rng.uniform(3, length - 3))
        else:
            rooms.append(block)
    _join(rng, rooms)
    return rooms


def cut(room: Room, axis: int, distance_m: float) -> tuple[Room, Room]:
    end, start = room.high.copy(), room.low.copy()
    end[axis] = start[axis] = room.low[axis] + distance_m
    return Room(room.low, end), Room(start, room.high)


def connect(a: Room, b: Room, width_m: float, share: float) -> None:
    """A doorway between neighbours, `share` of the way along the wall between them."""
    low, axis, shared_m = _shared_wall(a, b)
    low[1 - axis] += (width_m + _PIER_M) / 2 + share * (shared_m - width_m - _PIER_M)
    _open(a, b, Doorway(low, axis, width_m))


def glaze(a: Room, b: Room) -> None:
    """Turns the wall between two rooms, if there is one, into glass beside its doorways."""
    low, axis, shared_m = _shared_wall(a, b)
    edges_m = [0.0, shared_m]
    for door in (door for door in a.doorways if any(door is other for other in b.doorways)):
        edges_m += [door.centre_m[1 - axis] - low[1 - axis] + side * door.width_m / 2 for side in (-1, 1)]
    for start_m, end_m in np.sort(edges_m).reshape(-1, 2):
        if end_m - start_m > 0.6 + 2 * _PIER_M:
            centre_m = low + np.eye(2)[1 - axis] * (start_m + end_m) / 2
            _open(a, b, Doorway(centre_m, axis, end_m - start_m - 2 * _PIER_M, glazed=True))


def _shared_wall(a: Room, b: Room) -> tuple[Array, int, float]:
    """Its start, the axis across it and its length, which is 0 if the rooms do not touch."""
    low, high = np.maximum(a.low, b.low), np.minimum(a.high, b.high)
    return low, int((high - low).argmin()), (high - low).max() if (high - low).min() == 0 else 0.0


def _open(a: Room, b: Room, doorway: Doorway) -> None:
    a.doorways.append(doorway)
    b.doorways.append(doorway)


def _join(rng: Generator, rooms: list[Room]) -> None:
    """A doorway wherever two neighbours are not yet connected, and now and then one that makes a loop."""
    group = {room: number for number, room in enumerate(rooms)}
    for a, b in itertools.combinations(rooms, 2):
        low, axis, shared_m = _shared_wall(a, b)
        if shared_m < 1.39 or (group[a] == group[b] and rng.random() < 0.5):
            continue
        width_m = min(rng.uniform(0.9, 1.2) if rng.random() < 0.6 else rng.uniform(1.3, 2.4), shared_m - 0.38)
        low[1 - axis] += rng.uniform(width_m / 2 + 0.18, shared_m - width_m / 2 - 0.18)
        _open(a, b, Doorway(low, axis, width_m))
        group = {room: group[a] if number == group[b] else number for room, number in group.items()}
