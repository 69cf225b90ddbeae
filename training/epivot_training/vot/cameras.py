"""Turns a rendered view into that of a grey or infrared camera, or of one that moves while it exposes."""

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot.camera import Camera
from epivot.sim import View

_BLUR_SAMPLES = 5


def grey(view: View) -> View:
    return view._replace(rgb=_as_rgb(cv2.cvtColor(view.rgb, cv2.COLOR_RGB2GRAY)))


class Infrared:
    """A depth camera's own image: dyes are pale, and its projector's dots move along with it."""

    def __init__(self, camera: Camera, rng: np.random.Generator) -> None:
        lit = rng.random((camera.height, camera.width)) < rng.uniform(0.02, 0.12)
        self._dots = cv2.GaussianBlur(lit.astype(np.float32), (0, 0), rng.uniform(0.4, 0.8))
        self._dots *= rng.uniform(0.4, 2.5) / np.percentile(self._dots, 99)
        self._disparity_px_m = float(camera.fx * rng.uniform(-0.06, 0.06))
        self._dyes, self._ambient = rng.dirichlet((4, 1, 1)).astype(np.float32), rng.uniform(0.3, 0.9)
        self._paleness, self._flood = rng.uniform(0.4, 0.9), rng.uniform(0, 0.4)

    def __call__(self, view: View) -> View:
        nearness = _nearness(view.depth_m)
        rows, columns = np.indices(nearness.shape, np.float32)
        source = columns + self._disparity_px_m * nearness, rows
        dots = cv2.remap(self._dots, *source, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)  # type: ignore[call-overload]
        albedo = (view.rgb @ self._dyes / 255) ** self._paleness
        light = self._ambient + (dots + self._flood) * np.minimum(1.5 * nearness, 1.2) ** 2
        return view._replace(rgb=_as_rgb(cv2.convertScaleAbs(albedo * light, alpha=255)))


class Shutter:
    """Rows are read one after another, each with motion blur. The view's pose is that of its middle row."""

    def __init__(self, camera: Camera, rng: np.random.Generator) -> None:
        self._camera, self._rng = camera, rng
        self._readout_s, self._exposure_s = rng.uniform(0.015, 0.033), rng.uniform(0.004, 0.033)

    def __call__(self, view: View) -> View:
        camera, nearness = self._camera, _nearness(view.depth_m)
        vx, vy, vz, wx, wy, wz = self._rng.normal(0, (0.4, 0.15, 0.5, 0.5, 1.0, 0.3)).tolist()  # a second
        rows, columns = np.indices(nearness.shape, np.float32)
        x, y = (columns - float(camera.cx)) / float(camera.fx), (rows - float(camera.cy)) / float(camera.fy)
        across = float(camera.fx) * (nearness * (x * vz - vx) + x * y * wx - (1 + x * x) * wy + y * wz)
        down = float(camera.fy) * (nearness * (y * vz - vy) + (1 + y * y) * wx - x * y * wy - x * wz)
        row_s = self._readout_s * (rows / camera.height - 0.5)

        def at(image: NDArray, late_s: float, interpolation: int) -> NDArray:
            source = columns - across * (row_s + late_s), rows - down * (row_s + late_s)
            return cv2.remap(image, *source, interpolation, borderMode=cv2.BORDER_REPLICATE)

        times_s = (self._exposure_s * np.linspace(-0.5, 0.5, _BLUR_SAMPLES)).tolist()
        rgb = np.mean([at(view.rgb, late_s, cv2.INTER_LINEAR) for late_s in times_s], 0, np.float32)
        depth_m, instance = (at(image, 0, cv2.INTER_NEAREST) for image in view[1:])
        return View(np.rint(rgb).astype(np.uint8), depth_m, instance)


def _nearness(depth_m: NDArray) -> NDArray:
    return (depth_m > 0) / np.maximum(depth_m, np.float32(0.2))


def _as_rgb(image: NDArray) -> NDArray:
    return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
