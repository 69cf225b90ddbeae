"""Finds a frame from a keyframe: the network proposes if need be, and geometry refines."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from epivot.geometry import Pose, distance_m
from epivot.odometry import tuning
from epivot.odometry.estimate import Source
from epivot.odometry.frontend.calibration import Calibration
from epivot.odometry.frontend.direct.alignment import DEPTH, NONE_OPEN, Alignment, Pair
from epivot.odometry.frontend.direct.information import PoseMeasurement, measurements
from epivot.odometry.frontend.direct.search import agrees, colour_score, is_refuted, is_vague, search
from epivot.odometry.frontend.features.tracker import FeatureTracker
from epivot.odometry.frontend.filters import opened
from epivot.odometry.frontend.keyframe import Keyframe
from epivot.odometry.frontend.mask import DynamicMask
from epivot.odometry.frontend.network import Guess, Network
from epivot.odometry.frontend.observation import DirectFit, Match, Observation
from epivot.odometry.frontend.occlusion import unoccluded
from epivot.odometry.gaussian import UncertainPose, far_gate, gate, is_degenerate, open_directions
from epivot.odometry.preprocess import View


class Registration:
    def __init__(
        self, network: Network | None, aligns: bool, calibration: Calibration, mask: DynamicMask
    ) -> None:
        self._network, self._aligns, self._calibration, self._mask = network, aligns, calibration, mask
        self._colour_score = 0.0  # of the last alignment
        self._depth_open = NONE_OPEN

    def register(
        self,
        key: Keyframe,
        seen: Observation,
        prior: UncertainPose,
        previous: Pose,
        features: FeatureTracker | None,
    ) -> Match:
        """`previous` is where the camera was a frame ago. `features` serves a keyframe without depth."""
        if not seen.images.sensors:
            return Match([])
        if not (self._aligns and key.images.shares_a_sensor(seen.images)):
            guess = self._guess(key, seen)
            return (
                Match([_measured(guess)], guess.key_T_new.pose, guess.overlap, True) if guess else Match([])
            )
        if not features or key.images.inverse_depth:
            return self._align(self._pair(key, seen, prior), seen, prior, previous)
        ask = cache(partial(self._guess, key, seen))
        if features.needs_landmarks:
            guess = ask() if features.needs_network or is_vague(prior, seen.images) else None
            features.initialise_landmarks(self._mask.static_images(key), guess)
        pair, moving = self._pair(key, seen, prior), self._mask.moving_pixels(key)
        return features.measure(
            pair, prior, ask, moving if moving is not None and moving.mean() > tuning.RIVAL_SHARE else None
        )

    def thumbnail(self, seen: Observation) -> View | None:
        if self._network and seen.thumbnail is None:
            frame = seen.frame
            if seen.unmasked.dotted and seen.unmasked.sensors and frame.rgb is not None:
                frame = replace(frame, rgb=opened(frame.rgb, frame.camera.width / seen.unmasked.shape[1]))
            seen.thumbnail = self._network.thumbnail(frame)
        return seen.thumbnail

    def _pair(self, key: Keyframe, seen: Observation, prior: UncertainPose) -> Pair:
        samples = self._mask.static_samples(key)
        if (
            self._mask.occluded > tuning.RIVAL_SHARE
            and key.images.inverse_depth
            and seen.images.inverse_depth
        ):
            samples = unoccluded(samples, seen.images, prior)
        lag = self._calibration.lag(key, seen.timing, seen.velocity)
        return Pair(key, samples, seen.images, lag, self._depth_open)

    def _align(self, pair: Pair, seen: Observation, prior: UncertainPose, previous: Pose) -> Match:
        best, guess = search(pair, prior, previous, partial(self._guess, pair.key, seen))
        fits = best.inlier_score > tuning.LEAST_SCORE
        found, equations = (
            measurements(pair, best, self._calibration.distortion, prior) if fits else ([], None)
        )
        score = self._score(pair, best, found)
        # Only colour can take over there. Alone, depth must go on feeling for what little there is.
        shared = len(found) == 2 and not is_degenerate([each.information for each in found])
        self._depth_open = open_directions(found[DEPTH].information) if shared else NONE_OPEN
        fit = DirectFit(pair, best, equations, prior) if fits else None
        # It has not learnt to ignore a mask, so its answer is then only a place to start from.
        if not guess or seen.mask is not None:
            return Match(found, best.key_T_new, score, False, fit) if fits else Match([])
        sure, proposed = guess.overlap > tuning.SURE_OVERLAP, guess.key_T_new
        expected = agrees(prior.widened(proposed.covariance), proposed.pose)
        apart = max((proposed.chi_square(*each[1:]) for each in found), default=np.inf)
        if apart > far_gate() and sure:
            return Match([_measured(guess)], confirmed=expected)
        if not fits:
            return Match([])
        agreed = apart < gate(tuning.IMAGE_FAULT_PROBABILITY)
        # Where the images are degenerate the network answers from habit, which only a command makes apt.
        habit = 2 * np.sqrt(proposed.covariance[:3, :3].trace()) > distance_m(proposed.pose)
        # They also agree with any answer there, so they cannot bear out a surprising one.
        confirmed = sure and agreed and (expected or not is_degenerate([each.information for each in found]))
        if agreed and (seen.frame.action is not None or not habit):
            found.append(_measured(guess))
        return Match(found, best.key_T_new, score, confirmed, fit)

    def _score(self, pair: Pair, found: Alignment, measured: list[PoseMeasurement]) -> float:
        self._mask.note_score(found.inlier_score)
        last, self._colour_score = self._colour_score, colour_score(found)
        # What moves spoils colour's score wherever the camera is.
        busy = max(self._mask.occluded, self._mask.disturbance) > tuning.RIVAL_SHARE
        by_depth = [each.information for each in measured if each.source is Source.DEPTH]
        refuted = not busy and is_refuted(pair, found, last, by_depth)
        return self._colour_score if refuted else found.inlier_score

    def _guess(self, key: Keyframe, seen: Observation) -> Guess | None:
        """The network's answer, if there is a network and it thinks that the two frames overlap."""
        thumbnail = self.thumbnail(seen)
        if not (self._network and key.thumbnail and thumbnail):
            return None
        action = seen.frame.action if key.number == seen.number - 1 else None  # it tells of one step only
        guess = self._network.guess(key.thumbnail, thumbnail, action, seen.mask)
        return guess if guess.overlap > tuning.LEAST_SCORE else None


def _measured(guess: Guess) -> PoseMeasurement:
    return PoseMeasurement(Source.NETWORK, guess.key_T_new.pose, guess.key_T_new.information)
