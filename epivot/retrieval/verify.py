"""Is it that very object? The query is held against all its views, and against how much those vary."""

import functools
import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, huber

from epivot.engines import Engine
from epivot.errors import ModelError
from epivot.retrieval.alignment import Aligner
from epivot.retrieval.describe import Description, View
from epivot.retrieval.rerank import Reranker
from epivot.retrieval.rivals import Standing

MOST_VIEWS = 5  # of one object that a query is compared with
_ALIGNED_VIEWS = 3
_HOPELESS = -4.0  # a view with a lower logit is not worth aligning
_SIZE_TOLERANCE, _SIZE_DEVIATION = 0.3, 0.15  # on a logarithmic scale
_SIZE_HUBER = 3.5  # deviations; a larger misfit may come from occlusion or bad depth, and counts linearly

Pair: TypeAlias = dict[str, float]  # from `Reranker.compare`


class Overlap(NamedTuple):
    """Of the query with one view that could be aligned with it."""

    agreeing: float  # the share of the query's object whose detail the view repeats
    changes: NDArray[np.float32]  # the change detector's map of logits


class Comparison(NamedTuple):
    """Of a query with one enrolled object."""

    pairs: Sequence[Pair]  # with each of its views
    own_pairs: Sequence[Sequence[Pair]]  # of each of those views with the others
    overlaps: Sequence[Overlap]


class Verifier:
    """A change detector, and a logistic regression on `features`."""

    def __init__(self, reranker: Reranker, engine: Engine) -> None:
        self.engine, self._weights = engine, engine.model.settings.get("weights", {})
        self._with_later = functools.lru_cache(256)(lambda first, *later: reranker.compare(first, later))

    def compare(self, query: View, views: Sequence[View], pairs: Sequence[Pair]) -> Comparison:
        """`pairs` are those of the query with the `views`, which all show one object."""
        aligner, order = Aligner(query), np.argsort([-pair["logit"] for pair in pairs])[:_ALIGNED_VIEWS]
        aligned = (aligner.align(views[row]) for row in order if pairs[row]["logit"] > _HOPELESS)
        overlaps = [
            Overlap(one.agreeing, self.engine.run({"images": one.images})["changes"])
            for one in aligned
            if one
        ]
        return Comparison(pairs, self._own_pairs([view.description for view in views]), overlaps)

    def logit(self, comparison: Comparison, standing: Standing) -> float:
        """The log odds that the query shows this object, and not one that was never enrolled."""
        found = features(comparison, standing)
        if not self._weights or self._weights.keys() - found.keys():
            raise ModelError(
                f"{self.engine.model.path} is not a verifier for this version of epivot: train it again"
            )
        return math.fsum(weight * found[name] for name, weight in self._weights.items())

    def _own_pairs(self, views: Sequence[Description]) -> list[list[Pair]]:
        later = [self._with_later(*views[row:]) for row in range(len(views))]
        return [
            [later[other][row - other - 1] for other in range(row)] + later[row] for row in range(len(views))
        ]


def features(comparison: Comparison, standing: Standing) -> dict[str, float]:
    pairs, own_pairs, overlaps = comparison
    logits, own_share = [pair["logit"] for pair in pairs], (len(pairs) - 1) / len(pairs)
    own = [pair for row in own_pairs for pair in row] or pairs  # a single view gives no comparison
    aligned = math.tanh(max((one.agreeing for one in overlaps), default=0) / 0.25)
    mean_change, lasting_change = _changes(overlaps)

    # The query should match the views as well as they match each other, if it was taken as they were.
    same_scene, same_set_up, own_logit, redundancy = 0.0, 0.0, 0.0, 0.0
    if own_share:
        own_logit = (_own_best(own_pairs, "logit") + _mean(own, "logit")) / 2
        background = max(pair["background_texture"] for pair in pairs)
        same_scene = own_share * expit(
            (background - _own_best(own_pairs, "background_texture") + 0.15) / 0.08
        )
        same_set_up = _same_set_up(pairs, own)
        # Views that repeat each other, as a video's frames do, understate how much the object varies.
        redundancy = fmean(max(pair["overlay_detail"], 0) for pair in own)
    colours, balanced = (
        _nearness(pairs, name) - _nearness(own, name) for name in ("colours", "colours_balanced")
    )
    return {
        "bias": 1.0,
        "best_logit": max(logits),
        "mean_logit": fmean(logits),
        "log_views": math.log(len(pairs)),
        "several_views": float(own_share > 0),
        # The reranker counts these by how well they rank. Look-alikes share them, so they get weights anew.
        "token": _nearness(pairs, "token"),
        "background_hues": _mean(pairs, "background_hues"),
        "balanced_colours_against_own": balanced,
        "same_scene": same_scene,
        "own_logit_in_the_same_scene": same_scene * own_logit,
        "redundancy": redundancy,
        "own_logit_of_redundant_views": redundancy * same_scene * own_logit,
        # In one light, a plain object's colours repeat so exactly that a slight tint tells a look-alike.
        "same_set_up": own_share * same_set_up,
        "colours_against_own_in_the_same_set_up": own_share * same_set_up * (1 - aligned) * colours,
        # Where views can be aligned, what differs between them says more than how alike they are.
        "aligned": aligned,
        "aligned_mean_logit": aligned * fmean(logits),
        "aligned_own_keypoints": aligned * _mean(own, "agreeing_keypoints") * (own_share > 0),
        "change_from_each_view": aligned * mean_change,
        "change_from_all_views": aligned * lasting_change,
        "nearest": standing.nearest,
        # Where views cannot be compared that closely, the prior counts: few lone objects have look-alikes.
        "isolated_in_another_set_up": standing.isolated * (1 - same_set_up) ** 2,
    }


def _same_set_up(pairs: Sequence[Pair], own: Sequence[Pair]) -> float:
    """From 0 to 1: the query has the views' background, in the same light."""
    texture = _nearness(pairs, "background_texture") - _nearness(own, "background_texture")
    return float(expit((texture + 0.4) / 0.1) * expit((_nearness(pairs, "background_colours") - 1.5) / 0.3))


def _changes(overlaps: Sequence[Overlap]) -> tuple[float, float]:
    """The log odds that a part differs: from each view on average, and at one place from all of them."""
    if not overlaps:
        return 0.0, 0.0
    maps = np.array([one.changes.ravel() for one in overlaps])
    changes = np.logaddexp.reduce(maps, axis=1).mean(), np.logaddexp.reduce(maps.min(axis=0))
    return tuple(np.clip(changes, -4, 4).tolist())


def _nearness(pairs: Iterable[Pair], name: str) -> float:
    """Minus the mean logarithm of a squared distance, so that a difference of two is free of its scale."""
    if "colours" in name:  # minus a distance; the others are cosines
        return fmean(-2 * math.log(0.02 - pair[name]) for pair in pairs)
    return fmean(-math.log(1.02 - pair[name]) for pair in pairs)


def _mean(pairs: Iterable[Pair], name: str) -> float:
    return fmean(pair[name] for pair in pairs)


def _own_best(own_pairs: Sequence[Sequence[Pair]], name: str) -> float:
    return fmean(max(pair[name] for pair in row) for row in own_pairs)


def size_penalty(size_m: float, enrolled_m: Sequence[float]) -> float:
    """In log odds. A box is loose and an object has long and short sides, so only a clear misfit counts."""
    misfit = min(abs(math.log(size_m / one)) for one in enrolled_m) - _SIZE_TOLERANCE
    return float(huber(_SIZE_HUBER, max(misfit, 0) / _SIZE_DEVIATION))


def probabilities(logits: NDArray) -> NDArray:
    """Of each candidate, along the last axis. They compete with each other and with any unknown object."""
    odds = np.exp(np.minimum(logits, 30.0))
    return odds / (1 + odds.sum(axis=-1, keepdims=True))
