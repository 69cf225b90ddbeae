"""Mapping and localisation. The whole method is in `Mapper.look`."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from epivot.frame import Frame, Sensors
from epivot.geometry import Array, Pose, distance_m, invert
from epivot.mapping.builder import NEIGHBOURS, Builder
from epivot.mapping.features import Features
from epivot.mapping.keyframe import stored_camera
from epivot.mapping.map import Map
from epivot.mapping.motion import Motion
from epivot.mapping.relocaliser import Hypothesis, Relocaliser
from epivot.mapping.self_calibration import SensorTiming
from epivot.mapping.track import Observation, Track
from epivot.odometry import Estimate, Source, State
from epivot.odometry.gaussian import UncertainPose, diagonal

# A frame is looked at after a step or this time; sooner while the place or the odometry is in doubt.
_PERIOD_S, _DOUBT_PERIOD_S, _COASTING_PERIOD_S = 2.0, 0.3, 0.1
_SMALLEST_MAP = 4  # keyframes; a smaller map is too small to be found again, so the odometry is trusted
_LOST_AFTER_LOOKS, _LOST_AFTER_M = 3, 2.0  # of contradiction: after a sudden change, and otherwise
_CONVINCING = 0.1  # a match's evidence
_SURE_M, _VAGUE_M, _UNLOCATED_M = 0.05, 0.4, 1.0  # standard deviations
_MAP_ERROR = diagonal(0.02, 0.007)  # of the keyframes themselves
_RESTART = UncertainPose(np.eye(4), diagonal(0.2, 0.2))


class Location(NamedTuple):
    map_T_camera: Pose
    covariance: Array  # 6×6, on the right; against the map nearby, not against its origin
    map_T_odom: Pose


class Anchoring(NamedTuple):
    """Where a frame was relative to a keyframe. With the final poses, these correct the odometry's path."""

    estimate: Estimate
    track: Track


@dataclass
class _Doubt:
    """The map contradicts what the camera sees."""

    since_ns: int
    sudden: bool  # as when the robot is carried off; otherwise the place may have changed since it was mapped
    carried: bool  # whether the odometry failed too
    looks: int = 0
    travelled_m: float = 0.0


class Mapper:
    """Follows the odometry through a map, and adds to the map if that is `growing`.

    A new map's origin is the robot's base at the first frame. Without `base_T_camera`, it is on the floor
    below the camera.
    """

    def __init__(self, map_: Map, base_T_camera: Pose | None = None) -> None:
        self.map, self.base_T_camera = map_, base_T_camera
        self.timing: SensorTiming | None = None  # what the odometry has learnt of the camera
        self.anchoring: Anchoring | None = None  # the latest
        self.unbroken_since_ns = 0  # when the odometry last began again, or the robot was carried off
        self._motion, self._relocaliser, self._builder = Motion(), Relocaliser(map_), Builder(map_)
        self._track: Track | None = None  # at the last look, as are the hypotheses
        self._accepted: Hypothesis | None = None  # until it is confirmed
        self._doubt: _Doubt | None = None
        self._matched: list[int] = []
        self._unmatched_m = 0.0
        self._odometry_failed = False  # since the map last confirmed the place
        self._just_failed = False  # since the last look: the robot may have been carried off
        self._wants_depth = False  # for a keyframe that the last frame could not give

    def update(self, frame: Frame, estimate: Estimate) -> Location | None:
        """For each frame, with the odometry's estimate for it. None while the place is not known."""
        self.move(estimate)
        if self.due:
            self.look(frame)
        return self.location

    def move(self, estimate: Estimate) -> None:
        """The first half of `update`, for those who decode a frame only if it is `due`."""
        if (last := self._estimate) and _starts_afresh(last, estimate):
            self.restart()
        if self._estimate is None:
            self.unbroken_since_ns = estimate.stamp_ns
        elif self._estimate.state is State.TRACKING:
            self._just_failed |= estimate.state is not State.TRACKING
        self._motion.move(estimate)
        self._odometry_failed |= estimate.state is not State.TRACKING

    @property
    def due(self) -> bool:
        estimate, looked = self._estimate, self._motion.looked
        if estimate is None or looked is None:
            return estimate is not None
        period_s = _PERIOD_S
        if self._doubt or self._odometry_failed:
            period_s = _COASTING_PERIOD_S if self._matched and not self._doubt else _DOUBT_PERIOD_S
        waited = (estimate.stamp_ns - looked.stamp_ns) / 1e9 >= period_s
        has_depth = self._wants_depth and estimate.sensors is not Sensors.RGB
        return self._just_failed or waited or has_depth or self._motion.has_stepped

    def look(self, frame: Frame) -> None:
        """The frame is that of the latest estimate."""
        assert self._estimate is not None
        if self.timing:
            self._builder.take_timing(stored_camera(frame.camera), self.timing)
        view = self.map.view(_live_sides(frame, self._estimate), self._estimate.twist)
        travelled_m = self._catch_up()
        waited_for_depth, self._just_failed, self._wants_depth = self._wants_depth, False, False
        if view.usable is None:
            return
        growing, distinct = self.map.growing, self._motion.is_distinct(view)

        # Align with the keyframes that should be in view, and notice if they are not.
        seen = Observation()
        if self._track:
            seen = self._track.observe(self.map, view, NEIGHBOURS if growing else 1, own=True)
            self._judge(self._track, seen, travelled_m)
        is_new = (
            growing
            and not (seen.covered or self._withheld)
            and (distinct or waited_for_depth or not self._track)
        )

        found = self._recognise(view, seen, is_new, distinct)

        # Add a keyframe with its edges, or only correct the pose.
        needs_keyframe = is_new and not (found and found.covered and not self._track)
        if needs_keyframe and view.pyramid.has_depth:
            self._track = self._builder.add_keyframe(view, self._track, seen.matches, self.base_T_camera)
            self._matched = [self._track.anchor]
        else:
            self._wants_depth = needs_keyframe and not waited_for_depth
            if self._track and seen.matches and (distinct or self._track.deviation_m > _SURE_M):
                self._track = self._track.updated(self.map, seen.matches[0])

        # A place that was recognised changes the map only once later views have borne it out.
        if found and (not growing or found.confirmed(joins=not self._shares_component(found.track))):
            self._close_loop(found.track)
        if track := self._believed or (None if self._withheld else self._track):
            self.anchoring = Anchoring(self._estimate, track)
        if growing and distinct:
            self._builder.calibrate(view, seen.matches)
            self._builder.refine()

    @property
    def location(self) -> Location | None:
        if (track := self._believed) is None or self._estimate is None or self._just_failed:
            return None
        track = track.moved(self._motion.step)
        if track.deviation_m > _UNLOCATED_M:
            return None
        pose = track.pose(self.map)
        return Location(pose, track.covariance + _MAP_ERROR, pose @ invert(self._estimate.odom_T_camera))

    def restart(self) -> None:
        """The odometry begins again from a new origin. The last place is tried first, but not assumed."""
        self._catch_up()
        track = self._believed
        self._take_up(None)
        self._motion.restart()
        if track:
            self._relocaliser.hypotheses.append(Hypothesis(track.moved(_RESTART), expected=True))

    def forget_place(self) -> None:
        """The robot is looked for all over the map, as after a start."""
        self._take_up(None)
        self._motion.look_afresh()

    def place(self, map_T_camera: Pose, covariance: Array) -> None:
        """The user says where the camera is now. That is believed until the images contradict it."""
        if not len(self.map):
            return
        self._catch_up()
        vagueness = max(1.0, covariance[:3, :3].trace() / (0.8 * _UNLOCATED_M) ** 2)
        track = Track.near(self.map, map_T_camera, covariance / vagueness + _MAP_ERROR)
        if self.map.growing:
            self._take_up(None if self._is_in_map(self._track) else self._track)
            self._accepted = Hypothesis(track, accepted=True)
            self._relocaliser.hypotheses.append(self._accepted)
        else:
            self._take_up(track)
        self._odometry_failed = True

    def finish(self) -> None:
        """Optimises the whole map, and saves it."""
        if self._accepted and self._accepted.views:  # no more views will come, and none disagreed
            self._close_loop(self._accepted.track)
        if self.map.growing:
            self._builder.finish()
        self.map.save()

    @property
    def _estimate(self) -> Estimate | None:
        return self._motion.estimate

    @property
    def _withheld(self) -> bool:
        return self._doubt is not None and self._doubt.sudden

    @property
    def _believed(self) -> Track | None:
        if self._is_in_map(self._track) and not self._withheld:
            return self._track
        return self._accepted.track if self._accepted and self._is_in_map(self._accepted.track) else None

    def _is_in_map(self, track: Track | None) -> bool:
        return track is not None and self.map.components[track.anchor] == self.map.components[0]

    def _shares_component(self, other: Track) -> bool:
        return (
            self._track is not None
            and self.map.components[self._track.anchor] == self.map.components[other.anchor]
        )

    def _catch_up(self) -> float:
        """Brings every belief to the latest estimate. Returns the distance."""
        step = self._motion.take_step()
        self._track = self._track and self._track.moved(step)
        self._relocaliser.move(step)
        return distance_m(step.pose)

    def _recognise(
        self, view: Features, seen: Observation, is_new: bool, distinct: bool
    ) -> Hypothesis | None:
        """Any place while the robot's is unknown, and else those that drift may have brought near."""
        assert self._estimate is not None
        track, relocaliser = self._track, self._relocaliser
        unmatched = not (self.map.growing or seen.matches)
        relocaliser.test(view)
        if lost := bool(len(self.map) and (self._doubt or not self._is_in_map(track))):
            if not (self._accepted and self._accepted.fit > 0):
                relocaliser.search(view, self.map.joined)
        elif track and (is_new or unmatched):
            own = track.updated(self.map, seen.matches[0]) if seen.matches else track
            relocaliser.search_nearby(view, own, self._unmatched_m)
        # Where no keyframe looked this way, only scan matching can correct the pose, or refute it.
        vague = unmatched and track is not None and (track.deviation_m > _VAGUE_M or self._odometry_failed)
        self._accepted = found = relocaliser.decide(view, distinct, lost or vague)
        if found and track and self._doubt and self.map.growing and found.track.is_near(track, self.map):
            self._take_up(track)
        elif found and self._doubt:
            self._lose_track(self._doubt.since_ns)
        elif track and vague and self._odometry_failed and relocaliser.contradicts(track):
            self._lose_track(self._estimate.stamp_ns)
        return self._accepted

    def _judge(self, track: Track, seen: Observation, travelled_m: float) -> None:
        """Gives up the track if the map has contradicted it for long enough, or if it says too little."""
        assert self._estimate is not None
        self._unmatched_m = 0.0 if seen.supported else self._unmatched_m + travelled_m
        if seen.consistent and self._dispels_doubt(seen):
            self._doubt = None
            self._odometry_failed &= self._estimate.state is not State.TRACKING
        elif seen.contradicted and self._doubt is None and len(self.map) >= _SMALLEST_MAP * self.map.growing:
            sudden = self._odometry_failed or not set(self._matched).isdisjoint(seen.contradicting)
            self._doubt = _Doubt(self._estimate.stamp_ns, sudden, self._odometry_failed)
        self._matched = [found.key for found in seen.matches]
        if (doubt := self._doubt) and (doubt.sudden or seen.contradicted):
            doubt.looks, doubt.travelled_m = doubt.looks + 1, doubt.travelled_m + travelled_m
            if doubt.looks > _LOST_AFTER_LOOKS and (doubt.sudden or doubt.travelled_m > _LOST_AFTER_M):
                self._relocaliser.hypotheses.append(Hypothesis(track, expected=doubt.sudden))
                self._lose_track(doubt.since_ns)
        elif track.deviation_m > _UNLOCATED_M and not seen.supported:
            self._lose_track(self._estimate.stamp_ns)

    def _dispels_doubt(self, seen: Observation) -> bool:
        """A bare wall also fits where a robot that has been carried off believes itself to be."""
        if not (self._doubt and self._doubt.carried):
            return True
        return seen.evidence > max([_CONVINCING, *(one.evidence + one.fit for one in self._elsewhere())])

    def _elsewhere(self) -> list[Hypothesis]:
        assert self._track is not None
        return [one for one in self._relocaliser.hypotheses if not one.track.is_near(self._track, self.map)]

    def _lose_track(self, since_ns: int) -> None:
        self.unbroken_since_ns = since_ns
        self._track = self._doubt = None

    def _take_up(self, track: Track | None) -> None:
        self._track, self._accepted, self._doubt, self._odometry_failed = track, None, None, False
        self._matched, self._unmatched_m = [], 0.0
        self._relocaliser.forget()

    def _close_loop(self, found: Track) -> None:
        """The robot is at both its own track and the one that was found."""
        if not self.map.growing or (own := self._track) is None or own.anchor == found.anchor:
            self._take_up(found)
        else:
            self._builder.close_loop(own, found)
            self._take_up(own)


def _live_sides(frame: Frame, estimate: Estimate) -> Frame:
    """Without the side of a stereo pair that is frozen."""
    if frame.rgb is None or frame.right is None or estimate.sensors is not Sensors.RGB:
        return frame
    return replace(frame, rgb=None) if Source.COLOUR in estimate.rejected else replace(frame, right=None)


def _starts_afresh(last: Estimate, new: Estimate) -> bool:
    """The odometry's uncertainty about its heading never shrinks, unless it was reset."""
    return (
        new.stamp_ns < last.stamp_ns or new.covariance[3:, 3:].trace() < 0.1 * last.covariance[3:, 3:].trace()
    )
