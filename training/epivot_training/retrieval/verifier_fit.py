"""Fits the verifier's weights by maximum likelihood, on galleries of one or half of each trial's objects."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from epivot.retrieval.rivals import MOST_OBJECTS, standings
from epivot.retrieval.verify import features, probabilities
from epivot_training.retrieval.trials import Trial

_PENALTY = 5e-4
# These set the prior under which the scores are calibrated.
_EDITED_WEIGHT = 0.1
_ISOLATED_WEIGHT = 0.2  # of a look-alike's query in another set-up, when nothing else of its kind is enrolled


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
    ranks = [max(pair["logit"] for pair in one.pairs) for one in trial.comparisons]
    for shown in _galleries(trial, ranks, rng):
        best = sorted(shown, key=lambda n: -ranks[n])[:MOST_OBJECTS]
        standing = standings(trial.query, [trial.objects[n] for n in best])
        found = [*map(features, (trial.comparisons[n] for n in best), standing)]
        is_right, weight = (
            [trial.is_right[n] for n in best],
            _EDITED_WEIGHT if trial.kind == "edited" else 1.0,
        )
        if trial.kind != "background" and not any(is_right):
            weight *= 1 - (1 - _ISOLATED_WEIGHT) * found[0]["isolated_in_another_set_up"]
        yield Episode(found, is_right, weight)


def _galleries(trial: Trial, ranks: Sequence[float], rng: np.random.Generator) -> Iterator[list[int]]:
    """Half of the objects, without the query's own and with it. Then that one alone, and the most similar."""
    for with_own in (not trial.is_right[0], True):
        shown = rng.random(len(ranks)) < 0.5
        shown[0] = with_own
        shown[-1] |= not shown.any()
        yield np.flatnonzero(shown).tolist()
    yield [0]
    if trial.is_right[0] and len(ranks) > 1:
        yield [1 + int(np.argmax(ranks[1:]))]
