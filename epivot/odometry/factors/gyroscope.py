"""A gyroscope: the turn that its mean rate gives, less a bias that is learnt while the images track."""

import numpy as np

from epivot.geometry import Array, angle_rad
from epivot.odometry.clock import Interval
from epivot.odometry.estimate import Source
from epivot.odometry.estimator.smoother import Smoother
from epivot.odometry.estimator.state import BodyState, Variable
from epivot.odometry.factors.relative_pose import RelativePose
from epivot.odometry.gaussian import diagonal
from epivot.odometry.se3 import exp
from epivot.sensors.rig import Rig

_WARM_UP_S = 1e3  # in which a bias may change by as much as it has at the start
_TURNS = np.eye(6)[:, 3:]


class Gyroscope:
    def __init__(self, smoother: Smoother, rig: Rig) -> None:
        self._smoother, self._rig, self._bias_rad_s = smoother, rig, Variable(np.zeros(3))
        self._stationary = rig.gyro_bias_rad_s**2 * np.eye(3)
        smoother.add([self._bias_rad_s], self._stationary)

    def factors(
        self, rate_rad_s: Array | None, start: BodyState, end: BodyState, interval: Interval
    ) -> list[RelativePose]:
        """The rate is about the camera's axes."""
        if rate_rad_s is None:
            return []
        seconds = interval.stamped_s
        self._smoother.diffuse([self._bias_rad_s], self._stationary * seconds / _WARM_UP_S)
        turn = exp(_TURNS @ (rate_rad_s - self._bias_rad_s.value) * seconds)
        sigma_rad = self._rig.gyro_noise_rad_s * seconds + self._rig.gyro_gain_error * angle_rad(turn)
        calibration = self._bias_rad_s, -seconds * _TURNS
        information = diagonal(0, 1 / sigma_rad)
        return [RelativePose.of_camera(Source.GYROSCOPE, start, end, turn, information, calibration)]
