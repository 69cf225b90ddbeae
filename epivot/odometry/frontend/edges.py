"""Upright edges tell a ground robot which way is up, and level ones which way it faces."""

import cv2
import numpy as np

from epivot.camera import resample_colour
from epivot.frame import Frame
from epivot.geometry import Array, Pose, exp
from epivot.odometry import tuning


class Edges:
    def __init__(self) -> None:
        self._finder = cv2.createLineSegmentDetector(scale=1.0)
        # Normal equations of the roll and pitch that the camera's mount is off by.
        self._information, self._pull = np.eye(2) / (2 * tuning.MOUNT_SIGMA_RAD) ** 2, np.zeros(2)

    def headings(self, frame: Frame, base_T_camera: Pose) -> tuple[Array, Array]:
        """The base's heading from each edge, supposing that it is level, and the sigma of that."""
        rays, error_rad = self._find(frame)
        first, second = rays @ base_T_camera[:3, :3].T
        slant_error_rad = 2**0.5 * error_rad / np.linalg.norm(first - second, axis=1)
        tilt_rad, tilt_error_rad = self._tilt(_unit(np.cross(first, second)), slant_error_rad)
        first, second = rays @ (exp([0, 0, 0, *tilt_rad, 0]) @ base_T_camera)[:3, :3].T
        # An edge lies in the plane through the camera and its ends. If level, it is square to this normal.
        normal = np.cross(first, second)
        across = _unit(normal)
        # How the normal swings about the vertical as either end moves across the edge.
        swings = np.cross(normal, [np.cross(across, second), np.cross(first, across)])[..., 2]
        swings /= np.square(normal[:, :2]).sum(1) + 1e-12
        sigma_rad = np.hypot(np.hypot(*swings) * error_rad, swings.sum(0) * tilt_error_rad)
        leaning = np.abs(across[:, 2])  # 0 for an upright edge, 1 for one on the horizon
        usable = (
            (leaning > tuning.VAGUEST_EDGE_RAD + 3 * slant_error_rad)
            & (leaning < 1 - 1e-4)
            & (sigma_rad < tuning.VAGUEST_EDGE_RAD)
        )
        return -np.arctan2(normal[usable, 1], normal[usable, 0]), sigma_rad[usable]

    def _find(self, frame: Frame) -> tuple[Array, Array]:
        """The rays to the edges' ends, (2, N, 3), and their error."""
        assert frame.rgb is not None
        camera = frame.camera.resized(
            tuning.EDGE_IMAGE_PX, round(tuning.EDGE_IMAGE_PX * frame.camera.height / frame.camera.width)
        )
        grey = cv2.transform(frame.rgb, np.full((1, 3), 1 / 3))  # by luminance, yellow on grey would not show
        grey = resample_colour(grey, frame.camera, camera.width, camera.height)
        found = self._finder.detect(cv2.GaussianBlur(grey, (0, 0), 0.5**0.5))[0]
        ends_px = np.reshape([] if found is None else found, (-1, 2, 2)).swapaxes(0, 1)
        error_px = (
            tuning.EDGE_SIGMA_PX / 8
            + tuning.EDGE_SIGMA_PX / np.linalg.norm(ends_px[0] - ends_px[1], axis=1) ** 0.5
        )
        return camera.pinhole.rays(ends_px).reshape(2, -1, 3), error_px / camera.fx

    def _tilt(self, across: Array, slant_error_rad: Array) -> tuple[Array, float]:
        """Learn from the edges that are nearly upright. One degree of tilt would cost two of heading."""
        rows, covariance = across[:, [1, 0]] * (1, -1), np.linalg.inv(self._information)
        leaning = across[:, 2] + rows @ covariance @ self._pull
        variance = slant_error_rad**2 + tuning.SMALLEST_SIGMA**2
        surprise = leaning**2 / (variance + np.einsum("ni,ij,nj->n", rows, covariance, rows))
        weighted = rows.T / variance / (1 + surprise / 4) ** 2
        self._information, self._pull = (
            self._information + weighted @ rows,
            self._pull - weighted @ across[:, 2],
        )
        covariance = np.linalg.inv(self._information)
        return covariance @ self._pull, float(np.sqrt(np.trace(covariance) + tuning.SMALLEST_SIGMA**2))


def _unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
