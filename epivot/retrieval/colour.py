"""The object's colours, which the backbone was trained to ignore. A change of light scales each channel."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot.retrieval.foreground import unit

_SAMPLES = 6  # along a patch's side
_PALETTE = 512
_BLACK = np.float32(0.04)  # keeps the logarithm of dark colours from magnifying their noise
# Turns a difference of log colours into one of brightness, of red against blue, and of green against both.
OPPONENTS = np.array([[1, 1, 1], [1.5, 0, -1.5], [-1, 2, -1]], np.float32).T / 3
# Brightness, and four directions around the circle of hues.
_AXES = OPPONENTS @ np.array([[1, 0, 0, 0, 0], [0, 1, 0.707, 0, -0.707], [0, 0, 0.707, 1, 0.707]], np.float32)
_QUANTILES = 16


def sample(rgb: NDArray[np.uint8], patches: int) -> NDArray:
    """(patches, samples, 3) colours from 0 to 1."""
    side = math.isqrt(patches)
    small = cv2.resize(rgb, (side * _SAMPLES,) * 2, interpolation=cv2.INTER_AREA).astype(np.float32) / 255
    return small.reshape(side, _SAMPLES, side, _SAMPLES, 3).swapaxes(1, 2).reshape(patches, -1, 3)


def palette(samples: NDArray, weights: NDArray) -> NDArray[np.float32]:
    """Colours drawn evenly from the patches, in proportion to `weights`."""
    shares = np.cumsum(weights.repeat(samples.shape[1]))
    return samples.reshape(-1, 3)[
        np.searchsorted(shares, (np.arange(_PALETTE) + 0.5) / _PALETTE * shares[-1])
    ]


def log_mean(colours: NDArray) -> NDArray[np.float32]:
    return np.log(colours.mean(axis=-2) + _BLACK)


def quantiles(palettes: NDArray) -> NDArray[np.float32]:
    """(palettes, quantiles, axes) of the log colours. A change of light shifts all of an axis alike."""
    step = _PALETTE // _QUANTILES
    return np.sort(np.log(palettes + _BLACK / 2) @ _AXES, axis=1)[:, step // 2 :: step]


def colour_ranges(samples: NDArray) -> NDArray[np.float32]:
    """(patches, 3, 3): the mean, the least and the most of each patch's opponent colours."""
    ordered = np.sort(np.log(samples + _BLACK) @ OPPONENTS, axis=1)
    return np.stack([ordered.mean(axis=1), ordered[:, 2], ordered[:, -3]], axis=1)


def relit(colours: NDArray) -> list[NDArray]:
    """With the exposure taken out, and with the colour of the light taken out as well."""
    mean = np.exp(log_mean(colours))
    return [colours * (0.45 / mean.mean()), colours * (0.45 / mean)]


def histograms(colours: NDArray, bins: tuple[int, int, int] = (5, 17, 17)) -> NDArray[np.float32]:
    """A unit vector for each row of (rows, samples, 3) colours. Their products are Bhattacharyya's."""
    lab = cv2.cvtColor(np.clip(colours, 0, 1), cv2.COLOR_RGB2Lab)
    places = np.dstack(
        [lab[..., 0] / 100, 0.5 + np.arcsinh(lab[..., 1:] / 25) / 4]
    )  # pale colours: finer bins
    lightness, green_red, blue_yellow = (
        np.maximum(
            1 - np.abs(places[:, None, :, axis] * (n - 1) - np.arange(n, dtype=np.float32)[:, None]), 0
        )
        for axis, n in enumerate(bins)
    )
    pairs = (lightness[:, :, None] * green_red[:, None]).reshape(len(lab), -1, lab.shape[1])
    return unit(np.sqrt(pairs @ blue_yellow.swapaxes(1, 2)).reshape(len(lab), -1))
