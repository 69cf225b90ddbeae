"""The table of landmarks: patches of the colour image, each with a depth in the keyframe that hosts it."""

import numpy as np

from epivot.odometry import tuning

# Variances are of the logarithm of the inverse depth, and weights are their inverses.
LANDMARK = np.dtype(
    [
        ("host", np.int64),
        ("level", np.int64),
        ("pixel", np.float64, 2),
        ("ray", np.float64, 2),
        ("inverse_depth", np.float64),
        ("variance", np.float64),
        ("tracked", np.float64, 2),  # the same two, with the newest frame's observation
        ("triangulated", np.float64, 2),  # the logarithm and its variance by the observations alone
        ("guess", np.float64),  # an inverse depth, right up to a factor that its host's landmarks share
        ("guess_weight", np.float64),
        ("chi_square", np.float64),  # of its last observation
        ("strikes", np.int64),  # how often it has seemed to be on something that moves
        ("floor", np.float64),  # the inverse depth at which its ray meets the floor
        ("floor_weight", np.float64),
        # In each keyframe and the newest frame: the ray it was found on, and two rows that whiten that.
        ("observations", np.float64, (tuning.BUNDLE_KEYFRAMES, 6)),
    ]
)


def observed(landmarks: np.ndarray, slot: int) -> np.ndarray:
    return np.asarray(landmarks["observations"][:, slot, 2:4].any(1))
