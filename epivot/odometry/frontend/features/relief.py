"""Over a short baseline, reversed relief seen from the other side looks the same (Necker reversal).

The first guesses of depth choose between the two. Once perspective tells them apart, it decides.
"""

import numpy as np

from epivot.geometry import Array, Pose, distance_m
from epivot.odometry import tuning
from epivot.odometry.factors.landmark import observed
from epivot.odometry.factors.reprojection_kernels import locate
from epivot.odometry.gaussian import UncertainPose, translation_of
from epivot.odometry.se3 import exp, invert

_ACROSS = np.array([[1.0, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]])
_HOST = np.eye(4)[None]
_FREE = 2.0  # the variance of a log depth that is left to the observations
_CLEARLY_LESS = 0.8  # of the cost: two runs to the same minimum differ by a few per cent
_FAR_LESS = 0.5  # for a plane: its two motions fit equally well, and only noise tells them apart


def unreversed(landmarks: np.ndarray, key_T_new: Pose, prior: UncertainPose, skews: Array) -> Pose:
    """The second view's pose. Moves to each side are tried from a flat scene, and may replace the guesses."""
    middle, move = np.median(landmarks["inverse_depth"]), translation_of(key_T_new)[:3]
    if distance_m(key_T_new) * middle < tuning.PARALLAX_RAD / 4:
        return key_T_new
    # What is attached to the robot stays in its place, and would pass for the far end of any relief.
    shifts = np.linalg.norm(landmarks["observations"][:, 1, :2] - landmarks["ray"], axis=1)
    found, results = observed(landmarks, 1), []
    fixed = found & (shifts < tuning.PARALLAX_RAD / 20)
    if not found.any() or fixed.sum() > tuning.RIVAL_SHARE * found.sum():
        return key_T_new
    for change in np.vstack([np.zeros(3), _ACROSS * distance_m(key_T_new) - move]):
        trial, pose = landmarks.copy(), invert(key_T_new @ exp(_fixating(change, middle)))
        trial["variance"] = _FREE
        # The present move keeps its guesses. Against a flat prior, a floor loses to a wall that is orbited.
        if change.any():
            trial["inverse_depth"] = trial["tracked"][:, 0] = middle
        for _ in range(2):
            pose, _, _, cost = locate(trial, 1, _HOST, pose, (invert(pose), prior.information / 100), skews)
        results.append((cost, invert(pose), trial["tracked"][:, 0]))
    cost, pose, inverse_depths = min(results, key=lambda each: each[0])
    planar = _is_plane(landmarks["ray"][found], inverse_depths[found])
    if cost >= (_FAR_LESS if planar else _CLEARLY_LESS) * results[0][0]:
        return key_T_new
    landmarks["guess"] *= inverse_depths / landmarks["inverse_depth"]
    landmarks["inverse_depth"] = landmarks["tracked"][:, 0] = inverse_depths
    return pose


def reversal(key_T_new: Pose, inverse_depth: float) -> Array:
    """The twist to the pose from which the reversed relief looks the same."""
    return _fixating(translation_of(key_T_new)[:3] * (-2, -2, 0), inverse_depth)


def _is_plane(rays: Array, inverse_depths: Array) -> bool:
    basis = np.column_stack([rays, np.ones(len(rays))])
    on_plane = basis @ np.linalg.lstsq(basis, inverse_depths, rcond=None)[0]
    return bool(np.median(np.abs(on_plane / inverse_depths - 1)) < tuning.KNOWN_DEPTH_SIGMA / 2)


def _fixating(move: Array, inverse_depth: float) -> Array:
    """The twist of a move, with the turn that keeps what is at this inverse depth in the image's middle."""
    return np.array([*move, inverse_depth * move[1], -inverse_depth * move[0], 0])
