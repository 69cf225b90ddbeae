"""The noise of Habitat's PointNav task: a LoCoBot's motors, Gaussian colour and Redwood depth.

Both simulators use these, since habitat-sim's own image noise cannot be seeded.
"""

import math
from functools import cache

import cv2
import numpy as np
from numba import njit
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import ndtr, ndtri

from epivot.frame import Action
from epivot.geometry import Pose, planar_pose
from epivot.sim.scene import Image

STEP_M = 0.25
TURN_RAD = math.radians(30)
MIN_DEPTH_M, MAX_DEPTH_M = 0.1, 10.0

# Means and variances of (forward m, right m, yaw rad), as PyRobot measured them. The task halves the result.
_MOVE_NOISE = np.array([[0.017, 0.042, 0.031], [0.007, 0.023, 0.026]])
_TURN_NOISE = np.array([[0.001, 0.005, 0.043], [0.001, 0.004, 0.017]])
_COLOUR_SIGMA = 0.1 * 255
_DISPARITY_AT_1_M = 35.13  # in pixels; the sensor resolves eighths
_DISPARITY_SIGMA, _JITTER_SIGMA = 0.027778, 0.25
# Looking a Gaussian up by 16 random bits is several times faster than drawing it.
_GAUSSIAN = ndtri((np.arange(65536) + 0.5) / 65536).astype(np.float32)


def nominal_motion(action: Action) -> Pose:
    """`before_T_after` for a base with perfect motors."""
    return planar_pose(STEP_M * (action == Action.FORWARD), 0, TURN_RAD * _turn_sign(action))


def noisy_motion(action: Action, rng: Generator, scale: float = 1.0) -> Pose:
    if action == Action.STOP:
        return np.eye(4)
    mean, variance = _MOVE_NOISE if action == Action.FORWARD else _TURN_NOISE
    within_three_sigma = ndtri(rng.uniform(ndtr(-3), ndtr(3), 3))
    forward_m, right_m, yaw = scale / 2 * (mean + np.sqrt(variance) * within_three_sigma)
    return planar_pose(forward_m, -right_m, yaw * (_turn_sign(action) or 1)) @ nominal_motion(action)


def noisy_colour(rgb: Image, rng: Generator, scale: float = 1.0) -> Image:
    if not scale:
        return rgb
    noise = _GAUSSIAN.take(rng.integers(65536, size=rgb.shape, dtype=np.uint16))
    return np.asarray(cv2.addWeighted(rgb, 1, noise, scale * _COLOUR_SIGMA, 0, dtype=cv2.CV_8U), np.uint8)


def noisy_depth(
    depth_m: NDArray[np.float32], rng: Generator, scale: float = 1.0, distortion: NDArray | None = None
) -> NDArray[np.float32]:
    """What a structured-light sensor reads; 0 out of its range. With `scale` 0 only the range applies."""
    depth_m = np.where((depth_m >= MIN_DEPTH_M) & (depth_m < MAX_DEPTH_M), depth_m, np.float32(0))
    if not scale:
        return depth_m
    draws = rng.integers(65536, size=(*depth_m.shape, 3), dtype=np.uint16)
    return _redwood(
        depth_m, fitted_distortion() if distortion is None else distortion, draws, _GAUSSIAN, scale
    )


@cache
def fitted_distortion() -> NDArray[np.float32]:
    """A fit to habitat-sim's (80, 80, 5) table of true over measured depth, at 1, 3, 5, 7 and 9 m."""
    across = np.linspace(-1, 1, 80)
    terms = [
        [-0.0190, 0.0200, 0.0574, -0.0229, 0.0410],
        [0.0082, 0.0057, -0.0147, -0.0042, 0.0176],
        [0.0013, 0.0044, 0.1244, -0.0167, -0.2597],
    ]
    shape = np.polynomial.polynomial.polygrid2d(across, across, terms)
    # What the fit leaves out becomes a fixed ripple of the same size and grain.
    ripple = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(80, 80)), 1.8, mode="wrap")
    errors = np.multiply.outer(shape, (0.055, 0.475, 1.0, 1.484, 1.13))
    errors += np.multiply.outer(ripple / ripple.std(), (0.0022, 0.0046, 0.0076, 0.0107, 0.0196))
    table = np.zeros((80, 80, 5), np.float32)  # the sensor is blind in a border
    table[2:78, 1:76] = 1 + errors[2:78, 1:76]
    return table


def _turn_sign(action: Action) -> int:
    return (action == Action.LEFT) - (action == Action.RIGHT)


@njit(cache=True, fastmath=True, error_model="numpy", nogil=True)
def _redwood(
    depth_m: NDArray, distortion: NDArray, draws: NDArray, gaussian: NDArray, scale: float
) -> NDArray:
    height, width = depth_m.shape
    # The table has a cell for each 8×6 pixels of a 640×480 sensor.
    cell_row = (np.linspace(0, 479, height) + 0.5).astype(np.int64) // 6
    cell_column = (np.linspace(0, 639, width) + 0.5).astype(np.int64) // 8
    readings = np.zeros_like(depth_m)
    for row in range(height):
        for column in range(width):
            y = min(
                max(int(row + 0.5 + scale * _JITTER_SIGMA * gaussian[draws[row, column, 0]]), 0), height - 1
            )
            x = min(
                max(int(column + 0.5 + scale * _JITTER_SIGMA * gaussian[draws[row, column, 1]]), 0), width - 1
            )
            true_m = depth_m[y & ~1, x & ~1]
            slot = min(max((true_m - 1) / 2, 0.0), 4.0)
            nearer = min(int(slot), 3)
            i, j = cell_row[y], cell_column[x]
            factor = (nearer + 1 - slot) * distortion[i, j, nearer] + (slot - nearer) * distortion[
                i, j, nearer + 1
            ]
            if true_m > 0 and factor > 0:
                error = scale * _DISPARITY_SIGMA * gaussian[draws[row, column, 2]]
                eighths = np.rint(8 * (_DISPARITY_AT_1_M * factor / true_m + error))
                readings[row, column] = 8 * _DISPARITY_AT_1_M / eighths if eighths > 0 else 0
    return readings
