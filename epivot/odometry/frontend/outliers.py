"""Where in a keyframe a rigid motion fails to explain a new frame."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from epivot.geometry import Array, Pose, angle_rad
from epivot.odometry import tuning
from epivot.odometry.frontend.direct.alignment import COLOUR, DEPTH, Lag, Pair
from epivot.odometry.frontend.direct.residuals import (
    RESIDUAL,
    Terms,
    empty_terms,
    geometric_terms,
    photometric_terms,
    products,
)
from epivot.odometry.frontend.direct.samples import GRADIENT, POINT, VALUE
from epivot.odometry.frontend.grid import LAYERS, Grid, pooled
from epivot.odometry.frontend.keyframe import AT_REST, Keyframe, Samples
from epivot.odometry.kernels import Image, kernel, solved
from epivot.odometry.se3 import invert

_NO_LAG = Lag.between(AT_REST, AT_REST)
_NO_DEPTH: Image = np.zeros((0, 0), np.float32)
# Multiples of the inverse depths of a keyframe without measured depth. The third is about 1.
_SWEEP = np.linspace(1 / 3, 7 / 3, 7)


class Outliers(NamedTuple):
    """For each cell of the grid. The shares are of the samples in and around it."""

    in_view: Array  # the number of samples
    around: Array  # the same, in and around it
    share: Array
    occluded: Array  # the share that something nearer hides

    def misfit(self, occluded: bool = True) -> NDArray[np.bool_]:
        """Against the cells that fit best, since blur and noise make outliers everywhere."""
        shares = self.share[self.in_view > 1]
        best = np.partition(shares, len(shares) // 8)[len(shares) // 8] if len(shares) else 0.0
        return np.asarray(
            (self.share if occluded else self.share - self.occluded) > best + tuning.OUTLIER_SHARE
        )

    def share_in(self, cells: NDArray[np.bool_]) -> float:
        """Of the samples in view."""
        return float(np.sum(self.in_view, where=cells) / (self.in_view.sum() + 1))

    def fit(self) -> NDArray[np.bool_]:
        return (self.share < tuning.OUTLIER_SHARE / 2) & (self.around > tuning.FEW_SAMPLES / 4)


class KeyframeCells:
    """A keyframe's samples in the grid."""

    def __init__(self, key: Keyframe) -> None:
        self.key, self.samples, self.grid = key, key.samples, Grid.over(key.images.shape)
        self.measured = bool(key.images.inverse_depth)
        limits = tuning.KNOWN_DEPTH_SIGMA * self.measured, math.inf
        self._cells = [
            [self.grid.cells(samples, key.images.intrinsics[0], limit) for samples in levels]
            for levels, limit in zip(key.samples, limits, strict=True)
        ]
        # A weak edge may well be noise, and does not survive blur.
        self._weights: list[list[Image]] = [
            [],
            [np.ones(len(cells), np.float32) for cells in self._cells[DEPTH]],
        ]
        for samples, (focal_px, *_) in zip(key.samples.photometric[:3], key.images.intrinsics, strict=False):
            slope = np.hypot(*samples[GRADIENT : VALUE - 1]) * samples[POINT + 2] / focal_px
            self._weights[COLOUR].append((slope / tuning.STRONG_EDGE - 1).clip(0, 1).astype(np.float32))
        self._terms = empty_terms()
        self.background_m = 0.0  # the depth beyond which the samples are background
        if self.measured and key.samples.geometric[0].size:
            near, middle, far = np.percentile(key.samples.geometric[0][POINT + 2, ::3], (10, 50, 90))
            self.background_m = max(middle, math.sqrt(near * far))

    @property
    def in_front(self) -> NDArray[np.bool_]:
        """For each layer of the grid, whether it is nearer than the background, or of unknown depth."""
        nearer = Grid.layer_depths_m() < self.background_m * tuning.MASK_DEPTH_RATIO**0.5
        nearer[0] = True
        return nearer

    def seems_far(self) -> NDArray[np.bool_]:
        """The cells whose guessed or triangulated depth is beyond the keyframe's median."""
        cells, samples = self.grid.zeros(), self.samples.photometric[0]
        beyond = samples[POINT + 2] * self.key.median_inverse_depth > 1
        np.add.at(cells.ravel(), self._cells[COLOUR][0], 2.0 * beyond - 1)
        return np.asarray(pooled(cells) > 0)

    def occupied(self) -> NDArray[np.bool_]:
        cells = self.grid.zeros()
        for levels in filter(None, self._cells):
            cells.ravel()[levels[0]] = 1
        return np.asarray(pooled(cells) > 0)

    def select(self, keep: NDArray[np.bool_], beyond_m: float = 0.0) -> Samples:
        """The samples in the cells that are true; with `beyond_m`, only those measured to be so far away."""

        def selected(samples: Image, cells: np.ndarray) -> Image:
            chosen = keep.ravel()[cells]
            if beyond_m:
                chosen &= (samples[POINT + 2] >= beyond_m) & (cells % LAYERS > 0)
            return samples.compress(chosen, 1)

        return Samples(*(list(map(selected, *both)) for both in zip(self.samples, self._cells, strict=True)))

    def level_for(self, *key_T_new: Pose) -> int:
        """The finest level at which an error of depth or calibration moves a sample by about a pixel."""
        flow_rad = max(self.key.parallax_rad(pose) + angle_rad(pose) / 5 for pose in key_T_new)
        flow = flow_rad * self.key.images.intrinsics[0][0] / (8 if self.measured else 4)
        return min(int(math.log2(max(flow, 0.5)) + 1), 2 - self.measured, len(self.key.images.intrinsics) - 1)

    def outliers(self, pair: Pair, key_T_new: Pose, level: int) -> Outliers:
        """Without measured depth, each cell takes the depth that fits best."""
        if self.measured:
            return self._outliers(pair, key_T_new, level)
        poses = np.tile(key_T_new, (len(_SWEEP), 1, 1))
        poses[:, :3, 3] *= _SWEEP[:, None]
        tries = [self._outliers(pair, pose, level) for pose in poses]
        usual = tries[2]
        for other in tries:  # a depth at which the samples leave the view explains nothing
            own = other.share[..., 0]
            np.minimum(
                usual.share[..., 0],
                own,
                out=usual.share[..., 0],
                where=2 * other.around[..., 0] > usual.around[..., 0],
            )
        usual.share[..., 1] = 0
        return usual

    def background_chi_square(self) -> float:
        """To first order, how far the background alone is from the last motion that was examined."""
        matrix, pull = self._background[:6, :6], self._background[:6, RESIDUAL]
        return float(pull @ solved(matrix + np.eye(6) / tuning.DEGENERATE_SIGMA**2, pull))

    def changed(self, pair: Pair) -> Outliers:
        """The outliers if nothing has moved across the image."""
        return self._outliers(replace(pair, lag=_NO_LAG), np.eye(4), 0)

    def _outliers(self, pair: Pair, key_T_new: Pose, level: int) -> Outliers:
        sums, self._background = np.zeros((3, self.grid.rows, self.grid.columns, LAYERS)), np.zeros((7, 7))
        for sensor, fill, at in (COLOUR, photometric_terms, level), (DEPTH, geometric_terms, 1):
            samples, image, intrinsics = pair.level(sensor, at)
            if samples.size:
                new_T_key = pair.depth_motion(key_T_new) if sensor == DEPTH else invert(key_T_new)
                fill(
                    self._terms, samples, image, intrinsics, new_T_key, pair.lag.skews(sensor, key_T_new), 1.0
                )
                depths = (
                    pair.images.inverse_depth[at]
                    if self.measured and pair.images.inverse_depth
                    else _NO_DEPTH
                )
                _accumulate(
                    sums.reshape(3, -1),
                    self._terms,
                    self._cells[sensor][at],
                    self._weights[sensor][at],
                    depths,
                )
                if self.measured:
                    correlation = (tuning.PHOTOMETRIC_CORRELATION, tuning.GEOMETRIC_CORRELATION)[sensor]
                    self._background += (
                        _equations_beyond(self._terms, samples, self.background_m) / correlation
                    )
        return Outliers(sums[0], *_shares(sums))


@kernel
def _accumulate(sums: Array, terms: Terms, cells: np.ndarray, weights: Image, inverse_depth: Image) -> None:
    """Each sample's weight, and how much of that is an outlier and is occluded."""
    for n in range(terms.count):
        cell, weight = cells[terms.sample[n]], weights[terms.sample[n]]
        missed = weight * min(max(1 - terms.score[n] / tuning.CONVINCING_SCORE, 0.0), 1.0)
        sums[0, cell] += weight
        sums[1, cell] += missed
        if inverse_depth.size:
            nearer = inverse_depth[int(terms.v[n] + 0.5), int(terms.u[n] + 0.5)] * terms.point[2, n]
            sums[2, cell] += missed * (nearer > 1 + tuning.KNOWN_DEPTH_SIGMA)


@kernel
def _equations_beyond(terms: Terms, samples: Image, depth_m: float) -> Array:
    for n in range(terms.count):
        terms.weight[n] *= samples[POINT + 2, terms.sample[n]] >= depth_m
    return products(terms.equation, terms.weight, terms.count)


@kernel
def _shares(sums: Array) -> tuple[Array, Array, Array]:
    around = pooled(sums[0])
    scale = 1 / (around + tuning.FEW_SAMPLES / 4)
    return around, pooled(sums[1]) * scale, pooled(sums[2]) * scale
