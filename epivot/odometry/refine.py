"""Robust coarse-to-fine Gauss-Newton alignment of a keyframe's samples with a new view.

Colour and depth are rarely taken at one instant, so each has its own pose, tied to the other's by a spring.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from epivot.geometry import Array, Pose, exp, invert, log
from epivot.odometry.kernels import Image, Lens, compose, kernel, nudge, offset, solve
from epivot.odometry.keyframe import Keyframe
from epivot.odometry.motion import Fix, Motion
from epivot.odometry.residuals import DIFFERENCE, RESIDUAL, ROWS, VOTE, shading_terms, surface_terms
from epivot.odometry.samples import NO_SAMPLES
from epivot.odometry.view import View
from epivot.odometry.warp import warp_equations

SHADING, SURFACES = 0, 1
_NO_IMAGE: Image = np.zeros((0, 0), np.float32)
_CAUCHY = 2.5
_SETTLED_PX = 0.03
_ITERATIONS = (4, 6, 10, 15, 15)
_CORRELATED = 30.0, 30.0
_SIGNAL = 0.25
_LEAST = ((0.5, 0.3), (0.5, 0.3), (1.0, 1.0), (1.0, 1.0), (1.0, 1.0))


@dataclass(frozen=True, eq=False)
class Alignment:
    key: Keyframe
    key_T_new: Pose
    stretch: Array
    slack: Array  # the covariance of the depth image's pose about the colour image's
    sums: Array  # for shading and for surfaces: the normal equations, and noise's part in them
    tally: Array  # for shading and for surfaces: the samples, those in view, and their votes

    @cached_property
    def overlap(self) -> float:
        """The share of the keyframe that is in view."""
        return self.tally[:, 1].sum() / max(self.tally[:, 0].sum(), 1)

    @cached_property
    def agreement(self) -> float:
        """The mean vote of the samples in view: near 1 for a perfect fit, near 0 for a wrong one."""
        return self.tally[:, 2].sum() / (self.tally[:, 1].sum() + 20)

    @property
    def score(self) -> float:
        return (self.agreement - 0.2) * math.sqrt(self.overlap)


def conclude(found: Alignment, view: View, prior: Motion) -> Fix:
    """What an alignment proves, allowing for noise that looks like detail and for the depth's warp."""
    key, (shading, surfaces) = found.key, found.sums / np.array(_CORRELATED)[:, None, None, None]
    information, pull = _signal(*shading)
    lesson = None
    if found.tally[SURFACES, 1]:
        samples, image, lens = key.surfaces[1], view.inverse_depth[1], view.lenses[1]
        depth_T_key = nudge(found.stretch) @ view.lag.pose @ invert(found.key_T_new)
        terms = np.empty((ROWS, len(samples)), np.float32)
        weights = _weights(terms, surface_terms(samples, image, lens, depth_T_key, terms), _LEAST[0][1])
        since_key = view.warp.offsets - key.view.warp.offsets
        equations = (
            warp_equations(samples, terms, weights, lens, image.shape, depth_T_key, since_key)
            / _CORRELATED[1]
        )
        others = information + prior.information
        others_pull = (
            pull + prior.information @ log(invert(found.key_T_new) @ prior.pose) + others @ found.stretch
        )
        give = np.linalg.inv(np.eye(6) + others @ found.slack)
        if found.tally[SURFACES, 2] > 0.6 * found.tally[SURFACES, 1]:
            lesson = partial(view.warp.taught, equations, give @ others, give @ others_pull)
        depth, depth_pull = _signal(view.warp.discounted(equations), surfaces[1])
        give = np.linalg.inv(np.eye(6) + depth @ found.slack)
        information, pull = information + give @ depth, pull + give @ (depth_pull - depth @ found.stretch)
    pose = found.key_T_new @ exp(np.linalg.solve(information + 4 * np.eye(6), pull))
    return Fix(pose, information, found.agreement, lesson=lesson)


def _signal(equations: Array, noise: Array) -> tuple[Array, Array]:
    """The information and the pull of normal equations, less the directions that show only noise."""
    ridge = np.eye(6) * (0.1 + 1e-6 * np.trace(equations[:6, :6]))
    root = np.linalg.cholesky(equations[:6, :6] + ridge)
    whiten = np.linalg.inv(root)
    noise_share, directions = np.linalg.eigh(whiten @ (noise[:6, :6] + ridge) @ whiten.T)
    signal = np.clip((1 - noise_share - _SIGNAL) / (1 - _SIGNAL), 0, 1) ** 2
    basis = root @ directions
    return (basis * signal) @ basis.T, -(basis * signal) @ directions.T @ whiten @ equations[:6, RESIDUAL]


def refine(key: Keyframe, view: View, start: Pose, prior: Motion, levels: range) -> Alignment:
    """Align from `start`, through `levels` of the pyramid from coarse to fine."""
    new_T_key, lag = invert(start), np.zeros(6)
    slack = view.lag.covariance + key.view.lag.covariance
    spring = np.linalg.inv(slack) * _CORRELATED[0]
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
            (view.lag.pose, lag, spring),
            (prior.pose, prior.information),
            _ITERATIONS[level],
            _LEAST[level],
        )
    return Alignment(key, invert(new_T_key), lag, slack, sums, tally)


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
def _weights(terms: Image, count: int, least_scale: float) -> Image:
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
    weights, votes = _weights(terms, count, least_scale), np.float32(0)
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
