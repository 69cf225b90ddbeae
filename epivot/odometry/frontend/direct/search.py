"""Finds where alignment should start: at the prediction, at the network's proposal, or all over the prior."""

import heapq
from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from epivot.geometry import Pose
from epivot.odometry import tuning
from epivot.odometry.frontend.direct.alignment import Alignment, Pair, align
from epivot.odometry.frontend.network import Guess
from epivot.odometry.frontend.pyramid import Pyramid
from epivot.odometry.gaussian import UncertainPose, far_gate, gate
from epivot.odometry.se3 import exp

_PRIMES = 2, 3, 5, 7, 11, 13


def search(
    pair: Pair, prior: UncertainPose, previous: Pose, ask: Callable[[], Guess | None]
) -> tuple[Alignment, Guess | None]:
    """The best alignment, however poor, and the network's answer if it was needed.

    `previous` is where the camera was a frame ago.
    """
    vague, levels = is_vague(prior, pair.images), pair.levels
    tried = [] if vague else [align(pair, prior.pose, prior, levels)]
    if tried and tried[0].inlier_score > tuning.GOOD_SCORE:
        return tried[0], None

    guess = ask()
    proposal = guess.key_T_new if guess else None
    if proposal:
        tried.append(found := align(pair, proposal.pose, prior, levels[1:]))
        if found.inlier_score > tuning.LEAST_SCORE and agrees(proposal, found.key_T_new):
            return found, guess

    def merit(found: Alignment) -> float:
        surprise = min((proposal or prior).chi_square(found.key_T_new) / far_gate(), 1)
        return (found.inlier_score - tuning.LEAST_SCORE) * found.overlap**0.5 - tuning.LEAST_SCORE * surprise

    tried.append(align(pair, prior.pose if vague else previous, prior, levels))
    if vague and max(found.inlier_score for found in tried) < tuning.CONVINCING_SCORE:
        starts = multi_start(prior, tuning.STARTS // (2 if proposal else 1))
        coarse = heapq.nlargest(3, (align(pair, start, prior, levels[:1]) for start in starts), merit)
        tried += [align(pair, found.key_T_new, prior, levels[1:]) for found in coarse]
    return max(tried, key=merit), guess


def agrees(proposal: UncertainPose, key_T_new: Pose) -> bool:
    return proposal.chi_square(key_T_new) < gate(tuning.IMAGE_FAULT_PROBABILITY)


def is_vague(prior: UncertainPose, images: Pyramid) -> bool:
    """Whether the truth may lie outside the convergence basin of an alignment that starts from `prior`."""
    return bool(np.sqrt(np.trace(prior.covariance)) * images.intrinsics[-1][0] > tuning.BASIN_PX)


def multi_start(prior: UncertainPose, count: int) -> list[Pose]:
    """Evenly spread draws: multiples of the roots of primes fill the unit cube."""
    draws = ndtri(np.outer(np.arange(1, count + 1), np.sqrt(_PRIMES)) % 1)
    return [prior.pose @ exp(twist) for twist in draws @ np.linalg.cholesky(prior.covariance).T]
