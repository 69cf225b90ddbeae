"""The step that an IMU's samples give from its state, and how that changes with the state."""

import math
from typing import NamedTuple

import numpy as np

from epivot.geometry import Array, Pose
from epivot.odometry.factors import preintegration as part
from epivot.odometry.factors.preintegration import ImuNoise, Preintegrated, preintegrate
from epivot.odometry.gaussian import UncertainPose
from epivot.odometry.se3 import between
from epivot.sensors.rig import Rig

VELOCITY, GRAVITY, BIASES, OFFSET, METRE, SIZE = slice(0, 3), slice(3, 6), slice(6, 12), 12, 13, 14
SHORTEST_METRE = 0.05  # no guess of depth is off by more
_SHIFT_S = 0.01  # of the samples, to find how the time offset acts: wide enough to average out vibration
_UNSEEN_CHANGE = np.repeat([5.0, 20.0], 3)  # rad/s² and m/s³ in a gap: those of a jolt
_LEAST_NOISE = (
    np.diag([1e-4] * 3 + [1e-5] * 3 + [0] * 3) ** 2
)  # keeps the smoother's sums within their digits
_TWIST_THEN_VELOCITY = np.eye(9)[np.r_[part.POSITION, part.ROTATION, part.VELOCITY]]
_IDENTITY = np.eye(3)


class Samples(NamedTuple):
    """Around one step."""

    times_s: Array  # since its start
    readings: Array  # (N, 6)
    seconds: float
    base_T_imu: Pose  # at its end
    camera_m: Array  # the first camera's position in the IMU's frame
    has_accelerometer: bool


class ImuStep(NamedTuple):
    motion: UncertainPose
    by_state: Array  # 6×SIZE
    velocity: Array  # at its end, in the frame of its start
    velocity_by_state: Array  # 3×SIZE
    covariance: Array  # 9×9, of the motion and that velocity

    def velocity_given(self, found: Pose, change: Array) -> tuple[Array, Array, Array]:
        """Once the step is known and the state has changed: its mean, its Jacobian for both, and its noise.

        The step shows the part of the noise that it shares with the velocity.
        """
        shared = self.covariance[6:, :6]
        gain = shared @ self.motion.information
        by_state = self.velocity_by_state - gain @ self.by_state
        mean = self.velocity + by_state @ change + gain @ between(self.motion.pose, found)
        return mean, np.hstack([by_state, gain]), self.covariance[6:, 6:] - gain @ shared.T


def integrate(samples: Samples, state: Array, rig: Rig) -> ImuStep:
    seconds, metre, readings = samples.seconds, state[METRE], np.nan_to_num(samples.readings)
    noise = _noise(samples.times_s, readings, state[BIASES], rig)
    early, found, late = (
        preintegrate(samples.times_s, readings, start_s, start_s + seconds, state[BIASES], noise)
        for start_s in state[OFFSET] + np.array([-_SHIFT_S, 0, _SHIFT_S])
    )
    # Only the camera's move is in the window's unit. The IMU is placed from it in metres.
    lever_m = (found.rotation - _IDENTITY) @ samples.camera_m
    units, by_state = np.repeat([1.0, max(metre, SHORTEST_METRE)], [3, 6]), np.zeros((9, SIZE))
    by_state[part.POSITION, VELOCITY], by_state[part.VELOCITY, VELOCITY] = seconds * _IDENTITY, _IDENTITY
    by_state[part.POSITION, GRAVITY] = seconds**2 / 2 * _IDENTITY
    by_state[part.VELOCITY, GRAVITY] = seconds * _IDENTITY
    by_state[part.POSITION, METRE], by_state[part.VELOCITY, METRE] = (
        found.position_m + lever_m,
        found.velocity_m_s,
    )
    mean = by_state @ state
    by_state[:, BIASES] = units[:, None] * found.by_bias
    by_state[:, OFFSET] = units * _difference(early, late) / (2 * _SHIFT_S)

    pose, reorder = np.eye(4), _TWIST_THEN_VELOCITY.copy()
    pose[:3, :3], pose[:3, 3] = found.rotation, mean[part.POSITION] - lever_m
    reorder[:3] = found.rotation.T @ reorder[:3]
    by_state, reorder = reorder @ by_state, reorder * units
    covariance = reorder @ found.covariance @ reorder.T + _LEAST_NOISE
    motion = UncertainPose(pose, covariance[:6, :6])
    return ImuStep(motion, by_state[:6], mean[part.VELOCITY], by_state[6:], covariance)


def _noise(times_s: Array, readings: Array, biases: Array, rig: Rig) -> ImuNoise:
    count = len(readings)
    rate_rad_s = math.hypot(*(readings[:, :3].sum(0) / count - biases[:3]))
    gyro = math.hypot(rig.gyro_noise_density, rig.gyro_gain_error * rate_rad_s)
    density = np.repeat([gyro, rig.accel_noise_density], 3)
    period_s = min(np.sort(times_s[1:] - times_s[:-1])[count // 2 - 1], 0.05) if count > 1 else math.inf
    return ImuNoise(density, _UNSEEN_CHANGE, period_s)


def _difference(first: Preintegrated, second: Preintegrated) -> Array:
    turn = first.rotation.T @ second.rotation
    spin = (turn - turn.T)[[2, 0, 1], [1, 2, 0]] / 2
    return np.concatenate(
        [spin, second.velocity_m_s - first.velocity_m_s, second.position_m - first.position_m]
    )
