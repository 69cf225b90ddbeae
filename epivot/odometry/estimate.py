import enum
from dataclasses import dataclass

from epivot.frame import Sensors
from epivot.geometry import Array, Pose


class State(str, enum.Enum):
    TRACKING = "tracking"  # the images fix the motion
    COASTING = "coasting"  # they leave some or all of it open, or a moving thing may be swaying it
    LOST = "lost"  # they have said nothing for a second or more


@dataclass(frozen=True, eq=False)
class Estimate:
    stamp_ns: int
    odom_T_camera: Pose  # the identity at the first frame; it never jumps
    covariance: Array  # 6×6, on the right, accumulated since the first frame
    twist: Array  # in the camera's frame, per second
    twist_covariance: Array
    state: State
    sensors: Sensors
    scale_measured: bool  # False when lengths rest on a guess of how far away things are
    keyframe: bool  # whether this frame became one
