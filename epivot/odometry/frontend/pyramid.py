"""A frame's images made ready for alignment: undistorted pyramids of local contrast and of inverse depth."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot.camera import Camera, resample_colour, resample_depth
from epivot.errors import InputError
from epivot.frame import Frame, Sensors
from epivot.odometry import tuning
from epivot.odometry.frontend.direct.distortion import DepthDistortion
from epivot.odometry.frontend.filters import inverted, local_contrast, noise, pyramid, smoothed, without_dots
from epivot.odometry.kernels import Image, Intrinsics
from epivot.sensors.rig import Rig
from epivot.sensors.stereo_depth import grey as grey_of

MIN_SIDE_PX = 18  # of the coarsest level: two windows of local contrast
_RIM = np.ones((5, 5), np.uint8)


@dataclass(frozen=True, eq=False)
class Pyramid:
    """Each list runs from fine to coarse, and is empty when its sensor is missing."""

    intrinsics: list[Intrinsics]
    # Brightness less its local mean, over its local standard deviation: exposure and vignetting cancel.
    contrast: list[Image]
    # On a plane this is linear in the pixel, so averaging and interpolating it are exact.
    inverse_depth: list[Image]
    dotted: bool = False  # whether a projector's dots were taken out of the colour
    paired: bool = False  # whether a right image goes with it. Any depth is then from the two

    @classmethod
    def of(cls, frame: Frame, distortion: DepthDistortion, rig: Rig) -> "Pyramid":
        width, height, intrinsics, unseen = layout(frame.camera)
        contrast, inverse_depth, too_near, dots = [], [], None, 0.0
        if frame.rgb is not None:
            grey, dots = without_dots(resample_colour(grey_of(frame.rgb), frame.camera, width, height))
            levels = pyramid(grey.astype(np.float32), len(intrinsics))
            grain = 3 * noise(levels[0])  # contrast within three sigmas of the noise is not amplified
            for k, level in enumerate(levels):
                contrast.append(
                    local_contrast(level, max(tuning.FAINTEST_GREY, dots, grain / 2**k), unseen[k])
                )
        if frame.depth_m is not None:
            depth_m = resample_depth(frame.depth_m, frame.camera, width, height)
            finest = distortion.corrected(inverted(depth_m, rig.min_depth_m, rig.max_depth_m))
            inverse_depth = pyramid(finest, len(intrinsics))
            inverse_depth[1:] = map(smoothed, inverse_depth[1:])
            too_near = (depth_m[::4, ::4] > 0) & (depth_m[::4, ::4] <= rig.min_depth_m)
        images = cls(intrinsics, contrast, inverse_depth, dots > 0)
        return images.without(too_near) if too_near is not None and too_near.any() else images

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.contrast or self.inverse_depth)[0].shape

    @property
    def mask_level(self) -> int:
        """Fine enough for the outline of a thing."""
        return min(2, len(self.intrinsics) - 1)

    @property
    def sensors(self) -> Sensors | None:
        if self.contrast:
            return Sensors.RGBD if self.inverse_depth or self.paired else Sensors.RGB
        return Sensors.DEPTH if self.inverse_depth else None

    def without(self, mask: NDArray[np.bool_]) -> "Pyramid":
        """With a region, given at any size, and a rim around it cut out of every image."""
        holes = []
        for level in self.contrast or self.inverse_depth:
            # Local contrast spreads an edge over a few pixels of each level.
            covered = cv2.dilate(cv2.resize(mask.view(np.uint8) * np.uint8(255), level.shape[::-1]), _RIM)
            holes.append(np.where(covered, np.float32(np.nan), np.float32(0)))
        contrast, depths = (
            list(map(np.add, images, holes)) for images in (self.contrast, self.inverse_depth)
        )
        return replace(self, contrast=contrast, inverse_depth=depths)

    def without_blanks(self) -> "Pyramid":
        """A sensor that shows nothing, like a camera in the dark, counts as missing."""
        contrast, depths = self.contrast, self.inverse_depth
        if contrast and _is_blank(contrast[2:0:-1]):
            contrast = []
        if depths and np.count_nonzero(depths[1] > 0) < 10 * tuning.BLANK_SHARE * depths[1].size:
            depths = []
        return replace(self, contrast=contrast, inverse_depth=depths)

    def shares_a_sensor(self, other: "Pyramid") -> bool:
        return bool(self.contrast and other.contrast) or (self._has_depth_image and other._has_depth_image)

    def has_every_sensor_of(self, other: "Pyramid") -> bool:
        """A depth camera stands in for a right image."""
        return (
            bool(self.contrast or not other.contrast)
            and (self._has_depth_image or not other._has_depth_image)
            and (self._has_depth_image or self.paired or not other.paired)
        )

    @property
    def _has_depth_image(self) -> bool:
        return bool(self.inverse_depth) and not self.paired


NO_IMAGES = Pyramid([], [], [])


def shows_something(image: NDArray[np.uint8], camera: Camera) -> bool:
    """As `without_blanks` judges colour, for an image that needs no pyramid."""
    width, height = layout(camera)[:2]
    levels = pyramid(resample_colour(grey_of(image), camera.pinhole, width, height).astype(np.float32), 3)
    grain = 3 * noise(levels[0])
    return not _is_blank(
        local_contrast(levels[k], max(tuning.FAINTEST_GREY, grain / 2**k), np.zeros_like(levels[k]))
        for k in (2, 1)
    )


def _is_blank(contrast: Iterable[Image]) -> bool:
    """From the coarser levels, where edges stand out from noise and from the sensor's own pattern."""
    return all(
        np.count_nonzero(np.abs(level) > tuning.CLEAR_CONTRAST) < tuning.BLANK_SHARE * level.size
        for level in contrast
    )


@lru_cache(maxsize=4)
def layout(camera: Camera) -> tuple[int, int, list[Intrinsics], list[Image]]:
    """The finest level's size; each level's intrinsics; NaN where undistortion leaves it empty, else 0."""
    width, height = camera.width, camera.height
    while width * height > tuning.MAX_PIXELS:
        width, height = width // 2, height // 2
    if min(width, height) < 2 * MIN_SIDE_PX:
        raise InputError(f"images of {camera.width}×{camera.height} px are too small or narrow for odometry")
    finest = camera.resized(width, height)
    intrinsics = [
        (
            finest.fx / scale,
            finest.fy / scale,
            (finest.cx + 0.5) / scale - 0.5,
            (finest.cy + 0.5) / scale - 0.5,
        )
        for scale in (2**level for level in range(5))
        if min(width, height) // scale >= MIN_SIDE_PX
    ]
    seen = resample_depth(np.ones((height, width), np.float32), camera, width, height)
    unseen = [np.where(level < 1, np.nan, 0).astype(np.float32) for level in pyramid(seen, len(intrinsics))]
    return width, height, intrinsics, unseen
