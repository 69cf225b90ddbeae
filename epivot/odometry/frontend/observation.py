"""One frame on its way through the front end."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from epivot.frame import Frame
from epivot.geometry import Array, Pose
from epivot.odometry.estimate import Source
from epivot.odometry.estimator.state import BodyState
from epivot.odometry.factors.planes import Plane
from epivot.odometry.factors.relative_pose import RelativePose
from epivot.odometry.frontend.direct.alignment import COLOUR, Alignment, Pair
from epivot.odometry.frontend.direct.information import PoseMeasurement
from epivot.odometry.frontend.keyframe import Timing
from epivot.odometry.frontend.pyramid import Pyramid
from epivot.odometry.gaussian import UncertainPose, is_degenerate
from epivot.odometry.preprocess import View
from epivot.odometry.shutter import Velocity


class DirectFit(NamedTuple):
    """What calibration needs of a direct alignment."""

    pair: Pair
    alignment: Alignment
    equations: Array | None  # of depth, over the pose, the residual and the distortion
    prior: UncertainPose


class Match(NamedTuple):
    """A frame's registration with a keyframe."""

    measurements: list[PoseMeasurement]
    key_T_new: Pose | None = None  # if the images fit together
    inlier_score: float = 0.0
    confirmed: bool = False  # whether the network is sure of the same motion
    fit: DirectFit | None = None
    anchored: bool = False  # whether landmarks that earlier keyframes have triangulated agree with it

    @property
    def depth_fit(self) -> DirectFit | None:
        return self.fit if self.fit and self.fit.equations is not None else None

    @property
    def place_score(self) -> float:
        """How surely the frame shows the keyframe's place."""
        found = self.depth_fit.alignment if self.depth_fit else None
        return found.off_plane_score if found and not found.in_view[COLOUR] else self.inlier_score

    @property
    def degenerate(self) -> bool:
        return is_degenerate(
            [each.information for each in self.measurements if each.source is not Source.NETWORK]
        )


@dataclass(eq=False)
class Observation:
    number: int
    frame: Frame  # without its frozen streams, unless all are
    frozen: tuple[Source, ...]
    state: BodyState
    timing: Timing
    unmasked: Pyramid
    images: Pyramid
    depth_offsets: Array  # the distortion that they were corrected for
    velocity: Velocity | None = None  # while its step from the reference keyframe is being measured
    mask: NDArray[np.bool_] | None = None  # what is cut out of them
    thumbnail: View | None = None  # the network's input, once it has been needed
    match: Match = field(default_factory=lambda: Match([]))
    factors: list[RelativePose] = field(default_factory=list)
    planes: list[Plane] | None = None  # the large ones, once the distortion has been learnt from it
    cut: bool = False  # whether the camera may have been moved anywhere
    rival: Array = field(default_factory=lambda: np.zeros(6))  # of the body, towards another motion that fits
