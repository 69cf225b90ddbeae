"""Lays an enrolled view over the query, pixel by pixel: a homography from keypoints, then optical flow."""

from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot.retrieval import keypoints
from epivot.retrieval.describe import Description, View
from epivot.retrieval.foreground import object_box

SIDE_PX = 96
_FEWEST_MATCHES, _ENOUGH_FOR_PERSPECTIVE = 5, 10
_AGREEING = 0.7  # local correlation
_LEAST_AGREEING = 0.04  # the share of the object that must agree for an alignment to count
_NOISE = 30.0  # variance in grey levels, below which a window has no texture
_PIXELS = np.dstack(np.meshgrid(*[np.arange(SIDE_PX, dtype=np.float32)] * 2))


class Aligned(NamedTuple):
    images: NDArray[
        np.uint8
    ]  # (2, 4, SIDE_PX, SIDE_PX): the query and the view, as RGB and the object's mask
    agreeing: float  # the share of the query's object whose detail the view repeats


class Aligner:
    """Onto a square that the query's object fills."""

    def __init__(self, query: View) -> None:
        self._query, mask = query, query.description.thumbnail[..., 3]
        first, last = np.reshape(object_box(mask), (2, 2)) * query.description.size_px / len(mask)
        self._query_from_square = np.vstack(
            [np.column_stack([np.diag(last - first) / SIDE_PX, first]), [0, 0, 1]]
        )

    def align(self, view: View) -> Aligned | None:
        if (view_from_query := _homography(self._query.description, view.description)) is None:
            return None
        ours, theirs = self._square, self._warped(view, view_from_query)
        moved = _optical_flow(ours, theirs) + _PIXELS
        theirs = cv2.remap(
            theirs, moved[..., 0], moved[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
        a, b = _detail(ours), _detail(theirs)
        correlation = _smooth(a * b) / np.sqrt((_smooth(a * a) + _NOISE) * (_smooth(b * b) + _NOISE))
        agrees = ((correlation > _AGREEING) & (theirs[..., 3] > 40)).astype(np.uint8)
        agrees = np.asarray(cv2.morphologyEx(agrees, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)), np.uint8)
        agreeing = float(np.average(agrees, weights=np.square(ours[..., 3] + np.float32(1))))
        images = np.ascontiguousarray(np.stack([ours, theirs]).transpose(0, 3, 1, 2))
        return Aligned(images, agreeing) if agreeing >= _LEAST_AGREEING else None

    @cached_property
    def _square(self) -> NDArray:
        return self._warped(self._query, np.eye(3))

    def _warped(self, view: View, view_from_query: NDArray) -> NDArray:
        """RGBA, where the object is opaque."""
        warp, flags = view_from_query @ self._query_from_square, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        twice = cv2.warpPerspective(  # and halved, against aliasing
            view.rgb,
            warp @ np.diag([0.5, 0.5, 1]),
            (2 * SIDE_PX,) * 2,
            flags=flags,
            borderMode=cv2.BORDER_REPLICATE,
        )
        mask = cv2.convertScaleAbs(
            mask := view.description.thumbnail[..., 3], alpha=255 / max(int(mask.max()), 1)
        )
        to_mask = np.diag([*(len(mask) / view.description.size_px), 1])
        mask = cv2.warpPerspective(mask, to_mask @ warp, (SIDE_PX, SIDE_PX), flags=flags)
        return np.dstack([cv2.resize(twice, (SIDE_PX, SIDE_PX), interpolation=cv2.INTER_AREA), mask])


def _homography(query: Description, view: Description) -> NDArray | None:
    ours, theirs, _ = keypoints.match(query.keypoint_descriptors, view.keypoint_descriptors)
    frames = query.keypoint_frames[ours], view.keypoint_frames[theirs]
    if len(agreeing := keypoints.largest_agreement(*frames)) < _FEWEST_MATCHES:
        return None
    a, b = (one[agreeing, :2] for one in frames)
    error_px = 0.012 * float(view.size_px.mean())
    if len(a) >= _ENOUGH_FOR_PERSPECTIVE:
        homography, _ = cv2.findHomography(a, b, cv2.USAC_FAST, error_px, maxIters=200)
        if homography is not None:
            return homography
    affine, _ = cv2.estimateAffine2D(a, b, ransacReprojThreshold=error_px, maxIters=50)
    return None if affine is None or not np.isfinite(affine).all() else np.vstack([affine, [0, 0, 1]])


def _optical_flow(rgba: NDArray, other: NDArray) -> NDArray:
    """Smoothed over the object, so that it follows a bend or a corner and cannot hide a difference."""
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    flow.setFinestScale(1)
    flow.setVariationalRefinementIterations(0)
    # At one contrast everywhere, since the light differs.
    a, b = (
        cv2.convertScaleAbs(50 * one / np.sqrt(_smooth(one * one) + 100) + 128)
        for one in map(_detail, (rgba, other))
    )
    weights = np.square(rgba[..., 3:] / np.float32(255)) + np.float32(0.01)
    weighted = cv2.GaussianBlur(
        np.dstack([flow.calc(a, b, np.zeros_like(_PIXELS)) * weights, weights]), (0, 0), 3
    )
    return weighted[..., :2] / weighted[..., 2:]


def _detail(rgba: NDArray) -> NDArray:
    soft = cv2.GaussianBlur(cv2.cvtColor(rgba, cv2.COLOR_RGBA2GRAY).astype(np.float32), (3, 3), 0.8)
    return soft - _smooth(soft)


def _smooth(image: NDArray) -> NDArray:
    return cv2.blur(image, (7, 7))
