"""The step that is expected before the images are looked at."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from epivot import geometry
from epivot.errors import InputError
from epivot.frame import Action
from epivot.geometry import Array, Pose, exp, invert
from epivot.odometry.motion import Motion, diagonal

# The velocity is a random process with this spread a second, which forgets itself in this time.
_SPEEDS = diagonal(0.5, 0.7)
_MEMORY_S = 2.0
_UNKNOWN_SPEEDS = diagonal(3.0, 1.0)

_SHAKE = diagonal(0.1, 0.3)  # the velocity's changes within a frame
_STAMP_ERROR_S = 0.005
_REGISTRATION = diagonal(3e-4, 3e-4)

_BUMP_M, _BUMP_RAD = 1e-3, 2e-4  # how far a step of the base leaves the floor's plane
_MOUNT_ERROR_RAD = 0.005
_WHEEL_SLIP = 0.05
_GYRO_BIAS_RAD_S, _GYRO_GAIN_ERROR = 0.01, 0.02

# What a PointNav command may come to on a LoCoBot: its chance, the motion (forward, left, yaw), its spread.
_OUTCOMES = {
    Action.STOP: [(1.0, (0.0, 0.0, 0.0), (0.01, 0.01, 0.01))],
    Action.FORWARD: [
        (0.85, (0.26, -0.02, 0.015), (0.045, 0.08, 0.08)),
        (0.08, (0.12, 0.0, 0.0), (0.07, 0.04, 0.08)),  # cut short by an obstacle
        (0.07, (0.0, 0.0, 0.0), (0.01, 0.005, 0.08)),  # already up against it
    ],
    Action.LEFT: [(1.0, (0.0, 0.0, math.radians(31)), (0.02, 0.03, 0.07))],
    Action.RIGHT: [(1.0, (0.0, 0.0, -math.radians(31)), (0.02, 0.03, 0.07))],
}


@dataclass(frozen=True, eq=False)
class Expectation:
    outcomes: list[tuple[float, Motion]]  # each with its chance, likeliest first
    evidence: Motion  # the likeliest, but only as sure as command, wheels, gyroscope and floor make it
    metric: bool  # whether a command or wheels give its length
    constraints: Array  # the information that a flat floor gives
    floor: Array | None  # its plane p, where p·x = 1 for points x in the camera's frame

    @property
    def step(self) -> Motion:
        return self.outcomes[0][1]

    @property
    def blocked(self) -> Motion | None:
        """The step if an obstacle stops it dead, for a command that can end that way."""
        return self.outcomes[-1][1] if len(self.outcomes) > 1 else None

    def outcome_given(self, pose: Pose, information: Array) -> Motion:
        if len(self.outcomes) == 1:
            return self.step
        return max(
            self.outcomes, key=lambda each: math.log(each[0]) + each[1].log_likelihood(pose, information)
        )[1]


class Predictor:
    def __init__(self, planar: bool) -> None:
        self._planar = planar
        self._wheels: Pose | None = None
        self._carried: Motion | None = None  # the step that the last velocity gives
        self._repeated: Array = np.zeros((6, 6))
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
        """Without `base_T_camera`, the camera is taken to look straight ahead from the base's origin."""
        mount = geometry.BODY_T_OPTICAL if base_T_camera is None else base_T_camera
        measurements, metric = [] if gyro is None else [_turned(gyro, elapsed_s)], action is not None
        if wheels is not None:
            wheels = _checked(wheels, (4, 4), "wheel odometry")
            if self._wheels is not None:
                measurements.append(_rolled(invert(self._wheels) @ wheels, mount))
                metric = True
        self._wheels = wheels
        if action is None:
            self._carried = self._carried_on(elapsed_s)
            expected = [(1.0, self._carried)]
        else:
            self._carried = None
            expected = [
                (chance, _commanded(mean, spread, mount)) for chance, mean, spread in _OUTCOMES[action]
            ]
        constraints, floor = np.zeros((6, 6)), None
        if base_T_camera is not None and (self._planar or action is not None):
            constraints = _level(expected[0][1].pose, mount)
            floor = -mount[2, :3] / mount[2, 3] if mount[2, 3] > 0.05 else None
            measurements.append((np.eye(4), constraints))

        def informed(step: Motion) -> Motion:
            for measurement in measurements:
                step = step.fused(*measurement)
            return step

        outcomes = [(chance, informed(step)) for chance, step in expected]
        evidence = outcomes[0][1]
        if action is None:
            evidence = informed(Motion(evidence.pose, _UNKNOWN_SPEEDS * min(elapsed_s, 0.5) ** 2))
            if constraints.any():
                evidence = evidence.fused(np.eye(4), _no_skid(evidence.pose, mount))
        return Expectation(outcomes, evidence, metric, constraints, floor)

    def update(self, step: Motion, elapsed_s: float, information: Array) -> Array:
        """Returns the covariance that the step adds to the path beyond its own.

        As far as its `information` comes from the last velocity, it repeats the errors of earlier steps.
        """
        rests = (
            np.zeros((6, 6))
            if self._carried is None
            else np.linalg.solve(information, self._carried.information)
        )
        self._repeated = (
            rests @ (self._repeated + self.twist_covariance * elapsed_s**2) @ rests.T * _kept(elapsed_s)
        )
        self.twist, self.twist_covariance = (
            geometry.log(step.pose) / elapsed_s,
            step.covariance / elapsed_s**2,
        )
        return 2 * self._repeated

    def lag(self, delay_s: float) -> Motion:
        """`depth_T_colour` for depth stamped `delay_s` after colour. Stamps and shutters are not exact."""
        late = (np.outer(self.twist, self.twist) + np.diag(self.twist**2) / 4) * _STAMP_ERROR_S**2
        covariance = (self.twist_covariance + _SHAKE) * delay_s**2 + late + _REGISTRATION
        return Motion(exp(-self.twist * delay_s), covariance)

    def _carried_on(self, elapsed_s: float) -> Motion:
        kept, horizon_s = _kept(elapsed_s), min(elapsed_s, _MEMORY_S)
        covariance = kept**2 * self.twist_covariance + (1 - kept**2) * _SPEEDS
        return Motion(exp(self.twist * kept * horizon_s), covariance * horizon_s**2)


def _kept(elapsed_s: float) -> float:
    return math.exp(-elapsed_s / _MEMORY_S)


def _commanded(mean: tuple[float, ...], spread: tuple[float, ...], base_T_camera: Pose) -> Motion:
    covariance = np.diag(np.square([spread[0], spread[1], 0.03, 0.03, 0.03, spread[2]]))
    return _of_camera(Motion(geometry.planar_pose(*mean), covariance), base_T_camera)


def _level(step: Pose, base_T_camera: Pose) -> Array:
    """The information that a step stays on the floor. To a camera mounted askew, none quite does."""
    rise = _BUMP_M + _MOUNT_ERROR_RAD * geometry.distance_m(step)
    tilt = _BUMP_RAD + _MOUNT_ERROR_RAD * geometry.angle_rad(step)
    to_base = geometry.adjoint(base_T_camera)
    return to_base.T @ np.diag([0, 0, rise**-2, tilt**-2, tilt**-2, 0]) @ to_base


def _no_skid(step: Pose, base_T_camera: Pose) -> Array:
    """Few bases move sideways, and colour alone easily takes part of a turn for that. It may be overruled."""
    sideways = geometry.adjoint(base_T_camera)[1]
    spread_m = _BUMP_M + 0.1 * geometry.distance_m(step) + 0.05 * geometry.angle_rad(step)
    return np.outer(sideways, sideways) / spread_m**2


def _rolled(base_step: Pose, base_T_camera: Pose) -> tuple[Pose, Array]:
    metres, radians = geometry.distance_m(base_step), geometry.angle_rad(base_step)
    slip = diagonal(5e-4 + _WHEEL_SLIP * metres, 1e-3 + _WHEEL_SLIP * (radians + metres))
    step = _of_camera(Motion(base_step, slip), base_T_camera)
    return step.pose, step.information


def _turned(gyro: ArrayLike, elapsed_s: float) -> tuple[Pose, Array]:
    pose = exp(np.concatenate([np.zeros(3), _checked(gyro, (3,), "the gyroscope's reading") * elapsed_s]))
    spread = 2e-4 + _GYRO_BIAS_RAD_S * elapsed_s + _GYRO_GAIN_ERROR * geometry.angle_rad(pose)
    return pose, np.diag(np.repeat([0.0, spread**-2], 3))


def _of_camera(base_step: Motion, base_T_camera: Pose) -> Motion:
    camera_T_base = invert(base_T_camera)
    pose = camera_T_base @ base_step.pose @ base_T_camera
    return Motion(pose, geometry.transform_covariance(camera_T_base, base_step.covariance))


def _checked(values: ArrayLike, shape: tuple[int, ...], name: str) -> Array:
    array = np.array(values, float)
    if array.shape != shape or not np.isfinite(array).all():
        raise InputError(f"{name} must be {'×'.join(map(str, shape))} finite numbers")
    return array
