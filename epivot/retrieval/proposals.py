"""Finds things that stand out in depth, which adds sides that no template shows to what the search finds.

Floors, tables and walls run on along the rows of an upright camera's image. An object interrupts them: it
stands out from its row, and has an edge on its left and on its right.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot.frame import Frame
from epivot.retrieval.boxes import Box, area, overlap, scaled

_WIDTH_PX = 320  # of the images searched
_WINDOWS_PX = (25, 51, 101, 201)  # an object is found in a window that is wider than it is
_MIN_SIDE_PX = 7
_MAX_ASPECT = 5.0
_MIN_OUTLINED = 0.35  # the share of rows that must end in an edge on both sides
_SIZES_M = (0.04, 0.8)
_RELIEF_M = 0.015  # how far an object stands out from what is beside it, at least
_NOISE = 0.006  # in 1/m: a depth camera's noise is about constant in inverse depth


class _Region(NamedTuple):
    box: Box
    rows: NDArray  # (N,)
    inner: NDArray  # (2, N): in each row, the columns just inside its left and right ends
    outer: NDArray  # and those just outside


def find_candidates(frame: Frame, limit: int = 12) -> list[Box]:
    """Boxes around free-standing things that are wholly in view, the likeliest first."""
    camera = frame.camera
    size = (_WIDTH_PX, max(round(_WIDTH_PX * camera.height / camera.width), 1))
    if frame.depth_m is None:
        return []
    depth_m = cv2.resize(frame.depth_m, size, interpolation=cv2.INTER_NEAREST_EXACT)
    found = list(_in_depth(depth_m, camera.resized(*size).fx))
    distinct: list[Box] = []
    for box, outlined in sorted(found, key=lambda one: -one[1] * math.log(area(one[0]) / 10)):
        if outlined >= _MIN_OUTLINED and all(overlap(box, other) < 0.7 for other in distinct):
            distinct.append(box)
    return [scaled(box, camera.width / size[0], camera.height / size[1]) for box in distinct[:limit]]


def _in_depth(depth_m: NDArray, focal_px: float) -> Iterator[tuple[Box, float]]:
    """Along a row, inverse depth is linear on any plane, and an opening leaves such ramps as they are."""
    nearness = cv2.medianBlur(np.divide(1, depth_m, out=np.zeros_like(depth_m), where=depth_m > 0), 3)
    seen, relief = nearness > 0, _NOISE + _RELIEF_M * nearness**2
    step = cv2.dilate(nearness, np.ones((3, 3), np.uint8)) - nearness
    joined = seen & (step < 2 * _NOISE + 0.04 * nearness)  # leaves a gap behind every occluding edge
    without_holes = np.where(seen, nearness, np.float32(1e3))
    for window_px in _WINDOWS_PX:
        background = cv2.morphologyEx(without_holes, cv2.MORPH_OPEN, np.ones((1, window_px), np.uint8))
        for box, rows, inner, outer in _regions(joined & (nearness - background > relief)):
            longest_px, typical = max(box[2] - box[0], box[3] - box[1]), np.median(nearness[rows, inner])
            if _SIZES_M[0] * typical < longest_px / focal_px < _SIZES_M[1] * typical:
                edges = nearness[rows, inner] - nearness[rows, outer] > 1.5 * relief[rows, inner]
                # Its foot does not stand out from what it stands on, and the filters have eaten its rim.
                foot_px = 1 + 0.05 * (box[3] - box[1])
                grown = box[0] - 1, box[1] - 1, box[2] + 1, min(box[3] + foot_px, len(depth_m))
                yield grown, edges.all(axis=0).mean()


def _regions(mask: NDArray[np.bool_]) -> Iterator[_Region]:
    """The compact ones that keep clear of the image's border."""
    solid = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    _, labels, stats, _ = cv2.connectedComponentsWithStats(solid, connectivity=4)
    for label, (x, y, width, height, pixels) in enumerate(stats.tolist()[1:], start=1):
        whole = x >= 2 and y > 0 and x + width + 2 <= mask.shape[1] and y + height < mask.shape[0]
        shortest, longest = sorted((width, height))
        if whole and shortest >= max(_MIN_SIDE_PX, longest / _MAX_ASPECT) and pixels > 0.3 * width * height:
            inside = labels[y : y + height, x : x + width] == label
            ends = x + np.stack([inside.argmax(axis=1), width - 1 - inside[:, ::-1].argmax(axis=1)])
            inwards = np.array([[1], [-1]])
            yield _Region(
                (x, y, x + width, y + height), y + np.arange(height), ends + inwards, ends - 2 * inwards
            )
