"""Depth from one camera, as another camera beside it would have measured it."""

from functools import lru_cache

import cv2
import numba
import numpy as np
from numpy.typing import NDArray

from epivot.camera import Camera
from epivot.geometry import Array, Pose

_DENSITY = 0.9  # of the depth camera's, so that slanted surfaces leave no gaps between their points
_MAX_TANGENT = 3.0  # a pinhole cannot hold the rim of a fisheye


def register_depth(
    depth_m: NDArray[np.float32], depth_camera: Camera, colour_camera: Camera, colour_T_depth: Pose
) -> NDArray[np.float32]:
    """The colour camera's whole view, lens included, at about the depth camera's resolution."""
    canvas, lens_map = _canvas(depth_camera, colour_camera)
    registered = np.zeros((canvas.height, canvas.width), np.float32)
    projection = np.ascontiguousarray(canvas.matrix @ colour_T_depth[:3])
    _draw_nearest(np.ascontiguousarray(depth_m), _rays(depth_camera), projection, registered)
    if lens_map is None:
        return registered
    return np.asarray(cv2.remap(registered, lens_map, None, cv2.INTER_NEAREST), np.float32)  # type: ignore[call-overload]


@lru_cache(maxsize=4)
def _rays(camera: Camera) -> NDArray[np.float32]:
    """(H, W, 2): x / z and y / z of each pixel."""
    pixels = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), axis=-1)
    return np.ascontiguousarray(camera.rays(pixels)[:, :2].reshape(pixels.shape), np.float32)


@lru_cache(maxsize=4)
def _canvas(depth_camera: Camera, colour_camera: Camera) -> tuple[Camera, NDArray[np.float32] | None]:
    """A pinhole to draw on and, if the colour lens distorts, where each of its pixels lies on that."""
    scale = min(1.0, _DENSITY * depth_camera.fx / colour_camera.fx)
    width, height = (max(1, round(side * scale)) for side in (colour_camera.width, colour_camera.height))
    output = colour_camera.resized(width, height)
    if not output.distortion:
        return output, None
    rays, focal = _rays(output), np.array([output.fx, output.fy])
    extent = np.clip(rays, -_MAX_TANGENT, _MAX_TANGENT).reshape(-1, 2) * focal
    centre = -np.floor(extent.min(axis=0))
    width, height = np.ceil(extent.max(axis=0) + centre + 1).astype(int).tolist()
    return Camera(width, height, output.fx, output.fy, *centre), (rays * focal + centre).astype(np.float32)


@numba.njit(
    "void(float32[:, ::1], float32[:, :, ::1], float64[:, ::1], float32[:, ::1])", cache=True, nogil=True
)
def _draw_nearest(depth_m: NDArray, rays: NDArray, projection: Array, canvas: NDArray) -> None:
    (a, b, c, d), (e, f, g, h), (i, j, k, m) = projection[0], projection[1], projection[2]
    for row in range(depth_m.shape[0]):
        for column in range(depth_m.shape[1]):
            z = depth_m[row, column]
            x, y = rays[row, column, 0] * z, rays[row, column, 1] * z
            ahead = i * x + j * y + k * z + m
            if z > 0 and ahead > 0:
                u, v = (a * x + b * y + c * z + d) / ahead + 0.5, (e * x + f * y + g * z + h) / ahead + 0.5
                if 0 <= u < canvas.shape[1] and 0 <= v < canvas.shape[0]:
                    drawn = canvas[int(v), int(u)]
                    if drawn == 0 or ahead < drawn:
                        canvas[int(v), int(u)] = ahead
