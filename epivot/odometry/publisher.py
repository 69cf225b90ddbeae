"""Makes an `Estimate` of the smoother's newest state, with an allowance for what the smoother leaves out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from epivot.frame import Sensors
from epivot.geometry import Array, Pose
from epivot.odometry import tuning
from epivot.odometry.clock import Interval
from epivot.odometry.estimate import Estimate, Reason, Source, State
from epivot.odometry.estimator.estimator import Estimator
from epivot.odometry.estimator.inflation import Inflation, Unmodelled
from epivot.odometry.estimator.odom_frame import OdomFrame
from epivot.odometry.estimator.output import ContinuousPose
from epivot.odometry.factors.ground_plane import levelled
from epivot.odometry.factors.inertial import Inertial
from epivot.odometry.gaussian import UncertainPose
from epivot.odometry.se3 import adjoint, invert, log, transform_covariance
from epivot.sensors.rig import Rig

_LOST_AFTER_S = 1.0
_MEASURED = 0.15  # the largest relative uncertainty of a scale that counts as measured


class Outcome(NamedTuple):
    """What became of a step's images."""

    stamp_ns: int
    sensors: Sensors
    reason: Reason
    rejected: tuple[Source, ...] = ()
    keyframe: bool = False
    mask: NDArray[np.bool_] | None = None


class Publisher:
    """Poses are the first camera's. `base_T_camera` is its mount."""

    def __init__(
        self, estimator: Estimator, rig: Rig, base_T_camera: Pose, outcome: Outcome, scale_sigma: float
    ) -> None:
        self._estimator, self._frame = estimator, OdomFrame(estimator.newest)
        self._first_mount = self._mount = base_T_camera
        self._inflation, self._output = Inflation(rig), ContinuousPose()
        self._unseen_s, self._on_floor = 0.0, False
        self.estimate = Estimate(
            odom_T_camera=np.eye(4),
            covariance=np.zeros((6, 6)),
            twist=np.zeros(6),
            twist_covariance=estimator.smoother.marginal(estimator.motion.velocity),
            state=State.TRACKING if outcome.reason is Reason.NONE else State.COASTING,
            scale_measured=scale_sigma < _MEASURED,
            **outcome._asdict(),
        )

    def align(self, inertial: Inertial | None, upright: bool, planar: bool) -> None:
        self._on_floor, estimator = upright and planar, self._estimator
        if inertial and inertial.has_gravity:
            self._frame.update(estimator.smoother.states, estimator.newest, inertial, upright, self._on_floor)
        if self._frame.level_T_odom is not None:
            self.estimate = replace(self.estimate, level_T_odom=self._frame.level_T_odom @ self._first_mount)

    def publish(
        self, base_T_camera: Pose, interval: Interval, outcome: Outcome, unmodelled: Unmodelled
    ) -> Estimate:
        estimator, reason, last = self._estimator, outcome.reason, self.estimate
        unseen = reason not in (Reason.NONE, Reason.DEGENERATE, Reason.AMBIGUOUS)
        self._unseen_s = (self._unseen_s + interval.seconds) * unseen
        state = State.TRACKING if reason is Reason.NONE else State.COASTING
        step = self._frame.step(estimator.step, base_T_camera)
        growth = self._frame.step(UncertainPose(step.pose, estimator.growth), base_T_camera).covariance
        step_covariance, drift = self._inflation.inflate(step, growth, interval, unmodelled)
        undisturbed = not unmodelled.at_rest and unmodelled.disturbance < 2 * tuning.RIVAL_SHARE
        self._output.advance(
            step,
            drift,
            self._frame.pose(estimator.newest),
            may_rest=reason is Reason.NONE and undisturbed,
        )
        camera_T_base = invert(base_T_camera)
        twist, twist_covariance = last.twist, last.twist_covariance
        if not interval.is_instant:
            twist = log(invert(self._mount) @ step.pose @ base_T_camera) / interval.stamped_s
            twist_covariance = transform_covariance(camera_T_base, step_covariance) / interval.stamped_s**2
        self._mount, odom_T_base = base_T_camera, self._output.odom_T_base
        self.estimate = Estimate(
            odom_T_camera=self._of_camera(odom_T_base.pose),
            covariance=transform_covariance(camera_T_base, odom_T_base.covariance),
            twist=twist,
            twist_covariance=twist_covariance,
            state=State.LOST if self._unseen_s >= _LOST_AFTER_S else state,
            scale_measured=unmodelled.scale_sigma < _MEASURED,
            level_T_odom=last.level_T_odom,
            **outcome._asdict(),
        )
        return self.estimate

    def extrapolated(self, stamp_ns: int, step: UncertainPose, twist: Array) -> Estimate:
        """After a further step of the base, which ends with that twist."""
        odom_T_base, camera_T_base = (
            self._output.odom_T_base.then(self._frame.step(step, self._mount)),
            invert(self._mount),
        )
        return replace(
            self.estimate,
            stamp_ns=stamp_ns,
            odom_T_camera=self._of_camera(odom_T_base.pose),
            covariance=transform_covariance(camera_T_base, odom_T_base.covariance),
            twist=adjoint(camera_T_base) @ twist,
            keyframe=False,
        )

    def _of_camera(self, odom_T_base: Pose) -> Pose:
        odom_T_base = levelled(odom_T_base) if self._on_floor else odom_T_base
        return np.asarray(invert(self._first_mount) @ odom_T_base @ self._mount)
