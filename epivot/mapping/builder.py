"""All that changes a growing map: new keyframes, closed loops, and edges that are measured again."""

import numpy as np
from tqdm import tqdm

from epivot import geometry
from epivot.camera import Camera
from epivot.geometry import BODY_T_OPTICAL, Pose, angle_rad, distance_m, invert
from epivot.mapping import manhattan
from epivot.mapping.features import Features
from epivot.mapping.map import Map
from epivot.mapping.map_file import EdgeKind
from epivot.mapping.matching import GUESS_ERROR, Match
from epivot.mapping.motion import LEAST_STEP_ERROR
from epivot.mapping.pose_graph import Edge
from epivot.mapping.self_calibration import DistortionBatch, SelfCalibration, SensorTiming
from epivot.mapping.track import Track

NEIGHBOURS = 4  # keyframes that a new one is aligned with
_OPTIMISE_EVERY, _WINDOW, _OPTIMISE_ALL_EVERY = 8, 32, 128  # keyframes
_CHANGED_SCENE = 0.02  # the share of depth that may differ, in an alignment that calibrates
_LEAST_PARALLAX_RAD = 0.2  # nearer views have the same distortion, and show only its noise
_GUESS_INFORMATION = np.linalg.inv(GUESS_ERROR).astype(float)


class Builder:
    def __init__(self, map_: Map) -> None:
        self._map = map_
        self._is_level = bool(len(map_))  # a new map without a mount is levelled by the planes that it sees
        self._batches: dict[Camera, DistortionBatch] = {}
        self._stale: list[int] = []  # keyframes whose edges were measured with an earlier calibration

    def add_keyframe(
        self, view: Features, track: Track | None, matches: list[Match], base_T_camera: Pose | None
    ) -> Track:
        """Without a track it begins a part of its own. Returns the camera's track from then on."""
        map_, number = self._map, len(self._map)
        edges: list[tuple[EdgeKind, Edge]] = []
        if track is None:
            pose = BODY_T_OPTICAL if base_T_camera is None else base_T_camera
        else:
            step = _edge(track, Track.at(number))
            edges = [("odometry", step), *_neighbour_edges(number, matches)]
            for found in reversed(matches):
                track = track.updated(map_, found)
            pose = track.pose(map_)
        map_.add_keyframe(view, pose, edges)
        self._is_level |= base_T_camera is not None
        if len(map_) % _OPTIMISE_EVERY == 0:
            self._optimise(0 if len(map_) % _OPTIMISE_ALL_EVERY == 0 else max(number - _WINDOW, 0))
        return Track.at(number)

    def close_loop(self, own: Track, found: Track) -> None:
        """The camera is at both. If they are in two parts, the younger moves into the older one's frame."""
        map_ = self._map
        own_part, found_part = (map_.components == map_.components[one.anchor] for one in (own, found))
        correction = found.pose(map_) @ invert(own.pose(map_))
        if own_part.argmax() > found_part.argmax():
            map_.move(own_part, correction)
        elif own_part.argmax() < found_part.argmax():
            map_.move(found_part, invert(correction))
        if map_.close_loop(_edge(found, own)._replace(robust=True)):
            self._optimise(0)

    def calibrate(self, view: Features, matches: list[Match]) -> None:
        """Learns the camera's distortion from a view's matches."""
        camera = view.keyframe.frame.camera
        batch = self._batches.setdefault(camera, DistortionBatch())
        for found in matches:
            unchanged = found.comparison.depth_mismatched < _CHANGED_SCENE
            parallax_rad = distance_m(found.key_T_camera) / view.keyframe.typical_depth_m
            apart = parallax_rad + angle_rad(found.key_T_camera) > _LEAST_PARALLAX_RAD
            if found.equations is not None and unchanged and apart:
                batch.add(found.equations, _GUESS_INFORMATION)
        if calibration := batch.solved(view.calibration):
            del self._batches[camera]
            self._recalibrate(camera, calibration)

    def take_timing(self, camera: Camera, timing: SensorTiming) -> None:
        known = self._map.calibration(camera)
        if (calibration := known.timed(timing)) is not known:
            self._recalibrate(camera, calibration)

    def refine(self) -> None:
        """A little of the work that `finish` would have, once it is unlikely to be needed again."""
        if self._stale and any(one.settled for one in self._map.calibrations.values()):
            self._measure_again(self._stale.pop())
            if not self._stale:
                self._optimise(0)

    def finish(self) -> None:
        for number in tqdm(self._stale[::-1], "Refining", unit="keyframe", leave=False, disable=None):
            self._measure_again(number)
        self._stale = []
        if len(self._map):
            self._optimise(0)

    def _recalibrate(self, camera: Camera, calibration: SelfCalibration) -> None:
        if calibration.differs_from(self._map.calibration(camera)):
            self._stale = list(range(len(self._map)))[::-1]
        self._map.recalibrate(camera, calibration)

    def _measure_again(self, number: int) -> None:
        map_, view = self._map, self._map.features(number)
        seen = Track.at(number).observe(map_, view, NEIGHBOURS, before=number)
        map_.revise_keyframe(number, view, _neighbour_edges(number, seen.matches))

    def _optimise(self, since: int) -> None:
        map_ = self._map
        if not self._is_level and since == 0:
            map_.move(map_.joined, manhattan.levelling(map_.poses, map_.planes.of(map_.joined)))
        map_.optimise(since)


def _neighbour_edges(number: int, matches: list[Match]) -> list[tuple[EdgeKind, Edge]]:
    """An alignment that leaves a direction open gives no edge: it may have slid far along a corridor, and
    the least error in that direction's estimate would make the slide pull on the graph."""
    return [
        ("neighbour", Edge(one.key, number, one.key_T_camera, one.information, True))
        for one in matches
        if not one.is_degenerate
    ]


def _edge(a: Track, b: Track) -> Edge:
    """Between the anchors of two tracks of one camera."""
    covariance = geometry.transform_covariance(
        b.anchor_T_camera, a.covariance + b.covariance + LEAST_STEP_ERROR
    )
    information = np.linalg.inv(covariance).astype(float)
    return Edge(a.anchor, b.anchor, a.anchor_T_camera @ invert(b.anchor_T_camera), information)
