"""Turns the two images of a pair into those of two like pinhole cameras whose rows correspond."""

import math
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot.camera import Camera, resample_colour
from epivot.geometry import Array
from epivot.sensors.stereo import StereoCamera

_WIDEST = 2.0  # the tangent of half the view, 63°: a pinhole stretches what lies further out too much
_MULTIPLE = 4  # of the sides, so that they can be halved twice


class Warp:
    """From a camera's images to those of a pinhole camera at the same place."""

    def __init__(self, camera: Camera, view: Camera, view_R_camera: Array) -> None:
        shrink = min(view.fx / camera.fx, 1.0)
        # Each resampling blurs, so the image is shrunk first only where it would alias.
        self._source = (
            camera
            if shrink > 0.7
            else camera.resized(round(camera.width * shrink), round(camera.height * shrink))
        )
        make_map = cv2.fisheye.initUndistortRectifyMap if camera.fisheye else cv2.initUndistortRectifyMap
        lens, size = np.array(camera.distortion or (0.0,) * 4), (view.width, view.height)
        self._map = x, y = make_map(self._source.matrix, lens, view_R_camera, view.matrix, size, cv2.CV_32FC1)
        self.seen = (x > -1) & (y > -1) & (x < self._source.width) & (y < self._source.height)

    def __call__(self, image: NDArray) -> NDArray:
        source = self._source
        if image.shape[:2] != (source.height, source.width):
            image = resample_colour(image, source.pinhole, source.width, source.height)
        return cv2.remap(image, *self._map, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


@dataclass(frozen=True, eq=False)
class Rectification:
    camera: Camera  # of both rectified images; the right one is `baseline_m` along its x axis
    baseline_m: float
    rectified_R_left: Array
    left: Warp
    right: Warp


@lru_cache(maxsize=4)
def rectification(left: Camera, stereo: StereoCamera, most_pixels: int) -> Rectification:
    """It covers the left camera's undistorted view, at its resolution if that gives no more pixels."""
    across = stereo.left_T_right[:3, 3] / stereo.baseline_m
    down = np.cross([0.0, 0.0, 1.0], across)
    down /= np.linalg.norm(down)
    rotation = np.array([across, down, np.cross(across, down)])

    corners = [(x, y) for x in (0, left.width - 1) for y in (0, left.height - 1)]
    rays = left.pinhole.rays(corners) @ rotation.T
    tangents = (rays[:, :2] / np.maximum(rays[:, 2:], 1e-3)).clip(-_WIDEST, _WIDEST)
    first, span = tangents.min(0), np.ptp(tangents, axis=0)
    focal = min(left.fx, math.sqrt(most_pixels / span.prod()))
    width, height = (_MULTIPLE * math.ceil((focal * side + 0.99) / _MULTIPLE) for side in span)
    camera = Camera(width, height, focal, focal, -focal * first[0], -focal * first[1])
    return Rectification(
        camera,
        stereo.baseline_m,
        rotation,
        Warp(left, camera, rotation),
        Warp(stereo.camera, camera, rotation @ stereo.left_T_right[:3, :3]),
    )
