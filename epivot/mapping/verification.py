"""Whether two aligned views show one place.

The key is projected into the new view and compared with it block by block. A bare floor or wall fits any
other, so only blocks with texture or shape count for a match.
"""

from functools import cached_property
from typing import NamedTuple, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot.geometry import Array, Pose, exp, invert
from epivot.mapping.keyframe import Keyframe
from epivot.mapping.planes import BLOCK_PX, BlockPlanes
from epivot.mapping.self_calibration import NO_CALIBRATION, SelfCalibration
from epivot.odometry.kernels import Intrinsics, kernel
from epivot.odometry.shutter import moved

_Image: TypeAlias = NDArray[np.float32]

_NONE: _Image = np.zeros((0, 0), np.float32)
_FAINTEST_GREY = 1.5
_CORRELATED, _UNCORRELATED = 0.7, 0.3
_TOLERANCE, _RELATIVE_TOLERANCE = 0.004, 0.02  # of inverse depth, in 1/m
_VISIBLE, _ON_SURFACE, _SEEN_THROUGH, _KEY, _NEW, _KEY_KEY, _NEW_NEW, _KEY_NEW = range(8)


class Comparison(NamedTuple):
    """Each is a share of an image."""

    overlap: float
    texture_matched: float
    texture_mismatched: float
    shape_matched: float
    depth_mismatched: float  # where either view sees through a surface of the other


class Appearance:
    """What is compared of a keyframe, at the size of its depth image."""

    def __init__(self, keyframe: Keyframe, calibration: SelfCalibration = NO_CALIBRATION) -> None:
        twist, (_, readout_s, offset_s) = (
            np.zeros(6) if keyframe.twist is None else keyframe.twist,
            calibration.times_s,
        )
        self.skew = twist * readout_s
        self.colour_T_depth = exp(twist * (keyframe.frame.depth_delay_s + offset_s))
        self._keyframe, camera, frame = keyframe, keyframe.depth_camera, keyframe.frame
        self.intrinsics: Intrinsics = camera.fx, camera.fy, camera.cx, camera.cy
        self.texture = self.inverse_depth = self.nearest = _NONE
        if frame.rgb is not None:
            self.texture = _texture(frame.rgb)
        if frame.depth_m is not None:
            self.inverse_depth = np.divide(
                1, frame.depth_m, np.zeros_like(frame.depth_m), where=frame.depth_m > 0
            )
            self.nearest = np.asarray(cv2.dilate(self.inverse_depth, np.ones((5, 5), np.uint8)), np.float32)

    @cached_property
    def planes(self) -> BlockPlanes:
        return BlockPlanes(self._keyframe)


def compare(key: Appearance, new: Appearance, key_T_new: Pose) -> Comparison:
    """The key needs depth. The pose is that of the colour's instants."""
    if not (key.texture.size and new.texture.size):
        key_T_new = invert(key.colour_T_depth) @ key_T_new @ new.colour_T_depth
    sums = _block_sums(key, new, invert(key_T_new), key.texture)
    visible, seen = np.maximum(sums[_VISIBLE], 1), sums[_VISIBLE] > BLOCK_PX**2 / 2
    key_variance, new_variance, covariance = (
        sums[product] / visible - sums[first] * sums[second] / visible**2
        for product, first, second in ((_KEY_KEY, _KEY, _KEY), (_NEW_NEW, _NEW, _NEW), (_KEY_NEW, _KEY, _NEW))
    )
    correlation = covariance / np.sqrt(np.maximum(key_variance * new_variance, 1e-9))
    textured = seen & (np.maximum(key_variance, new_variance) > 1)
    overlap, seen_through = sums[[_VISIBLE, _SEEN_THROUGH]].mean(1) / BLOCK_PX**2
    if new.inverse_depth.size:
        back = _block_sums(new, key, key_T_new, _NONE)[[_VISIBLE, _SEEN_THROUGH]].mean(1) / BLOCK_PX**2
        overlap, seen_through = min(overlap, back[0]), max(seen_through, back[1])
    return Comparison(
        overlap=float(overlap),
        texture_matched=float(np.mean(textured & (correlation > _CORRELATED))),
        texture_mismatched=float(np.mean(textured & (correlation < _UNCORRELATED))),
        shape_matched=float(np.mean(seen & key.planes.curved & (sums[_ON_SURFACE] > 0.75 * visible))),
        depth_mismatched=float(seen_through),
    )


def _texture(rgb: NDArray[np.uint8]) -> _Image:
    """Band-passed brightness, in units of the faintest detail that stands out from the sensor's noise."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
    half = cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    # This difference cancels smooth shading and straight edges.
    noise = (
        np.median(np.abs(half[:-1:3, :-1:3] - half[:-1:3, 1::3] - half[1::3, :-1:3] + half[1::3, 1::3]))
        / 1.35
    )
    detail = cv2.GaussianBlur(half, (7, 7), 1.3) - cv2.blur(half, (11, 11))
    return detail / np.float32(max(_FAINTEST_GREY, 0.47 * noise))


def _block_sums(source: Appearance, target: Appearance, target_T_source: Pose, texture: _Image) -> Array:
    images = target.inverse_depth, target.nearest, target.texture
    motion = target_T_source, source.skew, target.skew
    sums = _project(source.inverse_depth, texture, source.intrinsics, *images, target.intrinsics, *motion)
    return sums.reshape(-1, sums.shape[2]).T


@kernel
def _project(
    inverse_depth: _Image,
    texture: _Image,
    intrinsics: Intrinsics,
    new_inverse_depth: _Image,
    new_nearest: _Image,
    new_texture: _Image,
    new_intrinsics: Intrinsics,
    pose: Pose,
    skew: Array,
    new_skew: Array,
) -> Array:
    (fx, fy, cx, cy), (new_fx, new_fy, new_cx, new_cy) = intrinsics, new_intrinsics
    height, width = new_texture.shape if new_texture.size else new_inverse_depth.shape
    sums = np.zeros((inverse_depth.shape[0] // BLOCK_PX, inverse_depth.shape[1] // BLOCK_PX, 8))
    for row in range(sums.shape[0] * BLOCK_PX):
        for column in range(sums.shape[1] * BLOCK_PX):
            w, a, b = inverse_depth[row, column], (column - cx) / fx, (row - cy) / fy
            right, down, z = moved(pose, (a, b, 1.0), float(w), skew, new_skew)
            if w <= 0 or z < 0.05:
                continue
            u, v = new_fx * right / z + new_cx, new_fy * down / z + new_cy
            if not (0 <= u < width - 1 and 0 <= v < height - 1):
                continue
            i, j = row // BLOCK_PX, column // BLOCK_PX
            if new_inverse_depth.size:
                expected, seen = w / z, new_inverse_depth[int(v + 0.5), int(u + 0.5)]
                tolerance = _TOLERANCE + _RELATIVE_TOLERANCE * expected
                if seen <= 0 or seen > expected + 3 * tolerance:  # no reading, or hidden
                    continue
                if new_nearest[int(v + 0.5), int(u + 0.5)] < expected - 2 * tolerance:
                    sums[i, j, _SEEN_THROUGH] += 1
                    continue
                sums[i, j, _ON_SURFACE] += abs(seen - expected) < tolerance
            sums[i, j, _VISIBLE] += 1
            if texture.size and new_texture.size:
                x, y = int(u), int(v)
                top = new_texture[y, x] + (u - x) * (new_texture[y, x + 1] - new_texture[y, x])
                bottom = new_texture[y + 1, x] + (u - x) * (new_texture[y + 1, x + 1] - new_texture[y + 1, x])
                key, new = texture[row, column], top + (v - y) * (bottom - top)
                sums[i, j, _KEY] += key
                sums[i, j, _NEW] += new
                sums[i, j, _KEY_KEY] += key * key
                sums[i, j, _NEW_NEW] += new * new
                sums[i, j, _KEY_NEW] += key * new
    return sums
