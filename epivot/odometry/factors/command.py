"""A PointNav command as the motion prior: a mixture, since an obstacle may cut the step short."""

import math

import numpy as np

from epivot.frame import Action
from epivot.geometry import planar_pose
from epivot.odometry.factors.constant_velocity import MotionPrior
from epivot.odometry.gaussian import UncertainPose

# What a command comes to on Habitat's LoCoBot: the probability, the mean (forward, left, yaw) and its sigma.
_OUTCOMES = {
    Action.STOP: [(1.0, (0.0, 0.0, 0.0), (0.01, 0.01, 0.01))],
    Action.FORWARD: [
        (0.85, (0.26, -0.02, 0.015), (0.045, 0.08, 0.08)),
        (0.08, (0.12, 0.0, 0.0), (0.07, 0.04, 0.08)),  # cut short by an obstacle
        (0.07, (0.0, 0.0, 0.0), (0.01, 0.005, 0.08)),  # already up against it
    ],
    Action.LEFT: [(1.0, (0.0, 0.0, math.radians(31)), (0.02, 0.03, 0.07))],
    Action.RIGHT: [(1.0, (0.0, 0.0, -math.radians(31)), (0.02, 0.03, 0.07))],
}
_OUT_OF_PLANE = (0.03,) * 3  # without a mount, the camera may be tilted


def commanded(action: Action, seconds: float) -> list[MotionPrior]:
    priors = []
    for probability, mean, (forward, left, yaw) in _OUTCOMES[action]:
        step = UncertainPose(planar_pose(*mean), np.diag(np.square([forward, left, *_OUT_OF_PLANE, yaw])))
        priors.append(
            MotionPrior(
                probability, step, seconds, 0.0, step.covariance, np.zeros((6, 6)), mean[0] > 3 * forward
            )
        )
    return priors
