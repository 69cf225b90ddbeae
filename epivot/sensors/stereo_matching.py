"""Disparity between two rectified images, with its uncertainty.

Semi-global matching on smaller images finds it roughly. Gauss-Newton steps on the full images refine it,
since the matcher's own fractions lean towards whole pixels. They also measure how far the rows of the two
images lie apart, since few calibrations are still exact.
"""

from typing import NamedTuple, TypeAlias

import cv2
import numba
import numpy as np
from numpy.typing import NDArray

_FAINTEST_GREY = 2.0  # fainter contrast is not amplified, since it is mostly noise
_CONTRAST_WINDOW = 11  # px: exposure and vignetting are constant across it
_WIDEST_DISPARITY = 1 / 4  # of the width: twice the baseline away, for a view of 90°
_MOST_SEARCHED = 40_000  # pixels: a search of more takes twice as long, and tracks no better
_BEYOND_INFINITY = 2  # px, so that a disparity near zero has neighbours on both sides
_BLOCK = 5  # px of the smaller images
_STEPS = 2  # the second changes the disparity by less than its noise
_INDEPENDENT = 12.0  # of the pixels of a block: interpolation and compression tie neighbours together
_ROW_SIGMA_PX = 0.2  # between the two images' rows, after a good calibration
_LEAST_SIGMA_PX = 0.05  # interpolation's error
_LEAST_CORRELATION = 0.7  # of a block with its match: unrelated ones seldom reach it
_LEAST_MISMATCH = 0.02  # of a block's energy: one that fits by chance must not outweigh the rest
_ROW_PASSES = 4  # each takes away most of the rows' offset, from up to about 2 px
_NO_ROW_OFFSET = 0.0, 0.0, 0.0

# How far the right image's rows lie below the left's: in the middle, and more so at its right and lower edge.
RowOffset: TypeAlias = tuple[float, float, float]


class Disparity(NamedTuple):
    """At half the images' size, in pixels of their full size. NaN where there is no match."""

    value: NDArray[np.float32]
    sigma: NDArray[np.float32]
    rows_px: RowOffset


def disparity(
    left: NDArray, right: NDArray, seen: tuple[NDArray, NDArray], rows_px: RowOffset | None = None
) -> Disparity:
    """From grey images whose sides are multiples of four.

    `seen` is where each shows anything. `rows_px` from an earlier pair saves passes.
    """
    left, right, rows = _contrast(left), _contrast(right), np.array(rows_px or _NO_ROW_OFFSET)
    for _ in range(_ROW_PASSES):
        rows *= np.abs(rows).sum() > 2 * _LEAST_SIGMA_PX  # less is not worth the blur of moving them
        value, sigma, step = _matched(left, _raised(right, rows) if rows.any() else right, seen)
        rows += step
        if np.abs(step).sum() < 2 * _ROW_SIGMA_PX:
            break
    return Disparity(value, sigma, tuple(rows.tolist()))


def _matched(
    left: NDArray, right: NDArray, seen: tuple[NDArray, NDArray]
) -> tuple[NDArray, NDArray, NDArray]:
    """The disparity, its sigma, and the rows' offset."""
    value = start = _searched(left, right)
    for _ in range(_STEPS):
        sums = _linearised(left, right, *seen, value)
        weight, pull = map(_pooled, sums[:2])
        value = np.where(sums[0] > 0, pull / (weight + np.float32(1e-6)), np.float32(np.nan))
        value[np.abs(value - start) > 2] = np.nan  # the block spans two surfaces
    signal, slant, mismatch, energy = map(_pooled, sums[2:6])
    signal = np.maximum(signal, np.float32(1e-6))
    sigma = np.sqrt(
        mismatch / (_INDEPENDENT * signal) + (_ROW_SIGMA_PX * slant / signal) ** 2 + _LEAST_SIGMA_PX**2
    )
    support = _pooled((sums[0] > 0).astype(np.float32))
    value[(mismatch > (1 - _LEAST_CORRELATION) * energy) | (support < 0.5)] = np.nan
    return value, sigma + 0 * value, _row_offset(sums, np.isfinite(value))


def _row_offset(sums: NDArray, matched: NDArray) -> NDArray:
    """A Gauss-Newton step. Each block's own disparity is marginalised, so only corners and texture count."""
    rows, columns = (side // _BLOCK for side in matched.shape)
    blocks = (
        cv2.resize(each[: rows * _BLOCK, : columns * _BLOCK], (columns, rows), interpolation=cv2.INTER_AREA)
        for each in (sums[0], *sums[3:])
    )
    weight, slant, mismatch, energy, across, steepness, down = blocks
    ratio, scale = slant / (weight + 1e-6), _INDEPENDENT / (mismatch + _LEAST_MISMATCH * energy + 1e-6)
    scale *= matched[_BLOCK // 2 :: _BLOCK, _BLOCK // 2 :: _BLOCK][:rows, :columns]
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in ratio.shape), indexing="ij")
    basis = np.array([np.ones_like(x), x, y]).reshape(3, -1)
    information = basis * (scale * np.maximum(steepness - ratio * slant, 0)).ravel() @ basis.T
    return np.linalg.solve(
        information + np.eye(3) / _ROW_SIGMA_PX**2, basis @ (scale * (ratio * across - down)).ravel()
    )


def _raised(image: NDArray, rows_px: NDArray) -> NDArray:
    (height, width), (middle, across, down) = image.shape, rows_px
    source = np.array([[1, 0, 0], [2 * across / width, 1 + 2 * down / height, middle - across - down]])
    return cv2.warpAffine(image, source, (width, height), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


def _searched(left: NDArray, right: NDArray) -> NDArray:
    """At half size, in pixels of the full size."""
    left, right = _halved(left), _halved(right)
    if left.size <= _MOST_SEARCHED:
        return 2 * _semi_global(left, right)
    found = 4 * _semi_global(_halved(left), _halved(right))
    return np.asarray(cv2.resize(found, left.shape[::-1], interpolation=cv2.INTER_NEAREST), np.float32)


def _semi_global(left: NDArray, right: NDArray) -> NDArray:
    """NaN unless the match is unique, and the same from both sides."""
    count = 16 * max(round(left.shape[1] * _WIDEST_DISPARITY / 16), 1)
    left, right = (cv2.convertScaleAbs(image, alpha=60, beta=128) for image in (left, right))
    matcher = cv2.StereoSGBM.create(
        -_BEYOND_INFINITY,
        count,
        _BLOCK,
        P1=8 * _BLOCK**2,  # these are the values that OpenCV recommends
        P2=32 * _BLOCK**2,
        disp12MaxDiff=1,
        preFilterCap=63,
        uniquenessRatio=10,
        speckleWindowSize=50,
        speckleRange=1,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )
    # It leaves out as many columns as it tries disparities.
    padded = (
        cv2.copyMakeBorder(one, 0, 0, count, _BEYOND_INFINITY, cv2.BORDER_REPLICATE) for one in (left, right)
    )
    found = matcher.compute(*padded)[:, count:-_BEYOND_INFINITY].astype(np.float32) / 16
    found[(found <= -_BEYOND_INFINITY) | (found >= count - _BEYOND_INFINITY - 1)] = np.nan
    return found


@numba.njit(
    "f4[:, :, ::1](f4[:, ::1], f4[:, ::1], b1[:, ::1], b1[:, ::1], f4[:, ::1])",
    cache=True,
    nogil=True,
    fastmath={"contract", "reassoc"},
)
def _linearised(
    left: NDArray, right: NDArray, in_left: NDArray, in_right: NDArray, start: NDArray
) -> NDArray:
    """The sums that a block needs, over each 2×2 pixels, linearised at their own disparity."""
    sums, half, one = np.zeros((9, *start.shape), np.float32), np.float32(0.5), np.uint32(1)
    for row in range(1, start.shape[0] - 1):
        for column in range(1, start.shape[1] - 1):
            shift = start[row, column]
            at = np.float32(2 * column) - shift
            if not (1 <= at < left.shape[1] - 4 and in_left[2 * row, 2 * column]):
                continue
            first = np.uint32(at)
            if not in_right[2 * row, first]:
                continue
            share = at - np.float32(first)
            weight = signal = slant = mismatch = energy = across = steepness = down = np.float32(0)
            for y in range(2 * row, 2 * row + 2):
                above, ours, below, theirs = left[y - 1], left[y], left[y + 1], right[y]
                for step in range(2):
                    # Unsigned indices skip the test for counting from the end.
                    x, u = np.uint32(2 * column + step), np.uint32(first + step)
                    a, b, c, d = theirs[u - one], theirs[u], theirs[u + one], theirs[u + one + one]
                    found, found_slope = b + share * (c - b), half * (c - a + share * (d - b - c + a))
                    own_slope, upright = half * (ours[x + one] - ours[x - one]), half * (below[x] - above[x])
                    slope, residual = half * (own_slope + found_slope), found - ours[x]
                    weight += slope * slope
                    across += slope * residual
                    signal += own_slope * found_slope  # noise has slopes too, but not the same in both
                    slant += slope * upright
                    steepness += upright * upright
                    down += upright * residual
                    mismatch += residual * residual
                    energy += ours[x] * ours[x] + found * found
            pull = weight * shift + across
            sums[0, row, column], sums[1, row, column], sums[2, row, column] = weight, pull, signal
            sums[3, row, column], sums[4, row, column], sums[5, row, column] = slant, mismatch, energy
            sums[6, row, column], sums[7, row, column], sums[8, row, column] = across, steepness, down
    return sums


def _contrast(grey: NDArray) -> NDArray:
    """Brightness less its local mean, over its local spread: the two sides' exposures cancel."""
    window, softening = (_CONTRAST_WINDOW,) * 2, np.array([0.25, 0.5, 0.25])
    detail: NDArray = cv2.sepFilter2D(grey, cv2.CV_32F, softening, softening)
    detail -= cv2.boxFilter(grey, cv2.CV_32F, window)
    energy = cv2.blur(_halved(detail * detail), (_CONTRAST_WINDOW // 2,) * 2)
    detail *= cv2.resize(1 / np.sqrt(energy + np.float32(_FAINTEST_GREY**2)), grey.shape[::-1])
    return detail


def _halved(image: NDArray) -> NDArray:
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _pooled(image: NDArray) -> NDArray:
    return cv2.blur(image, (_BLOCK, _BLOCK))
