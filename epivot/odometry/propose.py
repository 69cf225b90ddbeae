"""The Visual Odometry Transformer at inference: a coarse motion between two frames, from any sensors."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from epivot.geometry import Array, Pose


@dataclass(frozen=True, eq=False)
class Proposal:
    key_T_new: Pose
    covariance: Array  # 6×6
    overlap: float  # the probability that the two views share enough for the motion to mean something
    key_depth_m: NDArray[np.float32]  # a coarse map over the keyframe's view, guessed where none was measured
