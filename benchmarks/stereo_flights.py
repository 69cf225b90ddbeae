"""Generated stereo: a pair of any lenses on a smooth flight through a scene of the built-in renderer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.interpolate import CubicSpline

from epivot.camera import Camera
from epivot.frame import Frame
from epivot.geometry import BODY_T_OPTICAL, Array, Pose, exp, make_pose, planar_pose
from epivot.sensors.stereo import StereoCamera
from epivot.sim import Renderer

_WIDEST = 2.2  # the tangent of half the view that is rendered: a fisheye's rim beyond it is black


@dataclass(frozen=True)
class Pair:
    left: Camera
    stereo: StereoCamera
    right_gain: float = 1.0
    noise: float = 2.0  # in grey levels

    def resized(self, width: int, height: int) -> "Pair":
        stereo = replace(self.stereo, camera=self.stereo.camera.resized(width, height))
        return replace(self, left=self.left.resized(width, height), stereo=stereo)


_ASKEW = exp([0.11, -0.001, 0.001, 0.014, -0.004, 0.002])
_BARREL, _FISHEYE = (-0.28, 0.074, 0.0002, 0.0, 0.0), (-0.007, 0.04, -0.04, 0.007)
PAIRS = {
    "rectified": Pair(
        Camera.from_fov(752, 480, 80),
        StereoCamera(Camera.from_fov(752, 480, 80), make_pose(np.eye(3), [0.11, 0, 0])),
    ),
    "unrectified": Pair(
        Camera(752, 480, 459, 457, 367, 248, _BARREL),
        StereoCamera(Camera(752, 480, 457, 456, 380, 255, _BARREL), _ASKEW),
        0.7,
    ),
    "fisheye": Pair(
        Camera(752, 480, 286, 286, 372, 244, _FISHEYE, True),
        StereoCamera(Camera(752, 480, 285, 285, 379, 236, _FISHEYE, True), _ASKEW),
        1.3,
    ),
}


class Lens:
    """Renders a larger pinhole image, and bends it."""

    def __init__(self, renderer: Renderer, camera: Camera) -> None:
        pixels = np.indices((camera.height, camera.width), float)[::-1].reshape(2, -1).T.copy()
        if camera.fisheye:
            rays = camera.rays(pixels)[:, :2]
        else:  # `rays` stops before it has converged in the corners
            lens, stop = np.array(camera.distortion or [0.0] * 4), (cv2.TERM_CRITERIA_COUNT, 40, 0.0)
            undistort: Any = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)
            rays = undistort(pixels[:, None], camera.matrix, lens, R=np.eye(3), P=np.eye(3), criteria=stop)[
                :, 0
            ]
        focal = 1.3 * camera.fx
        half = np.ceil(focal * np.minimum(np.abs(rays).max(0), _WIDEST)) + 1
        self._renderer = renderer
        self._view = Camera(2 * int(half[0]) + 1, 2 * int(half[1]) + 1, focal, focal, *half.tolist())
        self._map: Any = (focal * rays + half).T.reshape(2, camera.height, camera.width).astype(np.float32)

    def render(self, world_T_camera: Pose) -> tuple[NDArray, NDArray]:
        """Grey, and depth."""
        view = self._renderer.render(self._view, world_T_camera)
        grey = cv2.GaussianBlur(cv2.cvtColor(view.rgb, cv2.COLOR_RGB2GRAY).astype(np.float32), (0, 0), 0.8)
        return cv2.remap(grey, *self._map, cv2.INTER_LINEAR), cv2.remap(
            view.depth_m, *self._map, cv2.INTER_NEAREST
        )


def flight(route: Array, speed_m_s: float, rate_hz: float, seed: int) -> list[Pose]:
    """`world_T_camera` from rest along a route on the floor, swaying as a small drone does."""
    rng, route = np.random.default_rng(seed), ndimage.gaussian_filter1d(route, 3, axis=0, mode="nearest")
    along_m = np.r_[0, np.linalg.norm(np.diff(route, axis=0), axis=1).cumsum()]
    times_s = np.arange(0, along_m[-1] / speed_m_s + 1, 1 / rate_hz)
    passed_m = speed_m_s * (times_s - 1 + np.exp(-times_s))
    path = np.column_stack([np.interp(passed_m, along_m, axis) for axis in route.T])
    path = ndimage.gaussian_filter1d(path, 0.3 * rate_hz, axis=0, mode="nearest")
    steps = np.gradient(path, axis=0)
    yaws = ndimage.gaussian_filter1d(
        np.unwrap(np.arctan2(steps[:, 1], steps[:, 0])), 1.2 * rate_hz, mode="nearest"
    )
    knots_s = np.arange(0, times_s[-1] + 1.6, 0.8)
    sways = CubicSpline(knots_s, rng.normal(0, [0.03, 0.03, 0.1, 0.06, 0.06, 0.1], (len(knots_s), 6)))(
        times_s
    )
    return [
        exp([0, 0, z + 1.5, 0, 0, 0])
        @ planar_pose(x, y, yaw)
        @ exp(sway)
        @ exp([0, 0, 0, 0, 0.2, 0])
        @ BODY_T_OPTICAL
        for (x, y, z), yaw, sway in zip(path, yaws, sways, strict=True)
    ]


def film(renderer: Renderer, pair: Pair, poses: list[Pose], rate_hz: float, seed: int = 0) -> Iterator[Frame]:
    rng, lenses = (
        np.random.default_rng(seed),
        [Lens(renderer, one) for one in (pair.left, pair.stereo.camera)],
    )
    for number, pose in enumerate(poses):
        scenes = (
            lenses[0].render(pose)[0],
            pair.right_gain * lenses[1].render(pose @ pair.stereo.left_T_right)[0],
        )
        left, right = (
            (scene + pair.noise * rng.standard_normal(scene.shape, np.float32))
            .clip(0, 255)
            .round()
            .astype(np.uint8)
            for scene in scenes
        )
        stamp_ns = 10**9 + round(1e9 * number / rate_hz)
        yield Frame(stamp_ns, pair.left, np.dstack([left] * 3), right=right, stereo=pair.stereo)
