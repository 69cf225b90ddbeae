"""Rectangles in an image."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Box: TypeAlias = tuple[float, float, float, float]  # x0, y0, x1, y1 in pixels; (0, 0, W, H) is the image


def crop(image: NDArray, box: Box) -> NDArray:
    """Empty when the box has no area, lies outside the image or is not a number."""
    if not all(map(math.isfinite, box)):
        return image[:0, :0]
    x0, y0, x1, y1 = (max(round(edge), 0) for edge in box)
    return image[y0:y1, x0:x1]


def scaled(box: Box, x_factor: float, y_factor: float) -> Box:
    return box[0] * x_factor, box[1] * y_factor, box[2] * x_factor, box[3] * y_factor


def clipped(box: Box, image: NDArray) -> Box:
    height, width = image.shape[:2]
    return max(box[0], 0.0), max(box[1], 0.0), min(box[2], float(width)), min(box[3], float(height))


def area(box: Box) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def shared_area(a: Box, b: Box) -> float:
    return area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))


def overlap(a: Box, b: Box) -> float:
    """Intersection over union."""
    shared = shared_area(a, b)
    return shared / (area(a) + area(b) - shared) if shared > 0 else 0.0


def overlaps(boxes: Sequence[Box]) -> NDArray:
    """The `overlap` of each with each. All have an area."""
    x0, y0, x1, y1 = np.reshape(boxes, (-1, 4)).T
    shared = np.maximum(np.minimum.outer(x1, x1) - np.maximum.outer(x0, x0), 0)
    shared *= np.maximum(np.minimum.outer(y1, y1) - np.maximum.outer(y0, y0), 0)
    return shared / (np.add.outer(shared.diagonal(), shared.diagonal()) - shared)
