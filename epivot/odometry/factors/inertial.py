"""An IMU: the turn that its gyroscope gives, and the move that its accelerometer gives.

Its state is the velocity, gravity, both biases, the time offset against the first camera, and the length of a
metre in the window's unit. That is 1 unless colour alone has guessed the unit. Velocity and gravity are in
that unit too, and gravity is a free vector with a factor on its length. So a start in motion at an unknown
scale is a linear problem. Both are in the IMU's newest frame, and do not depend on which pose is held fixed.
"""

import math
from dataclasses import dataclass

import numpy as np

from epivot.geometry import Array, Pose, skew
from epivot.odometry import tuning
from epivot.odometry.estimate import Source
from epivot.odometry.estimator.smoother import Smoother
from epivot.odometry.estimator.state import BodyState, Linearisation, Variable
from epivot.odometry.factors.imu_step import (
    BIASES,
    GRAVITY,
    METRE,
    OFFSET,
    SHORTEST_METRE,
    SIZE,
    VELOCITY,
    ImuStep,
    Samples,
    integrate,
)
from epivot.odometry.factors.relative_pose import RelativePose
from epivot.odometry.gaussian import UncertainPose, along, diagonal, gate
from epivot.odometry.kernels import inverse
from epivot.odometry.se3 import adjoint, invert, log
from epivot.sensors.imu import GRAVITY_M_S2
from epivot.sensors.rig import Rig

_ACCELERATION_M_S2 = 1.5  # a standard deviation: of a hand, a drone or a base that starts off
# An IMU is either exact or grossly wrong, so it is outvoted only if it is off by more than these.
_TOLERANCE, _TOLERANCE_RAD_S, _TOLERANCE_M_S = 0.1, 0.02, 0.04
_GRAVITY_SIGMA = 0.003  # relative: it differs by this much between the equator and the poles
_IN_UNITS = np.r_[VELOCITY, GRAVITY, METRE]
_IDENTITY = np.eye(3)


class Inertial:
    def __init__(self, smoother: Smoother, rig: Rig, base_T_imu: Pose) -> None:
        self._smoother, self._rig, self.base_T_imu = smoother, rig, base_T_imu
        self.state = Variable(np.zeros(SIZE), lengths=np.eye(SIZE)[_IN_UNITS].sum(0))
        self._step: ImuStep | None = None
        self._walk = np.zeros((SIZE, SIZE))
        self._walk[BIASES, BIASES] = diagonal(rig.gyro_random_walk, rig.accel_random_walk)
        self.state.value[METRE], self._guessed_unit = 1, False
        self.trusted: set[Source] = set()  # those that the last step used
        self.restart()

    @property
    def gravity(self) -> Array:
        """In the base's newest frame."""
        return np.asarray(self.base_T_imu[:3, :3] @ self.state.value[GRAVITY])

    @property
    def tilt_sigma_rad(self) -> float:
        gravity = self.state.value[GRAVITY]
        across = skew(gravity / (gravity @ gravity))
        return math.sqrt(abs(self._smoother.covariance(self.state.rows[GRAVITY], across).trace()))

    @property
    def unit_sigma(self) -> float:
        """The relative uncertainty of the window's unit."""
        variance = self._smoother.marginal(self.state)[METRE, METRE] if self._guessed_unit else 0.0
        return math.sqrt(abs(variance)) / self._metre

    @property
    def unit_m(self) -> float:
        """A vague estimate is drawn towards the guess, since its inverse could be anything."""
        return float(self._metre ** (-1 / (1 + (self.unit_sigma / tuning.GUESSED_SCALE_SIGMA) ** 4)))

    @property
    def scale_sigma(self) -> float:
        """The relative uncertainty of lengths in metres, as the speed shows it."""
        velocity = self.state.value[VELOCITY]
        speed = math.hypot(*velocity, tuning.SPEED_SIGMA_M_S / 2 * self._metre)
        row = np.append(velocity / speed**2, -1 / self._metre)
        return math.sqrt(
            abs(self._smoother.covariance(self.state.rows[np.r_[VELOCITY, METRE]], row[None]).item())
        )

    @property
    def has_implausible_bias(self) -> bool:
        """The gyroscope's. One with wrong axes is followed for a while, and its error passes for a bias."""
        squared = np.square(self.state.value[BIASES][:3] / self._rig.gyro_bias_rad_s).sum()
        return bool(squared > gate(tuning.AID_FAULT_PROBABILITY, 3))

    @property
    def _metre(self) -> float:
        return max(float(self.state.value[METRE]), SHORTEST_METRE)

    def restart(self) -> None:
        """Forgets all but the unit. What was learnt from images that misled it would keep it outvoted."""
        rig, noise = self._rig, np.zeros((SIZE, SIZE))
        noise[BIASES, BIASES] = diagonal(rig.gyro_bias_rad_s, rig.accel_bias_m_s2)
        noise[OFFSET, OFFSET] = rig.imu_offset_s**2
        self.state.value[:METRE], self.state.value[METRE], self.has_gravity = 0, self._metre, False
        self._smoother.add([self.state], noise)

    def find_gravity(self, force_m_s2: Array, guessed_unit: bool) -> None:
        """From a mean reading. The body may be accelerating, and moving."""
        value, up = self.state.value, force_m_s2 / np.linalg.norm(force_m_s2)
        value[GRAVITY], self.has_gravity = -GRAVITY_M_S2 * value[METRE] * up, True
        self.doubt_motion(guessed_unit)

    def doubt_motion(self, guessed_unit: bool) -> None:
        """Velocity, gravity and a guessed unit are to be found anew."""
        value, noise, across = self.state.value, np.zeros((SIZE, SIZE)), _ACCELERATION_M_S2**2
        up = value[GRAVITY] / math.hypot(*value[GRAVITY])
        noise[GRAVITY, GRAVITY] = across * (_IDENTITY - along(up)) + (across / GRAVITY_M_S2) ** 2 * along(up)
        noise[VELOCITY, VELOCITY] = (tuning.FASTEST_M_S / 2) ** 2 * _IDENTITY
        self._smoother.diffuse([self.state], noise * value[METRE] ** 2)
        self._guessed_unit = guessed_unit
        if self._guessed_unit:
            self._smoother.diffuse(
                [self.state], along(self.state.lengths * value * 2 * tuning.GUESSED_SCALE_SIGMA)
            )
        self._smoother.solve()
        self._unit_in_motion = self._metre, self.unit_sigma

    def use_metres(self) -> None:
        """The window's lengths are measured from now on."""
        if self._guessed_unit or self.state.value[METRE] != 1:
            self._set_unit(1.0, 0.0)
            self._guessed_unit = False

    def predict(self, samples: Samples) -> tuple[UncertainPose, Array]:
        """The base's motion over a step, in the window's unit, and its twist at the end, in metres."""
        step, mount = integrate(samples, self.state.value, self._rig), samples.base_T_imu
        motion = step.motion.widened(step.by_state @ self._smoother.marginal(self.state) @ step.by_state.T)
        last = min(int(np.searchsorted(samples.times_s, samples.seconds)), len(samples.times_s) - 1)
        rate_rad_s = samples.readings[last, :3] - self.state.value[BIASES][:3]
        twist = np.append(step.velocity @ motion.pose[:3, :3] * self.unit_m, rate_rad_s)
        return motion.between_frames(self.base_T_imu, mount), adjoint(mount) @ twist

    def factors(self, samples: Samples | None, start: BodyState, end: BodyState) -> list[RelativePose]:
        """The two stand alone in the vote. The accelerometer is of no use while the gyroscope is wrong."""
        if samples is None:
            return []
        self._step, self._before = integrate(samples, self.state.value, self._rig), self.state.value.copy()
        to_imu, motion = adjoint(invert(samples.base_T_imu)), self._step.motion
        pose = self.base_T_imu @ motion.pose @ invert(samples.base_T_imu)
        calibration = self.state, adjoint(samples.base_T_imu) @ self._step.by_state
        sensors = {Source.GYROSCOPE: slice(3, 6)}
        if self.has_gravity and samples.has_accelerometer and Source.GYROSCOPE in self.trusted:
            sensors[Source.ACCELEROMETER] = slice(0, 3)
        twist, factors = log(motion.pose), []
        tolerance = diagonal(
            _TOLERANCE * math.hypot(*twist[:3]) + _TOLERANCE_M_S * samples.seconds * self._metre,
            _TOLERANCE * math.hypot(*twist[3:]) + _TOLERANCE_RAD_S * samples.seconds,
        )
        for source, own in sensors.items():
            information = to_imu[own].T @ inverse(motion.covariance[own, own]) @ to_imu[own]
            factors.append(RelativePose(source, start, end, pose, information, calibration, None, tolerance))
        return factors

    def advance(
        self, start: BodyState, end: BodyState, base_T_imu: Pose, seconds: float, accepted: set[Source]
    ) -> None:
        """Carries velocity and gravity into the new frame, by the turn that the smoother found."""
        world_T_imu, value, step = end.value @ base_T_imu, self.state.value, self._step
        found = invert(start.value @ self.base_T_imu) @ world_T_imu
        self.base_T_imu, self.trusted = base_T_imu, accepted
        # Over the errors of this state, and then of the step in the IMU's frame.
        jacobian, noise, to_new = np.eye(SIZE, SIZE + 6), self._walk * abs(seconds), found[:3, :3].T
        if self.has_gravity:
            if step and Source.ACCELEROMETER in accepted:
                velocity, by_errors, covariance = step.velocity_given(found, value - self._before)
            else:
                velocity, by_errors = value[VELOCITY], jacobian[VELOCITY]
                covariance = (2 * _ACCELERATION_M_S2 * self._metre) ** 2 * abs(seconds) * _IDENTITY
            value[VELOCITY], value[GRAVITY] = to_new @ velocity, to_new @ value[GRAVITY]
            jacobian[VELOCITY], jacobian[GRAVITY, GRAVITY] = to_new @ by_errors, to_new
            jacobian[VELOCITY, -3:] += skew(value[VELOCITY])
            jacobian[GRAVITY, -3:] += skew(value[GRAVITY])
            noise[VELOCITY, VELOCITY] = to_new @ covariance @ to_new.T
        by_step = jacobian[:, SIZE:] @ adjoint(invert(world_T_imu))
        jacobian = np.hstack([jacobian[:, :SIZE], -by_step, by_step])
        self._smoother.add([self.state], noise, [self.state, start, end], jacobian)
        if self._guessed_unit and self.has_gravity:
            self._hold_unit_at_rest()
        if self._guessed_unit and self.has_gravity and self.scale_sigma < tuning.KNOWN_DEPTH_SIGMA:
            # From here on the scale is observable, and a free unit would only drift.
            self._smoother.fix_unit(self.state, METRE)
            self._guessed_unit = False
        if self.has_gravity and seconds > 0:
            # An error across gravity lengthens the vector by its square, and lasts for about a second.
            sigma = GRAVITY_M_S2 * self._metre * (self.tilt_sigma_rad**2 + _GRAVITY_SIGMA)
            self._smoother.absorb(_GravityLength(self.state, min(seconds, 1) / sigma**2))

    def _hold_unit_at_rest(self) -> None:
        """Rest says nothing about the unit, but a linearised filter would take the noise for evidence."""
        value = self.state.value
        if math.hypot(*value[VELOCITY]) > _TOLERANCE_M_S * value[METRE] and value[METRE] > SHORTEST_METRE:
            self._unit_in_motion = self._metre, min(self.unit_sigma, 2 * tuning.GUESSED_SCALE_SIGMA)
        else:
            self._set_unit(*self._unit_in_motion)

    def _set_unit(self, metre: float, sigma: float) -> None:
        """Velocity and gravity keep their values and their uncertainty in metres. `sigma` is relative."""
        value, lengths = self.state.value, np.asarray(self.state.lengths)
        ratio = metre / value[METRE]
        jacobian = np.diag(1 + lengths * (ratio - 1))
        jacobian[:, METRE] -= lengths * value * ratio / value[METRE]
        value[_IN_UNITS] *= ratio
        value[METRE] = metre
        self._smoother.add([self.state], along(lengths * value * sigma), [self.state], jacobian)


@dataclass(frozen=True)
class _GravityLength:
    state: Variable
    information: float

    def linearise(self) -> Linearisation:
        gravity, metre = self.state.value[GRAVITY], self.state.value[METRE]
        length = math.hypot(*gravity)
        jacobian = np.append(gravity / length, -GRAVITY_M_S2)[None]
        pull = np.array([self.information * (GRAVITY_M_S2 * metre - length)])
        return Linearisation(
            self.state.rows[np.r_[GRAVITY, METRE]], jacobian, np.array([[self.information]]), pull
        )
