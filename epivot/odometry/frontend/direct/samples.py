"""The few thousand points of a keyframe that stand for it in alignment.

A sample is a column of eight numbers: its point, the gradient of what it measures (both in the keyframe's
frame), the value measured, and its sigma. A point of depth has no value, and flags there that it is on a
large plane.
"""

import math

import numpy as np

from epivot.geometry import Array
from epivot.odometry import tuning
from epivot.odometry.kernels import Image, Intrinsics, Vector, dot, inlined, kernel, ray

POINT, GRADIENT, VALUE, SIGMA = 0, 3, 6, 7
WIDE_HOLE_SIGMA = 2.5 * tuning.KNOWN_DEPTH_SIGMA  # of a depth that is filled in from over 4 px away


@inlined
def vector(rows: Image | Array, n: int, first: int = 0) -> Vector:
    """Three numbers of a column."""
    return np.float64(rows[first, n]), np.float64(rows[first + 1, n]), np.float64(rows[first + 2, n])


@inlined
def image_gradient(intrinsics: Intrinsics, point: Vector, du: float, dv: float) -> Vector:
    """How an image's value changes as the point that is looked up in it moves."""
    gx, gy = du * intrinsics[0] / point[2], dv * intrinsics[1] / point[2]
    return gx, gy, -(gx * point[0] + gy * point[1]) / point[2]


@inlined
def plane_normal(
    intrinsics: Intrinsics, u: float, v: float, inverse_depth: float, du: float, dv: float
) -> Vector:
    """The unit normal, pointing away from the camera, of the plane with this inverse depth and slope."""
    normal = (
        du * intrinsics[0],
        dv * intrinsics[1],
        inverse_depth - du * (u - intrinsics[2]) - dv * (v - intrinsics[3]),
    )
    scale = 1 / math.sqrt(dot(normal, normal))
    return normal[0] * scale, normal[1] * scale, normal[2] * scale


@inlined
def _store(
    sample: Image, direction: Vector, inverse_depth: float, gradient: Vector, value: float, sigma: float
) -> None:
    for k in range(3):
        sample[POINT + k], sample[GRADIENT + k] = direction[k] / inverse_depth, gradient[k]
    sample[VALUE], sample[SIGMA] = value, sigma


@kernel
def strongest_edges(contrast: Image, count: int) -> np.ndarray:
    """(N, 2) pixels: the steepest of each cell of a grid, so that no one object outvotes the scene."""
    height, width = contrast.shape
    cell = max(1, round(math.sqrt(height * width / count)))
    pixels, found = np.empty(((height // cell + 1) * (width // cell + 1), 2), np.int64), 0
    for top in range(1, height - 1, cell):
        for left in range(1, width - 1, cell):
            best = (2 * tuning.WEAKEST_EDGE) ** 2
            pixels[found, 0] = -1
            for y in range(top, min(top + cell, height - 1)):
                for x in range(left, min(left + cell, width - 1)):
                    du, dv = contrast[y, x + 1] - contrast[y, x - 1], contrast[y + 1, x] - contrast[y - 1, x]
                    if du * du + dv * dv > best:
                        best, pixels[found, 0], pixels[found, 1] = du * du + dv * dv, x, y
            found += pixels[found, 0] >= 0
    return pixels[:found]


@kernel
def photometric_samples(
    contrast: Image, intrinsics: Intrinsics, pixels: np.ndarray, inverse_depth: np.ndarray, sigma: np.ndarray
) -> Image:
    """Edges of the colour image. `sigma` is the relative uncertainty of each one's inverse depth."""
    samples = np.empty((8, len(pixels)), np.float32)
    for i in range(len(pixels)):
        x, y = pixels[i, 0], pixels[i, 1]
        du, dv = (contrast[y, x + 1] - contrast[y, x - 1]) / 2, (contrast[y + 1, x] - contrast[y - 1, x]) / 2
        direction, depth = ray(intrinsics, x, y), 1 / inverse_depth[i]
        gradient = image_gradient(intrinsics, (direction[0] * depth, direction[1] * depth, depth), du, dv)
        _store(samples[:, i], direction, inverse_depth[i], gradient, contrast[y, x], sigma[i])
    return samples


@kernel
def geometric_samples(inverse_depth: Image, intrinsics: Intrinsics, count: int) -> Image:
    """Points of the depth image on a grid, with their normals. Their sigma is the roughness in metres."""
    height, width = inverse_depth.shape
    cell = max(1, round(math.sqrt(height * width / count)))
    samples, found = np.empty((8, (height // cell + 1) * (width // cell + 1)), np.float32), 0
    for y in range(1, height - 1, cell):
        for x in range(1 + y // cell % cell, width - 1, cell):  # staggered, to catch thin uprights
            centre, left, right = inverse_depth[y, x], inverse_depth[y, x - 1], inverse_depth[y, x + 1]
            above, below = inverse_depth[y - 1, x], inverse_depth[y + 1, x]
            curvature = (abs(left + right - 2 * centre) + abs(above + below - 2 * centre)) / centre
            if curvature == curvature:
                normal = plane_normal(intrinsics, x, y, centre, (right - left) / 2, (below - above) / 2)
                direction = ray(intrinsics, x, y)
                _store(
                    samples[:, found],
                    direction,
                    centre,
                    normal,
                    0.0,
                    curvature * dot(normal, direction) / centre,
                )
                found += 1
    return samples[:, :found].copy()
