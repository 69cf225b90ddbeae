"""What is learnt about the depth camera while tracking: its distortion, and its time offset."""

import numpy as np

from epivot.geometry import Array, Pose
from epivot.odometry import tuning
from epivot.odometry.estimate import Source
from epivot.odometry.estimator.smoother import Smoother
from epivot.odometry.estimator.state import Variable
from epivot.odometry.frontend.direct.alignment import DEPTH, Lag
from epivot.odometry.frontend.direct.distortion import DepthDistortion
from epivot.odometry.frontend.direct.information import recalibrated
from epivot.odometry.frontend.keyframe import Keyframe, Timing
from epivot.odometry.frontend.observation import Match
from epivot.odometry.gaussian import along
from epivot.odometry.se3 import adjoint, invert


class Calibration:
    def __init__(self, smoother: Smoother, distortion: DepthDistortion) -> None:
        self._smoother, self.distortion = smoother, distortion
        self._offset_s = Variable(np.zeros(1))
        smoother.add([self._offset_s], np.array([[tuning.DEPTH_OFFSET_SIGMA_S**2]]))
        self._last: tuple[Keyframe, Timing, Lag] | None = None

    @property
    def depth_offset_s(self) -> float:
        """How much later than its stamp says the depth is taken, against the colour."""
        return float(self._offset_s.value[0])

    def lag(self, key: Keyframe, timing: Timing) -> Lag:
        if not (self._last and self._last[0] is key and self._last[1] is timing):
            unknown = along(key.timing.twist - timing.twist) * self._smoother.marginal(self._offset_s).item()
            self._last = (
                key,
                timing,
                Lag.between(key.timing, timing, self.depth_offset_s)._replace(offset_covariance=unknown),
            )
        return self._last[2]

    def by_offset(self, key: Keyframe, timing: Timing, key_T_new: Pose) -> tuple[Variable, Array]:
        """The time offset, and how depth's measurement changes with it."""
        return self._offset_s, (adjoint(invert(key_T_new)) @ key.timing.twist - timing.twist)[:, None]

    def learn_distortion(self, match: Match) -> None:
        if not match.depth_fit:
            return
        pair, found, equations, others = match.depth_fit
        if found.scores[DEPTH] > tuning.CONVINCING_SCORE * found.in_view[DEPTH]:
            for source, key_T_new, information in match.measurements:
                if source is Source.COLOUR:
                    others = others.updated(key_T_new, information)
            self.distortion = recalibrated(self.distortion, equations, pair, found, others)
