"""The base's motion, from that of a camera which may itself move on the robot."""

import math
from collections import deque

import numpy as np

from epivot import geometry
from epivot.geometry import Array, Pose, invert
from epivot.odometry import Estimate, State

_STEP_M, _LEAST_STEPS, _MOST_STEPS = 0.02, 15, 100
_LEAST_SLOPE, _LARGEST_SCATTER = math.tan(math.radians(5)), 0.3


class BaseMotion:
    """`odom` is where the base was at the first frame, or with an accelerometer a level frame there."""

    odom_T_base: Pose
    twist: Array  # in the base's frame
    odom_T_start: Pose | None = None  # the base at the first frame, if `odom` is level

    def __init__(self, base_T_camera: Pose, stamp_ns: int) -> None:
        self._first_mount = self.base_T_camera = base_T_camera
        self._stamp_ns, self._on_base = stamp_ns, np.zeros(6)  # the camera's twist on the robot
        self._marked = np.eye(4)
        self._steps_m: deque[Array] = deque(maxlen=_MOST_STEPS)  # each in the base's frame of its time

    def of(self, estimate: Estimate) -> tuple[Pose, Array]:
        """The base's pose and twist, with the latest mount."""
        origin = self._first_mount if estimate.level_T_odom is None else estimate.level_T_odom
        twist = geometry.adjoint(self.base_T_camera) @ (estimate.twist - self._on_base)
        return origin @ estimate.odom_T_camera @ invert(self.base_T_camera), twist

    def update(self, estimate: Estimate, base_T_camera: Pose) -> None:
        elapsed_s = (estimate.stamp_ns - self._stamp_ns) / 1e9
        moved = geometry.between(self.base_T_camera, base_T_camera)
        self._on_base = moved / elapsed_s if elapsed_s > 0 else np.zeros(6)
        self.base_T_camera, self._stamp_ns = base_T_camera, estimate.stamp_ns
        self.odom_T_base, self.twist = self.of(estimate)
        if estimate.level_T_odom is not None:
            self.odom_T_start = estimate.level_T_odom @ invert(self._first_mount)
        if geometry.distance_m(step := invert(self._marked) @ self.odom_T_base) > _STEP_M:
            self._marked = self.odom_T_base
            if estimate.state is State.TRACKING:
                self._steps_m.append(step[:3, 3])

    @property
    def climb_deg(self) -> float | None:
        """The steady angle between the base's x axis and its travel, if there is one.

        A ramp tilts a robot's axes with it. Rising along its own z axis shows a mount whose pitch is wrong.
        """
        if len(self._steps_m) < _LEAST_STEPS:
            return None
        ahead, _, up = np.array(self._steps_m).T
        slope = ahead @ up / max(ahead @ ahead, 1e-12)
        steady = np.linalg.norm(up - slope * ahead) < _LARGEST_SCATTER * np.linalg.norm(up)
        return math.degrees(math.atan(slope)) if steady and abs(slope) > _LEAST_SLOPE else None
