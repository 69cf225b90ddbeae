"""The right camera of a stereo pair."""

from dataclasses import dataclass

import numpy as np

from epivot.camera import Camera
from epivot.errors import InputError
from epivot.geometry import Pose, distance_m

_BASELINES_M = 0.005, 5.0  # beyond these it is a wrong unit, or one camera twice
_LEAST_COSINE = 0.7  # 45°: cameras that are turned further apart share too little of their view


@dataclass(frozen=True, eq=False)
class StereoCamera:
    """It may as well sit above, below or left of the other: `left_T_right` says where."""

    camera: Camera
    left_T_right: Pose  # between the two optical frames

    def __post_init__(self) -> None:
        pose = np.array(self.left_T_right, float)
        if pose.shape != (4, 4) or not np.isfinite(pose).all():
            raise InputError("the right camera's pose must be a 4×4 matrix of finite numbers")
        if not np.allclose(pose[:3, :3] @ pose[:3, :3].T, np.eye(3), atol=1e-3) or np.linalg.det(pose) < 0:
            raise InputError("the right camera's pose is not a rotation and a translation")
        pose.flags.writeable = False
        object.__setattr__(self, "left_T_right", pose)
        if reason := why_no_pair(pose):
            raise InputError(reason)

    @property
    def baseline_m(self) -> float:
        return distance_m(self.left_T_right)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, StereoCamera)
            and self.camera == other.camera
            and np.array_equal(self.left_T_right, other.left_T_right)
        )

    def __hash__(self) -> int:
        return hash((self.camera, *self.left_T_right.ravel().tolist()))


def why_no_pair(left_T_right: Pose) -> str | None:
    baseline_m, (least_m, most_m) = distance_m(left_T_right), _BASELINES_M
    if left_T_right[2, 2] < _LEAST_COSINE:
        return "the two cameras look more than 45° apart, so they are no stereo pair"
    if not least_m <= baseline_m <= most_m:
        return (
            f"a stereo baseline of {baseline_m:g} m is outside {least_m:g} to {most_m:g} m: check the right "
            "camera's projection matrix or pose, and its unit"
        )
    if abs(left_T_right[2, 3]) > _LEAST_COSINE * baseline_m:
        return "one camera is ahead of the other and not beside it: are both frames optical?"
    return None
