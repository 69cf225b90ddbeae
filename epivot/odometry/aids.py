"""The factors that need no images: the motion prior or a command, wheels, an IMU and a flat floor."""

from typing import NamedTuple

from epivot.frame import Action, Sensors
from epivot.geometry import Array
from epivot.odometry.clock import Interval
from epivot.odometry.estimator.estimator import Estimator
from epivot.odometry.estimator.state import BodyState
from epivot.odometry.factors.command import commanded
from epivot.odometry.factors.constant_velocity import MotionPrior
from epivot.odometry.factors.ground_plane import floor_plane, level_step
from epivot.odometry.factors.no_skid import no_skid
from epivot.odometry.factors.relative_pose import RelativePose
from epivot.odometry.factors.wheels import Wheels
from epivot.odometry.imu_input import ImuInput
from epivot.sensors.rig import Rig


class Readings(NamedTuple):
    """What comes with a step."""

    stamp_ns: int
    odom_T_base: Array | None  # by the wheels,
    wheel_covariance: Array | None  # and that of their twist
    gyro_rad_s: Array | None
    action: Action | None
    on_floor: bool


class Aiding(NamedTuple):
    priors: list[MotionPrior]
    factors: list[RelativePose]
    floor: Array | None  # its plane in the camera's frame
    metric: bool  # whether any of them gives lengths


class Aids:
    def __init__(self, estimator: Estimator, rig: Rig, imu: ImuInput) -> None:
        self._estimator, self._rig, self._imu = estimator, rig, imu
        self.wheels = Wheels(estimator.smoother, rig)

    def of_step(
        self, readings: Readings, new: BodyState, interval: Interval, sensors: Sensors | None
    ) -> Aiding:
        previous, action = self._estimator.newest, readings.action
        priors = (
            self._estimator.motion.predict(interval)
            if action is None
            else commanded(action, interval.seconds)
        )
        factors = self.wheels.factors(
            readings.odom_T_base,
            readings.wheel_covariance,
            new,
            interval.stamped_s,
            sensors,
            self._imu.gives_lengths,
        )
        floor = floor_plane(new.base_T_camera) if readings.on_floor else None
        metric = bool(factors) or action is not None or floor is not None
        if metric or sensors in (Sensors.RGBD, Sensors.DEPTH):
            self._imu.use_metres()
        factors += self._imu.factors(readings.stamp_ns, readings.gyro_rad_s, previous, new, interval)
        self._estimator.free_scale = self._imu.gives_lengths or interval.after_another
        if readings.on_floor:
            factors.append(level_step(previous, new, priors[0].step.pose))
            if action is None and not self._rig.holonomic:
                factors.append(no_skid(previous, new, priors[0].step.pose, self._rig.wheel_slip))
        return Aiding(priors, factors, floor, metric)
