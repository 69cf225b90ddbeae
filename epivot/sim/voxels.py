"""Which cells of a grid hold a surface."""

import math
from collections.abc import Sequence

import numpy as np
from numba import njit
from numpy.typing import ArrayLike, NDArray


def voxelise(
    vertices: NDArray, faces: NDArray, corner_m: ArrayLike, cell_m: ArrayLike, shape: Sequence[int]
) -> NDArray[np.bool_]:
    """An (x, y, z) grid from its lowest corner, with cells of one size or of one size an axis."""
    occupied = np.zeros(shape, bool)
    _mark((vertices - np.asarray(corner_m, float)) / cell_m, faces, occupied)
    return occupied


@njit(cache=True, fastmath=True)
def _mark(points: NDArray, faces: NDArray, occupied: NDArray) -> None:
    """Sweeps each triangle with lines from side a–b to side a–c, and samples both at half a cell."""
    nx, ny, nz = occupied.shape
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        longest, across, outside = 0.0, 0.0, False
        for axis in range(3):
            p, q, r = points[a, axis], points[b, axis], points[c, axis]
            outside |= max(p, q, r) < 0 or min(p, q, r) >= occupied.shape[axis]
            longest, across = max(longest, abs(q - p), abs(r - p)), max(across, abs(r - q))
        if outside:
            continue
        lines = math.ceil(2 * longest) + 1
        for line in range(lines + 1):
            t = line / lines
            steps = math.ceil(2 * across * t) + 1
            for step in range(steps + 1):
                s = t * step / steps
                x = (1 - t) * points[a, 0] + (t - s) * points[b, 0] + s * points[c, 0]
                y = (1 - t) * points[a, 1] + (t - s) * points[b, 1] + s * points[c, 1]
                z = (1 - t) * points[a, 2] + (t - s) * points[b, 2] + s * points[c, 2]
                if 0 <= x < nx and 0 <= y < ny and 0 <= z < nz:
                    occupied[int(x), int(y), int(z)] = True
