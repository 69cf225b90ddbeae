"""What the network adds on colour alone: depth for new landmarks, and a motion right but for scale."""

import cv2
import numpy as np

from epivot.odometry.bundle.landmarks import guess
from epivot.odometry.bundle.window import Station, Window
from epivot.odometry.keyframe import Keyframe
from epivot.odometry.motion import Motion, diagonal
from epivot.odometry.propose import Proposal

_SHAPE_ERROR = 0.45  # of the logarithm of its depth, from pixel to pixel
# And of a whole view's. Its scale steadies ours, but must give way at once to anything metric.
_SCALE_ERROR, _SCALE_ERROR_IF_METRIC = 0.2, 0.5
_SAME_ERROR = 0.9  # the share of that which the next view repeats
_FEWEST_POINTS = 12


def nearer_than_proposed(key: Keyframe, proposal: Proposal) -> float | None:
    """The logarithm of how much nearer a keyframe's known points are than the network thinks."""
    v, u = np.nonzero(key.readings > 0)
    if len(u) < _FEWEST_POINTS:
        return None
    (height, width), (rows, columns) = key.readings.shape, proposal.key_depth_m.shape
    proposed_m = proposal.key_depth_m[v * rows // height, u * columns // width]
    return float(np.median(np.log(key.readings[v, u] * proposed_m)))


def guess_depths(window: Window, proposal: Proposal, nearer: float | None, metric: bool) -> None:
    """For the landmarks of the last station, which is the proposal's keyframe."""
    station, landmarks = window.stations[-1], window.hosted_by(len(window.stations) - 1)
    if len(window.stations) > 1:
        station.nearer, station.nearer_prior = (
            window.stations[-2].nearer,
            prior_after(window.stations[-2], metric),
        )
    station.nearer = station.nearer if nearer is None else nearer
    depth_m = cv2.resize(proposal.key_depth_m, station.view.contrast[0].shape[::-1])
    u, v = (landmarks["pixel"] * 2 ** landmarks["level"][:, None]).astype(int).T
    guess(landmarks, 1 / depth_m[v, u], station.nearer, _SHAPE_ERROR)


def prior_after(station: Station, metric: bool) -> tuple[float, float]:
    return _SAME_ERROR * station.nearer, _SCALE_ERROR_IF_METRIC if metric else _SCALE_ERROR


def rescaled(proposal: Proposal, nearer: float | None, scale_spread: float, slack_m: float) -> Motion:
    pose = proposal.key_T_new.copy()
    pose[:3, 3] *= np.exp(-(nearer or 0.0))
    stretch = np.concatenate([pose[:3, 3] @ pose[:3, :3], np.zeros(3)]) * scale_spread
    return Motion(pose, proposal.cautious_covariance + diagonal(slack_m, 0.002) + np.outer(stretch, stretch))
