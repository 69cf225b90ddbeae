"""While something moves, the landmarks that earlier keyframes have triangulated judge the others."""

import numpy as np
from numpy.typing import NDArray

from epivot.geometry import Array, Pose
from epivot.odometry import tuning
from epivot.odometry.factors.landmark import observed
from epivot.odometry.factors.reprojection_kernels import locate
from epivot.odometry.gaussian import UncertainPose, gate, isotropic
from epivot.odometry.se3 import invert

_HELD = isotropic(tuning.SMALLEST_SIGMA**-2)  # the information of a pose that is not to change
_STRIKES = 2  # once may be a false match


def triangulated(landmarks: np.ndarray, slot: int) -> NDArray[np.bool_]:
    """By the keyframes before `slot`."""
    seen = landmarks["observations"][:, :slot, 2].any(1)
    return np.asarray(seen & (landmarks["variance"] < (2 * tuning.KNOWN_DEPTH_SIGMA) ** 2))


def usable(
    landmarks: np.ndarray, newest: slice, moving: NDArray[np.bool_] | None, width_px: int
) -> NDArray[np.bool_]:
    """Drops those that keep being outliers. The `newest` are, where their keyframe is masked."""
    chosen = np.ones(len(landmarks), bool)
    if moving is not None:
        scales = 2 ** landmarks["level"][newest, None] * moving.shape[1] / width_px
        u, v = (landmarks["pixel"][newest] * scales).astype(int).T
        chosen[newest] = ~moving[v, u]
        landmarks["strikes"] += ~chosen
    dropped = landmarks["strikes"] >= _STRIKES
    landmarks["observations"][dropped] = 0
    return np.asarray(chosen & ~dropped)


def judged_by(
    judges: NDArray[np.bool_],
    landmarks: np.ndarray,
    key_T_hosts: Array,
    key_T_new: Pose,
    prior: UncertainPose,
    skews: Array,
) -> tuple[Pose, NDArray[np.bool_]]:
    """The newest frame's pose by the judges alone, and its outliers, whose observations are removed."""
    slot = len(key_T_hosts)
    found = observed(landmarks, slot)
    if np.count_nonzero(found & judges) < tuning.FEW_SAMPLES:
        return key_T_new, np.zeros_like(found)
    new_T_key = locate(
        landmarks[judges], slot, key_T_hosts, invert(key_T_new), (prior.pose, prior.information), skews
    )[0]
    locate(landmarks, slot, key_T_hosts, new_T_key, (invert(new_T_key), _HELD), skews)
    outliers = found & (landmarks["chi_square"] > gate(5 * tuning.AID_FAULT_PROBABILITY, 2))
    landmarks["observations"][outliers, slot] = 0
    return invert(new_T_key), outliers
