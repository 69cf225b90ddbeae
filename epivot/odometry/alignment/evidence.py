"""What a finished alignment proves about the pose, and what it only seems to."""

from functools import partial

import numpy as np

from epivot.geometry import Array, exp, invert, log
from epivot.odometry.alignment.refine import (
    CORRELATED,
    LEAST_SCALES,
    SHADING,
    SURFACES,
    Alignment,
    robust_weights,
)
from epivot.odometry.alignment.residuals import RESIDUAL, ROWS, surface_terms
from epivot.odometry.alignment.warp import warp_equations
from epivot.odometry.kernels import inverse, nudge
from epivot.odometry.keyframe import Keyframe
from epivot.odometry.motion import Fix, Motion
from epivot.odometry.view import View

_LEAST_SIGNAL = 0.1  # a direction with a smaller share of signal counts for nothing
_INSTRUCTIVE = 0.6  # the surfaces' agreement from which the warp may learn
_IDENTITY = np.eye(6)


def conclude(found: Alignment, key: Keyframe, view: View, prior: Motion) -> Fix:
    """Information and pull are the matrix and the vector of normal equations, for a twist from `found`."""
    information, pull = _signal(*found.sums[SHADING] / CORRELATED[SHADING])
    lesson = None
    if found.in_view[SURFACES]:
        equations = _with_warp(found, key, view) / CORRELATED[SURFACES]
        if found.votes[SURFACES] > _INSTRUCTIVE * found.in_view[SURFACES]:
            others_pull = pull + prior.information @ log(invert(found.key_T_new) @ prior.pose)
            others = _across_lag(information + prior.information, others_pull, found.slack, found.stretch)
            lesson = partial(view.warp.taught, equations, *others)
        surfaces = _signal(view.warp.discounted(equations), found.sums[SURFACES, 1] / CORRELATED[SURFACES])
        more_information, more_pull = _across_lag(*surfaces, found.slack, -found.stretch)
        information, pull = information + more_information, pull + more_pull
    # The small ridge leaves the pose where it was in the directions that nothing is known about.
    pose = found.key_T_new @ exp(np.linalg.solve(information + 4 * _IDENTITY, pull))
    return Fix(pose, information, found.agreement, lesson=lesson)


def _with_warp(found: Alignment, key: Keyframe, view: View) -> Array:
    samples, image, lens = key.surfaces[1], view.inverse_depth[1], view.lenses[1]
    depth_T_key = nudge(found.stretch) @ view.lag.pose @ invert(found.key_T_new)
    terms = np.empty((ROWS, len(samples)), np.float32)
    count = surface_terms(samples, image, lens, depth_T_key, terms)
    weights = robust_weights(terms, count, LEAST_SCALES[0][SURFACES])
    since_key = view.warp.offsets - key.view.warp.offsets
    return warp_equations(samples, terms, weights, lens, image.shape, depth_T_key, since_key)


def _signal(equations: Array, noise: Array) -> tuple[Array, Array]:
    """Information and pull, less the directions in which the two images' gradients do not agree.

    Noise on a blank wall has gradients too, and would pass for texture that holds the camera still.
    """
    ridge = _IDENTITY * (0.1 + 1e-6 * np.trace(equations[:6, :6]))  # the sums are in single precision
    root = np.linalg.cholesky(equations[:6, :6] + ridge)
    whiten = inverse(root)
    noise_share, directions = np.linalg.eigh(whiten @ (noise[:6, :6] + ridge) @ whiten.T)
    basis = root @ directions
    kept = basis * (np.maximum(1 - noise_share - _LEAST_SIGNAL, 0) / (1 - _LEAST_SIGNAL)) ** 2
    return kept @ basis.T, -kept @ directions.T @ whiten @ equations[:6, RESIDUAL]


def _across_lag(information: Array, pull: Array, slack: Array, offset: Array) -> tuple[Array, Array]:
    """What one sensor's pose says about the other's, to which it is loosely tied and `offset` away."""
    give = inverse(_IDENTITY + information @ slack)
    return give @ information, give @ (pull + information @ offset)
