"""Finds where alignment should start: at the prediction, at the network's proposal, or all over the prior."""

import heapq
from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from epivot.geometry import Array, Pose
from epivot.odometry import tuning
from epivot.odometry.frontend.direct.alignment import COLOUR, DEPTH, Alignment, Pair, align
from epivot.odometry.frontend.direct.information import depth_covariance
from epivot.odometry.frontend.network import Guess
from epivot.odometry.frontend.pyramid import Pyramid
from epivot.odometry.gaussian import UncertainPose, along, far_gate, gate, is_degenerate
from epivot.odometry.kernels import inverse
from epivot.odometry.se3 import exp

_PRIMES = 2, 3, 5, 7, 11, 13
_FINE = 1  # the coarsest level that still shows a fine pattern


def search(
    pair: Pair, prior: UncertainPose, previous: Pose, ask: Callable[[], Guess | None]
) -> tuple[Alignment, Guess | None]:
    """The best alignment, however poor, and the network's answer if it was needed.

    `previous` is where the camera was a frame ago.
    """
    found, guess = _coarse_to_fine(pair, prior, previous, ask)
    return _among_repeats(pair, prior, found), guess


def is_refuted(pair: Pair, found: Alignment, last_colour_score: float, of_depth: list[Array]) -> bool:
    """Whether colour has ceased to fit: altogether, or where depth would fit after any slide."""
    if found.in_view[COLOUR] < tuning.SAMPLES / 8 or not found.in_view[DEPTH]:
        return False
    if colour_score(found) > min(tuning.LEAST_SCORE, tuning.CUT_SCORE_RATIO * last_colour_score):
        return False
    edges = [np.abs(each.contrast[_FINE]) > tuning.CLEAR_CONTRAST for each in (pair.key.images, pair.images)]
    fewer, more = sorted(map(np.count_nonzero, edges))
    if fewer < tuning.CUT_SCORE_RATIO * more:  # glare or darkness has taken one image's edges away
        return False
    if colour_score(found) < last_colour_score * tuning.CUT_SCORE_RATIO**3:
        return True
    by_depth = UncertainPose(found.key_T_new, depth_covariance(found))
    return is_degenerate(of_depth) and is_vague(by_depth, pair.images, _FINE)


def colour_score(found: Alignment) -> float:
    return found.scores[COLOUR] / (found.in_view[COLOUR] + tuning.FEW_SAMPLES)


def _among_repeats(pair: Pair, prior: UncertainPose, found: Alignment) -> Alignment:
    """Searches the fine levels along the directions that depth leaves open.

    The coarse levels see a fine pattern, such as slats, as moire, and can lead to the wrong repeat of it.
    """
    if min(found.in_view) < tuning.FEW_SAMPLES or not is_vague(prior, pair.images):
        return found
    by_depth = depth_covariance(found)
    weakest = np.linalg.eigh(by_depth)[1][:, -1]
    region = prior.updated(found.key_T_new, inverse(by_depth + along(weakest)))
    variances, axes = np.linalg.eigh(region.covariance)
    if variances[-1] > tuning.DEGENERATE_SIGMA**2:  # a few starts cannot cover it
        return found
    widest = axes[:, -1] * np.sqrt(variances[-1])

    def merit(each: Alignment) -> float:
        surprise = prior.chi_square(each.key_T_new) / far_gate()
        return colour_score(each) + each.inlier_score - tuning.LEAST_SCORE * surprise

    starts = [region.pose @ exp(widest * sigmas) for sigmas in np.linspace(-1, 1, 5)]
    best = max((align(pair, start, prior, range(_FINE, _FINE + 1)) for start in starts), key=merit)
    return max(found, align(pair, best.key_T_new, prior, range(_FINE)), key=merit)


def _coarse_to_fine(
    pair: Pair, prior: UncertainPose, previous: Pose, ask: Callable[[], Guess | None]
) -> tuple[Alignment, Guess | None]:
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


def is_vague(prior: UncertainPose, images: Pyramid, level: int = -1) -> bool:
    """Whether the truth may lie outside the convergence basin of an alignment that starts from `prior`."""
    return bool(np.sqrt(np.trace(prior.covariance)) * images.intrinsics[level][0] > tuning.BASIN_PX)


def multi_start(prior: UncertainPose, count: int) -> list[Pose]:
    """Evenly spread draws: multiples of the roots of primes fill the unit cube."""
    draws = ndtri(np.outer(np.arange(1, count + 1), np.sqrt(_PRIMES)) % 1)
    return [prior.pose @ exp(twist) for twist in draws @ np.linalg.cholesky(prior.covariance).T]
