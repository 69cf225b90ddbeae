"""The nonholonomic prior: a wheeled base does not move sideways."""

import numpy as np

from epivot.geometry import Pose, angle_rad, distance_m
from epivot.odometry import tuning
from epivot.odometry.estimate import Source
from epivot.odometry.estimator.state import BodyState
from epivot.odometry.factors.relative_pose import RelativePose


def no_skid(start: BodyState, end: BodyState, step: Pose, slip: float) -> RelativePose:
    """It matters on colour alone, which easily takes part of a turn for a move to the side."""
    sigma_m = tuning.BUMP_M + slip * (2 * distance_m(step) + angle_rad(step))
    return RelativePose(Source.NO_SKID, start, end, np.eye(4), np.diag([0, sigma_m**-2, 0, 0, 0, 0]))
