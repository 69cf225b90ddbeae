"""What two views have in common, as a few numbers that mean the same for any kind of object."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from epivot.retrieval import colour, keypoints
from epivot.retrieval.describe import PATCH_SCALE, Description
from epivot.retrieval.foreground import unit


class Support(NamedTuple):
    """Each grows as the two views look more alike."""

    token: float
    texture: float
    early_patches: float
    late_patches: float
    matched_colours: float
    colours: float
    colours_at_one_exposure: float
    colours_balanced: float
    distinct_keypoints: float
    agreeing_keypoints: float


class Circumstances(NamedTuple):
    """These say how far each kind of support can be trusted."""

    background_colours: float  # when they are the same, so is the light
    fewest_keypoints: float
    most_keypoints: float
    contrast: float
    colourfulness: float


def evidence(a: Description, b: Description) -> NDArray[np.float32]:
    """`Support`, followed by `Circumstances`."""
    cosines = a.patches.astype(np.float32) @ b.patches.astype(np.float32).swapaxes(1, 2) / PATCH_SCALE**2
    early, late = (cosines.max(axis=2) @ a.weights + cosines.max(axis=1) @ b.weights) / 2

    # Look-alikes have the same parts in other colours. A change of light would change all parts alike.
    joint, weights = cosines.sum(axis=0), np.concatenate([a.weights, b.weights]) / 2
    from_a = a.patch_colours - b.patch_colours[joint.argmax(axis=1)]
    from_b = a.patch_colours[joint.argmax(axis=0)] - b.patch_colours
    unexplained = _spread(np.concatenate([from_a, from_b]), weights)[1:].sum()

    overlaps = np.sum(unit(a.histograms.astype(np.float32)) * unit(b.histograms.astype(np.float32)), axis=1)
    raw, exposed, balanced, background = -np.sqrt(1.001 - overlaps)

    rows_a, rows_b, ratios = keypoints.match(a.keypoint_descriptors, b.keypoint_descriptors)
    agreeing = keypoints.largest_agreement(a.keypoint_frames[rows_a], b.keypoint_frames[rows_b])
    support = Support(
        token=float(a.token @ b.token),
        texture=float(a.texture @ b.texture),
        early_patches=early,
        late_patches=late,
        matched_colours=-np.sqrt(unexplained),
        colours=raw,
        colours_at_one_exposure=exposed,
        colours_balanced=balanced,
        distinct_keypoints=np.log1p(np.sum(ratios < 0.75)),
        agreeing_keypoints=np.log1p(agreeing) ** 2,
    )
    fewest, most = np.log1p(sorted(len(view.keypoint_frames) for view in (a, b)))
    contrast, *variety = _spread(a.patch_colours, a.weights) + _spread(b.patch_colours, b.weights)
    return np.array(
        [*support, *Circumstances(background, fewest, most, contrast, np.sqrt(sum(variety)))], "f"
    )


def _spread(log_colours: NDArray, weights: NDArray) -> NDArray:
    """The mean distance from the mean, along each opponent axis."""
    return weights @ np.abs((log_colours - weights @ log_colours) @ colour.OPPONENTS)
