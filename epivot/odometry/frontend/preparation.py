"""Makes pyramids of those of a frame's streams that are alive."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from epivot.frame import Frame
from epivot.geometry import Pose
from epivot.odometry import tuning
from epivot.odometry.estimate import Source
from epivot.odometry.frontend.direct.distortion import DepthDistortion
from epivot.odometry.frontend.pyramid import NO_IMAGES, Pyramid, shows_something
from epivot.odometry.frontend.stereo import right_as_left
from epivot.odometry.frontend.streams import Streams
from epivot.range_limits import RangeLimits
from epivot.sensors.rig import Rig


class Prepared(NamedTuple):
    frame: Frame  # without its frozen streams, unless all are
    frozen: tuple[Source, ...]
    images: Pyramid
    left_T_view: Pose | None = None  # if only a pair's right image is left


class Preparation:
    def __init__(self, rig: Rig, excluded: NDArray[np.bool_] | None) -> None:
        self._rig, self._excluded = rig, excluded
        self._streams, self._range = Streams(), RangeLimits()
        self.count = 0  # of frames

    def of(self, frame: Frame, distortion: DepthDistortion) -> Prepared:
        # Clipping is a property of the source, so a few frames a second find it.
        due = self._range.found_m or self.count < tuning.CLOCK_FRAMES or self.count % tuning.CLOCK_FRAMES == 0
        (live, frozen), self.count = self._streams.live(frame), self.count + 1
        if not live:
            return Prepared(frame, frozen, NO_IMAGES)
        if due and live.depth_m is not None:
            live = replace(live, depth_m=self._range.cleared(live.depth_m))
        images, right, stereo = self._pyramid(live, distortion), live.right, live.stereo
        if right is None or not stereo or images.inverse_depth or not shows_something(right, stereo.camera):
            return Prepared(live, frozen, images)
        if images.contrast:
            return Prepared(live, frozen, replace(images, paired=True))
        view, unseen, left_T_view = right_as_left(live)
        return Prepared(view, frozen, self._pyramid(view, distortion).without(unseen), left_T_view)

    def _pyramid(self, frame: Frame, distortion: DepthDistortion) -> Pyramid:
        images = Pyramid.of(frame, distortion, self._rig)
        return (images if self._excluded is None else images.without(self._excluded)).without_blanks()
