"""Depth images summed into layers of voxels: where surfaces are, their colour, and where space is free."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot.geometry import Array, Pose
from epivot.mapping.keyframe import Keyframe
from epivot.mapping.obstacles import filtered_depth_m
from epivot.odometry.kernels import kernel

CELL_M, RANGE_M = 0.1, 7.0
_LOWEST_M, _LAYER_M, _LAYERS = 0.2, 0.3, 8  # above the floor
_COLUMNS = 90  # of a depth image that are used
_CLEAR_M = 0.25  # free space is at least this far from any surface
_FARTHEST_CELLS = 10  # that a distance tells apart
_NO_COLOUR = np.zeros((0, 3), np.float32)


class Points(NamedTuple):
    """A view's depth, thinned."""

    positions_m: NDArray[np.float32]  # (N, 3), in the camera's frame
    colours: NDArray[np.float32]  # (N, 3), or empty

    @classmethod
    def of(cls, keyframe: Keyframe) -> "Points":
        depth_m, stride = filtered_depth_m(keyframe), max(1, round(keyframe.depth_camera.width / _COLUMNS))
        used = np.zeros(depth_m.shape, bool)
        used[::stride, ::stride] = depth_m[::stride, ::stride] > 0
        if (rgb := keyframe.frame.rgb) is None:
            return cls(keyframe.points(depth_m)[used], _NO_COLOUR)
        colours = cv2.resize(rgb, depth_m.shape[::-1], interpolation=cv2.INTER_AREA)
        return cls(keyframe.points(depth_m)[used], colours[used].astype(np.float32))


class Voxels:
    """In a level frame whose origin is on the floor. Arrays are indexed by layer, row (y) and column (x)."""

    def __init__(self, level_T_cameras: Array, views: Iterable[Points]) -> None:
        self.origin_m, shape = extent(level_T_cameras)
        sums, passes = np.zeros((_LAYERS, *shape, 5), np.float32), np.zeros((_LAYERS, *shape), np.uint16)
        for pose, points in zip(level_T_cameras, views, strict=True):
            shifted = pose.copy()
            shifted[:2, 3] -= self.origin_m
            _cast(sums, passes, *points, shifted)
        self.surface: NDArray[np.bool_] = sums[..., 0] >= 2
        self.solid = self.surface & (sums[..., 0] > passes)  # rays pass between thin things
        self._passed = passes >= 2
        at_surface = sums[self.surface]
        with np.errstate(invalid="ignore"):
            self.colours = at_surface[:, 2:] / at_surface[:, 1:2]  # of each surface voxel; NaN if not seen
        self.distances_m = np.empty(self.surface.shape, np.float32)  # to the layer's nearest surface
        for layer, distances in zip(self.surface, self.distances_m, strict=True):
            cells = cv2.distanceTransform((~layer).view(np.uint8), cv2.DIST_L2, 3)
            distances[:] = CELL_M * np.minimum(cells, _FARTHEST_CELLS)

    @cached_property
    def free(self) -> NDArray[np.bool_]:
        return self._passed & (self.distances_m > _CLEAR_M)

    @cached_property
    def open_floor(self) -> NDArray[np.bool_]:
        """The cells where a camera could be."""
        return np.asarray(self._passed.any(0))

    @cached_property
    def surface_centres(self) -> Array:
        """(N, 3): x and y in metres, and the layer."""
        return self._centres(self.surface)

    @cached_property
    def free_centres(self) -> Array:
        return self._centres(self.free)

    def index(self, centres: Array) -> tuple[NDArray, NDArray, NDArray]:
        """What lies outside gets a voxel of the border, which is never seen."""
        columns, rows = np.floor((centres[:, :2] - self.origin_m) / CELL_M).astype(int).T
        _, height, width = self.surface.shape
        return centres[:, 2].astype(int), rows.clip(0, height - 1), columns.clip(0, width - 1)

    def _centres(self, chosen: NDArray[np.bool_]) -> Array:
        layers, rows, columns = np.nonzero(chosen)
        return np.column_stack([(np.column_stack([columns, rows]) + 0.5) * CELL_M + self.origin_m, layers])


def extent(level_T_cameras: Array) -> tuple[Array, tuple[int, int]]:
    """The lowest x and y of all that the cameras may see, and the number of rows and columns."""
    positions_m, reach_m = level_T_cameras[:, :2, 3], RANGE_M + 2 * _CLEAR_M
    columns, rows = 2 * np.ceil((np.ptp(positions_m, axis=0) + 2 * reach_m) / (2 * CELL_M)).astype(int)
    return positions_m.min(0) - reach_m, (int(rows), int(columns))


@kernel
def _cast(
    sums: NDArray[np.float32],
    passes: NDArray[np.uint16],
    positions_m: NDArray[np.float32],
    colours: NDArray[np.float32],
    pose: Pose,
) -> None:
    """A voxel's sums are its readings, the weight of those with colour, and their weighted colour."""
    for n in range(len(positions_m)):
        a, b, c = positions_m[n, 0], positions_m[n, 1], positions_m[n, 2]
        x = pose[0, 0] * a + pose[0, 1] * b + pose[0, 2] * c
        y = pose[1, 0] * a + pose[1, 1] * b + pose[1, 2] * c
        z = pose[2, 0] * a + pose[2, 1] * b + pose[2, 2] * c
        range_m = np.sqrt(x * x + y * y + z * z)
        height = (pose[2, 3] + z - _LOWEST_M) / _LAYER_M
        if range_m < RANGE_M and 0 <= height < _LAYERS:
            voxel = sums[int(height), int((pose[1, 3] + y) / CELL_M), int((pose[0, 3] + x) / CELL_M)]
            voxel[0] += 1
            if len(colours):
                weight = 1 / (1 + range_m**2)
                voxel[1] += weight
                for k in range(3):
                    voxel[2 + k] += weight * colours[n, k]
        # Depth errs more with the range, so a ray frees less of its end.
        for step in range(int(min(0.95 * range_m - CELL_M, RANGE_M) / CELL_M)):
            share = step * CELL_M / range_m
            height = (pose[2, 3] + share * z - _LOWEST_M) / _LAYER_M
            if 0 <= height < _LAYERS:
                row, column = int((pose[1, 3] + share * y) / CELL_M), int((pose[0, 3] + share * x) / CELL_M)
                passes[int(height), row, column] = min(passes[int(height), row, column], 65534) + 1
