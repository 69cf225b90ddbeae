"""A coarse grid over an image and over depth. Evidence that is pooled in it stays on its own surface."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot.geometry import Array
from epivot.odometry import tuning
from epivot.odometry.frontend.direct.samples import POINT, SIGMA
from epivot.odometry.kernels import Image, Intrinsics, inlined, kernel, project

Flags = NDArray[np.bool_]

LAYERS = 22  # the first is for pixels without measured depth, and the second parts it from the rest
_FARTHEST_M = 25.0


class Grid(NamedTuple):
    rows: int
    columns: int
    cell_px: float  # at the finest level

    @classmethod
    def over(cls, shape: tuple[int, ...]) -> "Grid":
        cell_px = math.sqrt(shape[0] * shape[1] / tuning.MASK_CELLS)
        return cls(round(shape[0] / cell_px), round(shape[1] / cell_px), cell_px)

    def zeros(self) -> Array:
        return np.zeros((self.rows, self.columns, LAYERS))

    def cells(self, samples: Image, intrinsics: Intrinsics, max_sigma: float) -> np.ndarray:
        """The flat index of each sample's cell. Its depth counts if it is surer than `max_sigma`."""
        return _sample_cells(samples, intrinsics, (self.rows, self.columns, self.cell_px), max_sigma)

    def pixel_cells(self, inverse_depth: Image, level: int) -> np.ndarray:
        return _pixel_cells(inverse_depth, 2**level, (self.rows, self.columns, self.cell_px))

    @staticmethod
    def layer_depths_m() -> Array:
        return _FARTHEST_M / tuning.MASK_DEPTH_RATIO ** (np.arange(LAYERS) - 1.5)


def grown(seeds: Flags, allowed: Flags) -> Flags:
    """Across the image by a few cells, at the same depth."""
    for _ in range(3 if seeds.any() else 0):
        seeds = (cv2.dilate(seeds.view(np.uint8), np.ones((3, 3), np.uint8)) > 0) & allowed
    return seeds


def resized(mask: Flags, shape: tuple[int, ...]) -> Flags:
    return np.asarray(cv2.resize(mask.view(np.uint8), shape[::-1], interpolation=cv2.INTER_NEAREST) > 0)


@kernel
def pooled(values: Array) -> Array:
    """Each cell plus half of its neighbours, along each axis in turn."""
    flat, strides = values.ravel(), (1, LAYERS, LAYERS * values.shape[1])
    for axis in range(3):
        source, stride, run = flat, strides[axis], strides[axis] * values.shape[2 - axis]
        flat = source.copy()
        for first in range(0, len(flat), run):
            into, out_of = flat[first : first + run], source[first : first + run]
            for i in range(run - stride):
                into[i] += out_of[i + stride] / 2
            for i in range(run - stride):
                into[i + stride] += out_of[i] / 2
    return flat.reshape(values.shape)


@inlined
def _cell(grid: tuple[int, int, float], u: float, v: float, depth_m: float) -> int:
    rows, columns, cell_px = grid
    row, column = min(max(int(v / cell_px), 0), rows - 1), min(max(int(u / cell_px), 0), columns - 1)
    layer = 0
    if depth_m > 0:
        layer = min(
            max(2 + int(math.log(_FARTHEST_M / depth_m) / math.log(tuning.MASK_DEPTH_RATIO)), 2), LAYERS - 1
        )
    return (row * columns + column) * LAYERS + layer


@kernel
def _sample_cells(
    samples: Image, intrinsics: Intrinsics, grid: tuple[int, int, float], max_sigma: float
) -> np.ndarray:
    cells = np.empty(samples.shape[1], np.int64)
    for i in range(len(cells)):
        point = float(samples[POINT, i]), float(samples[POINT + 1, i]), float(samples[POINT + 2, i])
        u, v = project(intrinsics, point)
        cells[i] = _cell(grid, u, v, point[2] if samples[SIGMA, i] < max_sigma else 0.0)
    return cells


@kernel
def _pixel_cells(inverse_depth: Image, scale: int, grid: tuple[int, int, float]) -> np.ndarray:
    cells = np.empty(inverse_depth.shape, np.int64)
    for y in range(inverse_depth.shape[0]):
        for x in range(inverse_depth.shape[1]):
            cells[y, x] = _cell(grid, (x + 0.5) * scale, (y + 0.5) * scale, 1 / inverse_depth[y, x])
    return cells
