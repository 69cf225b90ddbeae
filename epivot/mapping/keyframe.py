"""A frame as a map keeps it: small and undistorted, with depth at half the colour's size."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from epivot.camera import Camera, resample_colour, resample_depth
from epivot.frame import Frame, Sensors
from epivot.geometry import Array
from epivot.odometry.kernels import kernel
from epivot.sensors.stereo_depth import with_stereo_depth

MAX_PIXELS = 130_000
DEPTH_RANGE_M = 0.1, 20.0
_SAME_SURFACE = 0.1  # the largest relative difference of two readings that are averaged
_USUAL_DEPTH_M = 2.5


@dataclass(frozen=True, eq=False)
class Keyframe:
    frame: Frame
    twist: Array | None = None  # per second, in the camera's frame; it relates the two sensors' exposures

    @classmethod
    def of(cls, frame: Frame, twist: Array | None = None) -> "Keyframe":
        """A stereo pair becomes colour and depth. Its right side alone is not kept, and shows nothing."""
        frame = with_stereo_depth(frame)
        if frame.rgb is None and frame.depth_m is None:
            frame = replace(frame, depth_m=np.zeros((1, 1), np.float32))
        camera = stored_camera(frame.camera)
        size = camera.width, camera.height
        rgb = None if frame.rgb is None else resample_colour(frame.rgb, frame.camera, *size)
        depth_m = (
            None if frame.depth_m is None else _halved(resample_depth(frame.depth_m, frame.camera, *size))
        )
        return cls(
            replace(frame, camera=camera, rgb=rgb, depth_m=depth_m, action=None, right=None, stereo=None),
            twist,
        )

    def only(self, sensors: Sensors) -> "Keyframe | None":
        frame = self.frame.only(sensors)
        return Keyframe(frame, self.twist) if frame else None

    @cached_property
    def depth_camera(self) -> Camera:
        camera = self.frame.camera
        return camera.resized(camera.width // 2, camera.height // 2)

    @property
    def field_of_view(self) -> tuple[float, float, float, float]:
        """The image's left, top, right and bottom edges on the plane z = 1."""
        camera = self.frame.camera
        (left, top, _), (right, bottom, _) = camera.rays([(0, 0), (camera.width, camera.height)]).tolist()
        return left, top, right, bottom

    @cached_property
    def typical_depth_m(self) -> float:
        depth_m = np.zeros(0) if self.frame.depth_m is None else self.frame.depth_m[::4, ::4]
        return float(np.median(depth_m[depth_m > 0])) if depth_m.any() else _USUAL_DEPTH_M

    def points(self, depth_m: NDArray[np.float32]) -> NDArray[np.float32]:
        """(H, W, 3) in the camera's frame, of its depth image or a filtered copy."""
        camera = self.depth_camera
        x = (np.arange(camera.width, dtype=np.float32) - camera.cx) / camera.fx
        y = (np.arange(camera.height, dtype=np.float32) - camera.cy) / camera.fy
        return np.dstack([x * depth_m, y[:, None] * depth_m, depth_m])


def stored_camera(camera: Camera) -> Camera:
    """That of the keyframes of this camera's frames."""
    width, height = camera.width, camera.height
    while width * height > MAX_PIXELS:
        width, height = width // 2, height // 2
    return camera.resized(max(width // 4, 1) * 4, max(height // 4, 1) * 4).pinhole


@kernel
def _halved(depth_m: NDArray[np.float32]) -> NDArray[np.float32]:
    """Each 2×2 block's mean inverse depth over its nearest surface: a mean across an edge is in mid-air."""
    result = np.zeros((depth_m.shape[0] // 2, depth_m.shape[1] // 2), np.float32)
    for y in range(result.shape[0]):
        top, bottom = depth_m[2 * y], depth_m[2 * y + 1]
        for x in range(result.shape[1]):
            block = top[2 * x], top[2 * x + 1], bottom[2 * x], bottom[2 * x + 1]
            nearest, total, count = DEPTH_RANGE_M[1], 0.0, 0
            for z in block:
                if DEPTH_RANGE_M[0] < z < nearest:
                    nearest = z
            for z in block:
                if DEPTH_RANGE_M[0] < z < min(nearest * (1 + _SAME_SURFACE), DEPTH_RANGE_M[1]):
                    total, count = total + 1 / z, count + 1
            if count:
                result[y, x] = count / total
    return result
