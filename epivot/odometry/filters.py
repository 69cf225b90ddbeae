"""The passes over whole images that make a view. NaN marks a pixel without a reading."""

import numpy as np

from epivot.odometry.kernels import Image, inlined, kernel

DEPTH_RANGE_M = 0.05, 50.0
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
    return float(np.partition(np.abs(across), across.size // 2, axis=None)[across.size // 2]) / 1.35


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
def inverted(depth_m: Image) -> Image:
    result = np.empty_like(depth_m)
    for y in range(depth_m.shape[0]):
        for x in range(depth_m.shape[1]):
            z = depth_m[y, x]
            result[y, x] = (
                np.float32(1) / z if DEPTH_RANGE_M[0] < z < DEPTH_RANGE_M[1] else np.float32(np.nan)
            )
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
                flat = abs(pair - centre - centre) < np.float32(0.02) * (centre + np.float32(1))
                total += pair if flat else np.float32(0)
                count += np.float32(2) if flat else np.float32(0)
            result[y, x + 1] = total / count
    return result
