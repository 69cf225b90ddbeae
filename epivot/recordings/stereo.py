"""A stereo pair from what ROS says about it: its topics' names, both camera infos and TF."""

import re

import numpy as np

from epivot.calibration import Calibration
from epivot.errors import InputError
from epivot.geometry import Array, Pose, distance_m, invert, make_pose

# ZED, OAK, Orbbec and image_pipeline; RealSense's D400, T265 and Viewer; Kalibr and EuRoC.
_SIDES = (
    *(("left", "right"), ("Left", "Right")),
    *((f"{name}1", f"{name}2") for name in ("infra", "fisheye", "Infrared_", "Fisheye_")),
    *((f"cam{number}", f"cam{number + 1}") for number in (0, 2, 4)),
)


def right_names(left: str) -> list[str]:
    """What the topic of the right images may be called, if this is that of the left ones."""
    names = []
    for ours, theirs in _SIDES:
        # The last one first, since a pair may itself be a robot's left camera.
        for found in reversed(list(re.finditer(rf"(?<![A-Za-z]){ours}(?![a-z\d])", left))):
            names.append(left[: found.start()] + theirs + left[found.end() :])
    return names


def left_T_right(left: Calibration, right: Calibration, rectified: bool, by_tf: Pose | None) -> Pose:
    """Between the frames of the images as they are published. `by_tf` is the pose that TF gives, if any."""
    turns = [
        make_pose(np.reshape(one.r, (3, 3)) if any(one.r) else np.eye(3), [0, 0, 0]) for one in (left, right)
    ]
    if by_tf is not None and not distance_m(by_tf):
        by_tf = None  # many drivers label both images with the left one's frame
    offset = _position(right) - _position(left)
    if not offset.any():
        offset = _position(right)  # Gazebo writes the baseline into both
    if offset.any():
        if by_tf is not None and offset @ by_tf[:3, 3] < 0:
            offset = -offset  # RealSense's and OAK's drivers have had this sign wrong
        pose = make_pose(np.eye(3), offset)
        if rectified or by_tf is None or not all(np.allclose(turn, np.eye(4)) for turn in turns):
            return pose if rectified else invert(turns[0]) @ pose @ turns[1]
        # Without R nothing says how the two are turned, except TF.
        return make_pose(by_tf[:3, :3], by_tf[:3, 3] * distance_m(pose) / distance_m(by_tf))
    if by_tf is None:
        raise InputError(
            "the stereo baseline is unknown: the right camera's projection matrix P has none, and there is "
            "no TF between the two cameras"
        )
    if rectified:
        axis = np.eye(3)[np.abs(by_tf[:3, 3]).argmax()]
        return make_pose(np.eye(3), axis * np.sign(axis @ by_tf[:3, 3]) * distance_m(by_tf))
    return by_tf


def _position(calibration: Calibration) -> Array:
    """In the pair's rectified frame."""
    p = calibration.p
    return np.array([-p[3] / p[0], -p[7] / p[5], 0.0]) if p and p[0] and p[5] else np.zeros(3)
