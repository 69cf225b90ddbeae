"""Moves boxes from one frame to the next by optical flow: Kalal, Mikolajczyk and Matas's Median Flow."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import pdist

from epivot.retrieval.boxes import Box, area, clipped, crop, scaled

_LONGEST_SIDE_PX = 320
_GRID = np.dstack(np.meshgrid(*[np.linspace(0.2, 0.8, 4)] * 2)).reshape(-1, 2)  # in a box, clear of its rim
_MOST_ERROR_PX, _FEWEST_POINTS = 1.0, 6  # after flowing there and back
_LEAST_IN_VIEW, _LEAST_CORRELATION = 0.7, 0.75
_THUMBNAIL_PX = 12


class MedianFlow:
    def __init__(self) -> None:
        self._previous: NDArray | None = None

    def move(self, rgb: NDArray[np.uint8], boxes: Sequence[Box]) -> list[Box | None]:
        """Where the boxes of the previous call's image are in this one. None for one that is lost."""
        zoom = min(_LONGEST_SIDE_PX / max(rgb.shape[:2]), 1.0)
        size = [max(round(zoom * side), 1) for side in rgb.shape[1::-1]]
        after = cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
        before, self._previous = self._previous, after
        if before is None or before.shape != after.shape or not boxes:
            return [None] * len(boxes)
        small = [scaled(box, zoom, zoom) for box in boxes]
        corners = np.reshape(small, (-1, 2, 1, 2))
        starts = corners[:, 0] + _GRID * (corners[:, 1] - corners[:, 0])
        ends = _flowed(before, after, starts)
        reliable = np.linalg.norm(_flowed(after, before, ends) - starts, axis=2) < _MOST_ERROR_PX
        moved = [
            _moved(before, after, box, start[kept], end[kept])
            for box, start, end, kept in zip(small, starts, ends, reliable, strict=True)
        ]
        return [box and clipped(scaled(box, 1 / zoom, 1 / zoom), rgb) for box in moved]


def _flowed(before: NDArray, after: NDArray, points: NDArray) -> NDArray:
    flat = points.reshape(-1, 1, 2).astype(np.float32)
    ends, *_ = cv2.calcOpticalFlowPyrLK(before, after, flat, flat.copy(), winSize=(15, 15), maxLevel=3)
    return ends.reshape(points.shape)


def _moved(before: NDArray, after: NDArray, box: Box, starts: NDArray, ends: NDArray) -> Box | None:
    if len(starts) < _FEWEST_POINTS:
        return None
    growth = np.median(pdist(ends) / pdist(starts))
    x0, y0, x1, y1 = (growth * np.reshape(box, (2, 2)) + np.median(ends - growth * starts, axis=0)).flat
    moved = float(x0), float(y0), float(x1), float(y1)
    if area(clipped(moved, after)) <= _LEAST_IN_VIEW * area(moved):
        return None
    # The points may have followed the background, or something that passes in front.
    a, b = crop(before, box), crop(after, moved)
    if not (a.size and b.size):
        return None
    a, b = (cv2.resize(one, (_THUMBNAIL_PX,) * 2, interpolation=cv2.INTER_AREA) for one in (a, b))
    return moved if cv2.matchTemplate(a, b, cv2.TM_CCOEFF_NORMED).item() > _LEAST_CORRELATION else None
