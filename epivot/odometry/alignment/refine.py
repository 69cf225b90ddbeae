"""Robust coarse-to-fine Gauss-Newton alignment of a keyframe's samples with a new view.

Colour and depth are rarely taken at one instant, so each has its own pose, tied to the other's by a spring.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from epivot.geometry import Array, Pose, invert
from epivot.odometry.alignment.residuals import DIFFERENCE, RESIDUAL, ROWS, VOTE, shading_terms, surface_terms
from epivot.odometry.alignment.samples import NO_SAMPLES
from epivot.odometry.kernels import Image, Lens, compose, inverse, kernel, nudge, offset, solve
from epivot.odometry.keyframe import Keyframe
from epivot.odometry.motion import Motion
from epivot.odometry.view import View

SHADING, SURFACES = 0, 1
CORRELATED = 22.0, 7.0  # how many samples of each kind are worth one independent measurement
# By level. Far from the answer, a floor that fits already must not make outliers of everything else.
LEAST_SCALES = ((0.5, 0.3), (0.5, 0.3), (1.0, 1.0), (1.0, 1.0), (1.0, 1.0))
_ITERATIONS = (4, 6, 10, 15, 15)
_SETTLED_PX = 0.03
_CAUCHY = 2.5
_NO_IMAGE: Image = np.zeros((0, 0), np.float32)


@dataclass(frozen=True, eq=False)
class Alignment:
    key_T_new: Pose
    stretch: Array  # the twist by which the depth image's pose differs from the one expected
    slack: Array  # its prior covariance
    # The rest are for shading and for surfaces.
    sums: Array  # the normal equations, and noise's part in them
    samples: Array
    in_view: Array
    votes: Array

    @cached_property
    def overlap(self) -> float:
        return self.in_view.sum() / max(self.samples.sum(), 1)

    @cached_property
    def agreement(self) -> float:
        """The mean vote of the samples in view, marked down when they are few."""
        return self.votes.sum() / (self.in_view.sum() + 20)


def refine(key: Keyframe, view: View, start: Pose, prior: Motion, levels: range) -> Alignment:
    """Align from `start`, through `levels` of the pyramid from coarse to fine."""
    new_T_key, stretch = invert(start), np.zeros(6)
    slack = view.lag.covariance + key.view.lag.covariance
    spring = inverse(slack) * CORRELATED[SHADING]
    for level in levels:
        depth_level = max(level, 1)  # single readings are too noisy to give a normal
        new_T_key, sums, tally = _align(
            key.shading[level] if view.contrast and key.shading else NO_SAMPLES,
            view.contrast[level] if view.contrast else _NO_IMAGE,
            view.lenses[level],
            key.surfaces[depth_level] if view.inverse_depth and key.surfaces else NO_SAMPLES,
            view.inverse_depth[depth_level] if view.inverse_depth else _NO_IMAGE,
            view.lenses[depth_level],
            new_T_key,
            (view.lag.pose, stretch, spring),
            (prior.pose, prior.information),
            _ITERATIONS[level],
            LEAST_SCALES[level],
        )
    return Alignment(invert(new_T_key), stretch, slack, sums, *tally.T)


@kernel
def _align(
    shading: Image,
    contrast: Image,
    lens: Lens,
    surfaces: Image,
    inverse_depth: Image,
    depth_lens: Lens,
    new_T_key: Pose,
    lag: tuple[Pose, Array, Array],
    prior: tuple[Pose, Array],
    iterations: int,
    least: tuple[float, float],
) -> tuple[Pose, Array, Array]:
    """One level. The unknowns are a twist of both sensors, and `stretch`, which is updated in place."""
    depth_T_colour, stretch, spring = lag
    key_T_prior, stiffness = prior
    terms = np.empty((ROWS, max(len(shading), len(surfaces))), np.float32)
    sums, tally = np.zeros((2, 2, 7, 7)), np.zeros((2, 3))
    tally[SHADING, 0], tally[SURFACES, 0] = len(shading), len(surfaces)
    matrix, vector = np.empty((12, 12)), np.empty(12)
    for _ in range(iterations):
        count = shading_terms(shading, contrast, lens, new_T_key, terms)
        tally[SHADING, 1], tally[SHADING, 2] = count, _accumulate(terms, count, least[0], sums[SHADING])
        depth_T_key = compose(nudge(stretch), compose(depth_T_colour, new_T_key))
        count = surface_terms(surfaces, inverse_depth, depth_lens, depth_T_key, terms)
        tally[SURFACES, 1], tally[SURFACES, 2] = count, _accumulate(terms, count, least[1], sums[SURFACES])
        colour, depth = sums[SHADING, 0], sums[SURFACES, 0]
        to_prior = offset(compose(new_T_key, key_T_prior))
        for i in range(6):
            vector[i], vector[6 + i] = colour[i, RESIDUAL] + depth[i, RESIDUAL], depth[i, RESIDUAL]
            for j in range(6):
                matrix[i, j] = colour[i, j] + depth[i, j] + stiffness[i, j]
                matrix[i, 6 + j] = matrix[6 + i, j] = depth[i, j]
                matrix[6 + i, 6 + j] = depth[i, j] + spring[i, j]
                vector[i] -= stiffness[i, j] * to_prior[j]
                vector[6 + i] -= spring[i, j] * stretch[j]
        step = solve(matrix, vector)
        new_T_key = compose(nudge(step), new_T_key)
        length = 0.0
        for i in range(6):
            stretch[i] += step[6 + i]
            length += step[i] ** 2
        if length * lens[0] ** 2 < _SETTLED_PX**2:
            break
    return new_T_key, sums, tally


@kernel
def robust_weights(terms: Image, count: int, least_scale: float) -> Image:
    """Cauchy's weights, at the scale of the residuals themselves."""
    residuals = terms[RESIDUAL]
    # The geometric mean of the residuals' sizes is as hard to drag as their median, and needs no sorting.
    logs, drawn = 0.0, 0
    for n in range(0, count, 1 + count // 256):
        logs, drawn = logs + math.log(abs(residuals[n]) + 0.05), drawn + 1
    scale = max(1.7 * math.exp(logs / max(drawn, 1)), least_scale)
    weights = np.empty(count, np.float32)
    for n in range(count):
        weights[n] = np.float32(1) / (np.float32(scale**2) + residuals[n] ** 2 * np.float32(_CAUCHY**-2))
    return weights


@kernel
def _accumulate(terms: Image, count: int, least_scale: float, sums: Array) -> float:
    """Put the robust normal equations in `sums[0]` and their noise in `sums[1]`. Returns the votes."""
    weights, votes = robust_weights(terms, count, least_scale), np.float32(0)
    for n in range(count):
        votes += terms[VOTE, n]
    for part, first, size in ((0, 0, 7), (1, DIFFERENCE, 6)):
        for i in range(6):
            for j in range(i, size):
                a, b, total = terms[first + i], terms[first + j], np.float32(0)
                for n in range(count):
                    total += weights[n] * a[n] * b[n]
                sums[part, i, j] = sums[part, j, i] = total
    return float(votes)
