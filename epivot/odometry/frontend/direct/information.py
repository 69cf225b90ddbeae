"""What a finished alignment says about the pose, by each stream alone."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from epivot.geometry import Array, Pose
from epivot.odometry import tuning
from epivot.odometry.estimate import Source
from epivot.odometry.frontend.direct.alignment import COLOUR, DEPTH, Alignment, Pair
from epivot.odometry.frontend.direct.distortion import DepthDistortion, distortion_equations
from epivot.odometry.frontend.direct.residuals import RESIDUAL, empty_terms, photometric_terms, products
from epivot.odometry.gaussian import UncertainPose, gate, is_degenerate, is_firm, softened
from epivot.odometry.kernels import inverse, solved
from epivot.odometry.se3 import between, exp, invert

_IDENTITY, _TRANSLATION = np.eye(6), np.diag([1.0, 1, 1, 0, 0, 0])
# Noise tilts an open direction, so a move along it would show in the others and seem to be measured.
_TILTED = _TRANSLATION * (3 * tuning.NORMAL_SIGMA_RAD * tuning.DEGENERATE_SIGMA) ** 2


class PoseMeasurement(NamedTuple):
    source: Source
    key_T_new: Pose
    information: Array

    @classmethod
    def solving(cls, source: Source, start: Pose, information: Array, pull: Array) -> "PoseMeasurement":
        """From normal equations at `start`.

        Directions that are all but open are left open, and weak ones are weakened further. Much of what they
        seem to know is the keyframe's own noise, and would add up from frame to frame.
        """
        values, axes, _ = lapack.dsyev(information)
        if values[0] > 1e3 * tuning.DEGENERATE_SIGMA**-2:
            return cls(source, start @ exp(solved(information, pull)), information)
        known = values > tuning.DEGENERATE_SIGMA**-2
        twist = axes[:, known] @ (pull @ axes[:, known] / values[known])
        kept = known * values**2 / (np.abs(values) + 10 * tuning.DEGENERATE_SIGMA**-2)
        return cls(source, start @ exp(twist), (axes * kept) @ axes.T)


def measurements(
    pair: Pair, found: Alignment, distortion: DepthDistortion, prior: UncertainPose
) -> tuple[list[PoseMeasurement], Array | None]:
    """One for each stream in view, and depth's normal equations with the distortion among the unknowns."""
    results, equations = [], None
    if found.in_view[COLOUR]:
        results.append(_by_colour(pair, found))
    if found.in_view[DEPTH]:
        terms, (samples, image, intrinsics) = found.terms[DEPTH], pair.level(DEPTH, 1)
        since_key = distortion.offsets - pair.key.depth_offsets
        equations = distortion_equations(terms, samples, intrinsics, image.shape, since_key)
        equations /= tuning.GEOMETRIC_CORRELATION
        # Both images have the same ripples of distortion, which would seem to fix a slide along a bare wall.
        used = slice(terms["count"])
        tilts = terms["point"][2, used] * terms["scale"][used] * tuning.RIPPLE_RAD_M
        tilts *= 1 - terms["value"][used]
        ripples = float(terms["weight"][used] @ tilts**2) * _TRANSLATION
        reduced, start = distortion.marginalised(equations), found.key_T_new @ exp(-found.depth_twist)
        # Most ripples are finer than the model. A surprising answer must stand against three sigmas of them.
        for size in max(distortion.uncertainty, 2 / 3), 3:
            noise = (found.noise[DEPTH] + size**2 * ripples) / tuning.GEOMETRIC_CORRELATION
            own = PoseMeasurement.solving(Source.DEPTH, start, *_signal(reduced, noise, tuning.LEAST_SIGNAL))
            own = own._replace(information=softened(own.information, pair.lag.covariance))
            if prior.chi_square(own.key_T_new, own.information) < gate(10 * tuning.AID_FAULT_PROBABILITY):
                break
        results.append(own)
    results = _with_common_open_directions(*results) if len(results) == 2 else results
    if is_degenerate([each.information for each in results]):
        results = [each._replace(information=softened(each.information, _TILTED)) for each in results]
    return results, equations


def _by_colour(pair: Pair, found: Alignment) -> PoseMeasurement:
    """Where noise hides a direction at the finest level, the next ones may show it."""
    equations, noise = found.equations[COLOUR], found.noise[COLOUR]
    information, pull, new_T_key = np.zeros((6, 6)), np.zeros(6), invert(found.key_T_new)
    for level in pair.levels[::-1][:3]:
        if level:
            terms, skews = empty_terms(), pair.lag.skews(COLOUR, found.key_T_new)
            photometric_terms(
                terms, *pair.level(COLOUR, level), new_T_key, skews, tuning.LEAST_RESIDUAL_SCALE
            )
            equations, noise = (
                products(terms[rows], terms["weight"], terms["count"]) for rows in ("equation", "difference")
            )
        share = 1 / tuning.PHOTOMETRIC_CORRELATION
        more = _signal(equations * share, noise * share, 2 * tuning.LEAST_SIGNAL)
        information, pull = information + more[0], pull + more[1]
        if is_firm([information]):
            break
    return PoseMeasurement.solving(Source.COLOUR, found.key_T_new, information, pull)


def depth_covariance(found: Alignment) -> Array:
    """Roughly how well depth alone fixes the pose. It is `DEGENERATE_SIGMA` in an open direction."""
    equations, noise = (each[DEPTH] / tuning.GEOMETRIC_CORRELATION for each in (found.equations, found.noise))
    return inverse(_signal(equations, noise, tuning.LEAST_SIGNAL)[0] + _IDENTITY / tuning.DEGENERATE_SIGMA**2)


def _with_common_open_directions(*both: PoseMeasurement) -> list[PoseMeasurement]:
    """Noise tilts each stream's open directions a little. Where they nearly coincide, the two would seem to
    fix them together, as two nearly parallel lines cross."""
    bases = []
    for each in both:
        values, axes, _ = lapack.dsyev(each.information)
        bases.append(axes[:, values < 1])
        if not bases[-1].size:
            return list(both)
    directions, cosines, _ = np.linalg.svd(bases[0].T @ bases[1], full_matrices=False)
    common = bases[0] @ directions[:, cosines > math.cos(10 * tuning.NORMAL_SIGMA_RAD)]
    rest = _IDENTITY - common @ common.T
    return [each._replace(information=rest @ each.information @ rest) for each in both]


def intrinsics_equations(pair: Pair, found: Alignment) -> Array:
    """Each stream's normal equations for errors of the focal length and the principal point, with the pose
    marginalised. The errors stretch and shear both frames' points: x/z becomes `(1 + a)·x/z + b`."""
    result, rotation = np.zeros((2, 4, 4)), found.key_T_new[:3, :3].T
    for sensor, correlation in (
        (COLOUR, tuning.PHOTOMETRIC_CORRELATION),
        (DEPTH, tuning.GEOMETRIC_CORRELATION),
    ):
        terms, used = found.terms[sensor], slice(found.in_view[sensor])
        if used.stop > tuning.FEW_SAMPLES:
            rows, in_new = terms["equation"][:, used], terms["point"][:, used]
            in_key = pair.level(sensor, 0)[0][:3, terms["sample"][used]]
            by_key, by_new = rotation.T[:2] @ -rows[:3], -rows[:2]
            focal = (by_key * in_key[:2] - by_new * in_new[:2]).sum(0)
            rows = np.vstack([rows[:6], focal, by_key * in_key[2] - by_new * in_new[2], rows[6]])
            matrix = np.einsum("in,jn", rows * terms["weight"][used], rows) / correlation
            result[sensor] = matrix[6:, 6:] - matrix[6:, :6] @ solved(
                matrix[:6, :6] + _IDENTITY, matrix[:6, 6:]
            )
    return result


def recalibrated(
    distortion: DepthDistortion, equations: Array, pair: Pair, found: Alignment, others: UncertainPose
) -> DepthDistortion:
    """After one alignment, given what else is known about its pose."""
    information = others.widened(pair.lag.covariance).information
    return distortion.updated(
        equations, information, information @ (between(found.key_T_new, others.pose) + found.depth_twist)
    )


def _signal(equations: Array, noise: Array, least: float) -> tuple[Array, Array]:
    """Information and pull, less the directions in which the two images' gradients do not agree.

    Noise on a blank wall has gradients too, and would pass for texture that holds the camera still.
    """
    matrix = equations[:6, :6]
    ridge = _IDENTITY * (1e-1 + 1e-6 * matrix.trace())  # the sums are in single precision
    noise_share, directions, _ = lapack.dsygv(noise + ridge, matrix + ridge)
    basis = (matrix + ridge) @ directions
    kept = basis * (np.maximum(1 - least - noise_share, 0) / (1 - least)) ** 2
    return kept @ basis.T, -kept @ (equations[:6, RESIDUAL] @ directions)
