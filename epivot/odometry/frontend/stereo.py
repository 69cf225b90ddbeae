"""A stereo pair in the front end. It is matched at keyframes only; other frames need just one side."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from epivot.camera import Camera
from epivot.frame import Frame
from epivot.geometry import Pose, make_pose
from epivot.odometry import tuning
from epivot.odometry.frontend.filters import pyramid
from epivot.odometry.frontend.pyramid import Pyramid, layout
from epivot.odometry.kernels import Image
from epivot.odometry.preprocess import MAX_DEPTH_M, View
from epivot.sensors.rig import Rig
from epivot.sensors.stereo import StereoCamera
from epivot.sensors.stereo_depth import inverse_depth
from epivot.sensors.stereo_rectification import Warp

_VAGUEST_PX = 1.0  # of disparity: what is vaguer is better taken from its neighbours
_NEAREST_INFINITY_PX = 0.05  # a point needs some depth, and no match tells this disparity from none
_OFFSET_SIGMA_PX = 0.1  # that all disparities share: a good calibration leaves the cameras so far turned


class StereoDepth(NamedTuple):
    images: Pyramid  # with the depth
    sigma: Image  # of the finest inverse depth, in 1/m
    scale_sigma: float

    def shown_in(self, thumbnail: View | None) -> View | None:
        """For the network, whose lengths would otherwise be guesses."""
        if thumbnail is None:
            return None
        inverse = self.images.inverse_depth[0]
        depth_m = np.where(inverse > 1 / MAX_DEPTH_M, 1 / inverse, np.float32(0))
        small_m = cv2.resize(depth_m, thumbnail.depth_m.shape[::-1], interpolation=cv2.INTER_NEAREST)
        return thumbnail._replace(depth_m=np.asarray(small_m, np.float32), sensors=np.ones(2, np.float32))


def stereo_depth(frame: Frame, images: Pyramid, rig: Rig) -> StereoDepth | None:
    """None if too little matches."""
    height, width = images.shape
    found = inverse_depth(frame, frame.camera.resized(width, height).pinhole)
    usable = (found.sigma < _VAGUEST_PX * found.per_px) & (found.value < 1 / rig.min_depth_m)
    usable &= ~np.isnan(images.contrast[0])
    if np.count_nonzero(usable) < 10 * tuning.BLANK_SHARE * usable.size:
        return None
    finest = np.where(
        usable, np.maximum(found.value, _NEAREST_INFINITY_PX * found.per_px), np.float32(np.nan)
    )
    # The nearer points give the lengths.
    scale_sigma = _OFFSET_SIGMA_PX * found.per_px / float(np.percentile(finest[usable][::16], 75))
    return StereoDepth(
        replace(images, inverse_depth=pyramid(finest.astype(np.float32), len(images.contrast))),
        found.sigma,
        min(scale_sigma, tuning.GUESSED_SCALE_SIGMA),
    )


def right_as_left(frame: Frame) -> tuple[Frame, np.ndarray, Pose]:
    """The right image as the left camera would take it from the right one's place, without distortion.

    It then fits the keyframes' intrinsics. Also returns where it shows nothing, and `left_T_view`.
    """
    assert frame.right is not None and frame.stereo
    view, warp = _right_view(frame.camera, frame.stereo)
    image = warp(frame.right)
    rgb = image if image.ndim == 3 else np.dstack([image] * 3)
    left_T_view = make_pose(np.eye(3), frame.stereo.left_T_right[:3, 3])
    return replace(frame, camera=view, rgb=rgb, depth_m=None, right=None), ~warp.seen, left_T_view


@lru_cache(maxsize=4)
def _right_view(left: Camera, stereo: StereoCamera) -> tuple[Camera, Warp]:
    view = left.resized(*layout(left)[:2]).pinhole
    return view, Warp(stereo.camera, view, stereo.left_T_right[:3, :3])
