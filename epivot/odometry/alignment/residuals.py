"""How far a keyframe's samples are from fitting a new view, and which way the camera should move.

Each function fills one column of `terms` for every sample that the view shows, in units of the sample's
noise, and returns how many it filled. A term holds two estimates of its gradient, one from each image:
their mean steers, and their difference tells signal from noise.
"""

import math

from epivot.geometry import Pose
from epivot.odometry.alignment.samples import (
    GRADIENT,
    POINT,
    SPREAD,
    VALUE,
    image_gradient,
    plane_normal,
    vector,
)
from epivot.odometry.kernels import (
    Image,
    Lens,
    Vector,
    bilinear,
    dot,
    inlined,
    inside,
    kernel,
    move,
    project,
    rotate,
    slope,
)

# Rows of `terms`: the Jacobian (6), the residual, half the Jacobians' difference (6), the vote, and for
# surfaces the sample's number and the inverse of its noise.
RESIDUAL, DIFFERENCE, VOTE, SAMPLE, SCALE, ROWS = 6, 7, 13, 14, 15, 16

_CONTRAST_NOISE = 0.08
_EDGE_NOISE_PX = 0.2
_DEPTH_NOISE_PX = 0.15  # sideways
_INVERSE_DEPTH_NOISE = 0.0012  # 1/m; the residuals' own scale corrects these for the sensor at hand
_TILT = 0.03  # radians
_SAME_SURFACE = 0.03  # of the depth


@inlined
def _store(
    terms: Image, column: int, row: int, point: Vector, a: Vector, b: Vector, p: float, q: float
) -> None:
    """The Jacobian, for a motion of the new camera, of the gradient `p·a + q·b` at `point`."""
    x, y, z = p * a[0] + q * b[0], p * a[1] + q * b[1], p * a[2] + q * b[2]
    terms[row, column], terms[row + 1, column], terms[row + 2, column] = -x, -y, -z
    terms[row + 3, column] = point[2] * y - point[1] * z
    terms[row + 4, column] = point[0] * z - point[2] * x
    terms[row + 5, column] = point[1] * x - point[0] * y


@kernel
def shading_terms(samples: Image, contrast: Image, lens: Lens, new_T_key: Pose, terms: Image) -> int:
    """Photometric residuals. A sample votes for the pose if its edge is there, facing the same way."""
    count = 0
    baseline = new_T_key[0, 3], new_T_key[1, 3], new_T_key[2, 3]
    for i in range(len(samples)):
        point = move(new_T_key, vector(samples, i, POINT), 1.0)
        u, v = project(lens, point)
        if not inside(contrast, u, v, 1):
            continue
        du, dv = slope(contrast, u, v)
        if math.isnan(du + dv):
            continue
        new = image_gradient(lens, point, du, dv)
        # The keyframe's gradient, slid along its own ray until it is square to the new one.
        key = rotate(new_T_key, vector(samples, i, GRADIENT))
        key_ray = point[0] - baseline[0], point[1] - baseline[1], point[2] - baseline[2]
        slide = dot(key, point) / max(dot(key_ray, point), 1e-6)
        key = key[0] - slide * key_ray[0], key[1] - slide * key_ray[1], key[2] - slide * key_ray[2]
        steepness = dot(key, key) * (point[2] / lens[0]) ** 2
        parallax = dot(key, baseline) * samples[i, SPREAD]
        noise = _CONTRAST_NOISE**2 + _EDGE_NOISE_PX**2 * steepness
        scale = 1 / math.sqrt(noise + parallax**2)
        residual = bilinear(contrast, u, v) - samples[i, VALUE]
        terms[RESIDUAL, count] = residual * scale
        _store(terms, count, 0, point, key, new, scale / 2, scale / 2)
        _store(terms, count, DIFFERENCE, point, key, new, scale / 2, -scale / 2)
        alike = 2 * dot(key, new) / (dot(key, key) + dot(new, new))
        terms[VOTE, count] = max(alike, 0.0) ** 2 / (1 + residual**2 / steepness)
        count += 1
    return count


@kernel
def surface_terms(samples: Image, inverse_depth: Image, lens: Lens, new_T_key: Pose, terms: Image) -> int:
    """Point-to-plane residuals. A sample on the surface votes for the pose, and one in mid-air against."""
    count = 0
    for i in range(len(samples)):
        point = move(new_T_key, vector(samples, i, POINT), 1.0)
        u, v = project(lens, point)
        if not inside(inverse_depth, u, v, 1):
            continue
        du, dv = slope(inverse_depth, u, v)
        key = rotate(new_T_key, vector(samples, i, GRADIENT))
        distance = dot(key, point)  # of the sample's plane from the new camera
        if math.isnan(du + dv) or distance <= 0:
            continue
        seen = bilinear(inverse_depth, u, v)
        new = plane_normal(lens, u, v, seen, du, dv)
        beyond = 1 / (seen * point[2]) - 1  # how much farther than the sample the surface is
        noise = (_DEPTH_NOISE_PX / lens[0]) ** 2 + (_INVERSE_DEPTH_NOISE * distance) ** 2
        scale = 1 / math.sqrt(noise * point[2] ** 2 + (0.25 * samples[i, SPREAD]) ** 2)
        facing = dot(key, new)
        terms[RESIDUAL, count] = -beyond * distance * scale
        scale *= facing > 0.5
        _store(terms, count, 0, point, key, new, scale / 2, scale / 2)
        # Errors that are fixed to the sensor tilt both normals alike, so they must be added by hand.
        tilt = 2 * _TILT
        new = new[0] + tilt * (i % 3 == 0), new[1] + tilt * (i % 3 == 1), new[2] + tilt * (i % 3 == 2)
        _store(terms, count, DIFFERENCE, point, key, new, scale / 2, -scale / 2)
        terms[SAMPLE, count], terms[SCALE, count] = i, scale
        miss = (beyond * distance / (_SAME_SURFACE * point[2] + samples[i, SPREAD])) ** 2
        terms[VOTE, count] = max(facing, 0.0) / (1 + 4 * miss) - (beyond > 0) * miss / (4 + miss)
        count += 1
    return count
