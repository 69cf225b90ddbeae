"""Planes in a depth image: one fitted to each block of pixels, and the large ones that many blocks share."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from epivot.geometry import Array
from epivot.mapping.keyframe import Keyframe
from epivot.odometry.kernels import kernel

BLOCK_PX = 10  # of the depth image
_NOISE, _RELATIVE_NOISE = 0.002, 0.006  # of inverse depth, in 1/m
_LEAST_SHARE = 0.06  # of the image, for a large plane
_MOST_PLANES = 4
_FARTHEST_M = 6.0


class Plane(NamedTuple):
    normal: Array  # towards the camera
    distance_m: float


class BlockPlanes:
    """Inverse depth is linear in a pixel's ray on a plane, and its noise is the same at any distance."""

    def __init__(self, keyframe: Keyframe) -> None:
        assert keyframe.frame.depth_m is not None
        camera = keyframe.depth_camera
        moments = _moments(keyframe.frame.depth_m, (camera.fx, camera.fy, camera.cx, camera.cy))
        self.shape, self._moments = moments.shape[:2], moments.reshape(-1, 4, 4)
        self._counts = np.maximum(self._moments[:, 2, 2], 1)
        self._inverse_depths = self._moments[:, 2, 3] / self._counts
        self._tolerances = _NOISE + _RELATIVE_NOISE * self._inverse_depths
        self._planes = _fitted(self._moments)
        residuals = np.einsum("ni,nij,nj->n", self._planes, self._moments, self._planes) / self._counts
        filled = self._counts > BLOCK_PX**2 / 2
        self.flat = filled & (residuals < self._tolerances**2)
        self.curved = filled & (residuals > (1.5 * self._tolerances) ** 2)

    @property
    def normals(self) -> Array:
        return -self._planes[:, :3] / (np.linalg.norm(self._planes[:, :3], axis=1, keepdims=True) + 1e-12)

    @property
    def relief(self) -> float:
        """The share of the image that is curved, or faces another way than most of it: 0 for one plane."""
        normals = self.normals[self.flat]
        return float(np.linalg.eigvalsh(normals.T @ normals)[:2].sum() / len(self.flat) + self.curved.mean())

    def largest(self) -> list[Plane]:
        left = self.flat & (self._inverse_depths > 1 / _FARTHEST_M)
        planes: list[Plane] = []
        while len(planes) < _MOST_PLANES and left.mean() >= _LEAST_SHARE:
            seeds = self._planes[left][:: 1 + left.sum() // 24]
            for _ in range(
                3
            ):  # a block's own plane is rough, so it is fitted again to those that it takes in
                members = self._on(seeds) & left
                seeds = _fitted(np.tensordot(members.astype(float), self._moments, 1))
            best = members.sum(1).argmax()
            if members[best].mean() < _LEAST_SHARE:
                break
            distance_m = 1 / np.linalg.norm(seeds[best, :3])
            planes.append(Plane(-seeds[best, :3] * distance_m, float(distance_m)))
            left &= ~members[best]
        return planes

    def _on(self, planes: Array) -> NDArray[np.bool_]:
        """For each plane, the blocks that lie on it."""
        products = (planes[:, :, None] * planes[:, None]).reshape(-1, 16)
        return products @ self._moments.reshape(-1, 16).T < self._counts * (2 * self._tolerances) ** 2


def _fitted(moments: Array) -> Array:
    """(N, 4) coefficients c, with c · (x, y, 1, inverse depth) = 0."""
    slopes = np.linalg.solve(moments[:, :3, :3] + 1e-9 * np.eye(3), moments[:, :3, 3:])[..., 0]
    return np.column_stack([slopes, -np.ones(len(slopes))])


@kernel
def _moments(depth_m: NDArray[np.float32], intrinsics: tuple[float, float, float, float]) -> Array:
    """Each block's sums over its readings, of the outer product of (x, y, 1, inverse depth) with itself."""
    fx, fy, cx, cy = intrinsics
    sums = np.zeros((depth_m.shape[0] // BLOCK_PX, depth_m.shape[1] // BLOCK_PX, 4, 4))
    for v in range(sums.shape[0] * BLOCK_PX):
        for u in range(sums.shape[1] * BLOCK_PX):
            if depth_m[v, u] > 0:
                reading = (u - cx) / fx, (v - cy) / fy, 1.0, 1.0 / depth_m[v, u]
                for i in range(4):
                    for j in range(4):
                        sums[v // BLOCK_PX, u // BLOCK_PX, i, j] += reading[i] * reading[j]
    return sums
