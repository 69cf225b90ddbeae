"""Finds the triangle that each pixel sees.

Triangles are rasterised in homogeneous form. For corners p0, p1, p2 in the optical frame, the ray of a pixel
hits the triangle where its products with p1 × p2, p2 × p0 and p0 × p1 all have the sign of their determinant.
Divided by it, those three are linear across the image, sum to 1 / depth, and times depth are the barycentric
weights. So attributes are perspective-correct, and the near plane clips by pixel with no new triangles.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

NEAR_M = 0.01
CLUSTER_SIZE = 32
_SEAM_PX = 1e-4  # neighbouring triangles overlap by this much, so that rounding opens no cracks

compiled = njit(cache=True, fastmath=True, error_model="numpy", nogil=True)
inlined = njit(cache=True, fastmath=True, error_model="numpy", inline="always")

Vector = tuple[float, float, float]


@inlined
def _project(projection: NDArray, x: float, y: float, z: float) -> Vector:
    """A world point as (column × depth, row × depth, depth)."""
    m = projection
    return (
        m[0, 0] * x + m[0, 1] * y + m[0, 2] * z + m[0, 3],
        m[1, 0] * x + m[1, 1] * y + m[1, 2] * z + m[1, 3],
        m[2, 0] * x + m[2, 1] * y + m[2, 2] * z + m[2, 3],
    )


@inlined
def _corners(projection: NDArray, triangles: NDArray, index: int) -> tuple[Vector, Vector, Vector]:
    t = triangles
    return (
        _project(projection, t[index, 0, 0], t[index, 0, 1], t[index, 0, 2]),
        _project(projection, t[index, 1, 0], t[index, 1, 1], t[index, 1, 2]),
        _project(projection, t[index, 2, 0], t[index, 2, 1], t[index, 2, 2]),
    )


@inlined
def _cross(a: Vector, b: Vector, scale: float) -> Vector:
    return (
        (a[1] * b[2] - a[2] * b[1]) * scale,
        (a[2] * b[0] - a[0] * b[2]) * scale,
        (a[0] * b[1] - a[1] * b[0]) * scale,
    )


@inlined
def _determinant(a: Vector, b: Vector, c: Vector) -> float:
    normal = _cross(b, c, 1.0)
    return a[0] * normal[0] + a[1] * normal[1] + a[2] * normal[2]


@inlined
def _edges(a: Vector, b: Vector, c: Vector) -> tuple[Vector, Vector, Vector]:
    scale = 1 / _determinant(a, b, c)
    return _cross(b, c, scale), _cross(c, a, scale), _cross(a, b, scale)


@inlined
def corner_weights(projection: NDArray, triangles: NDArray, index: int) -> tuple[Vector, Vector, Vector]:
    """Each corner's barycentric weight over depth, as the factors of column, row and 1."""
    a, b, c = _corners(projection, triangles, index)
    return _edges(a, b, c)


@inlined
def _pixels_between(low: float, high: float, size: int) -> tuple[int, int]:
    """The first pixel centre in an interval, and the one after the last."""
    first = math.ceil(min(max(low - _SEAM_PX, 0.0), size))
    return first, math.floor(max(min(high + _SEAM_PX, size - 1.0), -1.0)) + 1


@inlined
def _narrow(edge: Vector, row: int, left: float, right: float) -> tuple[float, float]:
    """What remains of a row's span on the inner side of an edge."""
    value = edge[1] * row + edge[2]
    if edge[0] > 1e-12:
        return max(left, -value / edge[0]), right
    if edge[0] < -1e-12:
        return left, min(right, -value / edge[0])
    return left, right if value >= -_SEAM_PX * abs(edge[1]) else -2.0


@compiled
def _clusters_in_view(projection: NDArray, boxes: NDArray, width: int, height: int) -> NDArray:
    """Clusters whose boxes (centre, half size) touch the viewing pyramid, nearest first."""
    column, row, depth = projection[0], projection[1], projection[2]
    sides = np.stack((column + depth, width * depth - column, row + depth, height * depth - row, depth))
    found, depths, count = np.empty(len(boxes), np.int64), np.empty(len(boxes)), 0
    for cluster in range(len(boxes)):
        for side in range(5):
            centre, reach = sides[side, 3], 0.0
            for axis in range(3):
                centre += sides[side, axis] * boxes[cluster, axis]
                reach += abs(sides[side, axis]) * boxes[cluster, 3 + axis]
            if centre + reach < 0:
                break
        else:
            found[count], depths[count] = cluster, centre
            count += 1
    return found[np.argsort(depths[:count])]


@inlined
def _is_hidden(projection: NDArray, boxes: NDArray, cluster: int, inverse_depth: NDArray) -> bool:
    """Whether all that has been drawn over a cluster's box lies in front of it."""
    left, right, top, bottom, nearest = 1e9, -1e9, 1e9, -1e9, 0.0
    for corner in range(8):
        x, y, z = _project(
            projection,
            boxes[cluster, 0] + boxes[cluster, 3] * ((corner & 1) * 2 - 1),
            boxes[cluster, 1] + boxes[cluster, 4] * ((corner & 2) - 1),
            boxes[cluster, 2] + boxes[cluster, 5] * ((corner & 4) // 2 - 1),
        )
        if z < NEAR_M:
            return False
        w = 1 / z
        left, right, top, bottom = min(left, x * w), max(right, x * w), min(top, y * w), max(bottom, y * w)
        nearest = max(nearest, w)
    first_column, end_column = _pixels_between(left, right, inverse_depth.shape[1])
    first_row, end_row = _pixels_between(top, bottom, inverse_depth.shape[0])
    for row in range(first_row, end_row):
        showing = 0
        for column in range(np.uint64(first_column), np.uint64(end_column)):
            showing += inverse_depth[row, column] <= np.float32(nearest)
        if showing:
            return False
    return True


@compiled
def find_visible(
    projection: NDArray, triangles: NDArray, two_sided: NDArray, boxes: NDArray, width: int, height: int
) -> tuple[NDArray, NDArray]:
    """For each pixel, 1 / depth and the index of its triangle; 0 and −1 where there is none."""
    inverse_depth, seen = np.zeros((height, width), np.float32), np.full((height, width), -1, np.int32)
    for cluster in _clusters_in_view(projection, boxes, width, height):
        if _is_hidden(projection, boxes, cluster, inverse_depth):
            continue
        for index in range(cluster * CLUSTER_SIZE, min((cluster + 1) * CLUSTER_SIZE, len(triangles))):
            a, b, c = _corners(projection, triangles, index)
            determinant = _determinant(a, b, c)
            if (abs(determinant) if two_sided[index] else -determinant) < 1e-12:
                continue
            if max(a[2], b[2], c[2]) < NEAR_M:
                continue
            first_row, end_row, first, end = 0, height, 0, width
            if min(a[2], b[2], c[2]) > NEAR_M:
                xs, ys = (a[0] / a[2], b[0] / b[2], c[0] / c[2]), (a[1] / a[2], b[1] / b[2], c[1] / c[2])
                first, end = _pixels_between(min(xs), max(xs), width)
                first_row, end_row = _pixels_between(min(ys), max(ys), height)
                if first >= end or first_row >= end_row:
                    continue
            p, q, r = _edges(a, b, c)
            slope = p[0] + q[0] + r[0]
            for row in range(first_row, end_row):
                left, right = _narrow(p, row, float(first), end - 1.0)
                left, right = _narrow(q, row, left, right)
                left, right = _narrow(r, row, left, right)
                start, stop = _pixels_between(left, right, width)
                at_start = np.float32(slope * start + (p[1] + q[1] + r[1]) * row + p[2] + q[2] + r[2])
                for offset in range(stop - start):
                    # An unsigned index spares numba its test for negative ones, so the loop is vectorised.
                    column, w = (
                        np.uint64(start + offset),
                        at_start + np.float32(slope) * np.float32(np.int32(offset)),
                    )
                    nearer = (inverse_depth[row, column] < w) & (w < np.float32(1 / NEAR_M))
                    inverse_depth[row, column] = w if nearer else inverse_depth[row, column]
                    seen[row, column] = np.int32(index) if nearer else seen[row, column]
    return inverse_depth, seen
