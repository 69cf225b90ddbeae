"""Chooses the patches of a keyframe that become landmarks."""

import math

import numpy as np

from epivot.odometry import tuning
from epivot.odometry.factors.landmark import LANDMARK
from epivot.odometry.frontend.features.patches import PATCH_PX
from epivot.odometry.frontend.pyramid import Pyramid
from epivot.odometry.kernels import Image, inlined, kernel

LEVELS = (0, 1)
_WEAKEST = (5 * 3 * tuning.WEAKEST_EDGE) ** 2  # a patch's summed squares of contrast differences


def new_landmarks(images: Pyramid) -> np.ndarray:
    """They have a pixel and a ray, but no host or depth yet."""
    found = []
    for level in LEVELS:
        pixels = _corners(images.contrast[level], tuning.LANDMARKS // 2**level)
        fx, fy, cx, cy = images.intrinsics[level]
        new = np.zeros(len(pixels), LANDMARK)
        new["level"], new["pixel"], new["ray"] = level, pixels, (pixels - (cx, cy)) / (fx, fy)
        found.append(new)
    return np.concatenate(found)


@kernel
def _corners(contrast: Image, count: int) -> np.ndarray:
    """(N, 2) pixels: in each cell of a grid, the patch that is easiest to place; an edge, if no corner."""
    (height, width), sums = contrast.shape, _running_sums(contrast)
    cell, margin = max(4, round(math.sqrt(height * width / count))), PATCH_PX // 2 + 2
    pixels, found = np.empty(((height // cell + 1) * (width // cell + 1), 2), np.int64), 0
    for top in range(margin, height - margin, cell):
        for left in range(margin, width - margin, cell):
            best, pixels[found, 0] = 0.0, -1
            for y in range(top, min(top + cell, height - margin), 2):
                for x in range(left, min(left + cell, width - margin), 2):
                    xx, xy, yy = _box(sums[0], x, y), _box(sums[1], x, y), _box(sums[2], x, y)
                    merit = (xx * yy - xy * xy) / (xx + yy) + tuning.PATCH_EDGE_SHARE * (xx + yy)
                    if merit > best and xx + yy > _WEAKEST:
                        best, pixels[found, 0], pixels[found, 1] = merit, x, y
            found += pixels[found, 0] >= 0
    return pixels[:found]


@inlined
def _running_sums(contrast: Image) -> Image:
    """Of the three products of the gradient."""
    sums = np.zeros((3, *contrast.shape), np.float32)
    for y in range(1, contrast.shape[0] - 1):
        row = (0.0, 0.0, 0.0)
        for x in range(1, contrast.shape[1] - 1):
            du, dv = contrast[y, x + 1] - contrast[y, x - 1], contrast[y + 1, x] - contrast[y - 1, x]
            if not math.isnan(du + dv):
                row = row[0] + du * du, row[1] + du * dv, row[2] + dv * dv
            for k in range(3):
                sums[k, y, x] = sums[k, y - 1, x] + row[k]
    return sums


@inlined
def _box(sums: Image, x: int, y: int) -> float:
    return sums[y + 2, x + 2] - sums[y - 3, x + 2] - sums[y + 2, x - 3] + sums[y - 3, x - 3]
