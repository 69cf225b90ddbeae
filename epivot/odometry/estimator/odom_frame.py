"""Takes the smoother's poses into the published frame, which an accelerometer keeps level and in metres.

The window's own frame tilts as its oldest pose is replaced by newer ones, and on colour alone its unit of
length is a guess. `odom` is the base's first pose.
"""

import math

import numpy as np
from scipy.special import softmax

from epivot.geometry import Array, Pose, angle_rad, planar_pose, yaw_rad
from epivot.odometry.estimator.state import BodyState
from epivot.odometry.factors.inertial import Inertial
from epivot.odometry.gaussian import UncertainPose
from epivot.odometry.se3 import exp, invert, log

_DOWN = np.array([0.0, 0.0, -1.0])
_FLOOR_RAD, _SLOPE_RAD = math.radians(0.3), math.radians(20)  # how much each leans
_SETTLED_RAD = math.radians(1.5)  # a consumer accelerometer's bias allows no better before the first turn


class OdomFrame:
    def __init__(self, first: BodyState) -> None:
        self.level_T_odom: Pose | None = None
        self._first, self._is_settled, self._is_guessed = first, False, True
        self._odom_T_window, self._unit_m, self._least_sigma_rad = np.eye(4), 1.0, math.inf
        # The point of the window, and its place in metres, about which a new unit stretches the path.
        self._anchor, self._anchor_m = first.world_T_camera[:3, 3], first.world_T_camera[:3, 3]

    def pose(self, state: BodyState) -> Pose:
        """`odom_T_base`."""
        if self.level_T_odom is None:
            return state.value
        pose, camera = state.value.copy(), state.world_T_camera[:3, 3]
        pose[:3, 3] += self._in_metres(camera) - camera
        return self._odom_T_window @ pose

    def step(self, step: UncertainPose, base_T_camera: Pose) -> UncertainPose:
        """It is the camera's move that is in the window's unit, and not its mount."""
        if self._unit_m == 1:
            return step
        camera = step.between_frames(invert(base_T_camera), invert(base_T_camera))
        camera.pose[:3, 3] *= self._unit_m
        units = np.repeat([self._unit_m, 1], 3)
        scaled = UncertainPose(camera.pose, camera.covariance * np.outer(units, units))
        return scaled.between_frames(base_T_camera, base_T_camera)

    def update(
        self, states: list[BodyState], newest: BodyState, inertial: Inertial, upright: bool, on_floor: bool
    ) -> None:
        """`states` are the window's, and `upright` is whether the mount is known."""
        if inertial.unit_m != self._unit_m and (inertial.unit_m == 1 or not self._is_guessed):
            # Depth or wheels have taken over, or the unit is sought anew: the path so far stays.
            anchor = newest.world_T_camera[:3, 3]
            self._anchor, self._anchor_m = anchor, self._in_metres(anchor)
        self._unit_m, self._is_guessed = inertial.unit_m, inertial.unit_sigma > 0
        if on_floor:  # which is level by the user's word
            self.level_T_odom = np.eye(4)
            return
        odom_T_base, sigma_rad = self.pose(newest), inertial.tilt_sigma_rad
        # After the IMU has had to start again, the images hold the tilt better for a while.
        self._least_sigma_rad = min(self._least_sigma_rad, sigma_rad)
        is_known = sigma_rad < min(_SETTLED_RAD, 3 * self._least_sigma_rad)
        down = odom_T_base[:3, :3] @ inertial.gravity
        self._is_settled = self._is_settled or (is_known and states[0] is not self._first)
        if self.level_T_odom is None or not self._is_settled:
            turn = _turn(down, _DOWN)
            turn = exp(log(turn) * _share_of_tilt(angle_rad(turn), sigma_rad)) if upright else turn
            self.level_T_odom = planar_pose(0, 0, -yaw_rad(turn)) @ turn
        elif is_known:
            # About the base, so that only its later steps change.
            turn = _turn(down, _DOWN @ self.level_T_odom[:3, :3])
            turn[:3, 3] = odom_T_base[:3, 3] - turn[:3, :3] @ odom_T_base[:3, 3]
            self._odom_T_window = turn @ self._odom_T_window

    def _in_metres(self, point: Array) -> Array:
        return np.asarray(self._anchor_m + (point - self._anchor) * self._unit_m)


def _share_of_tilt(tilt_rad: float, sigma_rad: float) -> float:
    """That is believed of a base's first tilt: most start on a level floor, and the rest on any slope."""
    variances = sigma_rad**2 + np.array([_FLOOR_RAD, _SLOPE_RAD]) ** 2
    odds = softmax(np.log([0.9, 0.1] / variances) - tilt_rad**2 / variances)
    return float(odds @ (1 - sigma_rad**2 / variances))


def _turn(start: Array, end: Array) -> Pose:
    """The least one that takes one direction to the other."""
    axis = np.cross(start, end)
    axis[0] += 1e-12  # opposite directions need some axis too
    sine = math.hypot(*axis)
    return exp(np.append(np.zeros(3), axis * math.atan2(sine, start @ end) / sine))
