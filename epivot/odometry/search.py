"""Finds where a view is from a keyframe, trying harder the less the first guess is worth."""

import numpy as np
from scipy.special import ndtri

from epivot.geometry import Pose, exp
from epivot.odometry.keyframe import Keyframe
from epivot.odometry.motion import Fix, Motion
from epivot.odometry.refine import Alignment, conclude, refine
from epivot.odometry.view import View

_CONVINCING = 0.6
_CREDIBLE = 0.25
_STARTS = 32
_LIKELY = 0.3
_SURPRISE = 0.003
# Evenly spread draws from a Gaussian: multiples of the roots of primes fill the unit cube.
_DRAWS = ndtri(np.outer(np.arange(1, 257), np.sqrt([2, 3, 5, 7, 11, 13])) % 1)


def propose(key: Keyframe, view: View, prior: Motion) -> Fix | None:
    """The network's answer, if there is a network and it thinks that the two views overlap."""
    if view.proposer is None or key.view.proposer is None:
        return None
    proposal = view.proposer.propose_from(key.view.proposer)
    information = Motion(proposal.key_T_new, proposal.covariance).information
    return Fix(proposal.key_T_new, information, proposal.overlap) if proposal.overlap > _LIKELY else None


def search(key: Keyframe, view: View, prior: Motion) -> Fix | None:
    coarsest, vague = len(view.lenses) - 1, is_vague(prior, view)
    if not key.view.shares_a_sensor(view):
        return propose(key, view, prior) if vague else None

    def merit(found: Alignment) -> float:
        return found.score - _SURPRISE * prior.surprise(found.key_T_new)

    best = refine(key, view, prior.pose, prior, range(coarsest, -1, -1))
    if (vague or best.agreement < _CREDIBLE) and (proposal := propose(key, view, prior)):
        best = max(best, refine(key, view, proposal.key_T_new, prior, range(coarsest, -1, -1)), key=merit)
    if best.agreement < _CONVINCING and vague:
        found = [
            refine(key, view, start, prior, range(coarsest, coarsest - 1, -1))
            for start in scatter(prior, _STARTS)
        ]
        found.sort(key=merit, reverse=True)
        found = [refine(key, view, each.key_T_new, prior, range(coarsest - 1, -1, -1)) for each in found[:3]]
        best = max([best, *found], key=merit)
    return conclude(best, view, prior) if best.agreement > _CREDIBLE else None


def is_vague(prior: Motion, view: View) -> bool:
    """Whether the truth may lie beyond the reach of an alignment that starts from `prior`."""
    return bool(np.sqrt(np.trace(prior.covariance)) * view.lenses[-1][0] > 2)


def scatter(prior: Motion, count: int) -> list[Pose]:
    return [prior.pose @ exp(twist) for twist in _DRAWS[:count] @ np.linalg.cholesky(prior.covariance).T]
