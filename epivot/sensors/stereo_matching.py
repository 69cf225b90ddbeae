"""Disparity between two rectified images, with its uncertainty.

Semi-global matching at half size finds it to within a pixel. Gauss-Newton steps on the full images refine it,
since the matcher's own fractions lean towards whole pixels.
"""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

_FAINTEST_GREY = 2.0  # fainter contrast is not amplified, since it is mostly noise
_CONTRAST_WINDOW = 11  # px: exposure and vignetting are constant across it
_WIDEST_DISPARITY = 1 / 4  # of the width: twice the baseline away, for a view of 90°
_BEYOND_INFINITY = 2  # px at half size, so that a disparity near zero has neighbours on both sides
_BLOCK = 5  # px at half size, for both matchers
_STEPS = 2  # the second changes the disparity by less than its noise
_INDEPENDENT = 12.0  # of the pixels of a block: interpolation and compression tie neighbours together
_ROW_SIGMA_PX = 0.2  # between the two images' rows, after a good calibration
_LEAST_SIGMA_PX = 0.05  # interpolation's error
_LEAST_CORRELATION = 0.7  # of a block with its match: unrelated ones seldom reach it


class Disparity(NamedTuple):
    """At half the images' size, in pixels of their full size. NaN where there is no match."""

    value: NDArray[np.float32]
    sigma: NDArray[np.float32]


def disparity(left: NDArray, right: NDArray, seen: tuple[NDArray, NDArray]) -> Disparity:
    """From grey images whose sides are even. `seen` is where each shows anything."""
    left, right = _contrast(left), _contrast(right)
    start, matched = _semi_global(_halved(left), _halved(right))
    height, width = left.shape
    rows, columns = _pixels(height, width)
    slope, down = _slope(left, 1, 0), _slope(left, 0, 1)
    value, right_slope = start, _slope(right, 1, 0)
    for _ in range(_STEPS):
        each = cv2.resize(value, (width, height), interpolation=cv2.INTER_NEAREST)
        found, found_slope = (
            cv2.remap(image, columns - each, rows, cv2.INTER_LINEAR) for image in (right, right_slope)
        )
        mean_slope, residual = (slope + found_slope) / 2, found - left
        # Each pixel is linearised at its own disparity, and the block takes the weighted mean.
        weights = mean_slope**2
        weight = _pooled(weights) + np.float32(1e-6)
        value = _pooled(weights * each + mean_slope * residual) / weight

    # Noise has slopes too, but only what is in the scene has the same in both images.
    signal = np.maximum(_pooled(slope * found_slope), np.float32(1e-6))
    mismatch = _pooled(residual**2)
    by_rows = _ROW_SIGMA_PX * _pooled(slope * down) / signal
    sigma = np.sqrt(mismatch / (_INDEPENDENT * signal) + by_rows**2 + _LEAST_SIGMA_PX**2)
    in_right = cv2.remap(seen[1].view(np.uint8), columns - each, rows, cv2.INTER_NEAREST)
    matched &= (in_right[::2, ::2] > 0) & seen[0][::2, ::2] & (np.abs(value - start) < 2)
    matched &= mismatch < (1 - _LEAST_CORRELATION) * _pooled(left**2 + found**2)
    return Disparity(*(np.where(matched, each, np.nan).astype(np.float32) for each in (value, sigma)))


def _semi_global(left: NDArray, right: NDArray) -> tuple[NDArray, NDArray]:
    """The disparity in pixels of twice the size, and where it is unique and the same from both sides."""
    count = 16 * max(round(left.shape[1] * _WIDEST_DISPARITY / 16), 1)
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
        cv2.copyMakeBorder((40 * image + 128).clip(0, 255).astype(np.uint8), 0, 0, count, _BEYOND_INFINITY, 1)
        for image in (left, right)
    )
    sixteenths = matcher.compute(*padded)[:, count:-_BEYOND_INFINITY]
    matched = sixteenths > -16 * _BEYOND_INFINITY
    # A hole takes a neighbour's value, so that it does not drag the blocks around it.
    filled = np.where(matched, sixteenths, cv2.dilate(sixteenths, np.ones((2 * _BLOCK - 1,) * 2, np.uint8)))
    return filled.astype(np.float32) / 8, matched


def _contrast(grey: NDArray) -> NDArray:
    """Brightness less its local mean, over its local spread: the two sides' exposures cancel."""
    image, window = grey.astype(np.float32), (_CONTRAST_WINDOW,) * 2
    detail = cv2.GaussianBlur(image, (3, 3), 0) - cv2.blur(image, window)
    return np.asarray(detail / np.sqrt(cv2.blur(detail**2, window) + np.float32(_FAINTEST_GREY**2)))


def _slope(image: NDArray, across: int, down: int) -> NDArray:
    return cv2.Sobel(image, cv2.CV_32F, across, down, ksize=1, scale=0.5)


def _halved(image: NDArray) -> NDArray:
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _pooled(image: NDArray) -> NDArray:
    """The mean over each block, at half size."""
    return cv2.blur(_halved(image), (_BLOCK, _BLOCK))


@lru_cache(maxsize=2)
def _pixels(height: int, width: int) -> tuple[NDArray, ...]:
    return tuple(np.indices((height, width), np.float32))
