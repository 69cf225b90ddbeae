"""Where on one storey a round robot can stand, and how it gets from place to place."""

import math
from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from epivot.errors import InputError
from epivot.geometry import Array
from epivot.sim import grid_search
from epivot.sim.scene import Mesh, Scene, area_vectors, join
from epivot.sim.simulator import TopDown
from epivot.sim.voxels import voxelise

ROBOT_RADIUS_M = 0.18
ROBOT_HEIGHT_M = 0.88
CELL_M = 0.05
MAX_SIDE_M = 300.0
STEP_HEIGHT_M = 0.1  # rugs, sills and the bumps of a scanned floor are lower than this


class FloorMap:
    """The built-in simulator's `Floor`, a grid. It ignores the height of the points that it is given."""

    def __init__(
        self, scene: Scene, radius_m: float = ROBOT_RADIUS_M, height_m: float = ROBOT_HEIGHT_M
    ) -> None:
        vertices, faces = join(scene.meshes)
        low, high = np.array([(axis.min(), axis.max()) for axis in vertices.T[:2]], float).T
        if (side_m := max(high - low)) > MAX_SIDE_M:
            raise InputError(f"the scene is {side_m:.0f} m wide, over {MAX_SIDE_M:.0f} m: is it in metres?")
        self.z_m, self.radius_m = scene.floor_z_m, radius_m
        self.origin_m: Array = low - 2.25 * CELL_M  # the centre of cell (0, 0)
        shape = [math.ceil(side / CELL_M) + 5 for side in high - low]

        def surfaces(bottom_m: float, top_m: float) -> NDArray:
            corner_m = (*(self.origin_m - CELL_M / 2), self.z_m + bottom_m)
            return voxelise(vertices, faces, corner_m, (CELL_M, CELL_M, top_m - bottom_m), (*shape, 1))[
                ..., 0
            ]

        clear = surfaces(-STEP_HEIGHT_M, STEP_HEIGHT_M) & ~surfaces(STEP_HEIGHT_M, height_m)
        self.clearance_m = (
            cv2.distanceTransform(clear.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) * CELL_M
        )
        self.free = self.clearance_m >= radius_m + CELL_M / 4  # indexed [x, y]
        self._regions, count = ndimage.label(self.free)
        if not count:
            raise InputError(f"the scene has no floor at height {self.z_m:.2f} m with room for the robot")
        # Other regions are shut rooms, or the insides of cupboards.
        self.reachable = self._regions == 1 + np.bincount(self._regions.ravel())[1:].argmax()
        self._reachable_cells = np.argwhere(self.reachable)

    def random_point(self, rng: np.random.Generator) -> Array:
        """Anywhere in the largest connected part of the floor."""
        cell = self._reachable_cells[rng.integers(len(self._reachable_cells))]
        return self.to_world(cell + rng.uniform(-0.49, 0.49, 2))

    def is_free(self, point: ArrayLike) -> bool:
        return bool(self.free[self._cell(point)])

    def room_at_m(self, point: ArrayLike) -> float:
        """The distance to the nearest obstacle; 0 outside the largest connected part of the floor."""
        cell = self._cell(point)
        return float(self.clearance_m[cell] * self.reachable[cell])

    def snap(self, point: ArrayLike) -> Array:
        cell = self._cell(point)
        return self.to_world(self.to_grid(point) if self.free[cell] else self._nearest_free[cell])

    def advance(self, start: ArrayLike, end: ArrayLike) -> tuple[Array, bool]:
        start, end = self.to_grid(start), self.to_grid(end)
        fraction = grid_search.free_fraction(self.free, start, end)
        return self.to_world(start + fraction * (end - start)), fraction < 1

    def shortest_path(self, start: ArrayLike, goal: ArrayLike) -> Array | None:
        ends = self.to_grid(start), self.to_grid(goal)
        if grid_search.free_fraction(self.free, *ends) == 1:
            return self.to_world(np.array(ends))
        cells = self._search(self._unit_cost, start, goal)
        if cells is None:
            return None
        cells = np.vstack([ends[0], cells, ends[1]])
        return self.to_world(grid_search.pull_tight(self.free, cells))

    def roomy_path(self, start: ArrayLike, goal: ArrayLike, margin_m: float = 0.5) -> Array | None:
        """A point for every cell of a way that keeps `margin_m` from things where there is room to."""
        crowding = np.maximum(1 - (self.clearance_m - self.radius_m) / margin_m, 0)
        cells = self._search(((1 + 8 * crowding**2) * self.free).astype(np.float32), start, goal)
        return None if cells is None else self.to_world(cells)

    def top_down(self, z_m: float = 0.0) -> TopDown:
        x0, y0 = self.origin_m - CELL_M / 2
        return TopDown(
            self.free.T, (x0, x0 + CELL_M * self.free.shape[0], y0, y0 + CELL_M * self.free.shape[1])
        )

    def to_grid(self, points: ArrayLike) -> Array:
        return (np.asarray(points, float)[..., :2] - self.origin_m) / CELL_M

    def to_world(self, cells: NDArray) -> Array:
        points = np.full((*cells.shape[:-1], 3), self.z_m)
        points[..., :2] = cells * CELL_M + self.origin_m
        return points

    def _cell(self, point: ArrayLike) -> tuple[int, int]:
        """Off the map, this is a cell of its border, which is never free."""
        (x, y), (columns, rows) = self.to_grid(point).tolist(), self.free.shape
        return min(max(round(x), 0), columns - 1), min(max(round(y), 0), rows - 1)

    def _search(self, cost: NDArray, start: ArrayLike, goal: ArrayLike) -> Array | None:
        first, last = self._cell(start), self._cell(goal)
        connected = self.free[first] and self._regions[first] == self._regions[last]
        return grid_search.search(cost, first, last) if connected else None

    @cached_property
    def _unit_cost(self) -> NDArray[np.float32]:
        return self.free.astype(np.float32)

    @cached_property
    def _nearest_free(self) -> NDArray:
        cells = ndimage.distance_transform_edt(~self.free, return_distances=False, return_indices=True)
        return np.moveaxis(cells, 0, -1)


def storeys_m(meshes: Sequence[Mesh]) -> list[float]:
    """The heights, from the lowest, at which a large area faces up."""
    vertices, faces = join(meshes)
    normals = area_vectors(vertices, faces)
    level = normals[:, 2] > 0.95 * np.linalg.norm(normals, axis=1)
    heights_m, areas = vertices[faces[level], 2].mean(axis=1), normals[level, 2]
    storeys, least = [], 1.0  # square metres
    while areas.any():
        bands, band_of_face = np.unique(np.round(heights_m / 0.02), return_inverse=True)
        offset_m = np.abs(heights_m - 0.02 * bands[np.bincount(band_of_face, areas).argmax()])
        if (area := areas[offset_m < STEP_HEIGHT_M].sum()) < least:
            break
        storeys.append(float(np.average(heights_m, weights=areas * (offset_m < 0.02))))
        areas, least = areas * (offset_m > 1.5), max(least, area / 5)  # nearer surfaces are furniture
    return sorted(storeys)
