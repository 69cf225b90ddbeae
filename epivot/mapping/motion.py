"""The odometry's motion from one processed frame to the next, and when the next one is due."""

import numpy as np

from epivot import geometry
from epivot.geometry import Pose, angle_rad, distance_m, invert
from epivot.mapping.features import Features
from epivot.odometry import Estimate
from epivot.odometry.gaussian import UncertainPose, diagonal, positive_part

LEAST_STEP_ERROR = diagonal(5e-4, 3e-4)
_STEP_SHARE_OF_DEPTH, _STEP_M, _STEP_RAD = 0.12, (0.1, 0.35), 0.2
_DISTINCT_STEPS = 0.7
_STILL = UncertainPose(np.eye(4), np.zeros((6, 6)))


class Motion:
    def __init__(self) -> None:
        self._step_m = _STEP_M[0]
        self.restart()

    def restart(self) -> None:
        """The next estimate does not follow from the last."""
        self.estimate: Estimate | None = None
        self._step = _STILL
        self.look_afresh()

    def look_afresh(self) -> None:
        """The next frame is due, and counts as distinct."""
        self.looked: Estimate | None = None  # that of the last frame that was processed
        self._odom_T_distinct: Pose | None = None

    def move(self, estimate: Estimate) -> None:
        if self.estimate is not None:
            self._step = self._step.then(_between(self.estimate, estimate))
        self.estimate = estimate

    @property
    def step(self) -> UncertainPose:
        """Since the last look."""
        return UncertainPose(self._step.pose, positive_part(self._step.covariance) + LEAST_STEP_ERROR)

    @property
    def has_stepped(self) -> bool:
        return self.looked is not None and self._steps_from(self.looked.odom_T_camera) >= 1

    def take_step(self) -> UncertainPose:
        """The motion since the last look, from which the next is then counted."""
        step, self.looked, self._step = self.step, self.estimate, _STILL
        return step

    def is_distinct(self, view: Features) -> bool:
        """Whether the camera has moved. Looking twice from one place is no further evidence."""
        assert self.estimate is not None
        distinct = self._odom_T_distinct is None or self._steps_from(self._odom_T_distinct) > _DISTINCT_STEPS
        if distinct:
            self._odom_T_distinct = self.estimate.odom_T_camera
        self._step_m = float(np.clip(_STEP_SHARE_OF_DEPTH * view.keyframe.typical_depth_m, *_STEP_M))
        return distinct

    def _steps_from(self, odom_T_camera: Pose) -> float:
        assert self.estimate is not None
        motion = invert(odom_T_camera) @ self.estimate.odom_T_camera
        return distance_m(motion) / self._step_m + angle_rad(motion) / _STEP_RAD


def _between(last: Estimate, new: Estimate) -> UncertainPose:
    pose = invert(last.odom_T_camera) @ new.odom_T_camera
    return UncertainPose(pose, new.covariance - geometry.transform_covariance(invert(pose), last.covariance))
