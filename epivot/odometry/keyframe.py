"""A frame that later ones are aligned with."""

from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from epivot.geometry import Array, Pose
from epivot.odometry.alignment.samples import (
    GRADIENT,
    POINT,
    VALUE,
    shading_samples,
    strongest_edges,
    surface_samples,
    vector,
)
from epivot.odometry.filters import pyramid
from epivot.odometry.kernels import Image, Lens, kernel, move, project
from epivot.odometry.view import View

_SHADING_SAMPLES = (2000, 1200, 600, 400, 300)  # at most, from the finest level to the coarsest
_SURFACE_SAMPLES = (1, 2000, 1000, 400, 300)  # the finest level is never aligned
_TYPICAL_INVERSE_DEPTH = 0.35  # indoors
_PROBES = 64
ASSUMED = 0.5  # the relative uncertainty of lengths that nothing has measured


@dataclass(eq=False)
class Keyframe:
    map_T_key: Pose
    view: View
    readings: Image  # inverse depth at the finest level, with holes: measured, or else remembered
    scale_spread: float  # the relative uncertainty of its lengths
    # The sum of all steps' covariances when the camera was last placed from here, less that of the placing.
    drift_when_seen: Array = field(default_factory=lambda: np.zeros((6, 6)))

    @cached_property
    def surfaces(self) -> list[Image]:
        """Samples of the depth image at each level, moved to the moment of the colour image."""
        levels = []
        rotation, position = self.view.lag.pose[:3, :3], self.view.lag.pose[:3, 3:]
        for image, lens, count in zip(
            self.view.inverse_depth, self.view.lenses, _SURFACE_SAMPLES, strict=False
        ):
            samples = surface_samples(image, lens, count)
            samples[POINT:GRADIENT] = rotation.T @ (samples[POINT:GRADIENT] - position)
            samples[GRADIENT:VALUE] = rotation.T @ samples[GRADIENT:VALUE]
            levels.append(samples)
        return levels

    @cached_property
    def shading(self) -> list[Image]:
        """Samples of the colour image at each level."""
        levels = []
        for level, contrast in enumerate(self.view.contrast):
            pixels = strongest_edges(contrast, _SHADING_SAMPLES[level])
            levels.append(
                shading_samples(contrast, self.view.lenses[level], pixels, *self.depth_at(pixels, level))
            )
        return levels

    @property
    def points(self) -> Image:
        """(N, 3), wherever it has samples."""
        return (self.surfaces[1] if self.surfaces else self.shading[1])[POINT:GRADIENT].T

    @cached_property
    def typical_inverse_depth(self) -> float:
        return float(np.median(self._filled[0][::8, ::8]))

    def depth_at(self, pixels: np.ndarray, level: int) -> tuple[Image, Image]:
        """The inverse depth at (N, 2) pixels of a level, and its relative spread."""
        inverse_depth, spread = self._filled
        u, v = (pixels * 2**level + 2**level // 2).T
        return inverse_depth[v, u], spread[v, u]

    def nearness(self, new_T_key: Pose) -> float:
        """From 0 to 1: how much of this keyframe a camera would see, and how little changed."""
        samples = self.surfaces or self.shading
        return _nearness(samples[-1], self.view.lenses[0], self.readings.shape, new_T_key)

    @cached_property
    def _filled(self) -> tuple[Image, Image]:
        """Inverse depth everywhere, and its relative spread, which grows with the distance from a reading."""
        known = np.fmax(self.readings, np.float32(0))
        # An edge in the colour image belongs to the nearer of the two surfaces that meet there.
        nearest = cv2.dilate(known, np.ones((5, 5), np.uint8))
        levels = pyramid(np.where(nearest > 1.1 * known, nearest, self.readings), 7)
        dense = np.full((1, 1), _TYPICAL_INVERSE_DEPTH, np.float32)
        spread = np.ones((1, 1), np.float32)
        for level, image in reversed(list(enumerate(levels))):
            if image.size:
                hole = np.isnan(image)
                dense = np.where(hole, cv2.resize(dense, image.shape[::-1]), image)
                spread = np.where(
                    hole, cv2.resize(spread, image.shape[::-1]), np.float32(0.01 + 0.08 * level)
                )
        return dense, spread


def splat(points: Array, view: View) -> Image:
    """The inverse depth of (N, 3) points in a colour view's finest level."""
    readings = np.full_like(view.contrast[0], np.nan)
    (fx, fy, cx, cy), (x, y, z) = view.lenses[0], points[points[:, 2] > 0.05].T
    u, v = np.rint(fx * x / z + cx).astype(int), np.rint(fy * y / z + cy).astype(int)
    seen = (u >= 0) & (v >= 0) & (u < readings.shape[1]) & (v < readings.shape[0])
    readings[v[seen], u[seen]] = 1 / z[seen]
    return readings


@kernel
def _nearness(samples: Image, lens: Lens, shape: tuple[int, int], new_T_key: Pose) -> float:
    baseline = np.sqrt(new_T_key[0, 3] ** 2 + new_T_key[1, 3] ** 2 + new_T_key[2, 3] ** 2)
    total, count = 0.0, 0
    for i in range(0, samples.shape[1], 1 + samples.shape[1] // _PROBES):
        point = move(new_T_key, vector(samples, i, POINT), 1.0)
        u, v = project(lens, point)
        count += 1
        if -1 < u < shape[1] and -1 < v < shape[0]:
            total += 1 / (1 + 3 * baseline**2 / (point[2] * samples[POINT + 2, i]))
    return total / max(count, 1)
