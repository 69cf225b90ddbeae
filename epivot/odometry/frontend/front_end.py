"""Turns each frame into factors between a keyframe and the new state, and keeps the keyframes."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from epivot.frame import Frame, Sensors
from epivot.geometry import Array, Pose, distance_m
from epivot.odometry import tuning
from epivot.odometry.estimate import Source
from epivot.odometry.estimator.consistency import Verdict
from epivot.odometry.estimator.estimator import Estimator
from epivot.odometry.estimator.state import BodyState
from epivot.odometry.factors.relative_pose import RelativePose
from epivot.odometry.frontend.calibration import Calibration
from epivot.odometry.frontend.direct.alignment import COLOUR, Pair
from epivot.odometry.frontend.features.tracker import FeatureTracker
from epivot.odometry.frontend.keyframe import Keyframe, splat
from epivot.odometry.frontend.local_map import LocalMap, is_wide
from epivot.odometry.frontend.mask import DynamicMask, union
from epivot.odometry.frontend.network import Network
from epivot.odometry.frontend.observation import Match, Observation
from epivot.odometry.frontend.occlusion import without_newcomers
from epivot.odometry.frontend.preparation import Preparation
from epivot.odometry.frontend.pyramid import Pyramid
from epivot.odometry.frontend.registration import Registration
from epivot.odometry.frontend.stereo import StereoDepth, StereoPair
from epivot.odometry.frontend.timing import CameraTiming
from epivot.odometry.gaussian import UncertainPose, is_firm, isotropic
from epivot.odometry.quality import VISUAL
from epivot.odometry.se3 import adjoint, invert
from epivot.sensors.rig import Rig


class FrontEnd:
    """For one camera."""

    def __init__(
        self,
        estimator: Estimator,
        calibration: Calibration,
        rig: Rig,
        excluded: NDArray[np.bool_] | None,
        network: Network | None,
        aligns: bool,
    ) -> None:
        self._estimator, self._calibration, self._excluded = estimator, calibration, excluded
        self._preparation, self._mask, self._map = (
            Preparation(rig, excluded),
            DynamicMask(calibration),
            LocalMap(),
        )
        self._registration, self._aligns = Registration(network, aligns, calibration, self._mask), aligns
        self.features: FeatureTracker | None = None  # while the camera is beyond every keyframe with depth
        self._timing = CameraTiming(estimator)
        self._last_score, self._stereo = 0.0, StereoPair(rig)
        self._constraining: Keyframe | None = None  # the last that fixed every direction

    @property
    def problems(self) -> list[str]:
        return list(self._stereo.problems)

    @property
    def states(self) -> list[BodyState]:
        """Those that must stay in the smoother's window."""
        return [*self._map.states.values(), *(self.features.factor.states if self.features else ())]

    @property
    def scale_sigma(self) -> float:
        """The relative uncertainty of lengths."""
        if self.features:
            return self.features.scale_sigma
        return self._map.reference.scale_sigma if self._map.reference else tuning.GUESSED_SCALE_SIGMA

    @property
    def stamp_sigma_s(self) -> float:
        return self._calibration.depth_offset_sigma_s

    @property
    def disturbance(self) -> float:
        """The share of the keyframe that moves otherwise than the world, and is not known to be attached."""
        return max(self._mask.disturbance, self.features.disturbance if self.features else 0.0)

    def mask(self, seen: Observation) -> NDArray[np.bool_] | None:
        key = self._map.reference
        return union(self._mask.moving_pixels(key) if key and seen.images.sensors else None, seen.mask)

    def prepare(self, frame: Frame, state: BodyState) -> Observation:
        """If only the right image is left, `state` gets that camera's place on the robot."""
        distortion = self._calibration.distortion
        frame, frozen, images, left_T_view = self._preparation.of(frame, distortion)
        if left_T_view is not None:
            state.base_T_camera = state.base_T_camera @ left_T_view
        number, timing = self._preparation.count, self._timing.latest(frame, state)
        seen = Observation(number, frame, frozen, state, timing, images, images, distortion.offsets)
        self._apply_mask(seen)
        return seen

    def measure(
        self, seen: Observation, step: UncertainPose, step_s: float, elapsed_s: float, metric: bool
    ) -> list[RelativePose]:
        """The factors from the reference keyframe. `metric` is whether an aid gives lengths.

        `elapsed_s` is since this camera's last frame, and `step_s` since any camera's.
        """
        key, previous = self._map.reference, self._estimator.newest
        if key is None or not seen.unmasked.sensors:
            return []
        key.recalibrate(self._calibration.distortion)
        if self.features:
            self.features.set_metric(metric)
        prior = self._camera_motion(
            key, seen, self._estimator.smoother.relative(self._map.states[key], previous).then(step)
        )
        key_T_previous = self._pose_in(key, previous)
        seen.velocity = self._timing.velocity(
            seen, key_T_previous @ previous.camera_T_base, step_s, elapsed_s
        )
        match = self._registration.register(key, seen, prior, key_T_previous, self.features)
        comparable, score = key.images.shares_a_sensor(seen.unmasked), match.place_score
        if match.key_T_new is None:
            self._mask.fade(elapsed_s)
        elif self._aligns and comparable and self._mask.is_due(elapsed_s):
            whole = Pair(
                key, key.samples, seen.unmasked, self._calibration.lag(key, seen.timing, seen.velocity)
            )
            world, overruled, rival = self._mask.update(whole, match.key_T_new, match.anchored)
            seen.rival = adjoint(seen.state.base_T_camera) @ rival
            if overruled:
                self._apply_mask(seen)
                near_world = UncertainPose(world, prior.covariance + isotropic(tuning.DEGENERATE_SIGMA / 10))
                match = self._registration.register(key, seen, near_world, world, self.features)
                score = max(score, match.place_score)
        if self.features:
            self.features.note_disturbance(self._mask.disturbance, elapsed_s)
            if match.key_T_new is not None and not seen.rival.any():
                seen.rival = adjoint(seen.state.base_T_camera) @ self.features.reversal(match.key_T_new)
        seen.cut = comparable and self._is_cut(key, seen, match, score, prior.pose, metric)
        seen.match = Match([]) if seen.cut else match
        self._last_score = self._last_score if seen.cut else match.place_score
        seen.factors = self._factors(key, seen, seen.match)
        return seen.factors

    def settle(self, seen: Observation, verdict: Verdict) -> None:
        """What follows from the test between factors: the scale, the calibration and the frame's velocity."""
        if self.features and verdict.prior.gives_length and self._estimator.among_landmarks:
            self.features.note_step(self._estimator.measured_m / distance_m(verdict.prior.step.pose))
        if self.features and (wheels := verdict.wheel_distance):
            # Wheels that spin on the spot, or stand while the robot is pushed, say nothing of the scale.
            metres = min(distance_m(wheels.start_T_end), distance_m(self._estimator.step.pose) * 2)
            self.features.note_wheels(metres, wheels in verdict.accepted)
        if not any(factor.source in VISUAL for factor in verdict.accepted):
            seen.match = Match([])
        self._calibration.learn(seen)
        self._timing.settle(seen, self._map.reference)
        if seen.match.key_T_new is not None:
            self._map.note_match(seen.frame.stamp_ns, seen.match.inlier_score)

    def revisit(self, seen: Observation) -> list[RelativePose]:
        """Factors from another keyframe, if one serves better. It becomes the reference."""
        reference = self._map.reference
        if reference is None or not seen.images.sensors:
            return []
        serving = bool(reference.images.inverse_depth) and self._serves(reference, seen)
        # The margin keeps a camera at the limit from going back and forth.
        covisibility = tuning.LEAST_COVISIBILITY + (1 - tuning.LEAST_COVISIBILITY) / 6
        key = self._map.other(seen.images, seen.state.world_T_camera, covisibility, older_only=serving)
        if key is None:
            return []
        match = self._match_with(key, seen)
        least = tuning.CONVINCING_SCORE if seen.cut else tuning.GOOD_SCORE
        if match.inlier_score <= least or (match.degenerate and not seen.match.degenerate):
            # If the frame is sound, the place has changed or the map has drifted too far.
            if seen.match.measurements and not self._mask.crowded:
                del self._map.states[key]
            return []
        self.stop_features()
        self._map.refer_to(key)
        seen.match, seen.cut, self._last_score = match, False, match.place_score
        return self._factors(key, seen, match)

    def second_match(self, seen: Observation) -> list[RelativePose]:
        """For a frame that is to be a keyframe: factors from the oldest other one that it overlaps."""
        pose, least = seen.state.world_T_camera, tuning.LEAST_COVISIBILITY**2
        key = self._map.other(seen.images, pose, least, older_only=False) if seen.match.fit else None
        if key is None or (match := self._match_with(key, seen)).inlier_score <= tuning.GOOD_SCORE:
            return []
        return self._factors(key, seen, match)

    def needs_keyframe(self, seen: Observation, step: Pose) -> bool:
        key = self._map.reference
        if not seen.images.sensors:
            return False
        # A new start within a crowd would follow the crowd, so the landmarks are given time to reappear.
        hidden = (
            self.features and self.features.disturbance > tuning.OUTLIER_SHARE and not seen.match.measurements
        )
        if hidden and self._map.is_fresh(seen.frame.stamp_ns):
            return False
        if key is None or not self._serves(key, seen):
            return True
        if seen.images.sensors is Sensors.RGB:
            return False
        if is_firm([each.information for each in seen.match.measurements]):
            self._constraining = key
            return is_wide(step)
        # What fixed the open directions may have left the view, and what has come into it may fix them.
        worn = self._constraining is key and bool(seen.images.contrast)
        changed = (worn or self._mask.occluded > 0) and not self._mask.crowded
        return is_wide(step) or (changed and seen.match.degenerate)

    def add_keyframe(self, seen: Observation, floor: Array | None) -> None:
        images, last, state, matched = (
            seen.unmasked,
            self._map.reference,
            seen.state,
            bool(seen.match.measurements),
        )
        thumbnail = self._registration.thumbnail(seen)
        if stereo := self._stereo_depth(seen):
            images, thumbnail = stereo.images, stereo.shown_in(thumbnail)
        elif images.inverse_depth:
            images = self._without_newcomers(seen)
        if images.inverse_depth:
            self.stop_features()
            inverse_depth, scale_sigma = images.inverse_depth[0], stereo.scale_sigma if stereo else 0.0
        elif self.features:
            inverse_depth = splat(self.features.add_keyframe(state, seen.timing.twist, floor), images)
            scale_sigma = self.features.scale_sigma
        elif last:
            inverse_depth, scale_sigma = last.depth_seen_from(self._pose_in(last, state)), last.scale_sigma
        else:
            inverse_depth, scale_sigma = splat(np.zeros((0, 3)), images), tuning.GUESSED_SCALE_SIGMA
        key = Keyframe(
            seen.number,
            seen.frame.stamp_ns,
            images,
            inverse_depth,
            scale_sigma,
            seen.timing,
            0.0 if stereo else self._calibration.depth_offset_s,
            seen.depth_offsets,
            thumbnail,
            stereo.matching if stereo else None,
        )
        if self._aligns and seen.images.inverse_depth and seen.planes is None:
            self._calibration.learn_distortion(seen)
        key.recalibrate(self._calibration.distortion)
        self._mask.add(
            key,
            last,
            self._pose_in(last, state) if last and matched else None,
            not stereo and images is not seen.unmasked,
        )
        # A hand over the lens must not crowd out real places.
        self._map.add(key, state, lasting=bool(images.inverse_depth) and (matched or last is None))
        if self.features:
            self.features.host(key)
        elif self._aligns and not images.inverse_depth:
            self.features = FeatureTracker(self._estimator, key, state, self._calibration.readouts_s[COLOUR])

    def stop_features(self) -> None:
        if self.features:
            self.features.factor.close()
        self.features = None

    def _without_newcomers(self, seen: Observation) -> Pyramid:
        """What stands where a recent keyframe saw free space has moved, and is likely to move again."""
        if max(self._mask.occluded, self._mask.disturbance) < tuning.RIVAL_SHARE:
            return seen.unmasked
        keys = [(key.images, self._seen_from(key, seen)) for key in self._map.recent(seen.frame.stamp_ns)]
        return without_newcomers(seen.unmasked, keys, kept=seen.mask)

    def _stereo_depth(self, seen: Observation) -> StereoDepth | None:
        last, match = self._map.reference, seen.match
        if not seen.unmasked.paired:
            return None
        if last and last.stereo and match.key_T_new is not None and match.inlier_score > tuning.GOOD_SCORE:
            lag = self._calibration.lag(last, seen.timing)
            self._stereo.offset.learn(
                Pair(last, self._mask.static_samples(last), seen.images, lag), match.key_T_new
            )
        return self._stereo.depth(seen.frame, seen.unmasked)

    def _is_cut(
        self, key: Keyframe, seen: Observation, match: Match, score: float, expected: Pose, metric: bool
    ) -> bool:
        """Whether the camera may have been moved anywhere. `expected` is the prior's `key_T_new`."""
        if match.confirmed:
            return False
        failed = match.key_T_new is None or self._has_collapsed(score, seen)
        if not (metric or self._map.is_fresh(seen.frame.stamp_ns)) and key.number < seen.number - 1:
            # After a time without a match the search is wide, and a floor and a wall fit in any room.
            return failed or (match.degenerate and score < tuning.CONVINCING_SCORE)
        return failed and key.covisibility(invert(expected)) > tuning.GOOD_SCORE

    def _has_collapsed(self, score: float, seen: Observation) -> bool:
        """A scene does not change from one frame to the next, unless the camera was carried off."""
        if seen.images.sensors is Sensors.DEPTH and score < self._last_score - tuning.OUTLIER_SHARE:
            return True  # light and blur cannot change the score of depth
        return score < min(tuning.GOOD_SCORE, tuning.CUT_SCORE_RATIO * self._last_score)

    def _factors(self, key: Keyframe, seen: Observation, match: Match) -> list[RelativePose]:
        factors, sources = [], {each.source for each in match.measurements}
        for source, key_T_new, information in match.measurements:
            timed = source is Source.DEPTH and Source.COLOUR in sources  # the offset is one against the other
            calibration = self._calibration.by_offset(key, seen.timing, key_T_new) if timed else None
            factor = RelativePose.of_camera(
                source, self._map.states[key], seen.state, key_T_new, information, calibration
            )
            if source is Source.COLOUR and self.features and not key.images.inverse_depth:
                factor = replace(factor, scale_sigma=self.features.scale_sigma)
            factors.append(factor)
        return factors

    def _match_with(self, key: Keyframe, seen: Observation) -> Match:
        """Of a frame that is in the smoother already."""
        key.recalibrate(self._calibration.distortion)
        prior = self._seen_from(key, seen)
        return self._registration.register(key, seen, prior, prior.pose, None)

    def _seen_from(self, key: Keyframe, seen: Observation) -> UncertainPose:
        return self._camera_motion(
            key, seen, self._estimator.smoother.relative(self._map.states[key], seen.state)
        )

    def _apply_mask(self, seen: Observation) -> None:
        attached = self._mask.attached_pixels(seen.unmasked)
        seen.images = seen.unmasked if attached is None else seen.unmasked.without(attached).without_blanks()
        seen.mask = union(attached, self._excluded)

    def _serves(self, key: Keyframe, seen: Observation) -> bool:
        return self._map.serves(key, seen.images, self._pose_in(key, seen.state), seen.match.inlier_score)

    def _pose_in(self, key: Keyframe, state: BodyState) -> Pose:
        return invert(self._map.states[key].world_T_camera) @ state.world_T_camera

    def _camera_motion(self, key: Keyframe, seen: Observation, of_body: UncertainPose) -> UncertainPose:
        return of_body.between_frames(self._map.states[key].camera_T_base, seen.state.camera_T_base)
