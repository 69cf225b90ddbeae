"""The factors that need no images: the motion prior or a command, wheels, a gyroscope and a flat floor."""

from typing import NamedTuple

from epivot.frame import Frame
from epivot.geometry import Array
from epivot.odometry.clock import Interval
from epivot.odometry.estimator.estimator import Estimator
from epivot.odometry.estimator.state import BodyState
from epivot.odometry.factors.command import commanded
from epivot.odometry.factors.constant_velocity import MotionPrior
from epivot.odometry.factors.ground_plane import floor_plane, level_step
from epivot.odometry.factors.gyroscope import Gyroscope
from epivot.odometry.factors.no_skid import no_skid
from epivot.odometry.factors.relative_pose import RelativePose
from epivot.odometry.factors.wheels import Wheels
from epivot.sensors.rig import Rig


class Readings(NamedTuple):
    """What comes with a frame."""

    odom_T_base: Array | None  # by the wheels
    gyro_rad_s: Array | None
    on_floor: bool


class Aiding(NamedTuple):
    priors: list[MotionPrior]
    factors: list[RelativePose]
    floor: Array | None  # its plane in the camera's frame
    metric: bool  # whether any of them gives lengths


class Aids:
    def __init__(self, estimator: Estimator, rig: Rig) -> None:
        self._estimator, self._rig = estimator, rig
        self.wheels, self._gyroscope = Wheels(estimator.smoother, rig), Gyroscope(estimator.smoother, rig)

    def of_step(
        self, frame: Frame, readings: Readings, new: BodyState, interval: Interval, has_depth: bool
    ) -> Aiding:
        previous, action = self._estimator.newest, frame.action
        priors = (
            self._estimator.motion.predict(interval)
            if action is None
            else commanded(action, interval.seconds)
        )
        factors = self.wheels.factors(readings.odom_T_base, previous, new, learn=has_depth)
        floor = floor_plane(new.base_T_camera) if readings.on_floor else None
        metric = bool(factors) or action is not None or floor is not None
        factors += self._gyroscope.factors(readings.gyro_rad_s, previous, new, interval)
        if readings.on_floor:
            factors.append(level_step(previous, new, priors[0].step.pose))
            if action is None and not self._rig.holonomic:
                factors.append(no_skid(previous, new, priors[0].step.pose, self._rig.wheel_slip))
        return Aiding(priors, factors, floor, metric)
