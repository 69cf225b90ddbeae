"""What a finished alignment proves about the pose, and what it only seems to."""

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
_RIPPLE_RAD = 0.03  # how far the depth camera's bend tilts a flat wall, even once the warp is learnt
_IDENTITY, _SLIDES = np.eye(6), np.diag([1.0, 1, 1, 0, 0, 0])


def conclude(found: Alignment, key: Keyframe, view: View, prior: Motion) -> Fix:
    """Information and pull are the matrix and the vector of normal equations, for a twist from `found`."""
    information, pull = _signal(
        found.equations[SHADING] / CORRELATED[SHADING], found.noise[SHADING] / CORRELATED[SHADING]
    )
    lesson = None
    if found.in_view[SURFACES]:
        equations = _with_warp(found, key, view) / CORRELATED[SURFACES]
        if found.votes[SURFACES] > _INSTRUCTIVE * found.in_view[SURFACES]:
            others_pull = pull + prior.information @ between(found.key_T_new, prior.pose)
            others = _across_lag(information + prior.information, others_pull, found.slack, found.stretch)
            lesson = partial(view.warp.taught, equations, *others)
        # Both images have the same ripples, which would seem to fix a slide along a bare wall.
        ripples = _RIPPLE_RAD**2 * equations[:3, :3].trace() * _SLIDES
        noise = found.noise[SURFACES] / CORRELATED[SURFACES] + ripples
        surfaces = _signal(view.warp.discounted(equations), noise)
        more_information, more_pull = _across_lag(*surfaces, found.slack, -found.stretch)
        information, pull = information + more_information, pull + more_pull
    # The small ridge leaves the pose where it was in the directions that nothing is known about.
    pose = found.key_T_new @ exp(solved(information + 4 * _IDENTITY, pull))
    return Fix(pose, information, found.agreement, lesson=lesson)


def _with_warp(found: Alignment, key: Keyframe, view: View) -> Array:
    samples, image, lens = key.surfaces[1], view.inverse_depth[1], view.lenses[1]
    depth_T_key = nudge(found.stretch) @ view.lag.pose @ invert(found.key_T_new)
    terms = empty_terms()
    surface_terms(terms, samples, image, lens, depth_T_key, LEAST_SCALES[0][SURFACES])
    return warp_equations(terms, samples, lens, image.shape, view.warp.offsets - key.view.warp.offsets)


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
