"""Guesses the depth where a keyframe has none, so that every edge of its colour image can be a sample."""

import cv2
import numpy as np

from epivot.odometry import tuning
from epivot.odometry.frontend.direct.samples import WIDE_HOLE_SIGMA
from epivot.odometry.frontend.filters import pyramid
from epivot.odometry.frontend.grid import Flags, resized
from epivot.odometry.kernels import Image

_LEVELS = 7


def with_outlines(inverse_depth: Image) -> Image:
    """Near surfaces grown a little: an edge in the colour image belongs to the nearer of two that meet."""
    known = np.fmax(inverse_depth, np.float32(0))
    nearest = cv2.dilate(known, np.ones((5, 5), np.uint8))
    return np.where(nearest > (1 + tuning.KNOWN_DEPTH_SIGMA) * known, nearest, inverse_depth)


def filled(inverse_depth: Image, of_sensor: bool) -> tuple[Image, Image]:
    """Inverse depth everywhere, and its relative sigma, which grows with the distance from a reading.

    `of_sensor` is whether it is from a depth camera, whose range has a limit.
    """
    height, width = inverse_depth.shape
    # Every level must cover the whole image, so the sides are padded to whole pixels of the coarsest.
    padding = [(0, -side % 2 ** (_LEVELS - 1)) for side in (height, width)]
    levels = pyramid(np.pad(inverse_depth, padding, constant_values=np.nan), _LEVELS)
    dense = np.full((1, 1), 1 / tuning.USUAL_DEPTH_M, np.float32)
    sigma = np.ones((1, 1), np.float32)
    for level, image in reversed(list(enumerate(levels))):
        hole, here = np.isnan(image), max(tuning.CALIBRATION_SIGMA, tuning.KNOWN_DEPTH_SIGMA * level)
        dense = np.where(hole, cv2.resize(dense, image.shape[::-1]), image)
        sigma = np.where(hole, cv2.resize(sigma, image.shape[::-1]), np.float32(here))
    dense, sigma, small = (
        dense[:height, :width],
        sigma[:height, :width],
        levels[2][: height // 4, : width // 4],
    )
    if of_sensor and not np.isnan(small).all():
        beyond, farthest = _out_of_range(small)
        beyond = resized(beyond, dense.shape) & (sigma > WIDE_HOLE_SIGMA)
        dense[beyond], sigma[beyond] = farthest / (1 + tuning.GUESSED_SCALE_SIGMA), tuning.GUESSED_SCALE_SIGMA
    return dense, sigma


def _out_of_range(inverse_depth: Image) -> tuple[Flags, float]:
    """The holes that begin where the readings are farthest, and the inverse depth of those readings."""
    holes = np.isnan(inverse_depth)
    farthest = float(np.percentile(inverse_depth[~holes], 1))
    at_limit = inverse_depth < farthest * (1 + tuning.KNOWN_DEPTH_SIGMA)
    beside = cv2.dilate(at_limit.view(np.uint8), np.ones((3, 3), np.uint8)) > 0
    labels = np.asarray(cv2.connectedComponents(holes.view(np.uint8))[1], np.int32)
    lengths = np.bincount(labels[beside & holes], minlength=labels.max() + 1)
    return (lengths > tuning.FEW_SAMPLES)[labels], farthest
