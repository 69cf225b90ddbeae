"""The step that is expected before the images are looked at."""

import math

import numpy as np

from epivot.frame import Action
from epivot.geometry import BODY_T_OPTICAL, Array, Pose, exp, invert, log, planar_pose, transform_covariance
from epivot.odometry.motion import Motion, Velocity, diagonal

# The velocity is a random process with this spread, which forgets itself in this time.
_SPEEDS = diagonal(0.5, 0.7)
_MEMORY_S = 2.0

# PointNav's steps: the motion (forward, left, yaw) and its spread. A wall can cut a step forward short.
_ACTIONS = {
    Action.STOP: ((0.0, 0.0, 0.0), (0.01, 0.01, 0.01)),
    Action.FORWARD: ((0.25, 0.0, 0.0), (0.08, 0.08, 0.08)),
    Action.LEFT: ((0.0, 0.0, math.radians(30)), (0.02, 0.035, 0.08)),
    Action.RIGHT: ((0.0, 0.0, -math.radians(30)), (0.02, 0.035, 0.08)),
}


class Predictor:
    def __init__(self, base_T_camera: Pose | None, planar: bool) -> None:
        self._base_T_camera = BODY_T_OPTICAL if base_T_camera is None else base_T_camera
        self._planar = planar
        self.velocity = Velocity(np.zeros(6), _SPEEDS)

    def predict(self, elapsed_s: float, action: Action | None) -> Motion:
        if action is not None:
            mean, (forward, left, yaw) = _ACTIONS[action]
            return self._of_camera(
                planar_pose(*mean), np.diag(np.square([forward, left, 3e-3, 3e-4, 3e-4, yaw]))
            )
        kept = math.exp(-elapsed_s / _MEMORY_S)
        covariance = kept**2 * self.velocity.covariance + (1 - kept**2) * _SPEEDS
        horizon_s = min(elapsed_s, _MEMORY_S)
        return Motion(exp(self.velocity.twist * kept * horizon_s), covariance * horizon_s**2)

    def update(self, step: Motion, elapsed_s: float) -> None:
        self.velocity = Velocity(log(step.pose) / elapsed_s, step.covariance / elapsed_s**2)

    def _of_camera(self, base_step: Pose, covariance: Array) -> Motion:
        camera_T_base = invert(self._base_T_camera)
        return Motion(
            camera_T_base @ base_step @ self._base_T_camera, transform_covariance(camera_T_base, covariance)
        )
