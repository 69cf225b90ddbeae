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
    """`odom` is where the base was at the first frame."""

    odom_T_camera: Pose
    odom_T_base: Pose
    twist: Array  # in the base's frame

    def __init__(self, base_T_camera: Pose, stamp_ns: int) -> None:
        self._odom_T_start = self._mount = base_T_camera
        self._stamp_ns = stamp_ns
        self._marked = np.eye(4)
        self._steps_m: deque[Array] = deque(maxlen=_MOST_STEPS)  # each in the base's frame of its time

    def update(self, estimate: Estimate, base_T_camera: Pose) -> None:
        self.odom_T_camera = self._odom_T_start @ estimate.odom_T_camera
        self.odom_T_base = self.odom_T_camera @ invert(base_T_camera)
        elapsed_s = (estimate.stamp_ns - self._stamp_ns) / 1e9
        on_base = geometry.between(self._mount, base_T_camera) / elapsed_s if elapsed_s > 0 else 0
        self.twist = geometry.adjoint(base_T_camera) @ (estimate.twist - on_base)
        self._mount, self._stamp_ns = base_T_camera, estimate.stamp_ns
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
