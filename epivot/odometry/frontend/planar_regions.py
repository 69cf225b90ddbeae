"""Finds the large flat regions of a depth image. On a plane, inverse depth is linear in a pixel's ray."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from epivot.geometry import Array
from epivot.odometry import tuning
from epivot.odometry.factors.planes import Plane
from epivot.odometry.kernels import Image, Intrinsics, inlined, inverse, kernel, ray

_X, _Y, _VALUE, _SLOPE = 0, 1, 2, 3  # of a block


class PlanarRegion(NamedTuple):
    rays: Array  # (N, 3), through its blocks
    inverse_depths: Array

    @property
    def sigmas(self) -> Array:
        return np.asarray(np.hypot(tuning.INVERSE_DEPTH_SIGMA, tuning.UNEVENNESS_M * self.inverse_depths**2))

    def plane(self, bend: float) -> Plane | None:
        """If it is large enough to be a wall or furniture. `bend` is the sigma of the depth's distortion."""
        points, weighted = self.rays / self.inverse_depths[:, None], self.rays.T / self.sigmas**2
        centred = points - points.mean(0)
        if np.linalg.eigvalsh(centred.T @ centred)[1] < len(points) * tuning.LARGE_PLANE_M**2 / 12:
            return None
        covariance = inverse(weighted @ self.rays)
        plane = covariance @ weighted @ self.inverse_depths
        misfit = float(np.mean(((self.rays @ plane - self.inverse_depths) / self.sigmas) ** 2))
        covariance = covariance * len(points) * max(misfit, 1) / 4 + np.eye(3) * bend**2
        length = math.hypot(*plane)
        return Plane(
            plane / length, covariance / length**2 + np.eye(3) * tuning.HEADING_SIGMA_RAD**2, points.mean(0)
        )


def planar_regions(inverse_depth: Image, intrinsics: Intrinsics) -> list[PlanarRegion]:
    """Flat blocks are joined unless a step or a crease parts them, so a region may bend a little."""
    blocks = _flat_blocks(
        inverse_depth, intrinsics, max(round(math.sqrt(inverse_depth.size / tuning.MASK_CELLS)), 3)
    )
    labels, regions = cv2.connectedComponents(_links(blocks), connectivity=4)[1][::2, ::2], []
    for label in np.flatnonzero(np.bincount(labels.ravel()) >= tuning.FEW_SAMPLES):
        rays = blocks[labels == label][:, :_SLOPE]
        inverse_depths, rays[:, 2] = rays[:, _VALUE].copy(), 1
        regions.append(PlanarRegion(np.ascontiguousarray(rays), inverse_depths))
    return regions


@kernel
def _flat_blocks(inverse_depth: Image, intrinsics: Intrinsics, size: int) -> Array:
    """Each block's mean ray, mean inverse depth and two slopes. NaN where it is not flat."""
    blocks = np.full((inverse_depth.shape[0] // size, inverse_depth.shape[1] // size, 5), np.nan)
    middle, spread = (size - 1) / 2, size**2 * (size**2 - 1) / 12
    for row in range(blocks.shape[0]):
        for column in range(blocks.shape[1]):
            total = squares = across = down = 0.0
            for v in range(size):
                for u in range(size):
                    value = float(inverse_depth[row * size + v, column * size + u])
                    total, squares = total + value, squares + value**2
                    across, down = across + (u - middle) * value, down + (v - middle) * value
            mean = total / size**2
            if squares - total * mean - (across**2 + down**2) / spread < (size * _tolerance(mean) / 2) ** 2:
                block = blocks[row, column]
                block[_X], block[_Y], _ = ray(intrinsics, column * size + middle, row * size + middle)
                block[_VALUE], block[_SLOPE], block[_SLOPE + 1] = (
                    mean,
                    across * size / spread,
                    down * size / spread,
                )
    return blocks


@kernel
def _links(blocks: Array) -> np.ndarray:
    """An image with each block at an even pixel. A pixel between two is set if they are of one surface."""
    rows, columns, _ = blocks.shape
    image = np.zeros((2 * rows, 2 * columns), np.uint8)
    for row in range(rows):
        for column in range(columns):
            block, y, x = blocks[row, column], 2 * row, 2 * column
            image[y, x] = 1
            image[y, x + 1] = column + 1 < columns and _continues(block, blocks[row, column + 1], 0)
            image[y + 1, x] = row + 1 < rows and _continues(block, blocks[row + 1, column], 1)
    return image


@inlined
def _continues(block: Array, following: Array, axis: int) -> bool:
    step = following[_VALUE] - block[_VALUE] - (block[_SLOPE + axis] + following[_SLOPE + axis]) / 2
    crease = math.hypot(following[_SLOPE] - block[_SLOPE], following[_SLOPE + 1] - block[_SLOPE + 1])
    return math.hypot(step, crease / 2) < _tolerance(block[_VALUE])


@inlined
def _tolerance(inverse_depth: float) -> float:
    return 3 * math.hypot(tuning.INVERSE_DEPTH_SIGMA, tuning.UNEVENNESS_M * inverse_depth**2)
