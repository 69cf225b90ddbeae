"""All that a flat floor gives: level steps, a level published pose, and a scale for colour alone."""

import math

import numpy as np

from epivot.geometry import Array, Pose, angle_rad, distance_m, planar_pose, yaw_rad
from epivot.odometry import tuning
from epivot.odometry.estimate import Source
from epivot.odometry.estimator.state import BodyState
from epivot.odometry.factors.relative_pose import RelativePose

_SIGMAS = np.linspace(-3, 3, 81)  # the changes of scale that are tried


def level_step(start: BodyState, end: BodyState, step: Pose) -> RelativePose:
    """The residual is the step's rise, roll and pitch. To a camera mounted askew, no step is quite level."""
    rise_m = tuning.BUMP_M + tuning.MOUNT_SIGMA_RAD * distance_m(step)
    tilt_rad = tuning.BUMP_RAD + tuning.MOUNT_SIGMA_RAD * angle_rad(step)
    information = np.diag([0, 0, rise_m**-2, tilt_rad**-2, tilt_rad**-2, 0])
    return RelativePose(Source.FLOOR, start, end, np.eye(4), information)


def levelled(odom_T_base: Pose) -> Pose:
    return planar_pose(odom_T_base[0, 3], odom_T_base[1, 3], yaw_rad(odom_T_base))


def floor_plane(base_T_camera: Pose) -> Array | None:
    """The p with p·x = 1 for the floor's points x in the camera's frame, if the camera is above it."""
    height_m = base_T_camera[2, 3]
    return -base_T_camera[2, :3] / height_m if height_m > tuning.BUMP_M / tuning.FLOOR_SIGMA else None


def floor_weights(landmarks: np.ndarray, change: float, change_sigma: float) -> Array:
    """The information that holds each landmark's log inverse depth to the floor's.

    Some landmarks lie on the floor and none below it. Together they get as much information as they have
    about the scale. The other factors say that every log inverse depth should grow by `change`.
    """
    seen, variance = landmarks["triangulated"].T
    usable = (landmarks["floor"] > tuning.KNOWN_DEPTH_SIGMA) & (variance < tuning.KNOWN_DEPTH_SIGMA**2)
    prior_sigma = float(np.clip(change_sigma, tuning.LANDMARK_SCALE_SIGMA, tuning.GUESSED_SCALE_SIGMA))
    changes = change + prior_sigma * _SIGMAS
    sigma = np.sqrt(tuning.FLOOR_SIGMA**2 + (changes[1] - changes[0]) ** 2 / 4 + variance[usable] / 2)
    above = (seen[usable] + changes[:, None] - np.log(landmarks["floor"][usable])) / sigma
    on = tuning.ON_FLOOR_ODDS * np.exp(-(above**2) / 2) / (math.sqrt(2 * math.pi) * sigma)
    off = np.where(above > 0, 1.0, tuning.ON_FLOOR_ODDS / 2)
    # Neighbours and repeats of one landmark are not independent.
    score = np.log(on + off).sum(1) / (3 + len(sigma) / tuning.FEW_SAMPLES) - _SIGMAS**2 / 2
    best, weights = score.argmax(), np.zeros(len(landmarks))
    posterior = np.average((changes - changes[best]) ** 2, weights=np.exp(score - score[best]))
    shares = on[best] / (on[best] + off[best]) / sigma**2
    gained = max(1 / (posterior + tuning.FLOOR_SIGMA**2) - prior_sigma**-2, 0)
    weights[usable] = shares / (shares.sum() + tuning.KNOWN_DEPTH_SIGMA**-2) * gained
    return weights
