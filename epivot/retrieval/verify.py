"""Is it that very object? The query is held against all its views, and against how much those vary."""

import functools
import math
from collections.abc import Sequence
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
        return sum(weight * found[name] for name, weight in self._weights.items())

    def _own_pairs(self, views: Sequence[Description]) -> list[list[Pair]]:
        later = [self._with_later(*views[row:]) for row in range(len(views))]
        return [
            [later[other][row - other - 1] for other in range(row)] + later[row] for row in range(len(views))
        ]


def features(comparison: Comparison, standing: Standing) -> dict[str, float]:
    pairs, own_pairs, overlaps = comparison
    logits, count = [pair["logit"] for pair in pairs], len(pairs)
    found = {
        "bias": 1.0,
        "best_logit": max(logits),
        "mean_logit": fmean(logits),
        "log_views": math.log(count),
    }

    # The query should match the views as well as they match each other, if it was taken as they were.
    own_share, own_logit, same_scene, redundancy = (count - 1) / count, 0.0, 0.0, 0.0
    if count > 1:
        own_logit = (
            _own_best(own_pairs, "logit") + fmean(pair["logit"] for row in own_pairs for pair in row)
        ) / 2
        change = max(pair["background_texture"] for pair in pairs) - _own_best(
            own_pairs, "background_texture"
        )
        same_scene = float(expit((change + 0.15) / 0.08))
        # Views that repeat each other, as a video's frames do, understate how much the object varies.
        redundancy = fmean(max(pair["overlay_detail"], 0) for row in own_pairs for pair in row)
    found |= {
        "several_views": float(count > 1),
        "same_scene": own_share * same_scene,
        "own_logit_in_the_same_scene": own_share * same_scene * own_logit,
        "redundancy": redundancy,
        "own_logit_of_redundant_views": redundancy * own_share * same_scene * own_logit,
    }

    # Where views can be aligned, what differs between them says more than how alike they are.
    aligned, mean_change, lasting_change = 0.0, 0.0, 0.0
    if overlaps:
        maps = np.array([one.changes.ravel() for one in overlaps])
        aligned = math.tanh(max(one.agreeing for one in overlaps) / 0.25)
        changes = np.logaddexp.reduce(maps, axis=1).mean(), np.logaddexp.reduce(maps.min(axis=0))
        mean_change, lasting_change = np.clip(changes, -4, 4).tolist()
    return found | {
        "aligned": aligned,
        "aligned_mean_logit": aligned * found["mean_logit"],
        "change_from_each_view": aligned * mean_change,
        "change_from_all_views": aligned * lasting_change,
        "nearest": standing.nearest,
        "isolated": standing.isolated,
        "isolated_and_aligned": standing.isolated * aligned,
    }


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
