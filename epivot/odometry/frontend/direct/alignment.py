"""Robust coarse-to-fine Gauss-Newton alignment of a keyframe's samples with a new frame's images.

Colour and depth are rarely taken at one instant, so each has its own pose. A prior ties the two together.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from epivot.geometry import Array, Pose
from epivot.odometry import tuning
from epivot.odometry.frontend.direct.residuals import (
    RESIDUAL,
    Terms,
    empty_terms,
    geometric_terms,
    photometric_terms,
    products,
)
from epivot.odometry.frontend.keyframe import Keyframe, Samples, Timing
from epivot.odometry.frontend.pyramid import Pyramid
from epivot.odometry.gaussian import UncertainPose
from epivot.odometry.kernels import (
    Image,
    Intrinsics,
    compose,
    eliminate,
    inlined,
    inverse,
    kernel,
    retraction,
    small_twist,
)
from epivot.odometry.se3 import invert
from epivot.odometry.shutter import Velocity, steady, twists

COLOUR, DEPTH = 0, 1
NONE_OPEN = np.zeros((6, 0))
_NOTHING: Image = np.zeros((0, 0), np.float32)

_Level: TypeAlias = tuple[Image, Image, Intrinsics]  # one sensor's samples, and the new image


class Lag(NamedTuple):
    """What leads from the motion between two stamps to that between the exposures, of depth and of rows."""

    new_depth_T_colour: Pose
    key_colour_T_depth: Pose
    covariance: Array
    key_twist: Array
    velocity: Velocity
    readouts_s: tuple[float, float] = (0.0, 0.0)  # of colour and of depth
    offset_covariance: Array | float = 0.0  # what is unknown of the time offset adds this

    @classmethod
    def between(cls, key: Timing, new: Timing, offset_s: float = 0.0) -> "Lag":
        at_key, at_new = key.depth_T_colour(offset_s), new.depth_T_colour(offset_s)
        covariance = at_key.covariance + at_new.covariance
        return cls(at_new.pose, invert(at_key.pose), covariance, key.twist, steady(new.twist))

    def twists(self, key_T_new: Pose) -> Array:
        return twists(self.key_twist, self.velocity, invert(key_T_new))

    def skews(self, sensor: int, key_T_new: Pose) -> Array:
        return self.readouts_s[sensor] * self.twists(key_T_new)


@dataclass(frozen=True, eq=False)
class Pair:
    """A keyframe, those of its samples that are to count, and a new frame's images."""

    key: Keyframe
    samples: Samples
    images: Pyramid
    lag: Lag
    # The directions that depth left open a frame ago. There, its errors would hold the camera still.
    depth_open: Array = field(default_factory=lambda: NONE_OPEN)

    @property
    def levels(self) -> range:
        return range(len(self.images.intrinsics) - 1, -1, -1)

    @cached_property
    def coupling(self) -> Array:
        """The information that ties the two poses, in the units of the photometric terms."""
        return inverse(self.lag.covariance + self.lag.offset_covariance) * tuning.PHOTOMETRIC_CORRELATION

    def level(self, sensor: int, level: int) -> _Level:
        samples = self.samples[sensor]
        images = self.images.inverse_depth if sensor == DEPTH else self.images.contrast
        level = max(level, sensor)  # depth has no samples of its own at the finest level
        if samples and images:
            return samples[level], images[level], self.images.intrinsics[level]
        return _NOTHING, _NOTHING, self.images.intrinsics[level]

    def depth_motion(self, key_T_new: Pose) -> Pose:
        """`new_T_key` of the depth camera."""
        return self.lag.new_depth_T_colour @ invert(key_T_new) @ self.lag.key_colour_T_depth


@dataclass(frozen=True, eq=False)
class Alignment:
    key_T_new: Pose
    depth_twist: Array  # by which the depth image's pose differs from the one expected
    samples: int
    # The rest are for colour and for depth.
    terms: tuple[Terms, Terms]
    equations: tuple[Array, ...]  # the normal equations, over the pose and the residual
    noise: tuple[Array, ...]  # the part of them that is due to noise, over the pose
    in_view: tuple[int, ...]
    scores: tuple[float, ...]  # summed

    @property
    def overlap(self) -> float:
        return sum(self.in_view) / max(self.samples, 1)

    @property
    def inlier_score(self) -> float:
        """The mean score of the samples in view, marked down when they are few."""
        return sum(self.scores) / (sum(self.in_view) + tuning.FEW_SAMPLES)

    @property
    def off_plane_score(self) -> float:
        """Of depth without its large planes, which fit in other places too."""
        terms, used = self.terms[DEPTH], slice(self.in_view[DEPTH])
        scores = terms["score"][used][terms["value"][used] == 0]
        return float(
            (scores.sum() + tuning.FEW_SAMPLES * self.inlier_score) / (len(scores) + tuning.FEW_SAMPLES)
        )


def align(pair: Pair, start: Pose, prior: UncertainPose, levels: range) -> Alignment:
    """From `start`, through `levels` of the pyramid."""
    new_T_key, depth_twist, terms = invert(start), np.zeros(6), (empty_terms(), empty_terms())
    lag = pair.lag.new_depth_T_colour, pair.lag.key_colour_T_depth, depth_twist, pair.coupling
    shutter = pair.lag.key_twist, pair.lag.velocity, pair.lag.readouts_s
    known = prior.pose, prior.information
    for level in levels:
        colour, depth = pair.level(COLOUR, level), pair.level(DEPTH, level)
        new_T_key, equations = _align(
            terms, colour, depth, new_T_key, lag, shutter, known, pair.depth_open, level
        )
    noise, in_view, scores = zip(*map(_tally, terms), strict=True)
    samples = colour[0].shape[1] + depth[0].shape[1]
    return Alignment(invert(new_T_key), depth_twist, samples, terms, equations, noise, in_view, scores)


@kernel
def _align(
    terms: tuple[Terms, Terms],
    colour_level: _Level,
    depth_level: _Level,
    new_T_key: Pose,
    lag: tuple[Pose, Pose, Array, Array],
    shutter: tuple[Array, Velocity, tuple[float, float]],
    prior: tuple[Pose, Array],
    depth_open: Array,
    level: int,
) -> tuple[Pose, tuple[Array, Array]]:
    """One level. The unknowns are a twist of both sensors, and `depth_twist`, which is updated in place."""
    new_depth_T_colour, key_colour_T_depth, depth_twist, coupling = lag
    (key_twist, velocity, readouts_s), (key_T_prior, information) = shutter, prior
    matrix, vector, focal_px = np.empty((12, 12)), np.empty(12), colour_level[2][0]
    # Far from the answer, a floor that fits already must not make outliers of everything else.
    least_scale = 1.0 if level > 1 else tuning.LEAST_RESIDUAL_SCALE
    for _ in range(tuning.ITERATIONS + 3 * level):
        to_depth = compose(retraction(depth_twist), new_depth_T_colour)
        both = twists(key_twist, velocity, new_T_key)
        photometric_terms(terms[COLOUR], *colour_level, new_T_key, readouts_s[COLOUR] * both, least_scale)
        depth_T_key = compose(to_depth, compose(new_T_key, key_colour_T_depth))
        geometric_terms(terms[DEPTH], *depth_level, depth_T_key, readouts_s[DEPTH] * both, least_scale)
        colour, whole = _equations(terms[COLOUR]), _equations(terms[DEPTH])
        depth = _released(whole, depth_open)
        to_prior = small_twist(compose(new_T_key, key_T_prior))
        for i in range(6):
            vector[i], vector[6 + i] = colour[i, RESIDUAL] + depth[i, RESIDUAL], depth[i, RESIDUAL]
            for j in range(6):
                matrix[i, j] = colour[i, j] + depth[i, j] + information[i, j]
                matrix[i, 6 + j] = matrix[6 + i, j] = depth[i, j]
                matrix[6 + i, 6 + j] = depth[i, j] + coupling[i, j]
                vector[i] -= information[i, j] * to_prior[j]
                vector[6 + i] -= coupling[i, j] * depth_twist[j]
        step = eliminate(matrix, vector)
        new_T_key = compose(retraction(step), new_T_key)
        length = 0.0
        for i in range(6):
            depth_twist[i] += step[6 + i]
            length += step[i] ** 2
        if length * focal_px**2 < (tuning.CONVERGED_PX * (4 if level else 1)) ** 2:  # the next level goes on
            break
    return new_T_key, (colour, whole)


@inlined
def _released(equations: Array, directions: Array) -> Array:
    """With an unknown multiple of each direction marginalised."""
    result, cross = equations.copy(), np.empty(7)
    for k in range(directions.shape[1]):
        cross[:], own = 0, 1.0
        for i in range(7):
            for j in range(6):
                cross[i] += result[i, j] * directions[j, k]
        for j in range(6):
            own += cross[j] * directions[j, k]
        for i in range(7):
            for j in range(7):
                result[i, j] -= cross[i] * cross[j] / own
    return result


@inlined
def _equations(terms: Terms) -> Array:
    return products(terms.equation, terms.weight, terms.count)


@kernel
def _tally(terms: Terms) -> tuple[Array, int, float]:
    """What only the last iteration needs: the noise, the samples in view and their scores."""
    return (
        products(terms.difference, terms.weight, terms.count),
        terms.count,
        terms.score[: terms.count].sum(),
    )
