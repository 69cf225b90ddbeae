"""The depth distortion model, calibrated while tracking.

Depth cameras bend flat walls: each pixel's inverse depth is off by a fixed amount, some per cent at a few
metres. Turning carries a wall across that pattern, which reads as a sideways slide and reveals the pattern.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import cv2
import numpy as np

from epivot.geometry import Array
from epivot.odometry import tuning
from epivot.odometry.frontend.direct.residuals import RESIDUAL, Terms
from epivot.odometry.frontend.direct.samples import GRADIENT, POINT, vector
from epivot.odometry.kernels import Image, Intrinsics, dot, inlined, inverse, kernel, project, solved

_COLUMNS, _ROWS = 16, 6  # of the grid that holds the pattern
_NODES = _COLUMNS * _ROWS
_FIRST = RESIDUAL + 1  # the offsets follow the pose and the residual in the normal equations
_FARTHEST = np.float32(0.02)  # 1/m

# What is expected of it, in 1/m: a broad bend, and small steps from node to node.
_PLACES = np.mgrid[0 : 1 : _ROWS * 1j, 0 : 1 : _COLUMNS * 1j].reshape(2, -1, 1)
_SMOOTH = np.exp(-np.square(_PLACES - _PLACES.swapaxes(1, 2)).sum(0) / (2 * tuning.DISTORTION_WIDTH**2))
_PRIOR = tuning.DISTORTION_SIGMA**2 * (_SMOOTH + np.eye(_NODES) / 4**2)
_TRANSIENT = tuning.DISTORTION_TRANSIENT**2 * (_PRIOR + 2 * tuning.DISTORTION_SIGMA**2)


@dataclass(frozen=True, eq=False)
class DepthDistortion:
    offsets: Array  # to add to the inverse depth at each node
    covariance: Array

    @property
    def uncertainty(self) -> float:
        """From 1, before anything is learnt, towards 0."""
        return float(np.sqrt(self.covariance.trace() / _PRIOR.trace()))

    def corrected(self, inverse_depth: Image) -> Image:
        return _corrected(inverse_depth, _pattern(self, inverse_depth.shape))

    def marginalised(self, equations: Array) -> Array:
        """The normal equations of pose and residual, given that the offsets are not exactly known."""
        gain = solved(equations[_FIRST:, _FIRST:] + self._information, equations[_FIRST:, :_FIRST])
        return equations[:_FIRST, :_FIRST] - equations[:_FIRST, _FIRST:] @ gain

    def updated(self, equations: Array, pose_information: Array, pose_pull: Array) -> "DepthDistortion":
        """After one alignment, given what else is known about its pose."""
        gain = solved(equations[:6, :6] + pose_information, equations[:6, _FIRST:]).T
        gradient = equations[_FIRST:, RESIDUAL] - gain @ (equations[:6, RESIDUAL] - pose_pull)
        after = inverse(self._information + equations[_FIRST:, _FIRST:] - gain @ equations[:6, _FIRST:])
        # By einsum, since BLAS would wake its threads for products of this size and leave them spinning.
        lasting = np.einsum("ij,jk", self.covariance, self._information)
        learnt = np.einsum(
            "ij,kj", np.einsum("ij,jk", lasting, self.covariance + _TRANSIENT - after), lasting
        )
        covariance = self.covariance - (learnt + learnt.T) / 2
        return DepthDistortion(
            self.offsets - lasting @ (after @ gradient),
            covariance + tuning.DISTORTION_FORGETTING * (_PRIOR - covariance),
        )

    @cached_property
    def _information(self) -> Array:
        return inverse(self.covariance + _TRANSIENT)


UNCALIBRATED = DepthDistortion(np.zeros(_NODES), _PRIOR)


@lru_cache(maxsize=1)
def _pattern(distortion: DepthDistortion, shape: tuple[int, ...]) -> np.ndarray:
    """Each pixel's offset."""
    return cv2.resize(distortion.offsets.reshape(_ROWS, _COLUMNS).astype(np.float32), shape[::-1])


@kernel
def distortion_equations(
    terms: Terms, samples: Image, intrinsics: Intrinsics, shape: tuple[int, ...], since_key: Array
) -> Array:
    """The normal equations of surface terms, over the pose, the residual and the offsets.

    `since_key` is how the offsets have changed since the keyframe's depth was corrected.
    """
    half = np.zeros((_FIRST + _NODES, _FIRST + _NODES))
    places, values = np.arange(_FIRST + 8), np.empty(_FIRST + 8)  # the entries of one row that are not zero
    for n in range(terms.count):
        in_key, normal = vector(samples, terms.sample[n], POINT), vector(samples, terms.sample[n], GRADIENT)
        in_new = vector(terms.point, n)
        by_key = -terms.scale[n] * _sensitivity(in_key[2]) * dot(normal, in_key)
        by_new = terms.scale[n] * _sensitivity(in_new[2]) * dot(vector(terms.gradient, n), in_new)
        _distribute(places, values, _FIRST, shape, project(intrinsics, in_key), by_key)
        _distribute(places, values, _FIRST + 4, shape, (terms.u[n], terms.v[n]), by_new)
        for i in range(_FIRST):
            values[i] = terms.equation[i, n]
        for i in range(_FIRST, _FIRST + 4):
            values[RESIDUAL] += values[i] * since_key[places[i] - _FIRST]
        for i in range(_FIRST + 8):
            weighted, row = terms.weight[n] * values[i], half[np.uint32(places[i])]
            for j in range(i):
                row[np.uint32(places[j])] += weighted * values[j]
            row[np.uint32(places[i])] += weighted * values[i] / 2
    return half + half.T


@kernel
def _corrected(inverse_depth: Image, offsets: Image) -> Image:
    result = np.empty_like(inverse_depth)
    for y in range(result.shape[0]):
        for x in range(result.shape[1]):
            reading = inverse_depth[y, x]
            reading += offsets[y, x] / (
                np.float32(1) + (np.float32(tuning.DISTORTION_ONSET_M) * reading) ** 2
            )
            result[y, x] = _FARTHEST if reading < _FARTHEST else reading
    return result


@inlined
def _sensitivity(depth_m: float) -> float:
    """The relative change of a depth for a unit of offset."""
    return depth_m / (1 + (tuning.DISTORTION_ONSET_M / depth_m) ** 2)


@inlined
def _distribute(
    places: np.ndarray,
    values: Array,
    first: int,
    shape: tuple[int, ...],
    pixel: tuple[float, float],
    value: float,
) -> None:
    """Share a derivative among the four nodes around a pixel, as `cv2.resize` does."""
    x = min(max((pixel[0] + 0.5) * _COLUMNS / shape[1] - 0.5, 0.0), _COLUMNS - 1 - 1e-3)
    y = min(max((pixel[1] + 0.5) * _ROWS / shape[0] - 0.5, 0.0), _ROWS - 1 - 1e-3)
    for k in range(4):
        column, row = int(x) + k % 2, int(y) + k // 2
        places[first + k] = _FIRST + row * _COLUMNS + column
        values[first + k] = value * (1 - abs(x - column)) * (1 - abs(y - row))
