"""The normal equations of landmarks' sightings, with their depths eliminated."""

import numpy as np

from epivot.geometry import Array
from epivot.odometry.kernels import dot, inlined, kernel, move, rotate

_CAUCHY = 2.0
_DAMPING = 1.0  # a weight on changes of inverse depth, for landmarks that show no parallax yet
_FLOOR_SPREAD = 0.02


@inlined
def _unmove(pose: Array, point: tuple[float, float, float], weight: float) -> tuple[float, float, float]:
    return rotate(
        pose.T,
        (point[0] - weight * pose[0, 3], point[1] - weight * pose[1, 3], point[2] - weight * pose[2, 3]),
    )


@kernel
def normal_equations(landmarks: np.ndarray, poses: Array, damping: float) -> tuple[Array, Array, Array]:
    """The matrix and the vector for twists applied on the left of `poses`, and how each depth follows them.

    On the left, a sighting's Jacobians for its host and for its target differ only in sign.
    """
    views = len(poses)
    size = 6 * views
    pairs, gradient = np.zeros((views, views, 6, 6)), np.zeros(size)
    matrix, followers, row = np.zeros((size, size)), np.zeros((len(landmarks), size + 1)), np.empty(6)
    for n in range(len(landmarks)):
        landmark, coupling = landmarks[n], followers[n]
        host, inverse_depth = landmark.host, landmark.inverse_depth
        stiffness, pull = landmark.prior[1] + damping, landmark.prior[1] * (inverse_depth - landmark.prior[0])
        point, last = move(poses[host], (landmark.ray[0], landmark.ray[1], 1.0), inverse_depth), host
        for target in range(host + 1, views):
            seen, pose = landmark.sightings[target], poses[target]
            if seen[2] == 0 and seen[3] == 0:
                continue
            x, y, z = _unmove(pose, point, inverse_depth)
            if z < 0.1:
                continue
            x, y, last = x / z, y / z, target
            errors = (
                seen[2] * (x - seen[0]) + seen[3] * (y - seen[1]),
                seen[4] * (x - seen[0]) + seen[5] * (y - seen[1]),
            )
            weight = 1 / (1 + (errors[0] ** 2 + errors[1] ** 2) / _CAUCHY**2)
            baseline = (
                poses[host, 0, 3] - pose[0, 3],
                poses[host, 1, 3] - pose[1, 3],
                poses[host, 2, 3] - pose[2, 3],
            )
            for axis in range(2):
                a, b = seen[2 + 2 * axis] / z, seen[3 + 2 * axis] / z
                g = rotate(pose, (a, b, -a * x - b * y))
                row[0], row[1], row[2] = inverse_depth * g[0], inverse_depth * g[1], inverse_depth * g[2]
                row[3], row[4], row[5] = (
                    point[1] * g[2] - point[2] * g[1],
                    point[2] * g[0] - point[0] * g[2],
                    point[0] * g[1] - point[1] * g[0],
                )
                parallax = dot(g, baseline)
                stiffness, pull = stiffness + weight * parallax**2, pull + weight * parallax * errors[axis]
                for i in range(6):
                    weighted = weight * row[i]
                    gradient[6 * host + i] += weighted * errors[axis]
                    gradient[6 * target + i] -= weighted * errors[axis]
                    coupling[6 * host + i] += weighted * parallax
                    coupling[6 * target + i] -= weighted * parallax
                    for j in range(6):
                        pairs[host, target, i, j] += weighted * row[j]
        landmark.variance = 1 / stiffness
        if last > host:
            part = coupling[6 * host : 6 * last + 6]
            for i in range(len(part)):
                share, line = part[i] / stiffness, matrix[6 * host + i, 6 * host :]
                gradient[6 * host + i] -= share * pull
                for j in range(i + 1):
                    line[j] -= share * part[j]
        coupling[size] = pull
        for i in range(size + 1):
            coupling[i] /= -stiffness
    for host in range(views):
        for target in range(host + 1, views):
            for i in range(6):
                for j in range(6):
                    matrix[6 * host + i, 6 * host + j] += pairs[host, target, i, j]
                    matrix[6 * target + i, 6 * target + j] += pairs[host, target, i, j]
                    matrix[6 * target + i, 6 * host + j] -= pairs[host, target, i, j]
    for i in range(size):
        for j in range(i):
            matrix[j, i] = matrix[i, j]
    return matrix, -gradient, followers
