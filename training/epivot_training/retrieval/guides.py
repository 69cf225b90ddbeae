"""The fundamental matrix of two views, from their cameras or, without those, from their matches.

It relates coordinates that span each image from −1 to 1: `point_bᵀ b_F_a point_a = 0`.
"""

import cv2
import numpy as np

from epivot.geometry import Array, skew
from epivot.retrieval import keypoints
from epivot.retrieval.describe import Description

_MIN_INLIERS = 15  # any seven matches fit, and a few more do by chance


def from_projections(a: Array, b: Array) -> Array | None:
    """None for two views from one place, which have no epipolar lines."""
    a, b = a / np.linalg.norm(a), b / np.linalg.norm(b)
    epipole = b @ np.linalg.svd(a)[2][-1]
    if np.linalg.norm(epipole) < 1e-6:
        return None
    b_F_a = skew(epipole) @ b @ np.linalg.pinv(a)
    return b_F_a / np.linalg.norm(b_F_a)


def from_matches(
    a: Description, b: Description, size_a: tuple[int, int], size_b: tuple[int, int]
) -> Array | None:
    """SIFT and MAGSAC++, for images of the given widths and heights. None where too few matches agree."""
    rows_a, rows_b, _ = keypoints.match(a.keypoint_descriptors, b.keypoint_descriptors)
    if len(rows_a) < _MIN_INLIERS:
        return None
    points_a = (2 * a.keypoint_frames[rows_a, :2] + 1) / size_a - 1
    points_b = (2 * b.keypoint_frames[rows_b, :2] + 1) / size_b - 1
    try:
        b_F_a, inliers = cv2.findFundamentalMat(points_a, points_b, cv2.USAC_MAGSAC, 0.01, 0.999, 500)
    except cv2.error:  # some degenerate sets of points trip an assertion
        return None
    if b_F_a is None or np.count_nonzero(inliers) < max(_MIN_INLIERS, len(rows_a) / 2):
        return None
    return b_F_a / np.linalg.norm(b_F_a)
