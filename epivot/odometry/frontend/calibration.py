"""What is learnt while tracking: the shutters' readout times, and depth's distortion and time offset."""

import numpy as np

from epivot.geometry import Array, Pose
from epivot.odometry import tuning
from epivot.odometry.estimate import Source
from epivot.odometry.estimator.smoother import Smoother
from epivot.odometry.estimator.state import Linearisation, Variable
from epivot.odometry.frontend.direct.alignment import COLOUR, DEPTH, Lag
from epivot.odometry.frontend.direct.distortion import DepthDistortion
from epivot.odometry.frontend.direct.information import recalibrated
from epivot.odometry.frontend.direct.residuals import RESIDUAL, readout_equations
from epivot.odometry.frontend.keyframe import Keyframe, Timing
from epivot.odometry.frontend.observation import DirectFit, Observation
from epivot.odometry.frontend.planar_regions import planar_regions
from epivot.odometry.gaussian import along
from epivot.odometry.kernels import solved
from epivot.odometry.se3 import adjoint, invert
from epivot.odometry.shutter import Velocity

_ONE = np.ones((1, 1))
_LONGEST_PERIOD = 64  # frames between two updates


class Calibration:
    def __init__(self, smoother: Smoother, distortion: DepthDistortion) -> None:
        self._smoother, self.distortion = smoother, distortion
        self.checked = distortion  # as of the last match, since a single image may show a curved wall
        self._offset_s = Variable(np.zeros(1))
        smoother.add([self._offset_s], np.array([[tuning.DEPTH_OFFSET_SIGMA_S**2]]))
        self.readouts_s = Variable(np.zeros(1)), Variable(np.zeros(1))  # of colour and of depth
        smoother.add(self.readouts_s, tuning.READOUT_SIGMA_S**2 * np.eye(2))
        self._readouts_due, self._distortion_due = _Backoff(), _Backoff()
        self._last: tuple[Timing, Timing, Lag] | None = None

    @property
    def depth_offset_s(self) -> float:
        """How much later than its stamp says the depth is taken, against the colour."""
        return float(self._offset_s.value[0])

    @property
    def depth_offset_sigma_s(self) -> float:
        return float(self._smoother.marginal(self._offset_s).item() ** 0.5)

    def lag(self, key: Keyframe, timing: Timing, velocity: Velocity | None = None) -> Lag:
        if not (self._last and self._last[0] is key.timing and self._last[1] is timing):
            unknown = along(key.timing.twist - timing.twist) * self.depth_offset_sigma_s**2
            readouts_s = float(self.readouts_s[COLOUR].value[0]), float(self.readouts_s[DEPTH].value[0])
            lag = Lag.between(key.timing, timing, self.depth_offset_s)
            self._last = key.timing, timing, lag._replace(readouts_s=readouts_s, offset_covariance=unknown)
        return self._last[2]._replace(velocity=velocity) if velocity else self._last[2]

    def by_offset(self, key: Keyframe, timing: Timing, key_T_new: Pose) -> tuple[Variable, Array]:
        """The time offset, and how depth's measurement changes with it."""
        return self._offset_s, (adjoint(invert(key_T_new)) @ key.timing.twist - timing.twist)[:, None]

    def learn(self, seen: Observation) -> None:
        """From a frame that has been measured, if it is time to."""
        if seen.match.fit and seen.velocity and seen.velocity.gain_hz and self._readouts_due.is_due():
            self._readouts_due.note(self._learn_readouts(seen.match.fit))
        if seen.match.depth_fit and self._distortion_due.is_due():
            self.learn_distortion(seen)

    def _learn_readouts(self, fit: DirectFit) -> bool:
        """Two velocities skew two frames in a way that no pose explains. Returns whether that told much."""
        pair, found, gain = fit.pair, fit.alignment, 0.0
        key_twist, new_twist = pair.lag.twists(found.key_T_new)
        key_twist = adjoint(invert(found.key_T_new)) @ key_twist
        for sensor, correlation in enumerate((tuning.PHOTOMETRIC_CORRELATION, tuning.GEOMETRIC_CORRELATION)):
            if found.scores[sensor] < tuning.GOOD_SCORE * found.in_view[sensor] + tuning.FEW_SAMPLES:
                continue
            matrix = readout_equations(found.terms[sensor], pair.level(sensor, 0)[0], key_twist, new_twist)
            by_pose = solved(matrix[:6, :6] + np.eye(6), matrix[:6, RESIDUAL:])
            pull, information = matrix[-1, RESIDUAL:] - matrix[-1, :6] @ by_pose
            if information > 1:
                variable, surprise_s = self.readouts_s[sensor], pull / information
                # The velocities' own errors limit one frame's evidence, and things may move.
                variance, before = (
                    correlation / information + (tuning.READOUT_SIGMA_S / 2) ** 2,
                    self._smoother.marginal(variable).item(),
                )
                variance *= 1 + surprise_s**2 / (before + variance) / tuning.FAULT_TAIL
                # Robust weights hide about half of the error.
                error_s = pair.lag.readouts_s[sensor] + 2 * surprise_s - variable.value
                self._smoother.absorb(Linearisation(variable.rows, _ONE, _ONE / variance, error_s / variance))
                gain = max(gain, before / (before + variance))
        return gain > 1 / _LONGEST_PERIOD

    def learn_distortion(self, seen: Observation) -> None:
        """From how the frame fits its keyframe, and from its flat regions. The large ones are its planes."""
        before = self.distortion.offsets
        # In the first frames, what moves has not been found yet, and would be taken for distortion.
        if (fit := seen.match.fit) and seen.number > tuning.CLOCK_FRAMES // 2 and not seen.rival.any():
            pair, found, equations, others = fit
            if equations is not None and found.scores[DEPTH] > tuning.CONVINCING_SCORE * found.in_view[DEPTH]:
                for source, key_T_new, information in seen.match.measurements:
                    if source is Source.COLOUR:
                        others = others.updated(key_T_new, information)
                self.distortion = recalibrated(self.distortion, equations, pair, found, others)
        inverse_depth, intrinsics = seen.images.inverse_depth[1], seen.images.intrinsics[1]
        regions = planar_regions(inverse_depth, intrinsics)
        bend = self.distortion.uncertainty * tuning.DISTORTION_SIGMA
        if regions:
            since = self.distortion.offsets - seen.depth_offsets
            self.distortion = self.distortion.flattened(regions, intrinsics, inverse_depth.shape, since)
        self._distortion_due.note(
            float(np.std(self.distortion.offsets - before)) > tuning.INVERSE_DEPTH_SIGMA / 3
        )
        self.checked = self.distortion if seen.match.fit else self.checked
        seen.planes = [plane for region in regions if (plane := region.plane(bend))]


class _Backoff:
    """How often to calibrate: twice as seldom after each time that it changed little."""

    def __init__(self) -> None:
        self._period = self._left = 1

    def is_due(self) -> bool:
        self._left -= 1
        return self._left <= 0

    def note(self, changed: bool) -> None:
        self._period = self._left = (
            max(self._period // 2, 2) if changed else min(2 * self._period, _LONGEST_PERIOD)
        )
