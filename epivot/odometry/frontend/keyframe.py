"""Frames as the front end keeps them. They are plain data: their poses are the smoother's."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from epivot.geometry import Array, Pose, distance_m, transform
from epivot.odometry import tuning
from epivot.odometry.frontend.direct.distortion import DepthDistortion
from epivot.odometry.frontend.direct.planes import snap_to_planes
from epivot.odometry.frontend.direct.samples import (
    GRADIENT,
    POINT,
    VALUE,
    geometric_samples,
    photometric_samples,
    strongest_edges,
)
from epivot.odometry.frontend.holes import filled, with_outlines
from epivot.odometry.frontend.pyramid import Pyramid
from epivot.odometry.gaussian import UncertainPose, along, diagonal
from epivot.odometry.kernels import Image, Intrinsics, kernel, move, project
from epivot.odometry.preprocess import View
from epivot.odometry.se3 import exp, invert

_SHAKE = diagonal(tuning.SPEED_SIGMA_M_S, tuning.TURN_SIGMA_RAD_S) / 8  # of the velocity within a frame
_REGISTRATION = diagonal(tuning.REGISTRATION_SIGMA, tuning.REGISTRATION_SIGMA)


class Timing(NamedTuple):
    """How the camera moved between a frame's colour and its depth, which are rarely exposed together."""

    twist: Array
    twist_covariance: Array
    depth_delay_s: float

    def depth_T_colour(self, offset_s: float) -> UncertainPose:
        """`offset_s` is how much later than stamped the depth is taken."""
        delay_s = self.depth_delay_s + offset_s
        velocity = self.twist_covariance + _SHAKE
        jitter = (along(self.twist) + np.diag(self.twist**2) / 4) * tuning.STAMP_SIGMA_S**2
        return UncertainPose(exp(-self.twist * delay_s), velocity * delay_s**2 + jitter + _REGISTRATION)


AT_REST = Timing(np.zeros(6), np.zeros((6, 6)), 0.0)


class Matching(NamedTuple):
    """What a stereo keyframe's depth rests on."""

    sigma: Image  # of the finest inverse depth, in 1/m
    per_px: float  # the inverse depth of a pixel of disparity
    offset_px: float  # that was added to every disparity


class Samples(NamedTuple):
    """For each level. Geometric samples are in the depth camera's frame, at its own instant."""

    photometric: list[Image]
    geometric: list[Image]


@dataclass(eq=False)
class Keyframe:
    number: int  # of the frame
    stamp_ns: int
    images: Pyramid
    inverse_depth: Image  # at the finest level, with holes: measured, or else from landmarks
    scale_sigma: float = 0.0  # the relative uncertainty of its lengths
    timing: Timing = AT_REST
    depth_offset_s: float = 0.0  # the time offset, and
    depth_offsets: Array | float = 0.0  # the distortion, that were believed when it was made
    thumbnail: View | None = None  # the network's input
    stereo: Matching | None = None  # if its depth is from a stereo pair
    _compared: DepthDistortion | None = None  # the last that `recalibrate` was given

    @cached_property
    def samples(self) -> Samples:
        images, photometric, geometric = self.images, [], []
        for level, contrast in enumerate(images.contrast):
            pixels = strongest_edges(self._where_matched(contrast, level), _sample_count(level))
            depths = self.depth_at(pixels, level)
            photometric.append(photometric_samples(contrast, images.intrinsics[level], pixels, *depths))
        if self.stereo:
            # No frame brings depth to align with. These tell the mask how deep the scene is.
            layout = geometric_samples(images.inverse_depth[1], images.intrinsics[1], _sample_count(1))
            return Samples(photometric, [layout] + [layout[:, :0].copy()] * (len(photometric) - 1))
        # Single readings are too noisy to give a normal, so the finest level repeats the next.
        for level, image in enumerate(images.inverse_depth[1:], 1):
            geometric.append(geometric_samples(image, images.intrinsics[level], _sample_count(level - 1)))
        return self.snapped(photometric, geometric)

    def snapped(self, photometric: list[Image], geometric: list[Image]) -> Samples:
        """With exact normals on large planes. `geometric` starts at the second level, and is changed."""
        if geometric and geometric[0].shape[1] >= tuning.FEW_SAMPLES and not geometric[0][VALUE].any():
            snap_to_planes(geometric, self.images.inverse_depth[1:], self.images.intrinsics[1:])
        return Samples(photometric, geometric[:1] + geometric)

    @property
    def points(self) -> Image:
        """(N, 3), wherever it has samples."""
        return self._main_samples[1][POINT:GRADIENT].T

    @cached_property
    def median_inverse_depth(self) -> float:
        return float(np.median(self._filled[0][::8, ::8]))

    def depth_at(self, pixels: np.ndarray, level: int) -> tuple[Image, Image]:
        """The inverse depth at (N, 2) pixels of a level of the colour image, and its relative sigma."""
        (inverse_depth, sigma), (fx, fy, cx, cy) = self._filled, self.images.intrinsics[0]
        u, v = (pixels * 2**level + 2**level // 2).T
        delay_s = self.timing.depth_delay_s + self.depth_offset_s
        if not (self.images.inverse_depth and delay_s):
            return inverse_depth[v, u], sigma[v, u]
        depth_T_colour, first = exp(-self.timing.twist * delay_s), inverse_depth[v, u]
        rays = np.array([(u - cx) / fx, (v - cy) / fy, np.ones(len(u))])
        x, y, z = depth_T_colour[:3, :3] @ rays + depth_T_colour[:3, 3:] * first
        z = np.maximum(z, 0.5)
        u = np.rint(fx * x / z + cx).astype(int).clip(0, sigma.shape[1] - 1)
        v = np.rint(fy * y / z + cy).astype(int).clip(0, sigma.shape[0] - 1)
        return (inverse_depth[v, u] * z).astype(np.float32), sigma[v, u]

    def covisibility(self, new_T_key: Pose) -> float:
        """From 0 to 1: how much of this keyframe a camera would see, and from how nearly the same side."""
        return _covisibility(
            self._main_samples[-1], self.images.intrinsics[0], self.inverse_depth.shape, new_T_key
        )

    def parallax_rad(self, key_T_new: Pose) -> float:
        return distance_m(key_T_new) * self.median_inverse_depth

    def assume_depth(self, inverse_depth: Image) -> None:
        """In place of what it had."""
        self.inverse_depth = inverse_depth
        for name in "samples", "median_inverse_depth", "_filled":
            vars(self).pop(name, None)

    def recalibrate(self, distortion: DepthDistortion) -> None:
        """Corrects its depth anew, if the distortion that is believed has changed by more than noise."""
        if self.stereo or not self.images.inverse_depth or self._compared is distortion:
            return
        self._compared = distortion
        if np.std(distortion.offsets - self.depth_offsets) > 2 * tuning.INVERSE_DEPTH_SIGMA:
            depths = distortion.changed_since(self.depth_offsets, self.images.inverse_depth)
            self.images, self.depth_offsets = replace(self.images, inverse_depth=depths), distortion.offsets
            self.assume_depth(depths[0])

    def depth_seen_from(self, key_T_new: Pose) -> Image:
        return splat(transform(invert(key_T_new), self.points), self.images)

    def _where_matched(self, contrast: Image, level: int) -> Image:
        """Stereo's holes are mostly where surfaces meet, or what one side cannot see. A depth that is
        filled in there is wrong, and the sample would seem to move by itself."""
        if self.stereo is None or level > 1:  # the coarser levels only lead towards the answer
            return contrast
        return np.where(self.images.inverse_depth[level] > 0, contrast, np.float32(np.nan))

    @property
    def _main_samples(self) -> list[Image]:
        photometric, geometric = self.samples
        return geometric if geometric and self.stereo is None else photometric

    @cached_property
    def _filled(self) -> tuple[Image, Image]:
        finest = self.inverse_depth
        if self.stereo is None:
            return filled(with_outlines(finest), of_sensor=bool(self.images.inverse_depth))
        # Stereo has matched the edges themselves. The same error of disparity is a larger share far away.
        dense, sigma = filled(finest, of_sensor=False)
        usual = np.median(self.stereo.sigma[::4, ::4][finest[::4, ::4] > 0])
        return dense, np.where(finest > 0, self.stereo.sigma / dense, np.hypot(sigma, 2 * usual / dense))


def splat(points: Array, images: Pyramid) -> Image:
    """The inverse depth of (N, 3) points, at the finest level."""
    inverse_depth = np.full(images.shape, np.nan, np.float32)
    (fx, fy, cx, cy), (x, y, z) = images.intrinsics[0], points[points[:, 2] > 1e-2].T
    u, v = np.rint(fx * x / z + cx).astype(int), np.rint(fy * y / z + cy).astype(int)
    seen = (u >= 0) & (v >= 0) & (u < inverse_depth.shape[1]) & (v < inverse_depth.shape[0])
    inverse_depth[v[seen], u[seen]] = 1 / z[seen]
    return inverse_depth


def _sample_count(level: int) -> int:
    return tuning.SAMPLES // min(2**level, 6)


@kernel
def _covisibility(samples: Image, intrinsics: Intrinsics, shape: tuple[int, int], new_T_key: Pose) -> float:
    baseline = np.sqrt(new_T_key[0, 3] ** 2 + new_T_key[1, 3] ** 2 + new_T_key[2, 3] ** 2)
    total, count = 0.0, 0
    for i in range(0, samples.shape[1], 5):
        point = move(new_T_key, (float(samples[0, i]), float(samples[1, i]), float(samples[2, i])), 1.0)
        u, v = project(intrinsics, point)
        count += 1
        if -1 < u < shape[1] and -1 < v < shape[0]:
            total += 1 / (1 + 3 * baseline**2 / (point[2] * samples[POINT + 2, i]))
    return total / max(count, 1)
