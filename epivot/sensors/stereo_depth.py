"""Depth from a stereo pair, registered to the left camera."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot.camera import Camera
from epivot.frame import Frame
from epivot.sensors.stereo_matching import RowOffset, disparity
from epivot.sensors.stereo_rectification import Rectification, rectification

_MOST_PIXELS = 520_000  # of the rectified images: four times what the odometry aligns
_VAGUEST = 0.1  # relative: a depth image has no room for uncertainty, so vaguer readings are left out


class InverseDepth(NamedTuple):
    """In 1/m, with NaN where there is no match. Noise makes some of it negative far away."""

    value: NDArray[np.float32]
    sigma: NDArray[np.float32]
    per_px: float  # of disparity
    rows_px: RowOffset


def with_stereo_depth(frame: Frame) -> Frame:
    """With `depth_m` from the two images. One that has depth, or lacks a side, stays as it is."""
    if frame.depth_m is not None or frame.rgb is None or frame.right is None or frame.stereo is None:
        return frame
    camera = frame.camera
    shrink = rectification(camera, frame.stereo, _MOST_PIXELS).camera.fx / camera.fx / 2
    found = inverse_depth(frame, camera.resized(round(camera.width * shrink), round(camera.height * shrink)))
    sure = found.sigma < _VAGUEST * found.value
    return replace(frame, depth_m=np.divide(1, found.value, np.zeros_like(found.value), where=sure))


def inverse_depth(frame: Frame, view: Camera, rows_px: RowOffset | None = None) -> InverseDepth:
    """At the pixels of `view`, which is the left camera at any size, with or without its distortion."""
    assert frame.rgb is not None and frame.right is not None and frame.stereo
    rectified = rectification(frame.camera, frame.stereo, _MOST_PIXELS)
    left, right = rectified.left, rectified.right
    found = disparity(left(grey(frame.rgb)), right(grey(frame.right)), (left.seen, right.seen), rows_px)
    x, y, factor = _look_up(rectified, view)
    value, sigma = (
        cv2.remap(each, x, y, cv2.INTER_NEAREST, borderValue=np.nan) * factor for each in found[:2]
    )
    return InverseDepth(value, sigma, 1 / (rectified.camera.fx * rectified.baseline_m), found.rows_px)


def grey(image: NDArray) -> NDArray:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


@lru_cache(maxsize=8)
def _look_up(rectified: Rectification, view: Camera) -> NDArray[np.float32]:
    """For each pixel of the view: its x and y in the disparity image, and its inverse depth a pixel."""
    pixels = np.indices((view.height, view.width))[::-1].reshape(2, -1).T
    x, y, z = rectified.rectified_R_left @ view.rays(np.ascontiguousarray(pixels)).T
    whole, z = rectified.camera, np.maximum(z, 1e-3)
    half = whole.resized(whole.width // 2, whole.height // 2)
    maps = half.fx * x / z + half.cx, half.fy * y / z + half.cy, z / (whole.fx * rectified.baseline_m)
    return np.array(maps, np.float32).reshape(3, view.height, view.width)
