"""Floor plans: a rectangle cut into rooms, which doorways join."""

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from epivot.geometry import Array

HALF_WALL_M = 0.06
CORRIDOR_M = 2.5  # a room narrower than this is a corridor


class Doorway(NamedTuple):
    centre_m: Array  # (x, y), in the middle of the wall
    axis: int  # along which one walks through it
    width_m: float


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
        before, rest = _cut(blocks[0], axis, (size_m[axis] - width) * rng.uniform(0.42, 0.58))
        passage, after = _cut(rest, axis, width)
        blocks, rooms = [before, after], [passage]
    while blocks:
        block = blocks.pop()
        axis, length = int(block.size.argmax()), block.size.max()
        if length > largest_m:
            blocks += _cut(block, axis, rng.uniform(3, length - 3))
        else:
            rooms.append(block)
    _join(rng, rooms)
    return rooms


def _cut(room: Room, axis: int, distance_m: float) -> tuple[Room, Room]:
    end, start = room.high.copy(), room.low.copy()
    end[axis] = start[axis] = room.low[axis] + distance_m
    return Room(room.low, end), Room(start, room.high)


def _join(rng: Generator, rooms: list[Room]) -> None:
    """A doorway wherever two neighbours are not yet connected, and now and then one that makes a loop."""
    group = {room: number for number, room in enumerate(rooms)}
    for a, b in itertools.combinations(rooms, 2):
        low, high = np.maximum(a.low, b.low), np.minimum(a.high, b.high)
        axis, shared_m = int((high - low).argmin()), (high - low).max()
        if (high - low).min() != 0 or shared_m < 1.39 or (group[a] == group[b] and rng.random() < 0.5):
            continue
        width_m = min(rng.uniform(0.9, 1.2) if rng.random() < 0.6 else rng.uniform(1.3, 2.4), shared_m - 0.38)
        low[1 - axis] += rng.uniform(width_m / 2 + 0.18, shared_m - width_m / 2 - 0.18)
        for room in (a, b):
            room.doorways.append(Doorway(low, axis, width_m))
        group = {room: group[a] if number == group[b] else number for room, number in group.items()}
