"""Robust coarse-to-fine Gauss-Newton alignment of a keyframe's samples with a new view.

Colour and depth are rarely taken at one instant, so each has its own pose, tied to the other's by a spring.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from epivot.geometry import Array, Pose, invert
from epivot.odometry.alignment.residuals import (
    RESIDUAL,
    Terms,
    empty_terms,
    products,
    shading_terms,
    surface_terms,
)
from epivot.odometry.kernels import Image, Lens, compose, eliminate, inlined, inverse, kernel, nudge, offset
from epivot.odometry.keyframe import Keyframe
from epivot.odometry.motion import Motion
from epivot.odometry.view import View

SHADING, SURFACES = 0, 1
CORRELATED = 22.0, 7.0  # how many samples of each kind are worth one independent measurement
# By level. Far from the answer, a floor that fits already must not make outliers of everything else.
LEAST_SCALES = ((0.5, 0.3), (0.5, 0.3), (1.0, 1.0), (1.0, 1.0), (1.0, 1.0))
_ITERATIONS = (4, 6, 10, 15, 15)
_SETTLED_PX = 0.03
_NOTHING: Image = np.zeros((0, 0), np.float32)

_Pair: TypeAlias = tuple[Image, Image, Lens]  # one sensor's samples, and the new image with its lens


@dataclass(frozen=True, eq=False)
class Alignment:
    key_T_new: Pose
    stretch: Array  # the twist by which the depth image's pose differs from the one expected
    slack: Array  # its prior covariance
    samples: int
    # The rest are for shading and for surfaces.
    equations: tuple[Array, ...]  # the normal equations, over the pose and the residual
    noise: tuple[Array, ...]  # noise's part in them, over the pose
    in_view: tuple[int, ...]
    votes: tuple[float, ...]

    @property
    def overlap(self) -> float:
        return sum(self.in_view) / max(self.samples, 1)

    @property
    def agreement(self) -> float:
        """The mean vote of the samples in view, marked down when they are few."""
        return sum(self.votes) / (sum(self.in_view) + 20)


def refine(key: Keyframe, view: View, start: Pose, prior: Motion, levels: range) -> Alignment:
    """Align from `start`, through `levels` of the pyramid from coarse to fine."""
    new_T_key, stretch, terms = invert(start), np.zeros(6), (empty_terms(), empty_terms())
    slack = view.lag.covariance + key.view.lag.covariance
    lag = view.lag.pose, stretch, inverse(slack) * CORRELATED[SHADING]
    for level in levels:
        shading = _pair(key.shading, view.contrast, view.lenses, level)
        # Single readings are too noisy to give a normal.
        surfaces = _pair(key.surfaces, view.inverse_depth, view.lenses, max(level, 1))
        new_T_key, equations = _align(
            terms, shading, surfaces, new_T_key, lag, (prior.pose, prior.information), level
        )
    noise, in_view, votes = zip(*map(_tally, terms), strict=True)
    samples = shading[0].shape[1] + surfaces[0].shape[1]
    return Alignment(invert(new_T_key), stretch, slack, samples, equations, noise, in_view, votes)


def _pair(samples: list[Image], images: list[Image], lenses: list[Lens], level: int) -> _Pair:
    if samples and images:
        return samples[level], images[level], lenses[level]
    return _NOTHING, _NOTHING, lenses[level]


@kernel
def _align(
    terms: tuple[Terms, Terms],
    shading: _Pair,
    surfaces: _Pair,
    new_T_key: Pose,
    lag: tuple[Pose, Array, Array],
    prior: tuple[Pose, Array],
    level: int,
) -> tuple[Pose, tuple[Array, Array]]:
    """One level. The unknowns are a twist of both sensors, and `stretch`, which is updated in place."""
    depth_T_colour, stretch, spring = lag
    key_T_prior, stiffness = prior
    matrix, vector = np.empty((12, 12)), np.empty(12)
    least, focal_px = LEAST_SCALES[level], shading[2][0]
    for _ in range(_ITERATIONS[level]):
        depth_T_key = compose(nudge(stretch), compose(depth_T_colour, new_T_key))
        shading_terms(terms[SHADING], *shading, new_T_key, least[SHADING])
        surface_terms(terms[SURFACES], *surfaces, depth_T_key, least[SURFACES])
        colour, depth = _equations(terms[SHADING]), _equations(terms[SURFACES])
        to_prior = offset(compose(new_T_key, key_T_prior))
        for i in range(6):
            vector[i], vector[6 + i] = colour[i, RESIDUAL] + depth[i, RESIDUAL], depth[i, RESIDUAL]
            for j in range(6):
                matrix[i, j] = colour[i, j] + depth[i, j] + stiffness[i, j]
                matrix[i, 6 + j] = matrix[6 + i, j] = depth[i, j]
                matrix[6 + i, 6 + j] = depth[i, j] + spring[i, j]
                vector[i] -= stiffness[i, j] * to_prior[j]
                vector[6 + i] -= spring[i, j] * stretch[j]
        step = eliminate(matrix, vector)
        new_T_key = compose(nudge(step), new_T_key)
        length = 0.0
        for i in range(6):
            stretch[i] += step[6 + i]
            length += step[i] ** 2
        if length * focal_px**2 < _SETTLED_PX**2:
            break
    return new_T_key, (colour, depth)


@inlined
def _equations(terms: Terms) -> Array:
    return products(terms.equation, terms.weight, terms.count)


@kernel
def _tally(terms: Terms) -> tuple[Array, int, float]:
    """What only the last iteration needs: the noise, the samples in view and their votes."""
    return products(terms.difference, terms.weight, terms.count), terms.count, terms.vote[: terms.count].sum()
