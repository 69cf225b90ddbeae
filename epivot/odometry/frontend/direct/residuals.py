"""How far a keyframe's samples are from fitting a new frame, and which way the camera should move.

Each sample in view gives one term, in units of the sample's noise. A term holds two estimates
of its gradient, one from each image: their mean is the Jacobian, and their difference shows the noise.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from epivot.geometry import Array, Pose
from epivot.odometry import tuning
from epivot.odometry.frontend.direct.samples import (
    GRADIENT,
    POINT,
    SIGMA,
    VALUE,
    WIDE_HOLE_SIGMA,
    image_gradient,
    plane_normal,
    vector,
)
from epivot.odometry.kernels import (
    Image,
    Intrinsics,
    Vector,
    dot,
    inlined,
    inside,
    kernel,
    project,
    rotate,
    value_and_slope,
)
from epivot.odometry.shutter import moved

Terms: TypeAlias = Any  # a record of `_TERMS`
RESIDUAL = 6  # it follows the Jacobian, in a term and in the normal equations

# Terms lie in columns whose length the compiler knows, so that it works on many of them at once.
_MOST = 4496  # samples on one level; any more are left out
_TERMS = np.dtype(
    [
        ("count", np.int64),
        ("sample", np.uint32, _MOST),  # its number in the keyframe
        ("point", np.float32, (3, _MOST)),  # the sample, in the new camera's frame
        ("gradient", np.float32, (3, _MOST)),
        ("value", np.float32, _MOST),
        ("sigma", np.float32, _MOST),
        ("u", np.float32, _MOST),  # its pixel
        ("v", np.float32, _MOST),
        ("seen", np.float32, (3, _MOST)),  # the new image's value and slope there
        ("equation", np.float32, (7, _MOST)),  # the Jacobian and the residual
        ("difference", np.float32, (6, _MOST)),  # half that of the two Jacobians
        (
            "scale",
            np.float32,
            _MOST,
        ),  # the inverse of a surface's noise, or what a wrong depth does to an edge
        ("nearer", np.float32, _MOST),  # an edge's likeliest inverse depth, over the measured one
        ("score", np.float32, _MOST),
        ("weight", np.float32, _MOST),
    ]
)

_GEOMETRIC_MEAN = 1.7  # a Gaussian's sigma over the geometric mean of its sizes, with the floor below
_SMALLEST = 0.05


def empty_terms() -> Terms:
    return np.empty(1, _TERMS)[0]


@kernel
def photometric_terms(
    terms: Terms,
    samples: Image,
    contrast: Image,
    intrinsics: Intrinsics,
    new_T_key: Pose,
    skews: Array,
    least_scale: float,
) -> None:
    """Photometric residuals. A sample scores 1 if its edge is there, facing the same way."""
    baseline = new_T_key[0, 3], new_T_key[1, 3], new_T_key[2, 3]
    for n in range(_look_up(terms, samples, contrast, intrinsics, new_T_key, skews, one_sided=False)):
        point, key, (seen, du, dv) = vector(terms.point, n), vector(terms.gradient, n), vector(terms.seen, n)
        new = image_gradient(intrinsics, point, du, dv)
        # The keyframe's gradient, slid along its own ray until it is square to the new one.
        key_ray = point[0] - baseline[0], point[1] - baseline[1], point[2] - baseline[2]
        slide = dot(key, point) / max(dot(key_ray, point), 1e-6)
        key = key[0] - slide * key_ray[0], key[1] - slide * key_ray[1], key[2] - slide * key_ray[2]
        steepness = dot(key, key) * (point[2] / intrinsics[0]) ** 2
        parallax = dot(key, baseline) * terms.sigma[n]
        noise = tuning.CONTRAST_SIGMA**2 + tuning.PIXEL_SIGMA**2 * steepness
        scale = 1 / math.sqrt(noise + parallax**2)
        residual = seen - terms.value[n]
        terms.equation[RESIDUAL, n] = residual * scale
        terms.scale[n] = parallax * scale * (terms.sigma[n] > WIDE_HOLE_SIGMA)
        _store_jacobian(terms.equation, n, point, key, new, scale / 2, scale / 2)
        _store_jacobian(terms.difference, n, point, key, new, scale / 2, -scale / 2)
        # Total least squares: linearised at the measured depth, noise in it would shorten the translation.
        # Only about half of a depth's variance is its own, and its neighbours share the rest.
        terms.nearer[n] = min(max(1 - terms.sigma[n] * parallax * residual * scale**2 / 2, 0.5), 1.5)
        for i in range(3):
            terms.equation[i, n] *= terms.nearer[n]
        alike = 2 * dot(key, new) / (dot(key, key) + dot(new, new))
        terms.score[n] = max(alike, 0.0) ** 2 / (1 + residual**2 / steepness)
    _weigh(terms, least_scale)
    _marginalise_filled_depth(terms)


@kernel
def geometric_terms(
    terms: Terms,
    samples: Image,
    inverse_depth: Image,
    intrinsics: Intrinsics,
    new_T_key: Pose,
    skews: Array,
    least_scale: float,
) -> None:
    """Point-to-plane residuals. A sample on the surface scores 1, and one in free space −1."""
    for n in range(_look_up(terms, samples, inverse_depth, intrinsics, new_T_key, skews, one_sided=True)):
        point, key, (seen, du, dv) = vector(terms.point, n), vector(terms.gradient, n), vector(terms.seen, n)
        new = plane_normal(intrinsics, terms.u[n], terms.v[n], seen, du, dv)
        distance = dot(key, point)  # of the sample's plane from the new camera
        beyond = 1 / (seen * point[2]) - 1  # how much farther than the sample the surface is
        noise = (tuning.PIXEL_SIGMA / intrinsics[0]) ** 2 + (tuning.INVERSE_DEPTH_SIGMA * distance) ** 2
        scale = 1 / math.sqrt(noise * point[2] ** 2 + (terms.sigma[n] / 4) ** 2)
        facing = dot(key, new)
        terms.equation[RESIDUAL, n] = -beyond * distance * scale
        terms.scale[n] = scale = scale * (facing > 0.5)
        half = scale / 2 * (1 - terms.value[n])  # on a large plane, the keyframe's normal is exact
        _store_jacobian(terms.equation, n, point, key, new, scale - half, half)
        # Errors that are fixed to the sensor tilt both normals alike, so they must be added by hand.
        tilt, axis = 2 * tuning.NORMAL_SIGMA_RAD, terms.sample[n] % np.uint32(3)
        new = new[0] + tilt * (axis == 0), new[1] + tilt * (axis == 1), new[2] + tilt * (axis == 2)
        _store_jacobian(terms.difference, n, point, key, new, half, -half)
        tolerance = (tuning.SAME_SURFACE + 4 * tuning.INVERSE_DEPTH_SIGMA * abs(distance)) * point[2]
        miss = (beyond * distance / (tolerance + terms.sigma[n])) ** 2
        terms.score[n] = max(facing, 0.0) / (1 + 4 * miss) - (beyond > 0) * miss / (4 + miss)
    _weigh(terms, least_scale)


@kernel
def products(rows: Image, weights: Image, count: int) -> Array:
    """The weighted sums of every two rows' products: normal equations, for the rows of `equation`."""
    sums = np.empty((len(rows), len(rows)))
    for i in range(len(rows)):
        for j in range(i + 1):
            a, b, total = rows[i], rows[j], np.float32(0)
            for n in range(count):
                total += weights[n] * a[n] * b[n]
            sums[i, j] = sums[j, i] = total
    return sums


@kernel
def readout_equations(terms: Terms, samples: Image, key_twist: Array, new_twist: Array) -> Array:
    """The normal equations over the pose, the residual and the readout time. Twists are in the new frame."""
    rows = np.empty((8, terms.count), np.float32)
    for n in range(terms.count):
        in_key, in_new = vector(samples, terms.sample[n], POINT), vector(terms.point, n)
        of_key, of_new, total = in_key[1] / in_key[2], in_new[1] / in_new[2], 0.0
        for i in range(6):
            rows[i, n] = terms.equation[i, n]
            total += terms.equation[i, n] * (of_key * key_twist[i] - of_new * new_twist[i])
        rows[RESIDUAL, n], rows[7, n] = terms.equation[RESIDUAL, n], total
    return products(rows, terms.weight, terms.count)


@inlined
def _look_up(
    terms: Terms,
    samples: Image,
    image: Image,
    intrinsics: Intrinsics,
    new_T_key: Pose,
    skews: Array,
    one_sided: bool,
) -> int:
    """Start a term for each sample in view. The first loop does not branch, so it is vectorised."""
    count, of_key, of_new = min(samples.shape[1], _MOST), skews[0], skews[1]
    for i in range(count):
        point = moved(new_T_key, vector(samples, i, POINT), 1.0, of_key, of_new)
        _put(terms.point, i, point)
        _put(terms.gradient, i, rotate(new_T_key, vector(samples, i, GRADIENT)))
        terms.u[i], terms.v[i] = project(intrinsics, point)
    n = np.uint32(0)
    for i in range(count):
        point, gradient, u, v = vector(terms.point, i), vector(terms.gradient, i), terms.u[i], terms.v[i]
        if not inside(image, u, v, 1) or (one_sided and dot(gradient, point) <= 0):
            continue
        seen = value_and_slope(image, u, v)
        if not math.isnan(seen[1] + seen[2]):
            _put(terms.point, n, point)
            _put(terms.gradient, n, gradient)
            _put(terms.seen, n, seen)
            terms.sample[n], terms.u[n], terms.v[n] = i, u, v
            terms.value[n], terms.sigma[n] = samples[VALUE, i], samples[SIGMA, i]
            n = np.uint32(n + 1)
    terms.count = n
    return terms.count


@inlined
def _put(rows: Image, n: int | np.uint32, values: Vector) -> None:
    rows[0, n], rows[1, n], rows[2, n] = values


@inlined
def _store_jacobian(rows: Image, n: int, point: Vector, a: Vector, b: Vector, p: float, q: float) -> None:
    """That of the gradient `p·a + q·b` at `point`, for a motion of the new camera."""
    x, y, z = p * a[0] + q * b[0], p * a[1] + q * b[1], p * a[2] + q * b[2]
    rows[0, n], rows[1, n], rows[2, n] = -x, -y, -z
    rows[3, n] = point[2] * y - point[1] * z
    rows[4, n] = point[0] * z - point[2] * x
    rows[5, n] = point[1] * x - point[0] * y


@inlined
def _marginalise_filled_depth(terms: Terms) -> None:
    """Samples in wide holes share one error of depth, since it is filled in from the same readings.

    This is the Schur complement in its square-root form, so the terms stay one for each sample.
    """
    by_depth, total = terms.scale, np.float32(0)
    for n in range(terms.count):
        total += terms.weight[n] * by_depth[n] ** 2
    if total < 1:
        return
    share = (1 - 1 / math.sqrt(1 + total / tuning.PHOTOMETRIC_CORRELATION)) / total
    for i in range(RESIDUAL + 1):
        along = np.float32(0)
        for n in range(terms.count):
            along += terms.weight[n] * by_depth[n] * terms.equation[i, n]
        along *= np.float32(share)
        for n in range(terms.count):
            terms.equation[i, n] -= along * by_depth[n]


@inlined
def _weigh(terms: Terms, least_scale: float) -> None:
    """Cauchy's weights, at the scale of the residuals themselves."""
    residuals = terms.equation[RESIDUAL]
    # The geometric mean of the residuals' sizes is as hard to drag as their median, and needs no sorting.
    logs, drawn = 0.0, 0
    for n in range(0, terms.count, 1 + terms.count // 256):
        logs, drawn = logs + math.log(abs(residuals[n]) + _SMALLEST), drawn + 1
    scale = max(_GEOMETRIC_MEAN * math.exp(logs / max(drawn, 1)), least_scale)
    for n in range(terms.count):
        terms.weight[n] = np.float32(1) / (
            np.float32(scale**2) + residuals[n] ** 2 * np.float32(tuning.CAUCHY_SIGMAS**-2)
        )
