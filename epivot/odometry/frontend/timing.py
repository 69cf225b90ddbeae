"""The camera's velocity at each frame, which skews its rows and parts its depth from its colour."""

from epivot.frame import Frame
from epivot.geometry import Pose
from epivot.odometry.estimator.estimator import Estimator
from epivot.odometry.estimator.state import BodyState
from epivot.odometry.frontend.keyframe import AT_REST, Keyframe, Timing
from epivot.odometry.frontend.observation import Observation
from epivot.odometry.se3 import between, exp
from epivot.odometry.shutter import Velocity

# A step's velocity is half a step old. For a random walk, it is best carried on by this share of its change.
_LEAD = 2 - 3**0.5


class CameraTiming:
    def __init__(self, estimator: Estimator) -> None:
        self._estimator = estimator
        self._placed = True  # whether the last frame's pose was measured, so that a step from it can be

    def latest(self, frame: Frame, state: BodyState) -> Timing:
        """By the smoother's velocity, which is the mean over its last step."""
        if frame.action is not None:  # a command leaves the camera at rest
            return AT_REST
        velocity, to_camera = self._estimator.motion.velocity, state.to_camera
        covariance = to_camera @ self._estimator.smoother.marginal(velocity) @ to_camera.T
        return Timing(to_camera @ velocity.value, covariance, frame.depth_delay_s)

    def velocity(self, seen: Observation, key_T_base: Pose, step_s: float, period_s: float) -> Velocity:
        """For a frame that is yet to be placed. `key_T_base` is where the body was a step ago."""
        twist, follows = seen.timing.twist, self._placed and seen.timing is not AT_REST
        key_T_expected = key_T_base @ seen.state.base_T_camera @ exp(twist * step_s)
        return Velocity(twist, key_T_expected, follows * (1 + _LEAD) / period_s)

    def settle(self, seen: Observation, key: Keyframe | None) -> None:
        """The measured step gives the frame's velocity, and completes that of a keyframe just before it."""
        velocity, seen.velocity, key_T_new = seen.velocity, None, seen.match.key_T_new
        self._placed = key_T_new is not None or key is None
        if not (key and velocity and velocity.gain_hz) or key_T_new is None:
            seen.timing = self.latest(seen.frame, seen.state)
            return
        change = between(velocity.key_T_expected, key_T_new) * velocity.gain_hz
        seen.timing = self.latest(seen.frame, seen.state)._replace(twist=velocity.twist + change)
        if key.number == seen.number - 1:
            # The mean of the steps before and after it; the first frame has only the one after.
            share = 1 / (1 + _LEAD) / min(key.number, 2)
            key.timing = key.timing._replace(twist=velocity.twist + share * change)
