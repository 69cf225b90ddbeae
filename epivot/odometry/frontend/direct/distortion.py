"""The depth distortion model, calibrated while tracking.

Depth cameras bend flat walls: each pixel's inverse depth is off by a fixed amount, some per cent at a few
metres. Turning carries a wall across that pattern, which reads as a sideways slide and reveals the pattern.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import cv2
import numpy as np
from scipy.linalg import lapack

from epivot.geometry import Array
from epivot.odometry import tuning
from epivot.odometry.frontend.direct.residuals import RESIDUAL, Terms
from epivot.odometry.frontend.direct.samples import GRADIENT, POINT, vector
from epivot.odometry.frontend.planar_regions import PlanarRegion
from epivot.odometry.kernels import (
    Image,
    Intrinsics,
    dot,
    eliminate,
    inlined,
    inverse,
    kernel,
    product,
    project,
    solved,
)

_COLUMNS, _ROWS = 16, 6  # of the grid that holds the pattern
_NODES = _COLUMNS * _ROWS
_FIRST = RESIDUAL + 1  # the offsets follow the pose and the residual in the normal equations
_FARTHEST = np.float32(0.02)  # 1/m

# What is expected of it, in 1/m: a broad bend, and small steps from node to node.
_PLACES = np.mgrid[0 : 1 : _ROWS * 1j, 0 : 1 : _COLUMNS * 1j].reshape(2, -1, 1)
_SMOOTH = np.exp(-np.square(_PLACES - _PLACES.swapaxes(1, 2)).sum(0) / (2 * tuning.DISTORTION_WIDTH**2))
# Offsets that are linear in the pixel keep planes flat. They hardly show, and the maker has calibrated them.
_LINEAR = np.column_stack([*_PLACES, np.ones(_NODES)])
_BENT = np.eye(_NODES) - (1 - 1 / 6) * _LINEAR @ np.linalg.pinv(_LINEAR)
_PRIOR = tuning.DISTORTION_SIGMA**2 * (_BENT @ _SMOOTH @ _BENT + np.eye(_NODES) / 8**2)
_TRANSIENT = tuning.DISTORTION_TRANSIENT**2 * (_PRIOR + tuning.DISTORTION_SIGMA**2 / 2)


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

    def changed_since(self, offsets: Array | float, inverse_depths: list[Image]) -> list[Image]:
        """Images that were corrected by earlier offsets, corrected by these."""
        return [_corrected(each, _of_pixels(self.offsets - offsets, each.shape)) for each in inverse_depths]

    def marginalised(self, equations: Array) -> Array:
        """The normal equations of pose and residual, given that the offsets are not exactly known."""
        gain = lapack.dposv(equations[_FIRST:, _FIRST:] + self._information, equations[_FIRST:, :_FIRST])[1]
        return equations[:_FIRST, :_FIRST] - equations[:_FIRST, _FIRST:] @ gain

    def updated(self, equations: Array, pose_information: Array, pose_pull: Array) -> "DepthDistortion":
        """After one alignment, given what else is known about its pose."""
        gain = solved(equations[:6, :6] + pose_information, equations[:6, _FIRST:]).T
        gradient = equations[_FIRST:, RESIDUAL] - gain @ (equations[:6, RESIDUAL] - pose_pull)
        return self._updated(equations[_FIRST:, _FIRST:] - gain @ equations[:6, _FIRST:], gradient)

    def flattened(
        self, regions: list[PlanarRegion], intrinsics: Intrinsics, shape: tuple[int, ...], since: Array
    ) -> "DepthDistortion":
        """After an image with flat regions. `since` is the offsets' change after it was corrected."""
        change, rounds = since, 3 if self.uncertainty > 1 / 2 else 1
        for left in reversed(range(rounds)):
            equations = np.zeros((_NODES + 1, _NODES + 1))
            for region in regions:
                _add_flatness(equations, *region, region.sigmas, intrinsics, shape, change, 3.0**left)
            information = equations[:-1, :-1]
            gradient = equations[:-1, -1] - information @ (change - since)
            change = since - solved(self._information + information, gradient) if left else change
        return self._updated(information, gradient)

    def _updated(self, information: Array, gradient: Array) -> "DepthDistortion":
        after, lasting = inverse(self._information + information), product(self.covariance, self._information)
        learnt = product(product(lasting, self.covariance + _TRANSIENT - after), lasting.T.copy())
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
    return _of_pixels(distortion.offsets, shape)


def _of_pixels(offsets: Array, shape: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(offsets.reshape(_ROWS, _COLUMNS).astype(np.float32), shape[::-1])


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
def _add_flatness(
    equations: Array,
    rays: Array,
    inverse_depths: Array,
    sigmas: Array,
    intrinsics: Intrinsics,
    shape: tuple[int, ...],
    change: Array,
    tolerance: float,
) -> None:
    """A region's normal equations over offsets and residual, at `change`, with its plane eliminated."""
    count = len(rays)
    places, values, readings = np.empty((count, 5), np.int64), np.empty((count, 5)), inverse_depths.copy()
    for n in range(count):
        pixel = project(intrinsics, (rays[n, 0], rays[n, 1], 1.0))
        _distribute(places[n], values[n], 0, shape, pixel, _sensitivity(1 / readings[n]) * readings[n])
        for k in range(4):
            places[n, k] -= _FIRST
            readings[n] += values[n, k] * change[places[n, k]]
        places[n, 4], values[n, 4] = _NODES, readings[n]
    weights, own = 1 / sigmas**2, np.empty((3, 3))
    for _ in range(3):
        own[:], pull, misfit = 0, np.zeros(3), 0.0
        for n in range(count):
            for i in range(3):
                pull[i] += weights[n] * rays[n, i] * readings[n]
                for j in range(3):
                    own[i, j] += weights[n] * rays[n, i] * rays[n, j] + 1e-6 * (i == j)
        plane = eliminate(own, pull)
        for n in range(count):
            values[n, 4] = readings[n] - plane[0] * rays[n, 0] - plane[1] * rays[n, 1] - plane[2]
            robust = 1 / (1 + (values[n, 4] / (tolerance * tuning.CAUCHY_SIGMAS * sigmas[n])) ** 2)
            weights[n], misfit = robust / sigmas[n] ** 2, misfit + (1 / robust - 1) / count
    own[:], cross = 0, np.zeros((_NODES + 1, 3))
    for n in range(count):
        weight = weights[n] / (1 + misfit) ** 2 / 2  # a region that is curved as a whole is no plane
        for i in range(3):
            for j in range(3):
                own[i, j] += weight * rays[n, i] * rays[n, j] + 1e-6 * (i == j)
        for k in range(5):
            for i in range(3):
                cross[places[n, k], i] += weight * values[n, k] * rays[n, i]
            for m in range(5):
                equations[places[n, k], places[n, m]] += weight * values[n, k] * values[n, m]
    for k in range(len(cross)):
        if cross[k, 2]:
            gain = eliminate(own, cross[k])
            for m in range(len(cross)):
                equations[k, m] -= gain[0] * cross[m, 0] + gain[1] * cross[m, 1] + gain[2] * cross[m, 2]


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
