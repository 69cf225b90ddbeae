"""In-place operations on a joint Gaussian. They are loops because BLAS would wake its threads for them."""

import numpy as np

from epivot.geometry import Array
from epivot.odometry.kernels import compose, kernel, retraction, solved


def condition(mean: Array, covariance: Array, size: int, rows: np.ndarray, *equations: Array) -> None:
    """Multiplies the Gaussian of the first `size` rows by a linearised factor."""
    cross, system, right = _innovation(mean, covariance, size, rows, *equations)
    _update(mean, covariance, cross, solved(system, right))


@kernel
def projected(covariance: Array, size: int, rows: np.ndarray, jacobian: Array) -> tuple[Array, Array]:
    """For `y = jacobian @ errors[rows]`: its covariance with every error, and with itself."""
    cross, own = np.zeros((len(jacobian), size)), np.zeros((len(jacobian), len(jacobian)))
    for i in range(len(jacobian)):
        for k in range(len(rows)):
            if jacobian[i, k]:
                weight, row, total = jacobian[i, k], covariance[rows[k]], cross[i]
                for n in range(size):
                    total[n] += weight * row[n]
        for j in range(i + 1):
            for k in range(len(rows)):
                own[i, j] += cross[i, rows[k]] * jacobian[j, k]
            own[j, i] = own[i, j]
    return cross, own


@kernel
def augment(
    covariance: Array, size: int, new: np.ndarray, parents: np.ndarray, jacobian: Array, noise: Array
) -> None:
    """Sets the rows of `errors[new] = jacobian @ errors[parents] + noise`."""
    cross, own = projected(covariance, size, parents, jacobian)
    for i in range(len(new)):
        for n in range(size):
            covariance[new[i], n] = covariance[n, new[i]] = cross[i, n]
    for i in range(len(new)):
        for j in range(len(new)):
            covariance[new[i], new[j]] = own[i, j] + (noise[i, j] + noise[j, i]) / 2


@kernel
def subtract(mean: Array, covariance: Array, size: int, firsts: np.ndarray, anchor: int) -> None:
    """Makes the error of each pose, given by its first row, relative to the anchor's."""
    for first in firsts:
        if first != anchor:
            for k in range(6):
                mean[first + k] -= mean[anchor + k]
                for n in range(size):
                    covariance[first + k, n] -= covariance[anchor + k, n]
    for n in range(size):
        for first in firsts:
            if first != anchor:
                for k in range(6):
                    covariance[n, first + k] -= covariance[n, anchor + k]


@kernel
def retract(poses: Array, errors: Array, firsts: np.ndarray) -> None:
    """Applies twists on the left, and removes the rounding errors that products would let grow."""
    for first in firsts:
        n, twist, halvings = first // 6, errors[first : first + 6].copy(), 0
        while twist[3] ** 2 + twist[4] ** 2 + twist[5] ** 2 > 1e-10:  # exp(x) = exp(x / 2)²
            twist /= 2
            halvings += 1
        step = retraction(twist)
        for _ in range(halvings):
            step = compose(step, step)
        pose = compose(step, poses[n])
        for i in range(3):
            poses[n, i, 3] = pose[i, 3]
            for j in range(3):
                total = 3 * pose[i, j]
                for k in range(3):
                    for m in range(3):
                        total -= pose[i, k] * pose[m, k] * pose[m, j]
                poses[n, i, j] = total / 2


@kernel
def _innovation(
    mean: Array,
    covariance: Array,
    size: int,
    rows: np.ndarray,
    jacobian: Array,
    information: Array,
    pull: Array,
) -> tuple[Array, Array, Array]:
    """The Kalman update's system, in a form that needs no inverse of the information."""
    cross, own = projected(covariance, size, rows, jacobian)
    count = len(jacobian)
    system, right, expected = np.eye(count), np.empty((count, count + 1)), np.zeros(count)
    for i in range(count):
        for k in range(len(rows)):
            expected[i] += jacobian[i, k] * mean[rows[k]]
    for i in range(count):
        right[i, count] = pull[i]
        for k in range(count):
            right[i, k] = weight = information[i, k]
            right[i, count] -= weight * expected[k]
            for j in range(count):
                system[i, j] += weight * own[k, j]
    return cross, system, right


@kernel
def _update(mean: Array, covariance: Array, cross: Array, gain: Array) -> None:
    count, size = cross.shape
    weighted = np.zeros((count, size))
    for i in range(count):
        for k in range(count):
            weight, total, row = gain[i, k], weighted[i], cross[k]
            for n in range(size):
                total[n] += weight * row[n]
        for n in range(size):
            mean[n] += cross[i, n] * gain[i, count]
    for m in range(size):
        line = covariance[m]
        for i in range(count):
            weight, row = cross[i, m], weighted[i]
            if weight:
                for n in range(m + 1):
                    line[n] -= weight * row[n]
        for n in range(m):
            covariance[n, m] = line[n]
