"""What in a depth image a robot would run into, and the same as a laser scan."""

import math
from collections import deque
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot import geometry
from epivot.frame import Frame
from epivot.geometry import Array, Pose
from epivot.mapping.keyframe import Keyframe
from epivot.mapping.planes import BlockPlanes
from epivot.mapping.settings import GridSettings
from epivot.sensors.stereo_depth import with_stereo_depth

FLOOR_TILT_RAD = 0.015  # how far the floor may seem to rise, from errors in the mount and in depth
_BEAM_RAD = math.radians(0.5)
_LEAST_READINGS = 2  # in a beam
_LEVEL = math.cos(math.radians(5))
_FLOOR_EVERY, _FLOOR_SAMPLES = 10, 100  # scans


class Scan(NamedTuple):
    first_rad: float
    step_rad: float
    ranges_m: NDArray[
        np.float32
    ]  # infinite where the way is clear, and NaN where nothing was measured (REP 117)


def filtered_depth_m(keyframe: Keyframe) -> NDArray[np.float32]:
    """Without stray readings. Poles and legs of two pixels stay."""
    assert keyframe.frame.depth_m is not None
    return np.asarray(cv2.medianBlur(keyframe.frame.depth_m, 3), np.float32)


class Scanner:
    """The floor is taken to be at the base's origin, until depth shows where it is."""

    def __init__(self, settings: GridSettings) -> None:
        self._settings, self._floors_m, self._scans = settings, deque[float](maxlen=_FLOOR_SAMPLES), 0

    def scan(self, frame: Frame, base_T_camera: Pose) -> Scan:
        """The nearest obstacle in each direction from the base. The frame needs depth or a pair."""
        keyframe, settings = Keyframe.of(replace(with_stereo_depth(frame), rgb=None)), self._settings
        depth_m, floor_m = filtered_depth_m(keyframe), self._floor_m(keyframe, base_T_camera)
        x, y, z = geometry.transform(base_T_camera, keyframe.points(depth_m)[depth_m > 0]).T
        # The image's right stays level however far the camera looks down, unless it lies on its side.
        ahead = base_T_camera[:2, 2] + np.array([-base_T_camera[1, 0], base_T_camera[0, 0]]) * max(
            -base_T_camera[2, 2], 0
        )
        ahead_rad, step_rad = math.atan2(ahead[1], ahead[0]), max(_BEAM_RAD, 1.2 / keyframe.depth_camera.fx)
        if not len(x):
            return Scan(ahead_rad, step_rad, np.full(2, np.nan, np.float32))
        beams = np.rint(np.angle((x + 1j * y) * np.exp(-1j * ahead_rad)) / step_rad).astype(int)
        first, beams, ranges_m = beams.min(), beams - beams.min(), np.hypot(x, y)
        lowest_m = floor_m + settings.min_height_m + FLOOR_TILT_RAD * depth_m[depth_m > 0]
        blocking = (z > lowest_m) & (z < floor_m + settings.max_height_m) & (ranges_m < settings.max_range_m)
        result = np.where(np.bincount(beams) >= _LEAST_READINGS, np.inf, np.nan)
        _fill_nearest(result, beams[blocking], ranges_m[blocking])
        return Scan(ahead_rad + first * step_rad, step_rad, result.astype(np.float32))

    def _floor_m(self, keyframe: Keyframe, base_T_camera: Pose) -> float:
        if self._scans % _FLOOR_EVERY == 0:
            level = [
                plane
                for plane in BlockPlanes(keyframe).largest()
                if base_T_camera[2, :3] @ plane.normal > _LEVEL
            ]
            self._floors_m.extend(sorted(base_T_camera[2, 3] - plane.distance_m for plane in level)[:1])
        self._scans += 1
        # The base is never below the floor, so a higher plane is the top of something.
        below_m = [height_m for height_m in self._floors_m if height_m < self._settings.min_height_m / 2]
        return min(0.0, float(np.median(below_m))) if below_m else 0.0


def _fill_nearest(result: Array, beams: NDArray, ranges_m: Array) -> None:
    """With each beam's second nearest reading, since one alone may be noise."""
    order = np.lexsort((ranges_m, beams))
    blocked, starts, counts = np.unique(beams[order], return_index=True, return_counts=True)
    sure = counts >= _LEAST_READINGS
    result[blocked[sure]] = ranges_m[order[starts[sure] + _LEAST_READINGS - 1]]
