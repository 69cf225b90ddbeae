"""Finds where a view is from a keyframe: the network proposes if need be, and geometry refines."""

import heapq
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from epivot.geometry import Pose, distance_m, exp
from epivot.odometry.alignment.evidence import conclude
from epivot.odometry.alignment.refine import Alignment, refine
from epivot.odometry.keyframe import Keyframe
from epivot.odometry.motion import Fix, Motion, diagonal
from epivot.odometry.propose import Proposal
from epivot.odometry.view import View

_CREDIBLE, _SOUND, _CONVINCING = 0.25, 0.4, 0.6  # agreements of an alignment
_LIKELY, _SURE = 0.3, 0.9  # the network's chances that two views overlap
_CONSISTENT, _CONTRARY = 25.0, 100.0  # squared Mahalanobis distances between the two
_UNMODELLED = diagonal(0.003, 0.002)  # real cameras' faults, which the network has not seen
_GUESS = 0.4  # a step's doubt, as a share of its length
_DISTRACTING = 0.1  # of the image
_STARTS = 32
# Evenly spread draws from a Gaussian: multiples of the roots of primes fill the unit cube.
_DRAWS = ndtri(np.outer(np.arange(1, _STARTS + 1), np.sqrt([2, 3, 5, 7, 11, 13])) % 1)


def search(key: Keyframe, view: View, prior: Motion) -> Fix | None:
    if not key.view.shares_a_sensor(view):
        return ask(key, view, prior)
    vague, levels = is_vague(prior, view), range(len(view.lenses) - 1, -1, -1)
    # At video rate the last velocity is proposal enough.
    tried = [] if vague else [refine(key, view, prior.pose, prior, levels)]
    if tried and tried[0].agreement > _SOUND:
        return conclude(tried[0], key, view, prior)

    likely = prior
    # The network sees whole images, so it would follow what has been cut out of them.
    if proposal := propose(key, view) if vague or max(view.hidden, key.view.hidden) < _DISTRACTING else None:
        likely = _motion(proposal)
        tried.append(refine(key, view, likely.pose, prior, levels[1:]))
        fix = conclude(tried[-1], key, view, prior)
        if fix.agreement > _CREDIBLE and likely.misfit(fix.key_T_new, fix.information) < _CONSISTENT:
            # A network that is blind too answers from habit, which only a command makes apt.
            if fix.blind() and _guessed(likely) and not (view.proposer and view.proposer.action):
                return fix
            both = likely.fused(fix.key_T_new, fix.information)
            return replace(fix, key_T_new=both.pose, information=both.information)

    def merit(found: Alignment) -> float:
        return (found.agreement - 0.2) * found.overlap**0.5 - 0.003 * min(
            likely.surprise(found.key_T_new), _CONTRARY
        )

    # Failing that, start from all over the prior and follow up the best few.
    if vague:
        tried.append(refine(key, view, prior.pose, prior, levels))
        if max(found.agreement for found in tried) < _CONVINCING:
            starts = scatter(prior, _STARTS // 2 if proposal else _STARTS)
            rough = heapq.nlargest(
                3, (refine(key, view, start, prior, levels[:1]) for start in starts), merit
            )
            tried += [refine(key, view, found.key_T_new, prior, levels[1:]) for found in rough]
    best = max(tried, key=merit)
    if (
        proposal
        and proposal.overlap > _SURE
        and (best.agreement < _SOUND or likely.surprise(best.key_T_new) > _CONTRARY)
    ):
        return Fix(likely.pose, likely.information, _CREDIBLE)
    return conclude(best, key, view, prior) if best.agreement > _CREDIBLE else None


def ask(key: Keyframe, view: View, prior: Motion) -> Fix | None:
    """The network alone."""
    if proposal := propose(key, view):
        return Fix(proposal.key_T_new, _motion(proposal).information, proposal.overlap, key.scale_spread)
    return None


def propose(key: Keyframe, view: View) -> Proposal | None:
    """The network's answer, if there is a network and it thinks that the two views overlap."""
    if view.proposer is None or key.view.proposer is None:
        return None
    proposal = view.proposer.propose_from(key.view.proposer)
    return proposal if proposal.overlap > _LIKELY else None


def is_vague(prior: Motion, view: View) -> bool:
    """Whether the truth may lie beyond the reach of an alignment that starts from `prior`."""
    return bool(np.sqrt(np.trace(prior.covariance)) * view.lenses[-1][0] > 2)


def scatter(prior: Motion, count: int) -> list[Pose]:
    return [prior.pose @ exp(twist) for twist in _DRAWS[:count] @ np.linalg.cholesky(prior.covariance).T]


def _guessed(step: Motion) -> bool:
    return bool(np.sqrt(step.covariance[:3, :3].trace()) > _GUESS * distance_m(step.pose))


def _motion(proposal: Proposal) -> Motion:
    return Motion(proposal.key_T_new, proposal.cautious_covariance + _UNMODELLED)
