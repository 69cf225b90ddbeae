"""Compiled versions of the functions of `epivot.geometry` that the odometry calls a hundred times a frame."""

import math

import numpy as np
from numba import types

from epivot.geometry import Array, Pose
from epivot.odometry.kernels import compose, kernel_for

_MATRIX, _VECTOR = (types.Array(types.float64, dimensions, "A", readonly=True) for dimensions in (2, 1))


@kernel_for(_MATRIX)
def invert(a_T_b: Pose) -> Pose:
    result = np.eye(4)
    for i in range(3):
        for j in range(3):
            result[i, j] = a_T_b[j, i]
            result[i, 3] -= a_T_b[j, i] * a_T_b[j, 3]
    return result


@kernel_for(_MATRIX)
def adjoint(a_T_b: Pose) -> Array:
    result = np.zeros((6, 6))
    for i in range(3):
        k, m = (i + 1) % 3, (i + 2) % 3
        for j in range(3):
            result[i, j] = result[3 + i, 3 + j] = a_T_b[i, j]
            result[i, 3 + j] = a_T_b[k, 3] * a_T_b[m, j] - a_T_b[m, 3] * a_T_b[k, j]
    return result


@kernel_for(_MATRIX, _MATRIX)
def transform_covariance(a_T_b: Pose, covariance_in_b: Array) -> Array:
    matrix, result = adjoint(a_T_b), np.zeros((6, 6))
    for i in range(6):
        for m in range(6):
            carried = 0.0
            for k in range(6):
                carried += matrix[i, k] * covariance_in_b[k, m]
            for j in range(6):
                result[i, j] += carried * matrix[j, m]
    return result


@kernel_for(_VECTOR, types.float64, types.float64)
def _series(spin: Array, once: float, twice: float) -> Array:
    """I + once·[spin]× + twice·[spin]×²"""
    result = np.empty((3, 3))
    for i in range(3):
        k, m = (i + 1) % 3, (i + 2) % 3
        result[i, i] = 1 - twice * (spin[k] ** 2 + spin[m] ** 2)
        result[i, k] = twice * spin[i] * spin[k] - once * spin[m]
        result[i, m] = twice * spin[i] * spin[m] + once * spin[k]
    return result


@kernel_for(_VECTOR)
def exp(twist: Array) -> Pose:
    angle = max(math.sqrt(twist[3] ** 2 + twist[4] ** 2 + twist[5] ** 2), 1e-5)
    versine = 2 * (math.sin(angle / 2) / angle) ** 2
    rotation = _series(twist[3:], math.sin(angle) / angle, versine)
    swept, pose = _series(twist[3:], versine, (angle - math.sin(angle)) / angle**3), np.eye(4)
    for i in range(3):
        for j in range(3):
            pose[i, j] = rotation[i, j]
            pose[i, 3] += swept[i, j] * twist[j]
    return pose


@kernel_for(_MATRIX)
def log(pose: Pose) -> Array:
    twist, cosine = np.zeros(6), (pose[0, 0] + pose[1, 1] + pose[2, 2] - 1) / 2
    for i in range(3):
        twist[3 + i] = (pose[(i + 2) % 3, (i + 1) % 3] - pose[(i + 1) % 3, (i + 2) % 3]) / 2
    sine = math.sqrt(twist[3] ** 2 + twist[4] ** 2 + twist[5] ** 2)
    angle = max(math.atan2(sine, cosine), 1e-5)
    if cosine > 0 or sine > 1e-6:
        length = math.sin(angle)
    else:  # half a turn: its axis is the longest column of the rotation plus the identity
        longest = int(np.argmax(np.array([pose[0, 0], pose[1, 1], pose[2, 2]])))
        for i in range(3):
            twist[3 + i] = pose[i, longest] + (i == longest)
        length = math.sqrt(2 * twist[3 + longest])
    for i in range(3):
        twist[3 + i] *= angle / length
    unswept = _series(twist[3:], -0.5, (1 - angle / 2 / math.tan(angle / 2)) / angle**2)
    for i in range(3):
        for j in range(3):
            twist[i] += unswept[i, j] * pose[j, 3]
    return twist


@kernel_for(_MATRIX, _MATRIX)
def between(start: Pose, end: Pose) -> Array:
    return log(compose(invert(start), end.copy()))
