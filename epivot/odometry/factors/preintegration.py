"""IMU preintegration (Forster et al., 2017), by the midpoint rule on linearly interpolated samples.

Errors are ordered: rotation, on the right; then velocity and position, in the frame of the start.
"""

import math
from typing import NamedTuple

import numpy as np

from epivot.geometry import Array
from epivot.odometry.kernels import kernel
from epivot.odometry.se3 import exp

ROTATION, VELOCITY, POSITION = slice(0, 3), slice(3, 6), slice(6, 9)


class Preintegrated(NamedTuple):
    """The motion that the samples give to an IMU that starts at rest, in free fall."""

    rotation: Array
    velocity_m_s: Array
    position_m: Array
    by_bias: Array  # 9×6: its errors from those of the gyroscope's and the accelerometer's bias
    covariance: Array  # 9×9


class ImuNoise(NamedTuple):
    """For the gyroscope's three axes and then the accelerometer's."""

    density: Array  # of white noise, per √Hz
    unseen_change: Array  # per second, of the true reading where samples are missing
    period_s: float  # between samples when none is missing


def preintegrate(
    times_s: Array, samples: Array, start_s: float, end_s: float, bias: Array, noise: ImuNoise
) -> Preintegrated:
    """`samples` is (N, 6), and is held beyond its ends. The end may lie before the start."""
    return Preintegrated(*_preintegrate(times_s, samples, start_s, end_s, bias, *noise))


@kernel
def _preintegrate(
    times_s: Array,
    samples: Array,
    start_s: float,
    end_s: float,
    bias: Array,
    density: Array,
    unseen_change: Array,
    period_s: float,
) -> tuple[Array, Array, Array, Array, Array]:
    rotation, velocity, position = np.eye(3), np.zeros(3), np.zeros(3)
    by_bias, covariance, turn, force = np.zeros((9, 6)), np.zeros((9, 9)), np.zeros(6), np.zeros(3)
    transition, by_reading, reading = np.eye(9), np.zeros((9, 6)), np.zeros(6)
    count = len(times_s)
    for n in range(count + 1):
        # The stretch between two samples, before the first or after the last.
        after = n if end_s >= start_s else count - n
        left, right = max(after - 1, 0), min(after, count - 1)
        early = max(min(start_s, end_s), times_s[left] if after > 0 else -1e9)
        late = min(max(start_s, end_s), times_s[right] if after < count else 1e9)
        if late <= early:
            continue
        dt, middle = math.copysign(late - early, end_s - start_s), (early + late) / 2
        share = (middle - times_s[left]) / (times_s[right] - times_s[left]) if left != right else 0.0
        span = times_s[right] - times_s[left] if left != right else 4 * abs(middle - times_s[left])
        for i in range(6):
            reading[i] = (1 - share) * samples[left, i] + share * samples[right, i] - bias[i]
        for i in range(3):
            turn[3 + i] = reading[i] * dt / 2
        half = exp(turn)[:3, :3].copy()
        midway, whole = _product(rotation, half), _product(half, half)
        for i in range(3):
            force[i] = midway[i, 0] * reading[3] + midway[i, 1] * reading[4] + midway[i, 2] * reading[5]
        for i in range(3):
            k, m = (i + 1) % 3, (i + 2) % 3
            for j in range(3):
                transition[i, j], by_reading[i, j] = whole[j, i], half[j, i] * dt
                transition[3 + i, j] = (rotation[k, j] * force[m] - rotation[m, j] * force[k]) * dt
                by_reading[3 + i, j] = transition[3 + i, j] * dt / 2
                by_reading[3 + i, 3 + j] = midway[i, j] * dt
                transition[6 + i, j] = transition[3 + i, j] * dt / 2
                by_reading[6 + i, 3 + j] = midway[i, j] * dt * dt / 2
            transition[6 + i, 3 + i] = dt
            position[i] += (velocity[i] + force[i] * dt / 2) * dt
            velocity[i] += force[i] * dt
        rotation, by_bias = _product(midway, half), _product(transition, by_bias)
        covariance = _product(transition, _product(transition, covariance).T.copy())
        missing_s = max(span - 2 * period_s, 0.0)
        for k in range(6):
            variance = (density[k] ** 2 + (unseen_change[k] * missing_s / 4) ** 2 * span) / abs(dt)
            for i in range(9):
                by_bias[i, k] -= by_reading[i, k]
                for j in range(9):
                    covariance[i, j] += by_reading[i, k] * variance * by_reading[j, k]
    return rotation, velocity, position, by_bias, covariance


@kernel
def _product(a: Array, b: Array) -> Array:
    result = np.zeros((len(a), b.shape[1]))
    for i in range(len(a)):
        for k in range(len(b)):
            for j in range(b.shape[1]):
                result[i, j] += a[i, k] * b[k, j]
    return result
