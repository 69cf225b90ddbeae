"""Intrinsics and lens distortion. Pixel centres lie at whole coordinates, as in ROS and OpenCV."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from epivot.errors import InputError
from epivot.geometry import Array

MAX_SIDE_PX = 8192
# As ROS, Kalibr, EuRoC and Intel's SDK name them. RealSense's ROS driver calls all its kinds plumb_bob too.
_FISHEYE_MODELS = ("equidistant", "fisheye", "equi", "kannala_brandt4")
_RADIAL_MODELS = (
    *("plumb_bob", "rational_polynomial", "radtan", "radial_tangential"),
    *("brown_conrady", "modified_brown_conrady", "inverse_brown_conrady"),
)


@dataclass(frozen=True)
class Camera:
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()  # in OpenCV's order; empty for a pinhole
    fisheye: bool = False

    def __post_init__(self) -> None:
        if not (0 < self.width <= MAX_SIDE_PX and 0 < self.height <= MAX_SIDE_PX):
            raise InputError(
                f"camera size {self.width}×{self.height} is outside 1 to {MAX_SIDE_PX} px a side"
            )
        numbers = (self.fx, self.fy, self.cx, self.cy, *self.distortion)
        if not (all(map(math.isfinite, numbers)) and self.fx > 0 and self.fy > 0):
            raise InputError(f"the camera is not calibrated: focal length {self.fx:g}, {self.fy:g}")
        if len(self.distortion) not in ((4,) if self.fisheye else (0, 4, 5, 8, 12, 14)):
            raise InputError(f"{len(self.distortion)} distortion coefficients do not fit the lens model")

    @classmethod
    def from_fov(cls, width: int, height: int, horizontal_fov_deg: float) -> "Camera":
        focal = width / 2 / math.tan(math.radians(horizontal_fov_deg) / 2)
        return cls(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)

    @classmethod
    def from_calibration(
        cls, width: int, height: int, matrix: ArrayLike, model: str, coefficients: Sequence[float]
    ) -> "Camera":
        """From the fields of a `CameraInfo`: size, K, distortion model and D."""
        k = np.asarray(matrix, float).reshape(3, 3)
        if k[2, :2].any() and not k[:2, 2].any():  # MATLAB and Open3D store it by columns
            k = k.T
        if k[0, 0] and (
            k[1, 0] or k[2, :2].any() or k[2, 2] not in (0, 1) or abs(k[0, 1]) > 0.01 * abs(k[0, 0])
        ):
            raise InputError(f"K must be [fx, 0, cx, 0, fy, cy, 0, 0, 1], not {k.ravel().tolist()}")
        (fx, _, cx), (_, fy, cy), _ = k.tolist()
        distortion, name = tuple(map(float, coefficients)), re.sub("[ -]", "_", model.lower())
        if name in _FISHEYE_MODELS:
            if any(distortion[4:]):  # Orbbec keeps the places of p1 and p2
                distortion = distortion[:2] + distortion[4:]
            return cls(int(width), int(height), fx, fy, cx, cy, distortion[:4], fisheye=True)
        if any(distortion) and name not in _RADIAL_MODELS:
            known = ", ".join(_RADIAL_MODELS[:3] + _FISHEYE_MODELS[:2])
            raise InputError(f"unknown distortion model {model!r}; known: {known}")
        distortion += (0.0,) * (len(distortion) == 4)  # so that one lens has one form
        return cls(int(width), int(height), fx, fy, cx, cy, distortion if any(distortion) else ())

    @classmethod
    def from_yaml(cls, path: Path) -> "Camera":
        """From a calibration file that states its image size."""
        from epivot.calibration import Calibration  # it builds on this module

        calibration = Calibration.read(Path(path))
        if not calibration.width:
            raise InputError(f"{path} has no 'image_width' and 'image_height'")
        return calibration.camera()

    @property
    def matrix(self) -> Array:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], float)

    @property
    def pinhole(self) -> "Camera":
        return replace(self, distortion=(), fisheye=False)

    def resized(self, width: int, height: int) -> "Camera":
        """The same view at another resolution."""
        sx, sy = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * sx - 0.5, (self.cy + 0.5) * sy - 0.5
        return replace(self, width=width, height=height, fx=self.fx * sx, fy=self.fy * sy, cx=cx, cy=cy)

    def project(self, points: ArrayLike) -> Array:
        """(N, 3) points ahead of the camera → (N, 2) pixels."""
        project = cv2.fisheye.projectPoints if self.fisheye else cv2.projectPoints
        ahead, still = np.asarray(points, float).reshape(-1, 1, 3), np.zeros(3)
        return np.asarray(project(ahead, still, still, self.matrix, self._lens)[0], float).reshape(-1, 2)

    def rays(self, pixels: ArrayLike) -> Array:
        """(N, 2) pixels → (N, 3) directions with z = 1, so that a ray times its depth is the point."""
        rays = np.ones((np.size(pixels) // 2, 3))
        pixels = np.asarray(pixels, float).reshape(-1, 2)
        rays[:, :2] = (pixels - (self.cx, self.cy)) / (self.fx, self.fy)
        if self.fisheye:
            rays[:, :2] = cv2.fisheye.undistortPoints(pixels[:, None], self.matrix, self._lens)[:, 0]
        elif self.distortion:
            rays[:, :2] = cv2.undistortPoints(pixels[:, None], self.matrix, self._lens)[:, 0]
        return rays

    @property
    def _lens(self) -> Array:
        return np.array(self.distortion or (0.0,) * 4)


def resample_colour(image: NDArray, camera: Camera, width: int, height: int) -> NDArray:
    """A colour or grey image as `camera.resized(width, height).pinhole` would see it, without aliasing."""
    # Halving is OpenCV's fast case of area averaging; other ratios are several times slower.
    rows, columns = image.shape[:2]
    while columns >= 2 * width and rows >= 2 * height and columns % 2 == rows % 2 == 0:
        rows, columns = rows // 2, columns // 2
        image = cv2.resize(image, (columns, rows), interpolation=cv2.INTER_AREA)
    image = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    if not camera.distortion:
        return image
    source = _source_pixels(camera, (width, height), (width, height))
    return cv2.remap(image, *source, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def resample_depth(depth_m: NDArray, camera: Camera, width: int, height: int) -> NDArray:
    """The same for depth of any size. It takes the nearest reading: a mean would invent points at edges."""
    return cv2.remap(
        depth_m, *_source_pixels(camera, depth_m.shape[::-1], (width, height)), cv2.INTER_NEAREST
    )


@lru_cache(maxsize=16)
def _source_pixels(
    camera: Camera, size: tuple[int, int], new_size: tuple[int, int]
) -> tuple[NDArray, NDArray]:
    """Where each pixel of an undistorted image of `new_size` lies in the camera's image of `size`."""
    make_map = cv2.fisheye.initUndistortRectifyMap if camera.fisheye else cv2.initUndistortRectifyMap
    source, target = camera.resized(*size).matrix, camera.resized(*new_size).matrix
    return make_map(source, camera._lens, np.eye(3), target, new_size, cv2.CV_32FC1)
