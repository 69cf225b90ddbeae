"""The step that is expected before the images are looked at."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from epivot.errors import InputError
from epivot.frame import Action
from epivot.geometry import (
    BODY_T_OPTICAL,
    Array,
    Pose,
    adjoint,
    angle_rad,
    distance_m,
    exp,
    invert,
    log,
    planar_pose,
    transform_covariance,
)
from epivot.odometry.motion import Motion, diagonal

# The velocity is a random process with this spread a second, which forgets itself in this time.
_SPEEDS = diagonal(0.5, 0.7)
_MEMORY_S = 2.0

_SHAKE = diagonal(0.1, 0.3)  # the velocity's changes within a frame
_STAMP_ERROR_S = 0.005
_REGISTRATION = diagonal(3e-4, 3e-4)

_ON_THE_FLOOR = np.diag([0, 0, 1e-3**-2, 2e-4**-2, 2e-4**-2, 0])  # information on a step of the base
_WHEEL_SLIP = 0.05
_GYRO_BIAS_RAD_S, _GYRO_GAIN_ERROR = 0.01, 0.02

# PointNav's steps: the motion (forward, left, yaw) and its spread. A wall can cut a step forward short.
_ACTIONS = {
    Action.STOP: ((0.0, 0.0, 0.0), (0.01, 0.01, 0.01)),
    Action.FORWARD: ((0.25, 0.0, 0.0), (0.05, 0.08, 0.08)),
    Action.LEFT: ((0.0, 0.0, math.radians(30)), (0.02, 0.035, 0.08)),
    Action.RIGHT: ((0.0, 0.0, -math.radians(30)), (0.02, 0.035, 0.08)),
}


@dataclass(frozen=True, eq=False)
class Expectation:
    step: Motion  # from all that is known, the last velocity included
    evidence: Motion  # the same, but only as sure as commands, wheels, gyroscope and floor make it
    metric: bool  # whether a command or wheels give its length
    floor: Array | None  # for a camera that moves over a flat floor, its plane p: p·x = 1 for x on it
    constraints: Array  # the information that the floor gives


class Predictor:
    def __init__(self, planar: bool) -> None:
        self._planar = planar
        self._wheels: Pose | None = None
        self.twist: Array = np.zeros(6)
        self.twist_covariance: Array = _SPEEDS

    def predict(
        self,
        elapsed_s: float,
        base_T_camera: Pose | None,
        action: Action | None,
        wheels: Pose | None,
        gyro: ArrayLike | None,
    ) -> Expectation:
        mount = BODY_T_OPTICAL if base_T_camera is None else base_T_camera
        if wheels is not None and (np.shape(wheels) != (4, 4) or not np.isfinite(wheels).all()):
            raise InputError("wheel odometry must be a finite 4×4 pose")
        measurements = [] if gyro is None else [_turned(gyro, elapsed_s)]
        if wheels is not None and self._wheels is not None:
            measurements.append(_rolled(invert(self._wheels) @ wheels, mount))
        metric = action is not None or (wheels is not None and self._wheels is not None)
        self._wheels = None if wheels is None else np.array(wheels, float)
        constraints, floor = np.zeros((6, 6)), None
        if self._planar or (action is not None and base_T_camera is not None):
            constraints = adjoint(mount).T @ _ON_THE_FLOOR @ adjoint(mount)
            floor = -mount[2, :3] / mount[2, 3] if mount[2, 3] > 0.05 else None
            measurements.append((np.eye(4), constraints))
        if action is None:
            step = self._carried_on(elapsed_s)
            evidence = Motion(step.pose, _SPEEDS * min(elapsed_s, _MEMORY_S) ** 2)
        else:
            step = evidence = _commanded(action, mount)
        for measurement in measurements:
            step, evidence = step.fused(*measurement), evidence.fused(*measurement)
        return Expectation(step, evidence, metric, floor, constraints)

    def update(self, step: Motion, elapsed_s: float) -> None:
        self.twist, self.twist_covariance = log(step.pose) / elapsed_s, step.covariance / elapsed_s**2

    def lag(self, delay_s: float) -> Motion:
        """`depth_T_colour` for depth stamped `delay_s` after colour. Stamps and shutters are not exact."""
        late = (np.outer(self.twist, self.twist) + np.diag(self.twist**2) / 4) * _STAMP_ERROR_S**2
        covariance = (self.twist_covariance + _SHAKE) * delay_s**2 + late + _REGISTRATION
        return Motion(exp(-self.twist * delay_s), covariance)

    def _carried_on(self, elapsed_s: float) -> Motion:
        kept, horizon_s = math.exp(-elapsed_s / _MEMORY_S), min(elapsed_s, _MEMORY_S)
        covariance = kept**2 * self.twist_covariance + (1 - kept**2) * _SPEEDS
        return Motion(exp(self.twist * kept * horizon_s), covariance * horizon_s**2)


def _commanded(action: Action, base_T_camera: Pose) -> Motion:
    mean, (forward, left, yaw) = _ACTIONS[action]
    spread = np.diag(np.square([forward, left, 0.03, 0.03, 0.03, yaw]))
    return _of_camera(Motion(planar_pose(*mean), spread), base_T_camera)


def _rolled(base_step: Pose, base_T_camera: Pose) -> tuple[Pose, Array]:
    slip = (
        5e-4 + _WHEEL_SLIP * distance_m(base_step),
        1e-3 + _WHEEL_SLIP * (angle_rad(base_step) + distance_m(base_step)),
    )
    step = _of_camera(Motion(base_step, diagonal(*slip)), base_T_camera)
    return step.pose, step.information


def _turned(gyro: ArrayLike, elapsed_s: float) -> tuple[Pose, Array]:
    if np.shape(gyro) != (3,) or not np.isfinite(gyro).all():
        raise InputError("the gyroscope's reading must be three finite rates")
    pose = exp(np.concatenate([np.zeros(3), np.multiply(gyro, elapsed_s)]))
    spread = 2e-4 + _GYRO_BIAS_RAD_S * elapsed_s + _GYRO_GAIN_ERROR * angle_rad(pose)
    return pose, np.diag(np.repeat([0.0, spread**-2], 3))


def _of_camera(base_step: Motion, base_T_camera: Pose) -> Motion:
    camera_T_base = invert(base_T_camera)
    pose = camera_T_base @ base_step.pose @ base_T_camera
    return Motion(pose, transform_covariance(camera_T_base, base_step.covariance))
