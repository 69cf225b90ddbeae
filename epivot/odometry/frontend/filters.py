"""The passes over whole images that make a pyramid. NaN marks a pixel without a reading."""

import cv2
import numpy as np

from epivot.odometry import tuning
from epivot.odometry.kernels import Image, inlined, kernel

_MEDIAN_OF_FOUR = 1.35  # of the absolute sum of four standard normal numbers
_DOT_PX = 7  # at the finest level: wider than a few dots that touch
_WINDOW = (np.float32(1 / 9),) * 9
_SOFTENING = np.float32(0.25), np.float32(0.5), np.float32(0.25)


def pyramid(image: Image, levels: int) -> list[Image]:
    images = [image]
    while len(images) < levels:
        images.append(_halved(images[-1]))
    return images


def noise(grey: Image) -> float:
    """The spread of the sensor's noise, from a difference that cancels smooth shading and straight edges."""
    across = grey[:-1:5, :-1:5] - grey[:-1:5, 1::5] - grey[1::5, :-1:5] + grey[1::5, 1::5]
    return (
        float(np.partition(np.abs(across), across.size // 2, axis=None)[across.size // 2]) / _MEDIAN_OF_FOUR
    )


def without_dots(grey: np.ndarray) -> tuple[np.ndarray, float]:
    """The image with a depth projector's dots removed, and the contrast that is left of them.

    The dots move with the camera. They are bright, where a natural texture has as many dark spots.
    """
    # Faint dots need a low bar, and bright ones on a grainy floor a high one.
    for least in 2 * tuning.FAINTEST_GREY, 4 * tuning.FAINTEST_GREY:
        bright, dark, height = _spots(grey, least)
        if bright > tuning.DOT_SHARE + 1.5 * dark:
            return opened(grey, 1.0), tuning.DOT_REMAINDER * height
    return grey, 0.0


def opened(image: np.ndarray, scale: float) -> np.ndarray:
    """Without bright spots, for an image `scale` times as wide as the finest level."""
    size = round(_DOT_PX * scale)
    return cv2.blur(cv2.morphologyEx(image, cv2.MORPH_OPEN, np.ones((size, size), np.uint8)), (size - 2,) * 2)


@kernel
def _spots(grey: np.ndarray, least: float) -> tuple[float, float, float]:
    """The shares of pixels that are brighter and darker than all around them, and the bright ones' height."""
    bright = dark = count = 0
    height = 0.0
    for y in range(2, grey.shape[0] - 2, 5):
        for x in range(2, grey.shape[1] - 2, 3):
            around = grey[y - 2, x], grey[y + 2, x], grey[y, x - 2], grey[y, x + 2]
            above, below = float(grey[y, x]) - max(around), min(around) - float(grey[y, x])
            is_bright = above > least
            bright, dark, count = bright + is_bright, dark + (below > least), count + 1
            height += above * is_bright
    return bright / count, dark / count, height / max(bright, 1)


@kernel
def local_contrast(grey: Image, faintest: float, unseen: Image) -> Image:
    """Brightness less its local mean, over its local spread, plus `unseen`."""
    height, width = grey.shape
    detail, energy = np.empty_like(grey), np.empty_like(grey)
    mean, padded = np.empty(width, np.float32), np.empty(width + len(_WINDOW), np.float32)
    for y in range(height):
        _blur_row(grey, y, _SOFTENING, padded, detail[y])
        _blur_row(grey, y, _WINDOW, padded, mean)
        for x in range(width):
            detail[y, x] -= mean[x]
            energy[y, x] = detail[y, x] ** 2
    for y in range(height):
        _blur_row(energy, y, _WINDOW, padded, mean)
        for x in range(width):
            detail[y, x] = detail[y, x] / np.sqrt(mean[x] + np.float32(faintest**2)) + unseen[y, x]
    return detail


@inlined
def _blur_row(image: Image, y: int, taps: tuple[np.float32, ...], padded: Image, row: Image) -> None:
    """One row of a separable blur, mirrored at the edges. Row by row, it stays in the nearest cache."""
    (height, width), radius = image.shape, len(taps) // 2
    for x in range(width):
        total = np.float32(0)
        for k in range(len(taps)):
            total += taps[k] * image[np.uint32(height - 1 - abs(height - 1 - abs(y + k - radius))), x]
        padded[radius + x] = total
    for k in range(1, radius + 1):
        padded[radius - k], padded[radius + width - 1 + k] = (
            padded[radius + k],
            padded[radius + width - 1 - k],
        )
    for x in range(width):
        total = np.float32(0)
        for k in range(len(taps)):
            total += taps[k] * padded[x + k]
        row[x] = total


@kernel
def inverted(depth_m: Image, nearest_m: float, farthest_m: float) -> Image:
    result = np.empty_like(depth_m)
    for y in range(depth_m.shape[0]):
        for x in range(depth_m.shape[1]):
            z = depth_m[y, x]
            result[y, x] = np.float32(1) / z if nearest_m < z < farthest_m else np.float32(np.nan)
    return result


@kernel
def _halved(image: Image) -> Image:
    """The mean of the readings in each 2×2 block."""
    result = np.empty((image.shape[0] // 2, image.shape[1] // 2), np.float32)
    for y in range(result.shape[0]):
        top, bottom = image[2 * y], image[2 * y + 1]
        for x in range(result.shape[1]):
            total = count = np.float32(0)
            for value in (top[2 * x], top[2 * x + 1], bottom[2 * x], bottom[2 * x + 1]):
                total += value if value == value else np.float32(0)
                count += np.float32(value == value)
            result[y, x] = total / count
    return result


@kernel
def smoothed(inverse_depth: Image) -> Image:
    """Each reading averaged with those pairs of opposite neighbours that lie on one plane with it."""
    result = inverse_depth.copy()
    for y in range(1, result.shape[0] - 1):
        above, row, below = inverse_depth[y - 1], inverse_depth[y], inverse_depth[y + 1]
        for x in range(result.shape[1] - 2):
            centre = row[x + 1]
            total, count = centre, np.float32(1)
            for pair in (
                row[x] + row[x + 2],
                above[x] + below[x + 2],
                above[x + 1] + below[x + 1],
                above[x + 2] + below[x],
            ):
                flat = abs(pair - centre - centre) < np.float32(tuning.SAME_SURFACE) * (
                    centre + np.float32(1)
                )
                total += pair if flat else np.float32(0)
                count += np.float32(2) if flat else np.float32(0)
            result[y, x + 1] = total / count
    return result
