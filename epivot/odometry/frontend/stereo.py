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
from epivot.odometry.frontend.keyframe import Matching
from epivot.odometry.frontend.pyramid import Pyramid, layout
from epivot.odometry.frontend.stereo_offset import DisparityOffset
from epivot.odometry.preprocess import MAX_DEPTH_M, View
from epivot.odometry.problems import Problems
from epivot.sensors.rig import Rig
from epivot.sensors.stereo import StereoCamera
from epivot.sensors.stereo_depth import inverse_depth
from epivot.sensors.stereo_matching import RowOffset
from epivot.sensors.stereo_rectification import Warp

_VAGUEST_PX = 1.0  # of disparity: what is vaguer is better taken from its neighbours
_NEAREST_INFINITY_PX = 0.05  # a point needs some depth, and no match tells this disparity from none
_FAILURES = 5  # keyframes in a row without depth: a hand over one lens seldom stays so long
_RICH = 0.05  # the share of clear pixels in a view that should match, as a bare wall need not
_WRONG_OFFSET_PX = 1.0  # a fresh calibration is off by a fifth of this
_LEAST_MATCHED = 0.25  # of the clear pixels: dark images reach a third
_LEAST_AT_FIRST = 0.35  # while the sides may yet be swapped, which matches up to a quarter
_NO_MATCH = (
    "the left and right images do not match, so lengths are not measured: check which is which, their "
    "calibration, and whether they are rectified"
)
_MISCALIBRATED = "the stereo pair's calibration is off by over a pixel, which is only partly made up for"


class StereoDepth(NamedTuple):
    images: Pyramid  # with the depth
    matching: Matching
    scale_sigma: float

    def shown_in(self, thumbnail: View | None) -> View | None:
        """For the network, whose lengths would otherwise be guesses."""
        if thumbnail is None:
            return None
        inverse = self.images.inverse_depth[0]
        depth_m = np.where(inverse > 1 / MAX_DEPTH_M, 1 / inverse, np.float32(0))
        small_m = cv2.resize(depth_m, thumbnail.depth_m.shape[::-1], interpolation=cv2.INTER_NEAREST)
        return thumbnail._replace(depth_m=np.asarray(small_m, np.float32), sensors=np.ones(2, np.float32))


class StereoPair:
    """Gives keyframes their depth, and watches the pair's calibration."""

    def __init__(self, rig: Rig) -> None:
        self._rig, self.offset, self._failures = rig, DisparityOffset(), 0
        self.problems = Problems()
        self._camera: StereoCamera | None = None
        self._rows_px: RowOffset | None = None

    def depth(self, frame: Frame, images: Pyramid) -> StereoDepth | None:
        """None if too little matches."""
        if frame.stereo != self._camera:
            self._camera, self.offset, self._rows_px = frame.stereo, DisparityOffset(), None
        found = self._matched(frame, images)
        offsets_px = abs(self.offset.px) - 2 * self.offset.sigma_px, *map(abs, self._rows_px or ())
        for kind, text, stands in (
            ("match", _NO_MATCH, self._failures >= _FAILURES),
            ("offset", _MISCALIBRATED, max(offsets_px) > _WRONG_OFFSET_PX),
        ):
            if stands:
                self.problems.report(kind, text)
            else:
                self.problems.clear(kind)
        return found

    def _matched(self, frame: Frame, images: Pyramid) -> StereoDepth | None:
        height, width = images.shape
        value, sigma, per_px, rows_px = inverse_depth(
            frame, frame.camera.resized(width, height).pinhole, self._rows_px
        )
        value += np.float32(self.offset.px * per_px)
        usable = (sigma < _VAGUEST_PX * per_px) & (value < 1 / self._rig.min_depth_m)
        usable &= (value > -_VAGUEST_PX * per_px) & ~np.isnan(images.contrast[0])
        clear = np.abs(images.contrast[0]) > tuning.CLEAR_CONTRAST
        least = (_LEAST_MATCHED if self._rows_px else _LEAST_AT_FIRST) * clear.mean()
        if np.mean(usable & clear) <= max(least, tuning.BLANK_SHARE):
            self._failures += bool(clear.mean() > _RICH)
            return None
        self._rows_px, self._failures = rows_px, 0
        finest = np.where(usable, np.maximum(value, _NEAREST_INFINITY_PX * per_px), np.nan).astype(np.float32)
        near = float(np.percentile(finest[usable][::16], 75))  # the nearer points give the lengths
        return StereoDepth(
            replace(images, inverse_depth=pyramid(finest, len(images.contrast))),
            Matching(sigma, per_px, self.offset.px),
            min(self.offset.sigma_px * per_px / near, tuning.GUESSED_SCALE_SIGMA),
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
