"""One room: its shell, and the space that is left in it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from epivot.geometry import Array, Pose, transform
from epivot.sim.homes.lighting import Light
from epivot.sim.homes.materials import Finishes, Materials
from epivot.sim.homes.objects import OBJECTS, locate, make_object
from epivot.sim.homes.plan import HALF_WALL_M, Room
from epivot.sim.homes.shapes import Piece, pose_at
from epivot.sim.homes.small_things import WHITE_PAINT
from epivot.sim.scene import PlacedObject, bounds

DOOR_HEIGHT_M = 2.05
_LANE_M = 0.75
_TRIES = 50


class Wall(NamedTuple):
    world_T_wall: Pose  # x runs along its foot from one end, and y into the room
    length_m: float
    outer: bool


class Interior:
    def __init__(
        self,
        room: Room,
        building_m: Array,
        height_m: float,
        materials: Materials,
        finishes: Finishes | None = None,
        lanes: bool = True,
    ) -> None:
        """Without `lanes`, the caller must leave a way between the doorways."""
        self.room, self.height_m, self.materials, self.rng = room, height_m, materials, materials.rng
        self.low, self.high = room.low + HALF_WALL_M, room.high - HALF_WALL_M
        self.contents = Piece()
        self.lights: list[Light] = []
        self._taken = np.empty((0, 2, 3))  # the lowest and highest corners of boxes
        (x0, y0), (x1, y1) = self.low, self.high
        self.walls = [
            Wall(pose_at((x0, y0, 0)), x1 - x0, room.low[1] == 0),
            Wall(pose_at((x1, y0, 0), math.pi / 2), y1 - y0, room.high[0] == building_m[0]),
            Wall(pose_at((x1, y1, 0), math.pi), x1 - x0, room.high[1] == building_m[1]),
            Wall(pose_at((x0, y1, 0), -math.pi / 2), y1 - y0, room.low[0] == 0),
        ]
        self._build_shell(finishes)
        self._lanes: list[Array] = []
        self._keep_doorways_clear()
        if lanes:
            self._keep_lanes_clear()

    def put(self, piece: Piece, world_T_piece: Pose) -> bool:
        """Returns whether there was room."""
        return self._put(piece, world_T_piece, *bounds(piece.meshes))

    def put_by_wall(
        self, piece: Piece, z_m: float = 0.0, outer: bool = False, room_ahead_m: float = 0.0
    ) -> Pose | None:
        """Returns `world_T_piece`, or None if it fits nowhere."""
        walls = [wall for wall in self.walls if wall.outer or not outer]
        low, high = bounds(piece.meshes)
        for _ in range(_TRIES if walls else 0):
            wall = self.materials.pick(walls)
            pose = wall.world_T_wall @ pose_at((self.rng.uniform(0, wall.length_m), 0.004 - low[1], z_m))
            if self._put(piece, pose, low, high + np.array([0, room_ahead_m, 0])):
                return pose
        return None

    def put_anywhere(self, piece: Piece, margin_m: float = 0.1) -> Pose | None:
        low, high = bounds(piece.meshes)
        margin = np.array([margin_m, margin_m, 0])
        for _ in range(_TRIES):
            yaw = (
                self.rng.uniform(0, math.tau)
                if self.rng.random() < 0.4
                else self.rng.integers(4) * math.pi / 2
            )
            pose = pose_at((*self.rng.uniform(self.low, self.high), 0), yaw)
            if self._put(piece, pose, low - margin, high + margin):
                return pose
        return None

    def put_by_lane(self, piece: Piece) -> Pose | None:
        """Where a robot that crosses the room will see it."""
        if not self._lanes:
            return self.put_anywhere(piece, margin_m=0.5)
        low, high = bounds(piece.meshes)
        for attempt in range(4 * _TRIES):
            position = self.materials.pick(self._lanes) + self.rng.normal(0, 0.6 + 0.01 * attempt, 2)
            pose = pose_at((*position, 0), self.rng.uniform(0, math.tau))
            far_from_doors = all(math.dist(position, door.centre_m) > 1.1 for door in self.room.doorways)
            if far_from_doors and self._put(piece, pose, low - (0.1, 0.1, 0), high + np.array([0.1, 0.1, 0])):
                return pose
        return None

    def _put(self, piece: Piece, pose: Pose, low: Array, high: Array) -> bool:
        centre, reach = transform(pose, (low + high) / 2), np.abs(pose[:3, :3]) @ (high - low) / 2
        low, high = centre - reach, centre + reach
        if (low[:2] < self.low).any() or (high > (*self.high, self.height_m)).any():
            return False
        if ((low < self._taken[:, 1]) & (high > self._taken[:, 0])).all(axis=1).any():
            return False
        self._take(low, high)
        self.contents.add(piece, pose)
        return True

    def _take(self, low: ArrayLike, high: ArrayLike) -> None:
        self._taken = np.concatenate([self._taken, np.array([[low, high]])])

    def _keep_doorways_clear(self) -> None:
        for doorway in self.room.doorways:
            ahead_m = 0.2 if doorway.glazed else 0.8
            reach = np.where(np.arange(2) == doorway.axis, ahead_m, doorway.width_m / 2 + 0.1)
            self._take((*doorway.centre_m - reach, 0), (*doorway.centre_m + reach, DOOR_HEIGHT_M + 0.1))

    def _keep_lanes_clear(self) -> None:
        """From each doorway to one point of the room, so that furniture never cuts the building in two."""
        hub = self.low + (self.high - self.low) * self.rng.uniform(0.35, 0.65, 2)
        self._lanes = [hub]
        for doorway in (doorway for doorway in self.room.doorways if not doorway.glazed):
            inside = np.clip(doorway.centre_m, self.low + 0.5, self.high - 0.5)
            self._lanes += list(np.linspace(inside, hub, math.ceil(math.dist(inside, hub) / 0.3) + 1))
        for point in self._lanes:
            self._take((*point - _LANE_M / 2, 0), (*point + _LANE_M / 2, 1.9))

    def _build_shell(self, finishes: Finishes | None) -> None:
        materials, (width, depth), (x, y) = self.materials, self.room.size, self.room.low
        mesh_m = max(0.16, math.sqrt(width * depth) / 50)
        floor, ceiling, paint = finishes or (materials.floor(), materials.ceiling(), materials.wall())
        self.contents.sheet(floor, (x, y + depth, 0), (width, 0, 0), (0, -depth, 0), mesh_m)
        self.contents.sheet(ceiling, (x, y, self.height_m), (width, 0, 0), (0, depth, 0), 2 * mesh_m)
        trim = materials.pick([WHITE_PAINT, WHITE_PAINT, materials.wood()])
        skirting_m = self.rng.uniform(0.06, 0.14)
        for wall in self.walls:
            piece, start = Piece(), -0.01
            finish = materials.wall() if not finishes and self.rng.random() < 0.2 else paint
            for left, right in [*self._openings(wall), (wall.length_m + 0.01, None)]:
                down = (0, 0, -self.height_m)
                piece.sheet(finish, (left, 0, self.height_m), (start - left, 0, 0), down, 1.4 * mesh_m)
                piece.box(trim, (left - start, 0.015, skirting_m), ((left + start) / 2, 0.0075, 0))
                if right is None:
                    break
                down = (0, 0, DOOR_HEIGHT_M - self.height_m)
                piece.sheet(finish, (right, 0, self.height_m), (left - right, 0, 0), down, 1.4 * mesh_m)
                reveal_m, middle_m = HALF_WALL_M + 0.02, 0.01 - HALF_WALL_M / 2
                for post in (left - 0.02, right + 0.02):
                    piece.box(trim, (0.08, reveal_m, DOOR_HEIGHT_M - 0.02), (post, middle_m, 0))
                lintel = ((left + right) / 2, middle_m, DOOR_HEIGHT_M - 0.02)
                piece.box(trim, (right - left + 0.12, reveal_m, 0.08), lintel)
                start = right
            self.contents.add(piece, wall.world_T_wall)

    def _openings(self, wall: Wall) -> list[tuple[float, float]]:
        """Where each of its doorways starts and ends."""
        openings = []
        for doorway in self.room.doorways:
            along, ahead = (doorway.centre_m - wall.world_T_wall[:2, 3]) @ wall.world_T_wall[:2, :2]
            if ahead < 0:
                openings.append((along - doorway.width_m / 2, along + doorway.width_m / 2))
        return sorted(openings)


def place_objects(interiors: list[Interior]) -> list[PlacedObject]:
    """The named objects, dealt out to the rooms."""
    placed = []
    for number, name in enumerate(OBJECTS, 1):
        piece, first = make_object(name), number % len(interiors)
        for interior in interiors[first:] + interiors[:first]:
            if (pose := interior.put_by_lane(piece)) is not None:
                placed.append(locate(name, [mesh.moved(pose) for mesh in piece.meshes]))
                break
    return placed
