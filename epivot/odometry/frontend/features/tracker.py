"""Tracks colour without depth. The first landmarks take remembered depth, and pass its scale on."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot.geometry import Array, Pose
from epivot.odometry import tuning
from epivot.odometry.estimate import Source
from epivot.odometry.estimator.estimator import Estimator
from epivot.odometry.estimator.state import BodyState, Variable
from epivot.odometry.factors.landmark import observed
from epivot.odometry.factors.relative_pose import ScaledPose
from epivot.odometry.factors.reprojection import Reprojection
from epivot.odometry.factors.reprojection_kernels import locate
from epivot.odometry.frontend.direct.alignment import COLOUR, Pair, align
from epivot.odometry.frontend.direct.information import PoseMeasurement
from epivot.odometry.frontend.direct.search import agrees, is_vague, multi_start
from epivot.odometry.frontend.features.landmarks import LEVELS, new_landmarks
from epivot.odometry.frontend.features.outliers import judged_by, triangulated, usable
from epivot.odometry.frontend.features.patches import track_patches
from epivot.odometry.frontend.features.relief import reversal, unreversed
from epivot.odometry.frontend.features.wheel_agreement import WheelAgreement
from epivot.odometry.frontend.keyframe import Keyframe
from epivot.odometry.frontend.network import Guess
from epivot.odometry.frontend.observation import Match
from epivot.odometry.frontend.pyramid import Pyramid
from epivot.odometry.frontend.rival import Rival
from epivot.odometry.gaussian import UncertainPose, along, diagonal, far_gate, translation_of
from epivot.odometry.se3 import between, invert

# The share of its error of scale that the network repeats, so that the error keeps its usual size.
_SCALE_MEMORY = math.sqrt(1 - (tuning.NETWORK_SCALE_SIGMA / tuning.GUESSED_SCALE_SIGMA) ** 2)
_CORRELATION = tuning.BUNDLE_KEYFRAMES * 2 / 3  # the landmarks share the errors of the window's poses
_FEW = tuning.FEW_SAMPLES // 3  # landmarks of known depth, that it takes to carry the scale on


class FeatureTracker:
    """This is also the one place where the scale of colour alone is kept."""

    def __init__(self, estimator: Estimator, key: Keyframe, state: BodyState, readout_s: Variable) -> None:
        self._estimator, self._keys = estimator, [key]
        self.factor = Reprojection(estimator.smoother, state, readout_s)
        self._remembered = key.scale_sigma < tuning.GUESSED_SCALE_SIGMA  # whether depth gave the scale
        self._anchored, self._metric, self._guessed = self._remembered, False, not self._remembered
        self._log_scale: float | None = None  # of the last keyframe's guessed depths
        self._by_network = False  # whether it guessed them
        self._wrong_steps, self._scale = 0, 1.0  # the scale is that of the last keyframe's own landmarks
        self._reversed, self._commanded = Rival(), False
        self._wheels = WheelAgreement(from_depth=self._remembered)
        self._find_spared: Callable[[], Array]  # in the last frame
        self.disturbance = 0.0

    @property
    def scale_sigma(self) -> float:
        if self._guessed or self._wheels.is_settling:
            return tuning.GUESSED_SCALE_SIGMA
        return min(
            math.hypot(self.factor.scale_sigma, tuning.LANDMARK_SCALE_SIGMA), tuning.GUESSED_SCALE_SIGMA
        )

    @property
    def needs_landmarks(self) -> bool:
        return len(self.factor.log_scales) < len(self._keys)

    @property
    def needs_network(self) -> bool:
        """Landmarks can give new ones their depths, but not every time: they would pass on a wrong relief."""
        known = np.count_nonzero(self._keys[-1].inverse_depth > 0)
        return bool(known < 1.5 * tuning.LANDMARKS or not self._by_network)

    def set_metric(self, metric: bool) -> None:
        """Whether the floor, wheels or commands give lengths."""
        if metric and self._guessed:
            self._guessed = False
            self._forget_scale()
        self._metric = metric

    def note_step(self, over_commanded: float) -> None:
        """Two steps in a row of quite the wrong length mean a wrong scale, not two collisions."""
        self._commanded = True
        self._wrong_steps = 0 if 2 / 3 < over_commanded < 3 / 2 else self._wrong_steps + 1
        if self._wrong_steps >= 2:
            self._forget_scale()
        elif len(self.factor.states) > 1:
            self.factor.unbias_scale()

    def note_wheels(self, metres: float, accepted: bool) -> None:
        if self._wheels.refutes_scale(metres, accepted):
            self._forget_scale()

    def note_disturbance(self, share: float, elapsed_s: float) -> None:
        """Landmarks on a thing that moved stay in the window, and pull at the pose after it has gone."""
        self.disturbance = max(share, self.disturbance * math.exp(-elapsed_s / tuning.VELOCITY_MEMORY_S))

    def reversal(self, key_T_new: Pose) -> Array:
        """What a frame adds to the error if the first relief is reversed. Later keyframes would show that."""
        key = self._keys[-1]
        if not self._guessed or len(self._keys) > tuning.BUNDLE_KEYFRAMES // 2:
            return np.zeros(6)
        apart = reversal(key_T_new, key.median_inverse_depth)
        return self._reversed.added(key, apart, tuning.REVERSAL_PROBABILITY)

    def measure(
        self,
        pair: Pair,
        prior: UncertainPose,
        guess: Callable[[], Guess | None],
        moving: NDArray[np.bool_] | None,
    ) -> Match:
        """From the last keyframe, whose landmarks give the inlier score. `moving` is its mask."""
        vague, results, last = is_vague(prior, pair.images), [], len(self._keys) - 1
        confirmed = False
        self._follow_scale()
        if vague and (found := guess()):
            close = self._rescaled(found, tuning.NETWORK_SCALE_SIGMA)
            loose = self._rescaled(found, 2.0).widened(diagonal(10 * tuning.SMALLEST_SIGMA, 0))
            results.append(PoseMeasurement(Source.NETWORK, loose.pose, loose.information))
            confirmed = found.overlap > tuning.SURE_OVERLAP and agrees(
                prior.widened(close.covariance), close.pose
            )
            prior = prior.updated(close.pose, close.information)

        landmarks, disturbed = self.factor.landmarks, self.disturbance > 2 * tuning.RIVAL_SHARE
        if self._estimator.free_scale:
            # Another sensor holds the pose, so every landmark near a moving thing can be spared.
            pair = pair if moving is None else replace(pair, images=pair.images.without(moving))
            moving, disturbed = None, False
        everything = usable(landmarks, self.factor.hosted_by(last), moving, pair.images.shape[1])
        placed = triangulated(landmarks, last + 1)
        judges = placed & disturbed
        # Landmarks that have been found again are not on something that moves, so they choose the start.
        recent, newest = (
            observed(landmarks, last) & (landmarks["host"] >= last - 3),
            everything & (landmarks["host"] == last),
        )
        guides = (recent | judges) & (landmarks["level"] == LEVELS[-1])
        guides = newest if np.count_nonzero(guides) < tuning.FEW_SAMPLES else guides | (newest & vague)
        key_T_new = self._start(pair, prior, guides, anywhere=vague and not results)
        # One pose needs only some of the older landmarks. A keyframe looks for the rest.
        stride = 1 if vague or disturbed else max(int(everything.sum()) // (2 * tuning.LANDMARKS), 1)
        spared = everything & ~newest & (np.arange(len(landmarks)) % stride > 0)
        key_T_hosts = self.factor.poses_from(self.factor.states[-1].world_T_camera)
        for chosen, levels, reach_px in (
            (everything if vague else guides, LEVELS[1:], 2),
            (everything & ~spared, LEVELS, 1),
        ):
            landmarks["observations"][:, last + 1] = 0
            in_view, scores = self._find(chosen, levels, pair, key_T_new, reach_px)[last]
            if levels is LEVELS and not last and self._guessed and len(landmarks):
                key_T_new = unreversed(landmarks, key_T_new, prior, self._skews(pair, key_T_new))
            skews = self._skews(pair, key_T_new)
            key_T_new, outliers = judged_by(judges, landmarks, key_T_hosts, key_T_new, prior, skews)
            new_T_key, information, pull, _ = locate(
                landmarks, last + 1, key_T_hosts, invert(key_T_new), (prior.pose, prior.information), skews
            )
            key_T_new = invert(new_T_key)
        self._find_spared = partial(self._find, spared, LEVELS, pair, key_T_new, 1)
        landmarks["strikes"] += outliers & ~judges  # a judge that does not fit is hidden, and will be back
        # What hides the last keyframe's landmarks must not bring new keyframes, while older ones are in view.
        held = 2 * np.count_nonzero(observed(landmarks, last + 1) & judges) / tuning.LANDMARKS
        score = max(scores / (in_view + 3), min(held, tuning.CONVINCING_SCORE))
        if fits := score > tuning.LEAST_SCORE / 2:
            correlation = max(_CORRELATION * (1 - spared.sum() / (everything.sum() + 1)), 1)
            equations = information / correlation, pull / correlation
            results.append(PoseMeasurement.solving(Source.COLOUR, key_T_new, *equations))
        anchors = np.count_nonzero(observed(landmarks, last + 1) & placed)
        return Match(
            results, key_T_new if fits else None, score, confirmed, anchored=bool(anchors > 2 * _FEW)
        )

    def add_keyframe(self, state: BodyState, twist: Array, floor: Array | None) -> Array:
        """Adjusts the window with the newest frame. Returns the known landmarks in that frame."""
        if matched := self._estimator.among_landmarks:
            self._find_spared()
            if self._wheels.is_settling and not self._estimator.free_scale:
                self.factor.loosen_scale(tuning.NETWORK_SCALE_SIGMA)
            elif self._metric and not self._estimator.free_scale:
                self.factor.loosen_scale(tuning.SCALE_DRIFT)
            twists, metric = self._twists(twist), self._metric or self._estimator.free_scale
            self._estimator.adjust_bundle(lambda: self.factor.add_keyframe(state, twists, floor, metric))
        landmarks = self.factor.landmarks
        known = observed(landmarks, len(self.factor.states) - 1) & (
            landmarks["variance"] < tuning.KNOWN_DEPTH_SIGMA**2
        )
        was_anchored, self._anchored = (
            self._anchored,
            matched and int(np.count_nonzero(known)) >= _FEW,
        )
        if self.factor.log_scales and self._by_network:
            self._log_scale = float(self.factor.log_scales[-1].value[0])
        points = self.factor.points(state)
        # After a turn on the spot the window only believes that it knows the scale. Let it be found anew.
        if not matched or (self._metric and was_anchored and not self._anchored):
            self.factor.close()
            scale_sigma, self.factor = (
                self.factor.scale_sigma,
                Reprojection(self._estimator.smoother, state, self.factor.readout_s),
            )
            self.factor.scale_sigma = max(scale_sigma, tuning.NETWORK_SCALE_SIGMA)
            self._wheels.note_lost_scale()
        return points

    def host(self, key: Keyframe) -> None:
        """The keyframe that was made from the last state."""
        self._keys = [*self._keys, key][-len(self.factor.states) :]

    def initialise_landmarks(self, images: Pyramid, guess: Guess | None) -> None:
        """It waits for the frame after a keyframe, since the network guesses depth only from a pair."""
        key, new = self._keys[-1], new_landmarks(images)
        sigma = np.full(len(new), tuning.GUESSED_SCALE_SIGMA)
        for level in LEVELS:
            own = new["level"] == level
            new["guess"][own], filled = key.depth_at(new["pixel"][own].astype(int), level)
            if self._remembered:
                sigma[own] = np.where(
                    filled < tuning.KNOWN_DEPTH_SIGMA / 2, 2 * tuning.CALIBRATION_SIGMA, sigma[own]
                )
        start = mean = 0.0
        # With nothing to give lengths, the first scale is the gauge and is held fixed.
        free = 1.0 if self._metric or len(self._keys) > 1 else tuning.CALIBRATION_SIGMA
        prior_sigma = tuning.CALIBRATION_SIGMA if self._remembered else free
        if guess and not self._remembered:
            depth_m = cv2.resize(guess.key_depth_m, images.shape[::-1])
            u, v = (new["pixel"] * 2 ** new["level"][:, None]).astype(int).T
            new["guess"] = 1 / depth_m[v, u]
            if self._log_scale is not None:
                # The network repeats most of its error of scale, which steadies ours.
                start, mean = self._log_scale, _SCALE_MEMORY * self._log_scale
                prior_sigma = tuning.GUESSED_SCALE_SIGMA if self._metric else tuning.NETWORK_SCALE_SIGMA
                if self._commanded or self._estimator.free_scale:
                    # The window's keyframes repeat one error, so together they must be worth one guess.
                    prior_sigma = tuning.GUESSED_SCALE_SIGMA * math.sqrt(tuning.BUNDLE_KEYFRAMES)
            start = self._network_log_scale(guess, start)
            if np.count_nonzero(key.inverse_depth > 0) < 2 * _FEW:
                key.assume_depth(np.float32(math.exp(start)) / depth_m)
        new["guess_weight"], self._remembered = sigma**-2, False
        self._by_network = guess is not None
        self.factor.add_landmarks(new, start, mean, prior_sigma)

    def _start(self, pair: Pair, prior: UncertainPose, guides: NDArray[np.bool_], anywhere: bool) -> Pose:
        """The pose from which most guides are found: direct alignment's, the prior's, or a draw from that."""
        aligned = align(pair, prior.pose, prior, pair.levels[:-1]).key_T_new
        apart_px = math.hypot(*between(aligned, prior.pose)) * pair.images.intrinsics[LEVELS[-1]][0]
        if apart_px < tuning.BASIN_PX and not anywhere:
            return aligned

        def merit(start: Pose) -> float:
            surprise = min(prior.chi_square(start), far_gate() / 3)
            return self._find(guides, LEVELS[1:], pair, start, reach_px=2)[:, 1].sum() - surprise / 4

        return max([aligned, prior.pose, *(multi_start(prior, tuning.STARTS) if anywhere else ())], key=merit)

    def _follow_scale(self) -> None:
        scales, state = self._estimator.scales, self.factor.states[-1]
        if state in scales:
            before, self._scale = self._scale, ScaledPose.least_scale(scales[state])
            self.factor.stretch_newest(self._scale / before)
        elif self._estimator.free_scale:
            scales[state], self._scale = Variable(np.ones(1), lengths=1), 1.0
            self.factor.add_scale(scales[state])

    def _forget_scale(self) -> None:
        self.factor.scale_sigma, self.factor.landmarks["floor_weight"] = tuning.GUESSED_SCALE_SIGMA, 0
        self.factor.loosen_scale(1.0)

    def _network_log_scale(self, guess: Guess, otherwise: float) -> float:
        """The logarithm of how much nearer the last keyframe's known points are than the network thinks."""
        known = self._keys[-1].inverse_depth
        v, u = np.nonzero(known > 0)
        if len(u) < 2 * _FEW:
            return otherwise
        (height, width), (rows, columns) = known.shape, guess.key_depth_m.shape
        return float(
            np.median(np.log(known[v, u] * guess.key_depth_m[v * rows // height, u * columns // width]))
        )

    def _rescaled(self, guess: Guess, scale_sigma: float) -> UncertainPose:
        pose = guess.key_T_new.pose.copy()
        pose[:3, 3] *= math.exp(-self._network_log_scale(guess, 0.0))
        return UncertainPose(pose, guess.key_T_new.covariance + along(translation_of(pose) * scale_sigma))

    def _twists(self, new: Array) -> Array:
        """Of each keyframe's camera, and of the new frame's."""
        return np.array([*(key.timing.twist for key in self._keys), new])

    def _skews(self, pair: Pair, key_T_new: Pose) -> Array:
        return pair.lag.readouts_s[COLOUR] * self._twists(pair.lag.twists(key_T_new)[1])

    def _find(
        self, chosen: np.ndarray, levels: tuple[int, ...], pair: Pair, key_T_new: Pose, reach_px: int
    ) -> Array:
        """Writes the observations of some landmarks. Returns each host's number in view and their scores."""
        new_T_hosts = self.factor.poses_from(self.factor.states[-1].world_T_camera @ key_T_new)
        tally, landmarks, slot = np.zeros((len(self._keys), 2)), self.factor.landmarks, len(self._keys)
        images, skews = pair.images, self._skews(pair, key_T_new)
        for host, key in enumerate(self._keys):
            own = self.factor.hosted_by(host)
            for level in levels if chosen[own].any() else ():
                both = key.images.contrast[level], images.contrast[level]
                tally[host] += track_patches(
                    landmarks[own],
                    chosen[own],
                    level,
                    *both,
                    images.intrinsics[level],
                    new_T_hosts[host],
                    (skews[host], skews[-1]),
                    slot,
                    reach_px,
                )
        return tally
