"""Finds the IMU's samples for each step, and keeps its factors in the smoother."""

import math
from dataclasses import replace

import numpy as np

from epivot.geometry import Array, Pose
from epivot.odometry import tuning
from epivot.odometry.clock import Interval
from epivot.odometry.estimate import Source
from epivot.odometry.estimator.consistency import Verdict
from epivot.odometry.estimator.estimator import Estimator
from epivot.odometry.estimator.state import BodyState
from epivot.odometry.factors.imu_step import OFFSET, Samples
from epivot.odometry.factors.inertial import Inertial
from epivot.odometry.factors.relative_pose import RelativePose
from epivot.odometry.gaussian import UncertainPose, along, isotropic, softened
from epivot.odometry.imu_diagnosis import ImuDiagnosis
from epivot.odometry.quality import VISUAL
from epivot.odometry.se3 import invert, log
from epivot.sensors.imu import ImuBuffer
from epivot.sensors.rig import Rig

_HELD_S = 0.1  # for how long a sample stands in for those that have not arrived
_STEP_NS, _LONGEST_GAP_NS = 100_000_000, 30_000_000_000  # after a longer gap, an IMU knows only its tilt
_MARGIN_S = 0.02  # of samples around a step
_SHUTTER_SHARE = 0.1  # that shifts a pose: the mean is in the time offset, and most of the rest cancels


class ImuInput:
    def __init__(self, estimator: Estimator, rig: Rig, buffer: ImuBuffer) -> None:
        self._estimator, self._rig, self._buffer = estimator, rig, buffer
        self.inertial: Inertial | None = None  # from the first sample on
        self.diagnosis = ImuDiagnosis()
        self.base_T_camera = np.eye(4)  # the first camera's
        self.upright = False  # whether the base's z axis is known to point up, roughly
        self._in_metres, self._outvoted_s = False, 0.0
        self._stamp_ns = 0  # of the newest state
        self._samples: Samples | None = None
        self._factors: list[RelativePose] = []

    @property
    def gives_lengths(self) -> bool:
        return self.inertial is not None and self.inertial.has_gravity and self._samples is not None

    @property
    def follows_motion(self) -> bool:
        """Whether the last step used the accelerometer."""
        return self.inertial is not None and Source.ACCELEROMETER in self.inertial.trusted

    @property
    def scale_sigma(self) -> float:
        return self.inertial.scale_sigma if self.inertial and self.follows_motion else math.inf

    def use_metres(self) -> None:
        """Depth, wheels or the floor give the window its unit."""
        self._in_metres = True
        if self.inertial:
            self.inertial.use_metres()

    def start(self, stamp_ns: int) -> None:
        self._stamp_ns = stamp_ns
        self._prepare(self._until(stamp_ns))

    def factors(
        self, stamp_ns: int, rate_rad_s: Array | None, start: BodyState, end: BodyState, interval: Interval
    ) -> list[RelativePose]:
        """A mean rate about the camera's axes stands in for the samples."""
        if rate_rad_s is None:
            samples = self._until(stamp_ns)
            self.diagnosis.check_stamps(self._buffer, stamp_ns, samples)
        else:
            readings = np.append(rate_rad_s, np.zeros(3))[None]
            samples = Samples(
                np.zeros(1), readings, interval.stamped_s, end.base_T_camera, np.zeros(3), False
            )
        self._prepare(samples)
        self._samples, self._stamp_ns = samples, stamp_ns
        self._buffer.forget(stamp_ns - 10**9)
        self._factors = self.inertial.factors(samples, start, end) if self.inertial else []
        return self._factors

    def stamps_across_gap(self, stamp_ns: int) -> range:
        """At which to step on the way to a frame that comes after a gap. One long step is far from linear."""
        is_gap = self.follows_motion and 5 * _STEP_NS < stamp_ns - self._stamp_ns < _LONGEST_GAP_NS
        return range(self._stamp_ns + _STEP_NS, stamp_ns - _STEP_NS // 2, _STEP_NS) if is_gap else range(0)

    def timed(self, measured: list[RelativePose], step: Pose, interval: Interval) -> list[RelativePose]:
        """An IMU is exact enough to show that an image is not all taken at the instant of its stamp."""
        if not self._factors:
            return measured
        sigma_s = math.hypot(interval.sigma_s, self._rig.shutter_s * _SHUTTER_SHARE)
        covariance = along(log(step) * sigma_s / interval.seconds) + isotropic(tuning.REGISTRATION_SIGMA)
        return [replace(each, information=softened(each.information, covariance)) for each in measured]

    def advance(self, start: BodyState, end: BodyState, verdict: Verdict, step: Pose, seconds: float) -> None:
        if not (inertial := self.inertial):
            return
        samples, accepted = self._samples, {each.source for each in verdict.accepted}
        if samples and accepted.intersection(VISUAL):
            self.diagnosis.compare(samples, step, {each.source for each in self._factors}, accepted)
        mount = samples.base_T_imu if samples else inertial.base_T_imu
        inertial.advance(start, end, mount, seconds, accepted & {Source.GYROSCOPE, Source.ACCELEROMETER})
        outvoted = any(each.source not in accepted for each in self._factors)
        self._outvoted_s = (self._outvoted_s + seconds) * outvoted
        if inertial.has_implausible_bias:
            self._estimator.test.suspend(Source.GYROSCOPE)
            inertial.restart()
        elif self._outvoted_s > tuning.SUSPENSION_S / 2:
            self._outvoted_s = 0.0
            if Source.GYROSCOPE in accepted:
                inertial.doubt_motion(guessed_unit=not self._in_metres)
            else:
                inertial.restart()

    def predict(self, stamp_ns: int) -> tuple[UncertainPose, Array] | None:
        """The base's motion since the newest state, and its twist by then, if the IMU is in use."""
        inertial, samples = self.inertial, self._until(stamp_ns)
        if not (inertial and samples and samples.has_accelerometer and self.follows_motion):
            return None
        return inertial.predict(samples)

    def _until(self, stamp_ns: int) -> Samples | None:
        seconds = (stamp_ns - self._stamp_ns) * 1e-9
        offset_s = float(self.inertial.state.value[OFFSET]) if self.inertial else 0.0
        first_s, last_s = sorted((offset_s, offset_s + seconds))
        times_s, readings = self._buffer.around(self._stamp_ns, first_s - _MARGIN_S, last_s + _MARGIN_S)
        if (
            not len(times_s)
            or seconds < -_HELD_S
            or max(times_s[0] - first_s, last_s - times_s[-1]) > _HELD_S
        ):
            return None
        base_T_imu = self.base_T_camera @ self._buffer.camera_T_imu
        camera_m = invert(self._buffer.camera_T_imu)[:3, 3]
        return Samples(times_s, readings, seconds, base_T_imu, camera_m, bool(np.isfinite(readings).all()))

    def _prepare(self, samples: Samples | None) -> None:
        if samples is None:
            return
        if self.inertial is None:
            self.inertial = Inertial(self._estimator.smoother, self._rig, samples.base_T_imu)
        if samples.has_accelerometer and not self.inertial.has_gravity:
            force_m_s2 = samples.readings[samples.times_s <= max(samples.times_s[0], _HELD_S), 3:].mean(0)
            if self.diagnosis.could_be_gravity(samples.base_T_imu[:3, :3] @ force_m_s2, self.upright):
                self.inertial.find_gravity(force_m_s2, guessed_unit=not self._in_metres)
