"""Finds the alignment of a view with a keyframe, trying harder the less the first guess is worth."""

import numpy as np

from epivot.geometry import exp
from epivot.odometry.keyframe import Keyframe
from epivot.odometry.motion import Fix, Motion
from epivot.odometry.refine import Alignment, refine
from epivot.odometry.view import View

_CONVINCING = 0.6
_CREDIBLE = 0.25
_STARTS = 32
_DRAWS = np.random.default_rng(0).standard_normal((256, 6))


def search(key: Keyframe, view: View, prior: Motion) -> Fix | None:
    coarsest = len(view.lenses) - 1

    def merit(found: Alignment) -> float:
        return found.score - 0.003 * prior.surprise(found.key_T_new)

    best = refine(key, view, prior.pose, prior, range(coarsest, -1, -1))
    reach_px = np.sqrt(np.trace(prior.covariance)) * view.lenses[-1][0]
    if best.agreement < _CONVINCING and reach_px > 2:
        starts = [
            prior.pose @ exp(twist) for twist in _DRAWS[:_STARTS] @ np.linalg.cholesky(prior.covariance).T
        ]
        found = [refine(key, view, start, prior, range(coarsest, coarsest - 1, -1)) for start in starts]
        found.sort(key=merit, reverse=True)
        found = [refine(key, view, each.key_T_new, prior, range(coarsest - 1, -1, -1)) for each in found[:3]]
        best = max([best, *found], key=merit)
    return Fix(best.key_T_new, best.information, best.agreement) if best.agreement > _CREDIBLE else None
