"""What a finished alignment proves about the pose, and what it only seems to."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import lapack

from epivot.geometry import Array, between, exp, invert
from epivot.odometry.alignment.refine import CORRELATED, LEAST_SCALES, SHADING, SURFACES, Alignment
from epivot.odometry.alignment.residuals import RESIDUAL, empty_terms, surface_terms
from epivot.odometry.alignment.warp import warp_equations
from epivot.odometry.kernels import inverse, nudge, solved
from epivot.odometry.keyframe import Keyframe
from epivot.odometry.motion import Fix, Motion
from epivot.odometry.view import View

_LEAST_SIGNAL = 0.1  # a direction with a smaller share of signal counts for nothing
_INSTRUCTIVE = 0.6  # the surfaces' agreement from which the warp may learn
# How far a depth camera's bend tilts a flat wall, in radians for each metre of distance: while the warp is
# unknown, and at worst.
_RIPPLE, _WORST_RIPPLE = 0.015, 0.05
_SURPRISING = 11.0  # a squared Mahalanobis distance from the prior
_IDENTITY, _SLIDES = np.eye(6), np.diag([1.0, 1, 1, 0, 0, 0])


def conclude(found: Alignment, key: Keyframe, view: View, prior: Motion) -> Fix:
    """Information and pull are the matrix and the vector of normal equations, for a twist from `found`."""
    information, pull = _signal(
        found.equations[SHADING] / CORRELATED[SHADING], found.noise[SHADING] / CORRELATED[SHADING]
    )
    if not found.in_view[SURFACES]:
        return _fix(found, information, pull)
    equations, ripples = (each / CORRELATED[SURFACES] for each in _with_warp(found, key, view))
    lesson = None
    if found.votes[SURFACES] > _INSTRUCTIVE * found.in_view[SURFACES]:
        others_pull = pull + prior.information @ between(found.key_T_new, prior.pose)
        others = _across_lag(information + prior.information, others_pull, found.slack, found.stretch)
        lesson = partial(view.warp.taught, equations, *others)
    discounted = view.warp.discounted(equations)
    # A surprising answer must stand against the worst ripples.
    for ripple in _RIPPLE * view.warp.doubt, _WORST_RIPPLE:
        surfaces = _signal(discounted, found.noise[SURFACES] / CORRELATED[SURFACES] + ripple**2 * ripples)
        more_information, more_pull = _across_lag(*surfaces, found.slack, -found.stretch)
        fix = _fix(found, information + more_information, pull + more_pull)
        if prior.misfit(fix.key_T_new, fix.information) < _SURPRISING:
            break
    return replace(fix, lesson=lesson)


def _fix(found: Alignment, information: Array, pull: Array) -> Fix:
    # The small ridge leaves the pose where it was in the directions that nothing is known about.
    return Fix(found.key_T_new @ exp(solved(information + 4 * _IDENTITY, pull)), information, found.agreement)


def _with_warp(found: Alignment, key: Keyframe, view: View) -> tuple[Array, Array]:
    """The surfaces' equations, and what ripples of unit size would add: both images have the same, which
    would seem to fix a slide along a bare wall."""
    samples, image, lens = key.surfaces[1], view.inverse_depth[1], view.lenses[1]
    depth_T_key = nudge(found.stretch) @ view.lag.pose @ invert(found.key_T_new)
    terms = empty_terms()
    surface_terms(terms, samples, image, lens, depth_T_key, LEAST_SCALES[0][SURFACES])
    equations = warp_equations(terms, samples, lens, image.shape, view.warp.offsets - key.view.warp.offsets)
    used = slice(terms["count"])
    tilts = terms["point"][2, used] * terms["scale"][used]
    return equations, (terms["weight"][used] * tilts**2).sum() * _SLIDES


def _signal(equations: Array, noise: Array) -> tuple[Array, Array]:
    """Information and pull, less the directions in which the two images' gradients do not agree.

    Noise on a blank wall has gradients too, and would pass for texture that holds the camera still.
    """
    matrix = equations[:6, :6]
    ridge = _IDENTITY * (0.1 + 1e-6 * matrix.trace())  # the sums are in single precision
    noise_share, directions, _ = lapack.dsygv(noise + ridge, matrix + ridge)
    basis = (matrix + ridge) @ directions
    kept = basis * (np.maximum(1 - _LEAST_SIGNAL - noise_share, 0) / (1 - _LEAST_SIGNAL)) ** 2
    return kept @ basis.T, -kept @ (equations[:6, RESIDUAL] @ directions)


def _across_lag(information: Array, pull: Array, slack: Array, offset: Array) -> tuple[Array, Array]:
    """What one sensor's pose says about the other's, to which it is loosely tied and `offset` away."""
    give = inverse(_IDENTITY + information @ slack)
    return give @ information, give @ (pull + information @ offset)
