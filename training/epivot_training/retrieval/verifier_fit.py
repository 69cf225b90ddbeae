"""Fits the verifier's weights by maximum likelihood, on galleries with half of each trial's objects."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from epivot.retrieval.verify import Comparison, category_similarity, features, isolation, probabilities
from epivot_training.retrieval.trials import CANDIDATES, Trial

_GALLERIES = 4  # of each trial; its own object is in half of them
_PENALTY = 5e-4
# These set the prior under which the scores are calibrated.
_EDITED_WEIGHT = 0.5
_ISOLATED_WEIGHT = 0.3  # of a look-alike's query, when nothing else of its kind is enrolled
_STEADINESS = 1.5  # renders vary more between views than photographs do, so the steadier ones count more


class Episode(NamedTuple):
    features: list[dict[str, float]]  # of each enrolled candidate
    is_right: list[bool]
    weight: float


def fit_weights(datasets: Sequence[Sequence[Trial]]) -> dict[str, float]:
    """A small data set counts for somewhat more than its share."""
    rng, episodes, shares = np.random.default_rng(0), [], []
    for trials in datasets:
        own = [episode for trial in trials for episode in _episodes(trial, rng)]
        total = sum(episode.weight for episode in own)
        episodes += own
        shares += [len(trials) ** 0.75 * episode.weight / total for episode in own]
    names = list(episodes[0].features[0])
    rows = np.zeros((len(episodes), CANDIDATES, len(names)))
    enrolled, right = np.zeros((2, len(episodes), CANDIDATES), bool)
    for number, episode in enumerate(episodes):
        count = len(episode.features)
        rows[number, :count] = [[*one.values()] for one in episode.features]
        enrolled[number, :count], right[number, :count] = True, episode.is_right
    weights, penalties = np.array(shares) / sum(shares), _PENALTY * (rows[enrolled].var(axis=0) + 1e-3)

    def loss(coefficients: NDArray) -> tuple[float, NDArray]:
        logits = np.where(enrolled, rows @ coefficients, -50)
        surprises = np.logaddexp(np.logaddexp.reduce(logits, axis=1), 0) - (logits * right).sum(axis=1)
        errors = (probabilities(logits) - right) * weights[:, None]
        gradient = np.tensordot(errors, rows, 2) + 2 * penalties * coefficients
        return weights @ surprises + penalties @ coefficients**2, gradient

    fitted = minimize(loss, np.zeros(len(names)), jac=True, method="L-BFGS-B").x
    return dict(zip(names, fitted.round(4).tolist(), strict=True))


def _episodes(trial: Trial, rng: np.random.Generator) -> Iterator[Episode]:
    weight = _EDITED_WEIGHT if trial.kind == "edited" else 1.0
    weight *= math.exp(_STEADINESS * fmean(np.clip(_own_logit(one), -1, 1.2) for one in trial.comparisons))
    for number in range(_GALLERIES):
        shown = rng.random(len(trial.comparisons)) < 0.5
        shown[0] = number % 2 or not trial.is_right[0]
        shown[-1] |= not shown.any()
        candidates = [one for one, is_shown in zip(trial.comparisons, shown, strict=True) if is_shown]
        rivals = [
            category_similarity([pair for other in candidates if other is not one for pair in other.pairs])
            for one in candidates
        ]
        is_right, prior = np.array(trial.is_right)[shown].tolist(), 1.0
        if trial.is_right[0] and not any(is_right):
            first = int(np.argmax([max(pair["logit"] for pair in one.pairs) for one in candidates]))
            prior -= (1 - _ISOLATED_WEIGHT) * isolation(candidates[first].pairs, rivals[first])
        yield Episode([*map(features, candidates, rivals)], is_right, weight * prior)


def _own_logit(comparison: Comparison) -> float:
    return fmean([pair["logit"] for row in comparison.own_pairs for pair in row] or [0.3])
