"""A frame made ready for alignment: undistorted pyramids of local contrast and of inverse depth."""

from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from epivot.camera import Camera, resample_colour, resample_depth
from epivot.errors import InputError
from epivot.frame import Frame, Sensors
from epivot.odometry.alignment.warp import Warp
from epivot.odometry.filters import inverted, local_contrast, noise, pyramid, smoothed
from epivot.odometry.kernels import Image, Lens
from epivot.odometry.motion import Motion
from epivot.odometry.proposer import Proposer

MAX_PIXELS = 130_000  # of the finest level: more costs time and gains nothing on real cameras
MIN_SIDE_PX = 18  # of the coarsest
_FAINTEST_GREY = 3.0  # contrast below this, or not well above the noise, is not amplified
_AROUND = np.ones((5, 5), np.uint8)  # a rough pixel and its neighbours


@dataclass(frozen=True, eq=False)
class View:
    """Each list runs from fine to coarse, and is empty when its sensor is missing."""

    lenses: list[Lens]
    # Brightness less its local mean, over its local spread: exposure, vignetting and glare cancel.
    contrast: list[Image]
    # On a plane this is linear in the pixel, so averaging and interpolating it are exact.
    inverse_depth: list[Image]
    lag: Motion  # `depth_T_colour`: how the camera moved between the two exposures
    warp: Warp  # what its depth was corrected by
    proposer: Proposer | None
    in_a_stream: bool  # whether it closely follows the last, rather than a command or a gap
    hidden: float = 0.0  # the share of the image that has been cut out

    @classmethod
    def of(
        cls, frame: Frame, lag: Motion, warp: Warp, proposer: Proposer | None, in_a_stream: bool
    ) -> "View":
        width, height, lenses, unseen = _layout(frame.camera)
        contrast, inverse_depth = [], []
        if frame.rgb is not None:
            grey = resample_colour(cv2.cvtColor(frame.rgb, cv2.COLOR_RGB2GRAY), frame.camera, width, height)
            levels = pyramid(grey.astype(np.float32), len(lenses))
            grain = noise(levels[0])
            for k, level in enumerate(levels):
                contrast.append(local_contrast(level, max(_FAINTEST_GREY, 3 * grain / 2**k), unseen[k]))
        if frame.depth_m is not None:
            finest = inverted(resample_depth(frame.depth_m, frame.camera, width, height))
            inverse_depth = pyramid(warp.corrected(finest), len(lenses))
            inverse_depth[1:] = map(smoothed, inverse_depth[1:])
        # A sensor that shows nothing, like a camera in the dark, counts as missing. Under heavy noise,
        # plain walls' edges show only at the coarser level.
        if all(np.count_nonzero(np.abs(level) > 0.7) < 0.002 * level.size for level in contrast[1:3]):
            contrast = []
        if inverse_depth and np.count_nonzero(inverse_depth[1] > 0) < 0.02 * inverse_depth[1].size:
            inverse_depth = []
        return cls(lenses, contrast, inverse_depth, lag, warp, proposer, in_a_stream)

    @property
    def rough(self) -> int:
        """The level at which moving things are looked for."""
        return min(2, len(self.lenses) - 1)

    def without(self, moving: np.ndarray) -> "View":
        """With some rough pixels, and a rim around them, cut out of every image."""
        rim = np.where(cv2.dilate(moving.astype(np.uint8), _AROUND), np.float32(np.nan), np.float32(0))
        sizes = [level.shape[::-1] for level in self.contrast or self.inverse_depth]
        holes = [cv2.resize(rim, size, interpolation=cv2.INTER_NEAREST) for size in sizes]
        contrast, depths = (
            list(map(np.add, images, holes)) for images in (self.contrast, self.inverse_depth)
        )
        return replace(self, contrast=contrast, inverse_depth=depths, hidden=float(moving.mean()))

    def shares_a_sensor(self, other: "View") -> bool:
        return bool((self.contrast and other.contrast) or (self.inverse_depth and other.inverse_depth))

    def has_every_sensor_of(self, other: "View") -> bool:
        return bool((self.contrast or not other.contrast) and (self.inverse_depth or not other.inverse_depth))

    @property
    def sensors(self) -> Sensors | None:
        """Those that show something."""
        if self.contrast:
            return Sensors.RGBD if self.inverse_depth else Sensors.RGB
        return Sensors.DEPTH if self.inverse_depth else None


@lru_cache(maxsize=4)
def _layout(camera: Camera) -> tuple[int, int, list[Lens], list[Image]]:
    """The finest level's size; each level's lens; NaN where undistortion leaves a level empty, else 0."""
    width, height = camera.width, camera.height
    while width * height > MAX_PIXELS:
        width, height = width // 2, height // 2
    if min(width, height) < 2 * MIN_SIDE_PX:
        raise InputError(f"images of {camera.width}×{camera.height} px are too small or narrow for odometry")
    finest = camera.resized(width, height)
    lenses = [
        (
            finest.fx / scale,
            finest.fy / scale,
            (finest.cx + 0.5) / scale - 0.5,
            (finest.cy + 0.5) / scale - 0.5,
        )
        for scale in (1, 2, 4, 8, 16)
        if min(width, height) // scale >= MIN_SIDE_PX
    ]
    seen = resample_depth(np.ones((height, width), np.float32), camera, width, height)
    unseen = [np.where(level < 1, np.nan, 0).astype(np.float32) for level in pyramid(seen, len(lenses))]
    return width, height, lenses, unseen
