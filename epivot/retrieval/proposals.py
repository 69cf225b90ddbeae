"""Finds things worth identifying, for a robot that has no detector."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot.frame import Frame
from epivot.retrieval.boxes import Box, area, crop, overlap, scaled

_WIDTH_PX = 320  # of the images searched
_WINDOWS_PX = (25, 51, 101, 201)  # an object is found in a window that is wider than it is
_MIN_SIDE_PX = 7
_MAX_ASPECT = 5.0
_SIZES_M = (0.04, 0.8)
_RELIEF_M = 0.015  # how far an object stands out from what is beside it, at least
_NOISE = 0.006  # in 1/m: a depth camera's noise is about constant in inverse depth
_CONTRAST = 20  # in Lab, for colour alone


def find_candidates(frame: Frame, limit: int = 16) -> list[Box]:
    """Boxes around free-standing things that are wholly in view, largest first."""
    camera = frame.camera
    size = (_WIDTH_PX, max(round(_WIDTH_PX * camera.height / camera.width), 1))
    if frame.depth_m is not None and frame.depth_m.any():
        depth_m = cv2.resize(frame.depth_m, size, interpolation=cv2.INTER_NEAREST_EXACT)
        found = list(_standing_out_in_depth(depth_m, camera.resized(*size).fx))
    elif frame.rgb is not None:
        found = list(_standing_out_in_colour(cv2.resize(frame.rgb, size, interpolation=cv2.INTER_AREA)))
    else:
        found = []
    distinct: list[Box] = []
    for box in sorted(found, key=area, reverse=True):
        if len(distinct) < limit and all(overlap(box, other) < 0.7 for other in distinct):
            distinct.append(box)
    return [scaled(box, camera.width / size[0], camera.height / size[1]) for box in distinct]


def _standing_out_in_depth(depth_m: NDArray, focal_px: float) -> Iterator[Box]:
    """Along a row, inverse depth is linear on any plane: an opening keeps floors, tables and walls only."""
    nearness = cv2.medianBlur(np.divide(1, depth_m, out=np.zeros_like(depth_m), where=depth_m > 0), 3)
    seen = nearness > 0
    step = cv2.dilate(nearness, np.ones((3, 3), np.uint8)) - nearness
    joined = seen & (step < 2 * _NOISE + 0.04 * nearness)  # leaves a gap behind every occluding edge
    for window_px in _WINDOWS_PX:
        row = np.ones((1, window_px), np.uint8)
        background = cv2.morphologyEx(np.where(seen, nearness, np.float32(1e3)), cv2.MORPH_OPEN, row)
        for box, inside in _regions(joined & (nearness - background > _NOISE + _RELIEF_M * nearness**2)):
            longest_m = (
                max(box[2] - box[0], box[3] - box[1]) / focal_px / np.median(crop(nearness, box)[inside])
            )
            if _SIZES_M[0] <= longest_m <= _SIZES_M[1]:
                yield box


def _standing_out_in_colour(rgb: NDArray) -> Iterator[Box]:
    lab = cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab)
    for window_px in _WINDOWS_PX:
        difference = cv2.absdiff(lab, cv2.medianBlur(lab, window_px))
        contrast = cv2.transform(difference, np.array([[0.4, 1, 1]]))  # shading changes lightness most
        yield from (box for box, _ in _regions(contrast > _CONTRAST))


def _regions(mask: NDArray[np.bool_]) -> Iterator[tuple[Box, NDArray[np.bool_]]]:
    """Each compact region that keeps clear of the image's border, with its mask inside the box."""
    solid = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    _, labels, stats, _ = cv2.connectedComponentsWithStats(solid, connectivity=4)
    for label, (x, y, width, height, pixels) in enumerate(stats.tolist()[1:], start=1):
        whole = min(x, y) > 0 and x + width < mask.shape[1] and y + height < mask.shape[0]
        shortest, longest = sorted((width, height))
        if whole and shortest >= max(_MIN_SIDE_PX, longest / _MAX_ASPECT) and pixels > 0.3 * width * height:
            box = (x, y, x + width, y + height)
            yield box, crop(labels, box) == label
