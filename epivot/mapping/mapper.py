"""Mapping and localisation. The whole method is in `Mapper.look`."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from epivot import geometry
from epivot.frame import Frame, Sensors
from epivot.geometry import BODY_T_OPTICAL, Array, Pose, angle_rad, distance_m, invert
from epivot.mapping import manhattan
from epivot.mapping.degeneracy import MotionPrior
from epivot.mapping.features import Features
from epivot.mapping.keyframe import Keyframe
from epivot.mapping.map import Map
from epivot.mapping.map_file import EdgeKind
from epivot.mapping.pose_graph import Edge
from epivot.mapping.relocaliser import Hypothesis, Relocaliser
from epivot.mapping.track import NEAR_DRIFT_M, Observation, Track
from epivot.odometry import Estimate, Source, State
from epivot.odometry.gaussian import diagonal

# A frame is looked at after this motion or this time; sooner while the place or the odometry is in doubt.
_STEP_SHARE_OF_DEPTH, _STEP_M, _STEP_RAD = 0.12, (0.1, 0.35), 0.2
_PERIOD_S, _DOUBT_PERIOD_S, _COASTING_PERIOD_S = 2.0, 0.3, 0.1
_NEIGHBOURS = 4  # keyframes that a new one is aligned with
_NEIGHBOUR_WEIGHT = 0.25  # their edges share its images, and so its errors
_OPTIMISE_EVERY, _WINDOW, _OPTIMISE_ALL_EVERY = 8, 32, 128  # keyframes
_SMALLEST_MAP = 4  # keyframes; a smaller map is too small to be found again, so the odometry is trusted
_LOST_AFTER_LOOKS, _LOST_AFTER_M = 3, 2.0  # of contradiction: after a sudden change, and otherwise
_OPEN = 0.02  # a step that is less open than this is taken as the odometry gives it
_SURE_M, _UNLOCATED_M = 0.05, 1.0  # standard deviations
_LEAST_STEP_ERROR = diagonal(5e-4, 3e-4)
_MAP_ERROR = diagonal(0.02, 0.007)  # of the keyframes themselves
_RESTART_ERROR = diagonal(0.2, 0.2)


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
    looks: int = 0
    travelled_m: float = 0.0


class Mapper:
    """Follows the odometry through a map, and adds to the map if that is `growing`.

    A new map's origin is the robot's base at the first frame. Without `base_T_camera`, it is on the floor
    below the camera.
    """

    def __init__(self, map_: Map, base_T_camera: Pose | None = None) -> None:
        self.map, self.base_T_camera = map_, base_T_camera
        self.anchoring: Anchoring | None = None  # the latest
        self.unbroken_since_ns = 0  # when the odometry last began again, or the robot was carried off
        self._relocaliser, self._is_new = Relocaliser(map_), not len(map_)
        self._track: Track | None = None  # at the last look, as are the hypotheses
        self._accepted: Hypothesis | None = None  # until it is confirmed
        self._doubt: _Doubt | None = None
        self._estimate: Estimate | None = None
        self._looked: Estimate | None = None
        self._odom_T_distinct: Pose | None = None
        self._motion, self._openness = MotionPrior(), np.zeros((3, 3))
        self._matched: list[int] = []
        self._unmatched_m, self._step_m = 0.0, _STEP_M[0]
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
        self._estimate = estimate
        self._odometry_failed |= estimate.state is not State.TRACKING

    @property
    def due(self) -> bool:
        estimate, looked = self._estimate, self._looked
        if estimate is None or looked is None:
            return estimate is not None
        period_s = _PERIOD_S
        if self._doubt or self._odometry_failed:
            period_s = _COASTING_PERIOD_S if self._matched and not self._doubt else _DOUBT_PERIOD_S
        waited = (estimate.stamp_ns - looked.stamp_ns) / 1e9 >= period_s
        has_depth = self._wants_depth and estimate.sensors is not Sensors.RGB
        return self._just_failed or waited or has_depth or self._steps_from(looked.odom_T_camera) >= 1

    def look(self, frame: Frame) -> None:
        """The frame is that of the latest estimate."""
        assert self._estimate is not None
        view = Features(
            Keyframe.of(_live_sides(frame, self._estimate), self._estimate.twist), self.map.network
        )
        # A view that shows nothing says nothing about an odometry that tracks by another camera.
        by_another = view.usable is None and self._estimate.state is State.TRACKING
        travelled_m = self._catch_up(None if by_another else view)
        waited_for_depth, self._just_failed, self._wants_depth = self._wants_depth, False, False
        if view.usable is None:
            return
        growing, distinct = self.map.growing, self._is_distinct(view)

        # Align with the keyframes that should be in view, and notice if they are not.
        seen = Observation()
        if self._track:
            seen = self._track.observe(self.map, view, _NEIGHBOURS if growing else 1, until_covered=True)
            self._judge(self._track, seen, travelled_m)
        is_new = (
            growing
            and not (seen.covered or self._withheld)
            and (distinct or waited_for_depth or not self._track)
        )

        # Recognise places: any while the robot's is unknown, else those that drift may have brought near.
        self._relocaliser.test(view)
        if not self._is_in_map(self._track) or self._doubt:
            if len(self.map) and not (self._accepted and self._accepted.fit > 0):
                self._relocaliser.search(view, self.map.joined)
        elif is_new or not (growing or seen.matches):
            self._search_nearby(view, seen)
        self._accepted = found = self._relocaliser.decide(view, distinct)
        if found and self._doubt:
            self._lose_track(self._doubt.since_ns)

        # Add a keyframe with its edges, or only correct the pose.
        needs_keyframe = is_new and not (found and found.covered and not self._track)
        if needs_keyframe and view.pyramid.has_depth:
            self._add_keyframe(view, seen)
        else:
            self._wants_depth = needs_keyframe and not waited_for_depth
            if self._track and seen.matches and (distinct or self._track.deviation_m > _SURE_M):
                self._track = self._track.updated(self.map, seen.matches[0])

        # A place that was recognised changes the map only once later views have borne it out.
        if found and (not growing or found.confirmed(joins=not self._shares_component(found.track))):
            self._close_loop(found.track)
        if track := self._believed or (None if self._withheld else self._track):
            self.anchoring = Anchoring(self._estimate, track)

    @property
    def location(self) -> Location | None:
        if (track := self._believed) is None or self._estimate is None or self._just_failed:
            return None
        track = track.moved(*self._step())
        if track.deviation_m > _UNLOCATED_M:
            return None
        pose = track.pose(self.map)
        return Location(pose, track.covariance + _MAP_ERROR, pose @ invert(self._estimate.odom_T_camera))

    def restart(self) -> None:
        """The odometry begins again from a new origin. The last place is tried first, but not assumed."""
        self._catch_up()
        track = self._believed
        self._take_up(None)
        self._estimate = self._looked = self._odom_T_distinct = None
        if track:
            self._relocaliser.hypotheses.append(
                Hypothesis(track.moved(np.eye(4), _RESTART_ERROR), expected=True)
            )

    def forget_place(self) -> None:
        """The robot is looked for all over the map, as after a start."""
        self._take_up(None)
        self._looked = self._odom_T_distinct = None

    def place(self, map_T_camera: Pose, covariance: Array) -> None:
        """The user says where the camera is now. That is believed until the images contradict it."""
        if not len(self.map):
            return
        self._catch_up()
        distances_m = np.linalg.norm(self.map.poses[:, :3, 3] - map_T_camera[:3, 3], axis=1)
        anchor = int(np.where(self.map.joined, distances_m, np.inf).argmin())
        vagueness = max(1.0, covariance[:3, :3].trace() / (0.8 * _UNLOCATED_M) ** 2)
        track = Track(
            anchor, invert(self.map.poses[anchor]) @ map_T_camera, covariance / vagueness + _MAP_ERROR
        )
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
        if self.map.growing and len(self.map):
            self._optimise(0)
        self.map.save()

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

    def _step(self) -> tuple[Pose, Array]:
        """The motion since the last look, and its covariance."""
        if self._estimate is None or self._looked is None:
            return np.eye(4), np.zeros((6, 6))
        step = invert(self._looked.odom_T_camera) @ self._estimate.odom_T_camera
        gained = self._estimate.covariance - geometry.transform_covariance(
            invert(step), self._looked.covariance
        )
        variances, axes = np.linalg.eigh(gained)
        return step, (axes * variances.clip(0)) @ axes.T + _LEAST_STEP_ERROR

    def _catch_up(self, view: Features | None = None) -> float:
        """Brings every belief to the latest estimate, whose view may be given. Returns the distance."""
        step, covariance = self._step()
        if view and self._looked:
            openness, self._openness = (self._openness + view.openness) / 2, view.openness
            if openness.trace() > _OPEN**2:
                step, covariance = self._motion.corrected(step, covariance, openness)
            elif self._steps_from(self._looked.odom_T_camera) >= 1 and not self._odometry_failed:
                self._motion.learn(step)
        self._track = self._track and self._track.moved(step, covariance)
        self._relocaliser.move(step, covariance)
        self._looked = self._estimate
        return distance_m(step)

    def _steps_from(self, odom_T_camera: Pose) -> float:
        assert self._estimate is not None
        motion = invert(odom_T_camera) @ self._estimate.odom_T_camera
        return distance_m(motion) / self._step_m + angle_rad(motion) / _STEP_RAD

    def _is_distinct(self, view: Features) -> bool:
        """Whether the camera has moved. Looking twice from one place is no further evidence."""
        assert self._estimate is not None
        distinct = self._odom_T_distinct is None or self._steps_from(self._odom_T_distinct) > 0.7
        if distinct:
            self._odom_T_distinct = self._estimate.odom_T_camera
        self._step_m = float(np.clip(_STEP_SHARE_OF_DEPTH * view.keyframe.typical_depth_m, *_STEP_M))
        return distinct

    def _judge(self, track: Track, seen: Observation, travelled_m: float) -> None:
        """Gives up the track if the map has contradicted it for long enough, or if it says too little."""
        assert self._estimate is not None
        self._unmatched_m = 0.0 if seen.supported else self._unmatched_m + travelled_m
        if seen.consistent:
            self._doubt = None
            self._odometry_failed &= self._estimate.state is not State.TRACKING
        elif seen.contradicted and self._doubt is None and len(self.map) >= _SMALLEST_MAP * self.map.growing:
            sudden = self._odometry_failed or not set(self._matched).isdisjoint(seen.contradicting)
            self._doubt = _Doubt(self._estimate.stamp_ns, sudden)
        self._matched = [found.key for found in seen.matches]
        if (doubt := self._doubt) and (doubt.sudden or seen.contradicted):
            doubt.looks, doubt.travelled_m = doubt.looks + 1, doubt.travelled_m + travelled_m
            if doubt.looks > _LOST_AFTER_LOOKS and (doubt.sudden or doubt.travelled_m > _LOST_AFTER_M):
                self._relocaliser.hypotheses.append(Hypothesis(track, expected=doubt.sudden))
                self._lose_track(doubt.since_ns)
        elif track.deviation_m > _UNLOCATED_M and not seen.supported:
            self._lose_track(self._estimate.stamp_ns)

    def _lose_track(self, since_ns: int) -> None:
        self.unbroken_since_ns = since_ns
        self._track = self._doubt = None

    def _take_up(self, track: Track | None) -> None:
        self._track, self._accepted, self._doubt, self._odometry_failed = track, None, None, False
        self._relocaliser.hypotheses, self._matched, self._unmatched_m = [], [], 0.0

    def _search_nearby(self, view: Features, seen: Observation) -> None:
        assert self._track is not None
        map_, own = self.map, self._track.updated(self.map, seen.matches[0]) if seen.matches else self._track
        pose, reach_m = (
            own.pose(map_),
            map_.drift_m(own.anchor) + 3 * own.deviation_m + 0.03 * self._unmatched_m,
        )
        allowed = (reach_m > NEAR_DRIFT_M) & (
            np.linalg.norm(map_.poses[:, :3, 3] - pose[:3, 3], axis=1) < reach_m + 0.4 * map_.typical_depths_m
        )

        def plausible(track: Track) -> bool:
            correction, most_m = invert(pose) @ track.pose(map_), reach_m[track.anchor]
            return distance_m(correction) < most_m and angle_rad(correction) < 0.1 + 0.2 * most_m

        allowed &= np.arccos((map_.poses[:, :3, 2] @ pose[:3, 2]).clip(-1, 1)) < 0.8 + 0.1 * reach_m
        if (allowed := allowed if map_.growing else allowed & map_.joined).any():
            self._relocaliser.search(view, allowed, plausible)

    def _add_keyframe(self, view: Features, seen: Observation) -> None:
        map_, number, track = self.map, len(self.map), self._track
        edges: list[tuple[EdgeKind, Edge]] = []
        own = Track(number, np.eye(4), np.zeros((6, 6)))
        if track is None:
            pose = BODY_T_OPTICAL if self.base_T_camera is None else self.base_T_camera
        else:
            edges.append(("odometry", _edge(track, own)))
            for found in reversed(seen.matches):
                information = _NEIGHBOUR_WEIGHT * found.information
                edges.append(
                    ("neighbour", Edge(found.key, number, found.key_T_camera, information, robust=True))
                )
                track = track.updated(map_, found)
            pose = track.pose(map_)
        map_.add_keyframe(view, pose, edges)
        self._track, self._matched = own, [number]
        if len(map_) % _OPTIMISE_EVERY == 0:
            self._optimise(0 if len(map_) % _OPTIMISE_ALL_EVERY == 0 else max(number - _WINDOW, 0))

    def _close_loop(self, found: Track) -> None:
        """The robot is at both its own track and the one that was found."""
        map_, own = self.map, self._track
        if not map_.growing or own is None or own.anchor == found.anchor:
            self._take_up(found)
            return
        # If the loop joins two parts, the younger moves into the older one's frame.
        own_part, found_part = (map_.components == map_.components[one.anchor] for one in (own, found))
        correction = found.pose(map_) @ invert(own.pose(map_))
        if own_part.argmax() > found_part.argmax():
            map_.move(own_part, correction)
        elif own_part.argmax() < found_part.argmax():
            map_.move(found_part, invert(correction))
        if map_.close_loop(_edge(found, own)._replace(robust=True)):
            self._optimise(0)
        self._take_up(own)

    def _optimise(self, since: int) -> None:
        map_ = self.map
        if self._is_new and self.base_T_camera is None and since == 0:
            map_.move(map_.joined, manhattan.levelling(map_.poses, map_.planes.of(map_.joined)))
        map_.optimise(since)


def _edge(a: Track, b: Track) -> Edge:
    """Between the anchors of two tracks of one camera."""
    covariance = geometry.transform_covariance(
        b.anchor_T_camera, a.covariance + b.covariance + _LEAST_STEP_ERROR
    )
    information = np.linalg.inv(covariance).astype(float)
    return Edge(a.anchor, b.anchor, a.anchor_T_camera @ invert(b.anchor_T_camera), information)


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
