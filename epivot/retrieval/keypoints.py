"""Fine print, which is too small for the backbone's patches."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

_SIDE_PX = 256
_MOST = 200


def detect(rgb: NDArray[np.uint8], foreground: NDArray) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    """SIFT on the object: (N, 4) rows of x, y, size and angle in radians, and (N, 128) RootSIFT."""
    scale = min(_SIDE_PX / math.sqrt(rgb.shape[0] * rgb.shape[1]), 1.0)
    grey = cv2.resize(
        cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA
    )
    side = math.isqrt(len(foreground))
    mask = (cv2.resize(foreground.reshape(side, side), grey.shape[::-1]) >= 0.3 * foreground.max()).astype(
        np.uint8
    )
    x, y, width, height = cv2.boundingRect(mask)
    left, top = max(x - 8, 0), max(y - 8, 0)
    window = np.s_[top : y + height + 8, left : x + width + 8]
    found, descriptors = cv2.SIFT.create(contrastThreshold=0.03).detectAndCompute(grey[window], mask[window])
    if not found:
        return np.empty((0, 4), np.float32), np.empty((0, 128), np.uint8)
    strongest = np.argsort([-point.response for point in found])[:_MOST]
    frames = np.array([(*point.pt, point.size, math.radians(point.angle)) for point in found], np.float32)
    frames[:, :2] = (frames[:, :2] + (left + 0.5, top + 0.5)) / scale - 0.5
    frames[:, 2] /= scale
    roots = np.sqrt(descriptors / (descriptors.sum(axis=1, keepdims=True) + 1e-6))
    return frames[strongest], np.minimum(np.rint(512 * roots[strongest]), 255).astype(np.uint8)


def match(descriptors_a: NDArray, descriptors_b: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Mutual nearest neighbours that stand out: their rows in a and in b, and Lowe's ratio."""
    if min(len(descriptors_a), len(descriptors_b)) < 2:
        return np.empty(0, int), np.empty(0, int), np.empty(0)
    cosines = descriptors_a.astype(np.float32, copy=False) @ descriptors_b.astype(np.float32).T
    rows, nearest = np.arange(len(cosines)), cosines.argmax(axis=1)
    best = cosines[rows, nearest]
    mutual = best == cosines.max(axis=0)[nearest]
    cosines[rows, nearest] = 0
    ratios = np.sqrt(
        np.maximum(1.005 - best / 512**2, 0) / np.maximum(1.005 - cosines.max(axis=1) / 512**2, 1e-6)
    )
    kept = mutual & (ratios < 0.92)
    return rows[kept], nearest[kept], ratios[kept]


def largest_agreement(frames_a: NDArray, frames_b: NDArray) -> NDArray[np.intp]:
    """Each match proposes a turn, zoom and shift; these are the others that agree with the best."""
    if not len(frames_a):
        return np.empty(0, np.intp)
    at_a, at_b = (frames[:, 0] + 1j * frames[:, 1] for frames in (frames_a, frames_b))
    twist = frames_b[:, 2] / frames_a[:, 2] * np.exp(1j * (frames_b[:, 3] - frames_a[:, 3]))
    expected = twist[:, None] * (at_a - at_a[:, None])
    in_place = np.abs(at_b - at_b[:, None] - expected) < 2 + 0.35 * np.abs(expected)
    alike = np.abs(twist / twist[:, None] - 1) < 0.5
    agree = in_place & alike & (np.abs(expected) > 2)
    return np.flatnonzero(agree[agree.sum(axis=1).argmax()])
