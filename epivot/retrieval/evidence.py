"""What two views have in common, as a few numbers that mean the same for any kind of object."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from epivot.retrieval import colour, keypoints
from epivot.retrieval.describe import PATCH_SCALE, Description
from epivot.retrieval.foreground import unit
from epivot.retrieval.overlay import overlay

Evidence = dict[str, NDArray]  # each feature, with a number for each view

# Each of these grows as two views look more alike.
SIMILARITY_FEATURES = (
    *("token", "texture", "early_patches", "late_patches", "matched_colours"),
    *("colours", "colours_at_one_exposure", "colours_balanced", "distinct_keypoints", "agreeing_keypoints"),
    *(
        "descriptor",
        "whitened_token",
        "whitened_shape",
        "hues",
        "hues_by_the_background",
        "hues_in_any_light",
    ),
    *("overlay_detail", "overlay_colours", "overlay_no_patch_differs"),
)
# These say how far each can be trusted: when the background is the same, it shows the light.
GATING_FEATURES = (
    *("background_colours", "fewest_keypoints", "most_keypoints", "contrast", "colourfulness"),
    *("background_texture", "background_shape", "background_brightness", "background_hues"),
    *("background_hues_in_any_light", "overlay_found"),
)
# What a reranker reads, by the version of the descriptions that it was trained on.
FEATURE_NAMES = {
    2: (SIMILARITY_FEATURES[:10], GATING_FEATURES[:5]),
    3: (SIMILARITY_FEATURES, GATING_FEATURES),
}
_VECTORS = ("token", "texture", "descriptor", "whitened_token", "whitened_shape")


def evidence(query: Description, views: Sequence[Description], cosines: NDArray) -> Evidence:
    """`cosines` are their `patch_cosines`."""
    found = {name: stacked(views, name) @ getattr(query, name) for name in _VECTORS}
    background_features = np.sum(stacked(views, "background_features") * query.background_features, axis=2)
    found["background_texture"], found["background_shape"] = background_features.T
    return (
        found | _of_patches(query, views, cosines) | _of_colours(query, views) | _of_keypoints(query, views)
    )


def columns(found: Evidence, version: int) -> NDArray[np.float32]:
    """(views, features): the similarity features, followed by the gating ones."""
    return np.stack([found[name] for names in FEATURE_NAMES[version] for name in names], axis=1).astype(
        np.float32
    )


def patch_cosines(query: Description, views: Sequence[Description]) -> NDArray[np.float32]:
    """(views, early or late, the query's patches, the view's)."""
    scaled = query.patches / np.float32(PATCH_SCALE**2)
    return np.stack([scaled @ view.patches.astype(np.float32).swapaxes(1, 2) for view in views])


def stacked(views: Sequence[Description], field: str) -> NDArray:
    return np.array([getattr(view, field) for view in views])


def _of_patches(query: Description, views: Sequence[Description], cosines: NDArray) -> Evidence:
    their_weights, their_colours = stacked(views, "weights"), stacked(views, "patch_colours")
    weights = np.hstack([np.broadcast_to(query.weights, their_weights.shape), their_weights]) / 2
    best = np.concatenate([cosines.max(axis=3), cosines.max(axis=2)], axis=2)
    early, late = (best @ weights[..., None])[..., 0].T

    # Look-alikes have the same parts in other colours. A change of light would change all parts alike.
    joint, rows = cosines.sum(axis=1), np.arange(len(views))[:, None]
    from_query = query.patch_colours - their_colours[rows, joint.argmax(axis=2)]
    from_views = query.patch_colours[joint.argmax(axis=1)] - their_colours
    unexplained = _spread(np.hstack([from_query, from_views]), weights)[:, 1:].sum(axis=1)
    variety = _spread(query.patch_colours, query.weights) + _spread(their_colours, their_weights)
    return {
        "early_patches": early,
        "late_patches": late,
        "matched_colours": -np.sqrt(unexplained),
        "contrast": variety[:, 0],
        "colourfulness": np.sqrt(variety[:, 1:].sum(axis=1)),
    }


def _of_colours(query: Description, views: Sequence[Description]) -> Evidence:
    ours, theirs = unit(query.histograms.astype(np.float32)), stacked(views, "histograms").astype(np.float32)
    overlaps = np.einsum("hb,vhb->hv", ours, theirs) / np.sqrt(np.einsum("vhb,vhb->hv", theirs, theirs))
    names = "colours", "colours_at_one_exposure", "colours_balanced", "background_colours"

    def same_hues(differences: NDArray) -> NDArray:
        return -np.log(np.abs(differences[..., 1:]).mean(axis=(1, 2)) + 0.01)

    on_object, behind = (query.quantiles - stacked(views, "quantiles")).swapaxes(0, 1)
    light_by_object, light_by_background = np.median([on_object, behind], axis=2, keepdims=True)
    return dict(zip(names, -np.sqrt(1.001 - overlaps), strict=True)) | {
        "hues": same_hues(on_object),
        "hues_by_the_background": same_hues(on_object - light_by_background),
        "hues_in_any_light": same_hues(on_object - light_by_object),
        "background_brightness": -np.log(np.abs(behind[..., 0]).mean(axis=1) + 0.02),
        "background_hues": same_hues(behind),
        "background_hues_in_any_light": same_hues(behind - light_by_background),
    }


def _of_keypoints(query: Description, views: Sequence[Description]) -> Evidence:
    descriptors, rows = query.keypoint_descriptors.astype(np.float32), []
    for view in views:
        ours, theirs, ratios = keypoints.match(descriptors, view.keypoint_descriptors)
        frames = query.keypoint_frames[ours], view.keypoint_frames[theirs]
        agreeing = keypoints.largest_agreement(*frames)
        points = [(at[agreeing, :2] + 0.5) / of.size_px for at, of in zip(frames, (query, view), strict=True)]
        counts = sorted([len(query.keypoint_frames), len(view.keypoint_frames)])
        rows.append(
            [
                np.sum(ratios < 0.75),
                len(agreeing),
                *counts,
                *overlay(query.thumbnail, view.thumbnail, *points),
            ]
        )
    distinct, agreed, fewest, most, found, detail, colours, no_patch_differs = np.array(rows).T
    return {
        "distinct_keypoints": np.log1p(distinct),
        "agreeing_keypoints": np.log1p(agreed) ** 2,
        "fewest_keypoints": np.log1p(fewest),
        "most_keypoints": np.log1p(most),
        "overlay_found": found,
        "overlay_detail": detail,
        "overlay_colours": colours,
        "overlay_no_patch_differs": no_patch_differs,
    }


def _spread(log_colours: NDArray, weights: NDArray) -> NDArray:
    """The mean distance from the mean, along each opponent axis."""
    weights = weights[..., None, :]
    return (weights @ np.abs((log_colours - weights @ log_colours) @ colour.OPPONENTS))[..., 0, :]
