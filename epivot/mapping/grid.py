"""The occupancy grid that Nav2 plans on, and its YAML and PGM files."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import yaml
from numpy.typing import NDArray
from tqdm import tqdm

from epivot import geometry
from epivot.geometry import Array, Pose, invert
from epivot.mapping.map import Map
from epivot.mapping.obstacles import FLOOR_TILT_RAD, filtered_depth_m
from epivot.mapping.pose_graph import inverted
from epivot.odometry.kernels import Intrinsics, inlined, kernel, move, ray

FREE, OCCUPIED, UNKNOWN = 0, 100, -1

# Heights are kept apart in layers, so that a view over a low obstacle does not erase it.
_LAYERS = np.array([0, 0.12, 0.33, 0.63, 1])  # as shares of the range of heights
_HIT_WEIGHT = 2  # in misses
_LEAST_READINGS = 2  # in a layer of a cell
_HITS, _HIDDEN = 0, 1  # hits less misses; and how often the layer was hidden
_NEAREST_M = 2.0  # a nearer line is sampled no more densely
_PATH_RADIUS_M = 0.15
_LONGEST_STEP_M = 1.5
_MARGIN_M = 5.0  # the room that is added whenever the grid must grow


class Grid(NamedTuple):
    cells: NDArray[np.int8]  # FREE, OCCUPIED or UNKNOWN; rows run along y, from its lowest value
    origin_m: tuple[float, float]  # of the first cell's lower left corner
    resolution_m: float

    @property
    def extent_m(self) -> tuple[float, float, float, float]:
        """x0, x1, y0, y1."""
        (x, y), (height_m, width_m) = self.origin_m, np.multiply(self.cells.shape, self.resolution_m)
        return x, x + width_m, y, y + height_m

    def at(self, points: Array) -> NDArray[np.int8]:
        """The cells under (N, 2) or (N, 3) points."""
        columns, rows = np.floor((points[:, :2] - self.origin_m) / self.resolution_m).astype(int).T
        inside = (rows >= 0) & (columns >= 0) & (rows < self.cells.shape[0]) & (columns < self.cells.shape[1])
        return np.where(inside, self.cells[rows * inside, columns * inside], UNKNOWN)

    def centres(self, value: int) -> Array:
        """(N, 3): of the cells with that value, on the floor."""
        cells = np.argwhere(self.cells == value)[:, ::-1]
        return np.column_stack([(cells + 0.5) * self.resolution_m + self.origin_m, np.zeros(len(cells))])

    def write(self, path: Path) -> None:
        """As `nav2_map_server` reads it: the YAML file, and a PGM of the same name beside it."""
        image = path.with_suffix(".pgm")
        shades = np.select([self.cells == FREE, self.cells == OCCUPIED], [254, 0], 205).astype(np.uint8)
        image.write_bytes(cv2.imencode(".pgm", shades[::-1])[1].tobytes())
        fields = {
            "image": image.name,
            "mode": "trinary",
            "resolution": self.resolution_m,
            "origin": [round(self.origin_m[0], 6), round(self.origin_m[1], 6), 0.0],
            "negate": 0,
            "occupied_thresh": 0.65,
            "free_thresh": 0.196,  # just below the shade of unknown cells
        }
        path.write_text(yaml.safe_dump(fields, sort_keys=False, default_flow_style=None), encoding="utf-8")


class OccupancyMapper:
    """Sums what the keyframes see. One that has moved is taken out where it was, and put in where it is."""

    def __init__(self, map_: Map) -> None:
        self._map, self._settings = map_, map_.settings.grid
        self._votes = np.zeros((0, 0, len(_LAYERS) - 1, 2), np.int32)
        self._corner = np.zeros(2, int)  # the first cell's column and row, from the map's origin
        self._drawn: dict[
            int, tuple[Pose, Array]
        ] = {}  # each keyframe's pose, and the floor's plane in its frame
        self._revision, self._stale = -1, list[int]()
        self._floors = np.zeros((0, 4))
        self._distortions = _distortions(map_)

    def update(self, most: int | None = None) -> int:
        """Draws at most that many keyframes that are new or have moved. Returns how many are left."""
        if self._distortions != _distortions(self._map):  # votes of the old depth cannot be taken out
            self._distortions, self._drawn, self._votes[:] = _distortions(self._map), {}, 0
        if self._revision != self._map.revision and len(self._map):
            self._revision, self._stale = self._map.revision, self._find_stale()
        for _ in range(min(len(self._stale), most or len(self._stale))):
            self._draw(self._stale.pop())
        return len(self._stale)

    def _draw(self, number: int) -> None:
        keyframe = self._map.keyframe(number)
        camera, depth_m, settings = keyframe.depth_camera, filtered_depth_m(keyframe), self._settings
        heights_m = settings.min_height_m + _LAYERS * (settings.max_height_m - settings.min_height_m)
        placings = [(self._drawn[number], -1)] if number in self._drawn else []
        self._drawn[number] = self._map.poses[number].copy(), self._floors[number]
        for (pose, floor), sign in (*placings, (self._drawn[number], 1)):
            # The frame of a camera's votes has the map's x and y, and the height above the floor.
            level_T_camera = np.vstack([pose[:2], floor, pose[3]])
            corner, votes = self._window(pose[:2, 3])
            level_T_camera[:2, 3] -= corner * settings.resolution_m
            intrinsics, limits = (
                (camera.fx, camera.fy, camera.cx, camera.cy),
                (settings.resolution_m, settings.max_range_m),
            )
            _vote(
                votes,
                sign,
                depth_m,
                intrinsics,
                level_T_camera,
                np.linalg.inv(level_T_camera),
                heights_m,
                *limits,
            )

    def grid(self) -> Grid:
        resolution_m = self._settings.resolution_m
        occupied, seen, hidden = np.zeros((3, *self._votes.shape[:2]), bool)
        for layer in np.moveaxis(self._votes, (2, 3), (0, 1)):
            occupied, seen = occupied | (layer[_HITS] > 0), seen | (layer[_HITS] != 0)
            hidden |= (layer[_HITS] == 0) & (layer[_HIDDEN] > 0)
        seen &= ~hidden  # the room above a low obstacle, or below a shelf, is not free
        # The edge of what was seen is known only to a cell, and an unseen obstacle may begin there.
        beside_obstacle = cv2.dilate(occupied.view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)
        seen &= cv2.erode((seen | beside_obstacle).view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
        driven = self._driven()
        cells = np.where(occupied & ~driven, OCCUPIED, np.where(seen | driven, FREE, UNKNOWN)).astype(np.int8)
        if not (cells != UNKNOWN).any():
            return Grid(np.full((1, 1), UNKNOWN, np.int8), (0.0, 0.0), resolution_m)
        x, y, width, height = cv2.boundingRect((cells != UNKNOWN).view(np.uint8))
        x_m, y_m = ((self._corner + np.array([x, y]) - 1) * resolution_m).tolist()
        return Grid(
            np.pad(cells[y : y + height, x : x + width], 1, constant_values=UNKNOWN), (x_m, y_m), resolution_m
        )

    def _find_stale(self) -> list[int]:
        poses, joined = self._map.poses, self._map.joined
        self._floors = (invert(self._map.building()) @ poses)[:, 2]
        stale = joined.copy()
        if self._drawn:
            numbers, drawn = list(self._drawn), np.array([pose for pose, _ in self._drawn.values()])
            moves, floors = (
                inverted(drawn) @ poses[numbers] - np.eye(4),
                np.array([f for _, f in self._drawn.values()]),
            )
            reach = np.array([2.0, 0, self._settings.max_range_m / 2, 1])  # a point that it typically sees
            shifts_m = np.linalg.norm(moves @ reach, axis=1) + np.abs(
                (floors - self._floors[numbers]) @ reach
            )
            stale[numbers] = shifts_m > self._settings.resolution_m / 2
        return np.flatnonzero(stale).tolist()

    def _window(self, position_m: Array) -> tuple[NDArray, NDArray[np.int32]]:
        """The cells within range of a camera, after the first one's column and row. The grid grows to fit."""
        resolution_m = self._settings.resolution_m
        reach, margin = int(self._settings.max_range_m / resolution_m) + 2, int(_MARGIN_M / resolution_m)
        low = np.floor(position_m / resolution_m).astype(int) - reach
        if not self._votes.size:
            self._corner = low
        before, after = self._corner - low, low + 2 * reach - self._corner - self._votes.shape[1::-1]
        before, after = (np.where(missing > 0, missing + margin, 0) for missing in (before, after))
        if before.any() or after.any():
            self._votes = np.pad(self._votes, ((before[1], after[1]), (before[0], after[0]), (0, 0), (0, 0)))
            self._corner = self._corner - before
        x, y = low - self._corner
        return low, self._votes[y : y + 2 * reach, x : x + 2 * reach]

    def _driven(self) -> NDArray[np.bool_]:
        """Where the camera has been there is room for it, even if it never saw that floor."""
        resolution_m, driven = self._settings.resolution_m, np.zeros(self._votes.shape[:2], np.uint8)
        cells = (np.floor(self._map.poses[:, :2, 3] / resolution_m) - self._corner).astype(np.int32)
        steps = [
            cells[[edge.a, edge.b]]
            for kind, edge in self._map.edges
            if kind == "odometry"
            and edge.a + 1 == edge.b in self._drawn
            and geometry.distance_m(edge.a_T_b) < _LONGEST_STEP_M
        ]
        if steps:
            cv2.polylines(driven, steps, False, (1,), max(1, round(2 * _PATH_RADIUS_M / resolution_m) - 1))
        return driven.view(bool)


def occupancy_grid(map_: Map) -> Grid:
    mapper = OccupancyMapper(map_)
    with tqdm(desc="Grid", total=len(map_), unit="keyframe", leave=False, disable=None) as progress:
        while mapper.update(1):
            progress.update()
    return mapper.grid()


def _distortions(map_: Map) -> list[object]:
    return [one.distortion for one in map_.calibrations.values() if one.batch]


@kernel
def _vote(
    votes: NDArray[np.int32],
    sign: int,
    depth_m: NDArray[np.float32],
    intrinsics: Intrinsics,
    level_T_camera: Pose,
    camera_T_level: Pose,
    heights_m: Array,
    resolution_m: float,
    max_range_m: float,
) -> None:
    """A layer of a cell is hit if readings lie in it, and missed if the camera sees past all of it.

    It is hidden if something stands before it, though the camera sees past another part of the cell.
    """
    p, q, readings = level_T_camera, camera_T_level, np.zeros(votes.shape[:3], np.uint16)
    _count_readings(readings, depth_m, intrinsics, p, heights_m, resolution_m)
    past, blocked = np.empty(votes.shape[2], np.int64), np.empty(votes.shape[2], np.int64)
    for row in range(votes.shape[0]):
        for column in range(votes.shape[1]):
            x, y = (column + 0.5) * resolution_m, (row + 0.5) * resolution_m
            squared_m = (x - p[0, 3]) ** 2 + (y - p[1, 3]) ** 2
            if squared_m > max_range_m**2:
                continue
            for layer in range(votes.shape[2]):
                lowest_m = heights_m[layer] + (layer == 0) * FLOOR_TILT_RAD * np.sqrt(squared_m)
                past[layer], blocked[layer] = _look_along(
                    depth_m, intrinsics, q, x, y, lowest_m, heights_m[layer + 1], resolution_m
                )
            weight = sign * int(1 + 256 / (1 + squared_m / 4) ** 2)  # depth errs with the square of the range
            for layer in range(votes.shape[2]):
                if readings[row, column, layer] >= _LEAST_READINGS:
                    votes[row, column, layer, _HITS] += _HIT_WEIGHT * weight
                elif blocked[layer]:
                    votes[row, column, layer, _HIDDEN] += sign * past.any()
                elif past[layer]:
                    votes[row, column, layer, _HITS] -= weight


@kernel
def _count_readings(
    readings: NDArray[np.uint16],
    depth_m: NDArray[np.float32],
    intrinsics: Intrinsics,
    level_T_camera: Pose,
    heights_m: Array,
    resolution_m: float,
) -> None:
    for v in range(depth_m.shape[0]):
        for u in range(depth_m.shape[1]):
            (a, b, _), z = ray(intrinsics, u, v), depth_m[v, u]
            x, y, height_m = move(level_T_camera, (a * z, b * z, float(z)), 1.0)
            column, row = int(np.floor(x / resolution_m)), int(np.floor(y / resolution_m))
            inside = z > 0 and 0 <= row < readings.shape[0] and 0 <= column < readings.shape[1]
            if inside and heights_m[0] + FLOOR_TILT_RAD * z < height_m < heights_m[-1]:
                readings[row, column, np.searchsorted(heights_m, height_m) - 1] += 1


@inlined
def _look_along(
    depth_m: NDArray[np.float32],
    intrinsics: Intrinsics,
    q: Pose,
    x: float,
    y: float,
    lowest_m: float,
    highest_m: float,
    margin_m: float,
) -> tuple[int, int]:
    """Of the pixels along an upright line: how many see past it, and how many do not."""
    (fx, fy, cx, cy), height_m, past, blocked = intrinsics, lowest_m, 0, 0
    while height_m < highest_m:
        right, down, z = move(q, (x, y, height_m), 1.0)
        height_m += max(z, _NEAREST_M) / fy if z > 0 else highest_m / 4
        if z > 0.1:
            u, v = int(np.floor(fx * right / z + cx + 0.5)), int(np.floor(fy * down / z + cy + 0.5))
            if 0 <= u < depth_m.shape[1] and 0 <= v < depth_m.shape[0] and depth_m[v, u] > 0:
                past, blocked = (
                    past + (depth_m[v, u] > z + margin_m),
                    blocked + (depth_m[v, u] <= z + margin_m),
                )
    return past, blocked
