"""The normal equations of landmarks' observations, with their depths eliminated.

A keyframe has seven unknowns: a twist, and the log of the factor by which the inverse depths guessed for its
landmarks are off. A landmark has one, its log inverse depth. So guesses steady the shape, and not the scale.
The last keyframe has no landmarks yet, and its seventh unknown is the shutter's readout time.
"""

import math

import numpy as np

from epivot.geometry import Array, Pose
from epivot.odometry import tuning
from epivot.odometry.kernels import (
    Vector,
    compose,
    dot,
    eliminate,
    inlined,
    kernel,
    move,
    retraction,
    rotate,
    small_twist,
)
from epivot.odometry.shutter import moved

UNKNOWNS = 7


@kernel
def normal_equations(
    landmarks: np.ndarray, poses: Array, log_scales: Array, twists: Array, readout_s: float
) -> tuple[Array, Array, Array]:
    """The matrix and the vector for twists on the left of `poses`, and how each depth follows from them.

    On the left, an observation's Jacobians for its host and for its target differ only in sign.
    """
    keyframes, size = len(poses), UNKNOWNS * len(poses)
    matrix, gradient = np.zeros((size, size)), np.zeros(size)
    pairs, back_substitution = np.zeros((keyframes, keyframes, 6, 6)), np.zeros((len(landmarks), size + 1))
    rows, errors, by_readout, readout = np.empty((2, 6)), np.empty(2), np.empty(2), size - 1
    for n in range(len(landmarks)):
        landmark, coupling = landmarks[n], back_substitution[n]
        host, inverse_depth = landmark.host, landmark.inverse_depth
        point = move(poses[host], (landmark.ray[0], landmark.ray[1], 1.0), inverse_depth)
        hessian, pull, first, last = 1e-9, 0.0, UNKNOWNS * host, UNKNOWNS * host
        for target in range(host + 1, keyframes):
            seen, pose = landmark.observations[target], poses[target]
            if seen[2] == 0 and seen[3] == 0:
                continue
            x, y, z = _unmove(pose, point, inverse_depth)
            if z < 1e-1:
                continue
            x, y, last = x / z, y / z, UNKNOWNS * target
            for axis in range(2):
                a, b = seen[2 + 2 * axis], seen[3 + 2 * axis]
                _jacobian(
                    rows[axis], rotate(pose, (a / z, b / z, -(a * x + b * y) / z)), point, inverse_depth
                )
                total = 0.0
                for i in range(6):
                    total += rows[axis, i] * (landmark.ray[1] * twists[host, i] - seen[1] * twists[target, i])
                by_readout[axis], errors[axis] = (
                    total,
                    a * (x - seen[0]) + b * (y - seen[1]) + readout_s * total,
                )
            weight = (
                1
                / tuning.PATCH_CORRELATION
                / (1 + (errors[0] ** 2 + errors[1] ** 2) / tuning.CAUCHY_SIGMAS**2)
            )
            for axis in range(2):
                row, parallax, timed = rows[axis], 0.0, weight * by_readout[axis]
                for i in range(3):
                    parallax += row[i] * (poses[host, i, 3] - pose[i, 3])
                hessian, pull = hessian + weight * parallax**2, pull + weight * parallax * errors[axis]
                gradient[readout] += timed * errors[axis]
                coupling[readout] += timed * parallax
                matrix[readout, readout] += timed * by_readout[axis]
                for i in range(6):
                    matrix[readout, first + i] += timed * row[i]
                    matrix[readout, last + i] -= timed * row[i]
                    weighted = weight * row[i]
                    gradient[first + i] += weighted * errors[axis]
                    gradient[last + i] -= weighted * errors[axis]
                    coupling[first + i] += weighted * parallax
                    coupling[last + i] -= weighted * parallax
                    for j in range(6):
                        pairs[host, target, i, j] += weighted * row[j]
        landmark.triangulated[0], landmark.triangulated[1] = (
            math.log(inverse_depth) - pull / hessian,
            1 / hessian,
        )
        departure = math.log(inverse_depth / landmark.guess) - log_scales[host]
        trust = landmark.guess_weight / (1 + landmark.guess_weight * departure**2 / tuning.CAUCHY_SIGMAS**2)
        coupling[first + 6] = -trust
        matrix[first + 6, first + 6] += trust
        gradient[first + 6] -= trust * departure
        hessian, pull = hessian + trust, pull + trust * departure
        if landmark.floor_weight:
            hessian, pull = (
                hessian + landmark.floor_weight,
                pull + landmark.floor_weight * math.log(inverse_depth / landmark.floor),
            )
        landmark.variance = 1 / hessian
        part, timed = coupling[first : min(last + UNKNOWNS, readout)], coupling[readout] / hessian
        gradient[readout] -= timed * pull
        matrix[readout, readout] -= timed * coupling[readout]
        for i in range(len(part)):
            share, line = part[i] / hessian, matrix[first + i, first:]
            gradient[first + i] -= share * pull
            matrix[readout, first + i] -= timed * part[i]
            for j in range(i + 1):
                line[j] -= share * part[j]
        coupling[size] = pull
        for i in range(size + 1):
            coupling[i] /= -hessian
    _complete(matrix, pairs)
    return matrix, -gradient, back_substitution


@kernel
def locate(
    landmarks: np.ndarray,
    slot: int,
    key_T_hosts: Array,
    new_T_key: Pose,
    prior: tuple[Pose, Array],
    skews: Array,
) -> tuple[Pose, Array, Array, float]:
    """Motion-only bundle adjustment, with each depth marginalised. Sets each landmark's `tracked`.

    Returns `new_T_key`, the observations' information and pull for a twist from there, and their cost.
    """
    key_T_prior, prior_information = prior
    rows, errors, parallax = np.empty((2, 6)), np.empty(2), np.empty(2)
    matrix, pull, poses = np.empty((6, 6)), np.empty(6), np.empty_like(key_T_hosts)
    for iteration in range(tuning.ITERATIONS + 1):
        matrix[:], pull[:], cost = 0, 0, 0.0
        for host in range(len(poses)):
            poses[host] = compose(new_T_key, key_T_hosts[host])
        for landmark in landmarks:
            seen, pose, inverse_depth = landmark.observations[slot], poses[landmark.host], landmark.tracked[0]
            if seen[2] == 0 and seen[3] == 0:
                continue
            direction = landmark.ray[0], landmark.ray[1], 1.0
            point = moved(pose, direction, inverse_depth, skews[landmark.host], skews[slot])
            if point[2] < 1e-1:
                continue
            x, y = point[0] / point[2], point[1] / point[2]
            departure = math.log(inverse_depth / landmark.inverse_depth)
            for axis in range(2):
                a, b = seen[2 + 2 * axis], seen[3 + 2 * axis]
                gradient = a / point[2], b / point[2], -(a * x + b * y) / point[2]
                _jacobian(rows[axis], gradient, point, inverse_depth)
                parallax[axis] = inverse_depth * dot(gradient, (pose[0, 3], pose[1, 3], pose[2, 3]))
                errors[axis] = a * (x - seen[0]) + b * (y - seen[1]) - parallax[axis] * departure
            # The share of an error along the epipolar line that the depth takes up.
            steepness = parallax[0] ** 2 + parallax[1] ** 2
            gain = 1 / (steepness + tuning.PATCH_CORRELATION / landmark.variance)
            along = parallax[0] * errors[0] + parallax[1] * errors[1]
            chi_square = errors[0] ** 2 + errors[1] ** 2 - gain * along**2
            landmark.chi_square = chi_square
            robust = 1 / (1 + chi_square / tuning.CAUCHY_SIGMAS**2)
            weight, cost = robust / tuning.PATCH_CORRELATION, cost - math.log(robust)
            for i in range(6):
                shared = parallax[0] * rows[0, i] + parallax[1] * rows[1, i]
                first = weight * (rows[0, i] - gain * shared * parallax[0])
                second = weight * (rows[1, i] - gain * shared * parallax[1])
                pull[i] += first * errors[0] + second * errors[1]
                for j in range(6):
                    matrix[i, j] += first * rows[0, j] + second * rows[1, j]
            hessian = weight * steepness + 1 / landmark.variance
            change = min(max(-weight * along / hessian, -2.0), 2.0)
            landmark.tracked[0], landmark.tracked[1] = landmark.inverse_depth * math.exp(change), 1 / hessian
        if iteration == tuning.ITERATIONS:
            break
        to_prior, vector = small_twist(compose(new_T_key, key_T_prior)), -pull
        for i in range(6):
            for j in range(6):
                vector[i] -= prior_information[i, j] * to_prior[j]
        new_T_key = compose(retraction(eliminate(matrix + prior_information, vector)), new_T_key)
    return new_T_key, matrix, pull, cost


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
    """Add what each pair of keyframes contributes to the lower triangle, and mirror it."""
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
