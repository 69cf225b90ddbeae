"""The normal equations of landmarks' sightings, with their depths eliminated.

A view has seven unknowns: a twist, and how much nearer than guessed its landmarks are on the whole. A
landmark has one, the logarithm of its inverse depth. So guesses steady the shape without biasing the scale.
"""

import math

import numpy as np

from epivot.geometry import Array, Pose
from epivot.odometry.kernels import Vector, inlined, kernel, move, rotate

UNKNOWNS = 7
_CAUCHY = 2.0
_TRUST = 0.25  # sightings of one patch share its noise, and those of neighbours their pixels


@kernel
def normal_equations(landmarks: np.ndarray, poses: Array, nearer: Array) -> tuple[Array, Array, Array]:
    """The matrix and the vector for twists on the left of `poses`, and how each depth follows from them.

    On the left, a sighting's Jacobians for its host and for its target differ only in sign.
    """
    views, size = len(poses), UNKNOWNS * len(poses)
    matrix, gradient = np.zeros((size, size)), np.zeros(size)
    pairs, followers, row = np.zeros((views, views, 6, 6)), np.zeros((len(landmarks), size + 1)), np.empty(6)
    for n in range(len(landmarks)):
        landmark, coupling = landmarks[n], followers[n]
        host, inverse_depth = landmark.host, landmark.inverse_depth
        point = move(poses[host], (landmark.ray[0], landmark.ray[1], 1.0), inverse_depth)
        stiffness, pull, first, last = 1e-9, 0.0, UNKNOWNS * host, UNKNOWNS * host
        for target in range(host + 1, views):
            seen, pose = landmark.sightings[target], poses[target]
            if seen[2] == 0 and seen[3] == 0:
                continue
            x, y, z = _unmove(pose, point, inverse_depth)
            if z < 0.1:
                continue
            x, y, last = x / z, y / z, UNKNOWNS * target
            errors = (
                seen[2] * (x - seen[0]) + seen[3] * (y - seen[1]),
                seen[4] * (x - seen[0]) + seen[5] * (y - seen[1]),
            )
            weight = _TRUST / (1 + (errors[0] ** 2 + errors[1] ** 2) / _CAUCHY**2)
            for axis in range(2):
                a, b = seen[2 + 2 * axis] / z, seen[3 + 2 * axis] / z
                _jacobian(row, rotate(pose, (a, b, -a * x - b * y)), point, inverse_depth)
                parallax = 0.0
                for i in range(3):
                    parallax += row[i] * (poses[host, i, 3] - pose[i, 3])
                stiffness, pull = stiffness + weight * parallax**2, pull + weight * parallax * errors[axis]
                for i in range(6):
                    weighted = weight * row[i]
                    gradient[first + i] += weighted * errors[axis]
                    gradient[last + i] -= weighted * errors[axis]
                    coupling[first + i] += weighted * parallax
                    coupling[last + i] -= weighted * parallax
                    for j in range(6):
                        pairs[host, target, i, j] += weighted * row[j]
        landmark.triangulated[0], landmark.triangulated[1] = (
            math.log(inverse_depth) - pull / stiffness,
            1 / stiffness,
        )
        surprise = math.log(inverse_depth / landmark.guess) - nearer[host]
        firmness = landmark.guess_weight / (1 + landmark.guess_weight * surprise**2 / _CAUCHY**2)
        coupling[first + 6] = -firmness
        matrix[first + 6, first + 6] += firmness
        gradient[first + 6] -= firmness * surprise
        stiffness, pull = stiffness + firmness, pull + firmness * surprise
        if landmark.floor_weight:
            stiffness, pull = (
                stiffness + landmark.floor_weight,
                pull + landmark.floor_weight * math.log(inverse_depth / landmark.floor),
            )
        landmark.variance = 1 / stiffness
        part = coupling[first : last + UNKNOWNS]
        for i in range(len(part)):
            share, line = part[i] / stiffness, matrix[first + i, first:]
            gradient[first + i] -= share * pull
            for j in range(i + 1):
                line[j] -= share * part[j]
        coupling[size] = pull
        for i in range(size + 1):
            coupling[i] /= -stiffness
    _complete(matrix, pairs)
    return matrix, -gradient, followers


@inlined
def _unmove(pose: Pose, point: Vector, weight: float) -> Vector:
    shifted = point[0] - weight * pose[0, 3], point[1] - weight * pose[1, 3], point[2] - weight * pose[2, 3]
    return rotate(pose.T, shifted)


@inlined
def _jacobian(row: Array, gradient: Vector, point: Vector, inverse_depth: float) -> None:
    x, y, z = gradient
    row[0], row[1], row[2] = inverse_depth * x, inverse_depth * y, inverse_depth * z
    row[3], row[4], row[5] = (
        point[1] * z - point[2] * y,
        point[2] * x - point[0] * z,
        point[0] * y - point[1] * x,
    )


@inlined
def _complete(matrix: Array, pairs: Array) -> None:
    """Add what each pair of views contributes to the lower triangle, and mirror it."""
    for host in range(len(pairs)):
        for target in range(host + 1, len(pairs)):
            for i in range(6):
                for j in range(6):
                    matrix[UNKNOWNS * host + i, UNKNOWNS * host + j] += pairs[host, target, i, j]
                    matrix[UNKNOWNS * target + i, UNKNOWNS * target + j] += pairs[host, target, i, j]
                    matrix[UNKNOWNS * target + i, UNKNOWNS * host + j] -= pairs[host, target, i, j]
    for i in range(len(matrix)):
        for j in range(i):
            matrix[j, i] = matrix[i, j]
