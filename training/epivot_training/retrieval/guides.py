"""The fundamental matrix of two views, from their cameras or, without those, from their matches.

It relates coordinates that span each image from −1 to 1: `point_bᵀ b_F_a point_a = 0`.
"""

import cv2
import numpy as np

from epivot.geometry import Array, skew
from epivot.retrieval import keypoints
from epivot.retrieval.describe import Description

_MIN_INLIERS = 15  # any seven matches fit, and a few more do by chance
_ERROR = 0.02  # half the step of LoFTR's grid


def between(
    a: Description, b: Description, projection_a: Array | None, projection_b: Array | None
) -> Array | None:
    """From the cameras or, if one is unknown, from SIFT's matches."""
    if projection_a is None or projection_b is None:
        return from_matches(*sift_matches(a, b))
    return from_projections(projection_a, projection_b)


def from_projections(a: Array, b: Array) -> Array | None:
    """None for two views from one place, which have no epipolar lines."""
    a, b = a / np.linalg.norm(a), b / np.linalg.norm(b)
    epipole = b @ np.linalg.svd(a)[2][-1]
    if np.linalg.norm(epipole) < 1e-6:
        return None
    b_F_a = skew(epipole) @ b @ np.linalg.pinv(a)
    return b_F_a / np.linalg.norm(b_F_a)


def sift_matches(a: Description, b: Description) -> tuple[Array, Array]:
    rows_a, rows_b, _ = keypoints.match(a.keypoint_descriptors, b.keypoint_descriptors)
    return (
        (2 * a.keypoint_frames[rows_a, :2] + 1) / a.size_px - 1,
        (2 * b.keypoint_frames[rows_b, :2] + 1) / b.size_px - 1,
    )


def from_matches(points_a: Array, points_b: Array) -> Array | None:
    """By MAGSAC++. None where too few matches agree."""
    if len(points_a) < _MIN_INLIERS:
        return None
    try:
        b_F_a, inliers = cv2.findFundamentalMat(points_a, points_b, cv2.USAC_MAGSAC, _ERROR, 0.999, 500)
    except cv2.error:  # some degenerate sets of points trip an assertion
        return None
    if b_F_a is None or np.count_nonzero(inliers) < max(_MIN_INLIERS, len(points_a) / 2):
        return None
    return b_F_a / np.linalg.norm(b_F_a)
