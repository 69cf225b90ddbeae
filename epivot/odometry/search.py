"""Finds where a view is from a keyframe, trying harder the less the first guess is worth."""

import heapq
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from epivot.geometry import Pose, exp
from epivot.odometry.keyframe import Keyframe
from epivot.odometry.motion import Fix, Motion, diagonal
from epivot.odometry.propose import Proposal
from epivot.odometry.refine import Alignment, conclude, refine
from epivot.odometry.view import View

_CONVINCING = 0.6
_CREDIBLE = 0.25
_STARTS = 32
_SOUND = 0.4
_SURE = 0.9
_SKIP = 1
_AGREED = 25
_FUSE = True
_INFLATE = 3
_UNMODELLED = diagonal(0.003, 0.002)
_LIKELY = 0.3
_SURPRISE = 0.003
# Evenly spread draws from a Gaussian: multiples of the roots of primes fill the unit cube.
_DRAWS = ndtri(np.outer(np.arange(1, 257), np.sqrt([2, 3, 5, 7, 11, 13])) % 1)


def propose(key: Keyframe, view: View) -> Proposal | None:
    """The network's answer, if there is a network and it thinks that the two views overlap."""
    if view.proposer is None or key.view.proposer is None:
        return None
    proposal = view.proposer.propose_from(key.view.proposer)
    return proposal if proposal.overlap > _LIKELY else None


def ask(key: Keyframe, view: View, prior: Motion) -> Fix | None:
    """The network alone."""
    proposal = propose(key, view)
    return proposal and Fix(
        proposal.key_T_new, _motion(proposal).information, proposal.overlap, key.scale_spread
    )


def search(key: Keyframe, view: View, prior: Motion) -> Fix | None:
    """The network where the prior will not do, and then geometry."""
    vague, levels = is_vague(prior, view), range(len(view.lenses) - 1, -1, -1)
    if not key.view.shares_a_sensor(view):
        return ask(key, view, prior)
    found = [] if vague else [refine(key, view, prior.pose, prior, levels)]
    if found and found[0].agreement > _SOUND:
        return conclude(found[0], view, prior)
    likely = prior
    if proposal := propose(key, view):
        likely = _motion(proposal)
        found.append(best := refine(key, view, likely.pose, prior, levels[_SKIP:]))
        fix = conclude(best, view, prior)
        if best.agreement > _CREDIBLE and likely.misfit(fix.key_T_new, fix.information) < _AGREED:
            if not _FUSE:
                return fix
            both = likely.fused(fix.key_T_new, fix.information)
            return replace(fix, key_T_new=both.pose, information=both.information)

    def merit(each: Alignment) -> float:
        return each.score - _SURPRISE * min(likely.surprise(each.key_T_new), 100)

    if vague:
        found.append(refine(key, view, prior.pose, prior, levels))
        if max(each.agreement for each in found) < _CONVINCING:
            rough = [
                refine(key, view, start, prior, levels[:1])
                for start in scatter(prior, _STARTS // (2 if proposal else 1))
            ]
            found += [
                refine(key, view, each.key_T_new, prior, levels[1:])
                for each in heapq.nlargest(3, rough, merit)
            ]
    best = max(found, key=merit)
    if (
        proposal
        and proposal.overlap > _SURE
        and (best.agreement < _SOUND or likely.surprise(best.key_T_new) > 100)
    ):
        return Fix(likely.pose, likely.information, _CREDIBLE)
    return conclude(best, view, prior) if best.agreement > _CREDIBLE else None


def _motion(proposal: Proposal) -> Motion:
    return Motion(proposal.key_T_new, proposal.covariance * _INFLATE + _UNMODELLED)


def is_vague(prior: Motion, view: View) -> bool:
    """Whether the truth may lie beyond the reach of an alignment that starts from `prior`."""
    return bool(np.sqrt(np.trace(prior.covariance)) * view.lenses[-1][0] > 2)


def scatter(prior: Motion, count: int) -> list[Pose]:
    return [prior.pose @ exp(twist) for twist in _DRAWS[:count] @ np.linalg.cholesky(prior.covariance).T]
