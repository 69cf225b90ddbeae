"""Lays one view over the other by their keypoints. Look-alikes share a print, but for one band or word."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot.retrieval import colour

SIDE_PX = 48
_FEWEST_MATCHES, _ENOUGH_FOR_PERSPECTIVE = 6, 12
_LOGS = colour.log_mean(np.linspace(0, 1, 256, dtype=np.float32)[None])  # of each byte
_NEIGHBOURS = np.ones((3, 3), np.uint8)


class Overlay(NamedTuple):
    """All zero where the views cannot be laid over each other."""

    found: float = 0.0
    detail: float = 0.0  # the correlation of their fine detail
    colours: float = 0.0  # how much better their colours correlate than their brightness
    no_patch_differs: float = 0.0  # falls with the colour of the patches that differ most


def thumbnail(rgb: NDArray[np.uint8], foreground: NDArray) -> NDArray[np.uint8]:
    """RGBA, where only the object is opaque."""
    side = round(len(foreground) ** 0.5)
    alpha = np.rint(255 * cv2.resize(foreground.reshape(side, side), (SIDE_PX, SIDE_PX))).astype(np.uint8)
    return np.dstack([cv2.resize(rgb, (SIDE_PX, SIDE_PX), interpolation=cv2.INTER_AREA), alpha])


def overlay(thumbnail_a: NDArray, thumbnail_b: NDArray, points_a: NDArray, points_b: NDArray) -> Overlay:
    """The matched points are in coordinates that span each image from 0 to 1."""
    if (b_from_a := _warp(SIDE_PX * points_a - 0.5, SIDE_PX * points_b - 0.5)) is None:
        return Overlay()
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    thumbnail_b = cv2.warpPerspective(thumbnail_b, b_from_a, (SIDE_PX, SIDE_PX), flags=flags)
    weights = (thumbnail_a[..., 3] / np.float32(255**2) * thumbnail_b[..., 3]).ravel() ** 2
    if weights.sum() < 20:
        return Overlay()
    weights /= weights.sum()

    # OpenCV's calls, because NumPy's broadcasting over three channels takes several times as long.
    a, b = (_without_the_light(image, weights) for image in (thumbnail_a, thumbnail_b))
    fine_a, fine_b = (cv2.subtract(image, cv2.blur(image, (5, 5))) for image in (a, b))
    products = a * b, a * a, b * b, fine_a * fine_b, fine_a * fine_a, fine_b * fine_b
    ab, aa, bb, *fine = ((weights @ image.reshape(-1, 3)).tolist() for image in products)
    # The overlay may be a pixel off, so a colour counts as foreign only if no neighbour in the other has it.
    foreign = np.maximum(np.maximum(_beyond_neighbours(a, b), _beyond_neighbours(b, a)), 0)
    patches = cv2.blur(foreign[..., 1] + foreign[..., 2], (3, 3)).ravel()
    brightness = max(ab[0] / math.sqrt(aa[0] * bb[0] + 1e-6), 0)
    return Overlay(
        found=1.0,
        detail=fine[0][0] / math.sqrt(fine[1][0] * fine[2][0] + 1e-9),
        colours=2 * sum(ab[1:]) / (sum(aa[1:]) + sum(bb[1:]) + 1e-3) - brightness,
        no_patch_differs=-math.log(20 * np.cbrt(weights @ (patches * patches * patches)) + 0.1),
    )


def _without_the_light(rgba: NDArray, weights: NDArray) -> NDArray:
    """Opponent colours, less their weighted mean."""
    logs = cv2.LUT(cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), _LOGS)
    mean = weights @ logs.reshape(-1, 3) @ colour.OPPONENTS
    return cv2.transform(logs, np.column_stack([colour.OPPONENTS.T, -mean]))


def _warp(points_a: NDArray, points_b: NDArray) -> NDArray | None:
    if len(points_a) < _FEWEST_MATCHES:
        return None
    if len(points_a) >= _ENOUGH_FOR_PERSPECTIVE:
        homography, _ = cv2.findHomography(points_a, points_b, cv2.USAC_FAST, 0.7, maxIters=100)
        if homography is not None:
            return homography
    affine, _ = cv2.estimateAffine2D(points_a, points_b, ransacReprojThreshold=1, maxIters=30)
    return None if affine is None or not np.isfinite(affine).all() else np.vstack([affine, [0, 0, 1]])


def _beyond_neighbours(image: NDArray, other: NDArray) -> NDArray:
    return np.maximum(cv2.erode(other, _NEIGHBOURS) - image, image - cv2.dilate(other, _NEIGHBOURS))
