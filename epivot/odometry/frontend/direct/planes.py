"""Gives the samples on a keyframe's large planes one exact normal for each direction.

A depth camera's errors are fixed to its image, and tilt a floor's normals a little. Its thousand samples
would then hold the camera still against the few on a pillar that show how it slides.
"""

import math

import numpy as np

from epivot.geometry import Array
from epivot.odometry import tuning
from epivot.odometry.frontend.direct.samples import GRADIENT, POINT, VALUE, plane_normal, vector
from epivot.odometry.kernels import Image, Intrinsics, dot, kernel, project

_PARALLEL = math.cos(4 * tuning.NORMAL_SIGMA_RAD)
_SAME_PLANE = math.cos(8 * tuning.NORMAL_SIGMA_RAD)  # a normal that is off by this still leads to the answer
_NEARLY_PARALLEL = math.cos(12 * tuning.NORMAL_SIGMA_RAD)  # one reading's noise may tilt a normal so far


def snap_to_planes(samples: list[Image], inverse_depth: list[Image], intrinsics: list[Intrinsics]) -> None:
    """In place, for each level. The value of a sample that lies on such a plane becomes 1."""
    normals = list(map(_smooth_normals, samples, inverse_depth, intrinsics))
    directions = _dominant_directions(normals[0])
    for both in zip(samples, normals, strict=True):
        _snap(*both, directions)


@kernel
def _smooth_normals(samples: Image, inverse_depth: Image, intrinsics: Intrinsics) -> Array:
    """(3, N), from readings a few degrees apart; a sample's own normal where those are missing."""
    normals, (height, width) = np.empty((3, samples.shape[1])), inverse_depth.shape
    reach = max(1, round(intrinsics[0] * tuning.NORMAL_SIGMA_RAD))
    for n in range(samples.shape[1]):
        u, v = project(intrinsics, vector(samples, n, POINT))
        x, y = round(u), round(v)
        left, right = max(x - reach, 0), min(x + reach, width - 1)
        top, bottom = max(y - reach, 0), min(y + reach, height - 1)
        du = (inverse_depth[y, right] - inverse_depth[y, left]) / (right - left)
        dv = (inverse_depth[bottom, x] - inverse_depth[top, x]) / (bottom - top)
        own, smooth = (
            vector(samples, n, GRADIENT),
            plane_normal(intrinsics, x, y, inverse_depth[y, x], du, dv),
        )
        normals[0, n], normals[1, n], normals[2, n] = smooth if dot(own, smooth) > _NEARLY_PARALLEL else own
    return normals


def _dominant_directions(normals: Array) -> Array:
    """(3, K): the one or two that nearly all normals share, if there are such. Opposite walls share one."""
    left, directions = normals[:, ::4].T, list[Array]()
    least = (1 - tuning.PLANE_SHARE) * len(left)
    while len(left) > least and len(directions) < 2:
        seeds = left[:: 1 + len(left) // 32]
        direction = seeds[np.count_nonzero(np.abs(seeds @ left.T) > _PARALLEL, axis=1).argmax()]
        for _ in range(3):  # mean shift
            cosines = left @ direction
            direction = (cosines * (np.abs(cosines) > _PARALLEL)) @ left
            direction /= math.hypot(*direction)
        directions.append(direction)
        left = left[np.abs(cosines) < _SAME_PLANE]
    return np.reshape(directions if len(left) <= least else [], (-1, 3)).T.copy()


@kernel
def _snap(samples: Image, normals: Array, directions: Array) -> None:
    for n in range(samples.shape[1]):
        for k in range(directions.shape[1]):
            direction = vector(directions, k)
            own, smooth = dot(direction, vector(samples, n, GRADIENT)), dot(direction, vector(normals, n))
            if max(abs(own), abs(smooth)) > _SAME_PLANE:
                for axis in range(3):
                    samples[GRADIENT + axis, n] = math.copysign(1.0, own) * direction[axis]
                samples[VALUE, n] = 1
                break
