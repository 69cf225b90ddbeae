"""Fits the verifier's weights by maximum likelihood, on galleries with half of each trial's objects."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from epivot.retrieval.rivals import MOST_OBJECTS, standings
from epivot.retrieval.verify import Comparison, features, probabilities
from epivot_training.retrieval.trials import Trial

_GALLERIES = 4  # of each trial; its own object is in half of them
_PENALTY = 5e-4
# These set the prior under which the scores are calibrated.
_EDITED_WEIGHT = 0.1
_LOOK_ALIKE_WEIGHT = 1.9  # of the query of a look-alike that is not enrolled
_ISOLATED_WEIGHT = 0.1  # a further factor, when nothing else of its kind is enrolled
_STEADINESS = 2.2  # renders vary more between views than photographs do, so the steadier ones count more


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
    rows = np.zeros((len(episodes), MOST_OBJECTS, len(names)))
    enrolled, right = np.zeros((2, len(episodes), MOST_OBJECTS), bool)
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
    nearest = trial.comparisons[:MOST_OBJECTS]
    weight *= math.exp(_STEADINESS * fmean(np.clip(_own_logit(one), -1, 1.2) for one in nearest))
    ranks = [max(pair["logit"] for pair in one.pairs) for one in trial.comparisons]
    for number in range(_GALLERIES):
        shown = rng.random(len(trial.comparisons)) < 0.5
        shown[0] = number % 2 or not trial.is_right[0]
        shown[-1] |= not shown.any()
        best = sorted(np.flatnonzero(shown), key=lambda n: -ranks[n])[:MOST_OBJECTS]
        found = standings(trial.query, [trial.objects[n] for n in best])
        is_right, prior = [trial.is_right[n] for n in best], 1.0
        if trial.kind != "background" and not any(is_right):
            prior = _LOOK_ALIKE_WEIGHT * (1 - (1 - _ISOLATED_WEIGHT) * found[0].isolated)
        yield Episode([*map(features, (trial.comparisons[n] for n in best), found)], is_right, weight * prior)


def _own_logit(comparison: Comparison) -> float:
    return fmean([pair["logit"] for row in comparison.own_pairs for pair in row] or [0.3])
