import enum
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from epivot.frame import Sensors
from epivot.geometry import Array, Pose


class State(str, enum.Enum):
    TRACKING = "tracking"  # the images fix the motion
    COASTING = "coasting"  # they leave some or all of it open
    LOST = "lost"  # they have said nothing for a second or more


class Reason(str, enum.Enum):
    """Why a frame is not `tracking`."""

    NONE = ""
    BLANK = "blank"  # the images show nothing: dark, covered, or without depth readings
    NO_IMAGES = "no images"  # none has come, and the other sensors go on
    FROZEN = "frozen"  # the camera repeats an image under new stamps
    NO_MATCH = "no match"  # the images match no keyframe
    OUTVOTED = "outvoted"  # they contradict the other sensors or any plausible motion
    DEGENERATE = "degenerate"  # they leave a direction open, as along a bare wall
    AMBIGUOUS = "ambiguous"  # two motions explain the measurements about equally well


class Source(str, enum.Enum):
    """Where a factor comes from."""

    COLOUR = "colour"
    DEPTH = "depth"
    NETWORK = "network"
    WHEELS = "wheels"
    GYROSCOPE = "gyroscope"
    ACCELEROMETER = "accelerometer"
    FLOOR = "floor"
    NO_SKID = "no skid"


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
    reason: Reason = Reason.NONE
    rejected: tuple[Source, ...] = ()  # frozen, or outvoted by the others
    # Small, and spans the image: what is attached, moving, or in the rig's mask.
    mask: NDArray[np.bool_] | None = None
    # With an accelerometer: the first optical frame, in a level one with the first base's origin and heading.
    level_T_odom: Pose | None = None

    @property
    def masked(self) -> float:
        """The share of the image that is ignored."""
        return 0.0 if self.mask is None else np.count_nonzero(self.mask) / self.mask.size
