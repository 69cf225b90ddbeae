"""The motion model: each state follows from the last by a velocity that changes at random.

The body's twist is a first-order Gauss-Markov process. A step is that twist times an uncertain interval.
"""

import math
from dataclasses import dataclass

import numpy as np

from epivot.geometry import Array, Pose
from epivot.odometry import tuning
from epivot.odometry.clock import Interval
from epivot.odometry.estimator.smoother import Smoother
from epivot.odometry.estimator.state import BodyState, Variable
from epivot.odometry.gaussian import UncertainPose, along, diagonal, isotropic
from epivot.odometry.se3 import adjoint, between, exp, log

_IDENTITY = np.eye(6)
_USUAL = diagonal(tuning.SPEED_SIGMA_M_S, tuning.TURN_SIGMA_RAD_S)


@dataclass(frozen=True, eq=False)
class MotionPrior:
    """One hypothesis about a step: `exp(kept · the last velocity · seconds + noise)`, or a command's mean."""

    probability: float
    step: UncertainPose
    seconds: float
    kept: float
    noise: Array  # of the step, from the change of velocity
    jitter: Array  # and from the interval, which leaves the velocity alone
    gives_length: bool = False  # whether its mean is far enough from zero to tell the scale


class ConstantVelocity:
    def __init__(self, smoother: Smoother) -> None:
        self._smoother, self.velocity = smoother, Variable(np.zeros(6), lengths=np.repeat([1, 0], 3))
        self._stationary = _USUAL
        smoother.add([self.velocity], self._stationary)
        self._moments, self._since_s = _USUAL * tuning.DRIFT_PERIOD_S, 0.0

    def learn(self, seconds: float) -> None:
        """Which ways the body moves: a wheeled base neither slides nor rolls, even before a bare wall."""
        self._moments = (
            self._moments * math.exp(-seconds / tuning.LONG_MEMORY_S) + along(self.velocity.value) * seconds
        )
        self._since_s += seconds
        if self._since_s > tuning.VELOCITY_MEMORY_S / 2:
            self._moments += _USUAL * tuning.SMALLEST_SIGMA  # so that a long rest forgets the directions too
            self._stationary, self._since_s = np.zeros((6, 6)), 0.0
            for part in slice(3), slice(3, 6):
                moments, axes = np.linalg.eigh(self._moments[part, part])
                shares = np.clip(
                    moments / moments[-1] / tuning.RARE_MOTION_SHARE, tuning.RARE_MOTION_SHARE / 5, 1
                )
                self._stationary[part, part] = _USUAL[part, part] @ (axes * shares) @ axes.T

    def predict(self, interval: Interval) -> list[MotionPrior]:
        kept = math.exp(-interval.seconds / tuning.VELOCITY_MEMORY_S)
        seconds = min(interval.seconds, tuning.VELOCITY_MEMORY_S)
        twist, noise = kept * self.velocity.value, (1 - kept**2) * seconds**2 * self._stationary
        # Two cameras' mounts are never known exactly.
        jitter = along(twist * interval.sigma_s) + isotropic(tuning.SMALLEST_SIGMA * interval.after_another)
        covariance = (kept * seconds) ** 2 * self._smoother.marginal(self.velocity) + noise + jitter
        return [
            MotionPrior(1.0, UncertainPose(exp(twist * seconds), covariance), seconds, kept, noise, jitter)
        ]

    def advance(
        self,
        previous: BodyState,
        new: BodyState,
        prior: MotionPrior,
        step: Pose,
        jolt: Array,
        scale_free: bool,
    ) -> None:
        """Adds the new state and its velocity, linearised at `step`. `jolt` is further noise of the step.

        Where nothing measures lengths, a prior for small accelerations would shrink the world. So if
        `scale_free`, the prior's translation is centred on the step's.
        """
        seconds = prior.seconds
        mean = prior.step.pose.copy()
        if scale_free:
            mean[:3, 3] = step[:3, 3]
        new.value, self.velocity.value[:] = previous.value @ step, log(mean) / seconds
        to_world = adjoint(new.value)
        # The errors of the new velocity and pose, from those of the change of velocity, in units of a step.
        from_change = np.concatenate([_IDENTITY / seconds, to_world])
        noise = from_change @ (prior.noise + jolt) @ from_change.T
        noise[6:, 6:] += to_world @ (prior.jitter + jolt) @ to_world.T
        jacobian, offset = np.zeros((12, 12)), np.zeros(12)
        jacobian[:, :6], jacobian[6:, 6:] = from_change * (prior.kept * seconds), _IDENTITY
        offset[6:] = to_world @ between(step, mean)
        self._smoother.add([self.velocity, new], noise, [self.velocity, previous], jacobian, offset)
