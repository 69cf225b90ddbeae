"""Objects in a stream of frames: find, follow, identify, place and remember."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot.frame import Frame
from epivot.geometry import Array, Pose, transform
from epivot.retrieval.boxes import Box, area, crop, overlap, shared_area
from epivot.retrieval.identifier import Identification, Identifier
from epivot.retrieval.memory import ObjectMemory, Remembered, centre_of, object_points
from epivot.retrieval.proposals import find_candidates

_FRESH_NS = 2_000_000_000  # how long an identification stands while its object is followed
_MISSING_NS = 1_000_000_000  # how long an object is followed without being found
_RANGE_M = 5.0  # further off, depth errs by more than two objects may be apart
_CHANGED = 18  # grey levels, over a 3×3 thumbnail of the box


@dataclass(frozen=True, eq=False)
class Spotted:
    track: int  # the same from frame to frame while the object is followed
    box: Box
    identification: Identification
    points: Array  # (N, 3) in the camera's frame; empty without depth
    position_m: Array | None  # its centre in the camera's frame
    remembered: Remembered | None = None  # when it is named and near, and there is odometry


@dataclass(eq=False)
class _Track:
    id: int
    box: Box
    seen_ns: int
    place_m: Array | None = None  # in the frame of the odometry
    identification: Identification | None = None
    described_ns: int = 0
    described_area: float = 0.0
    described_look: NDArray | float = 0.0

    def is_due(self, stamp_ns: int) -> bool:
        if (answer := self.identification) is None or area(self.box) > 1.5 * self.described_area:
            return True
        nearly_named = answer.object is None and answer.score > 0.4  # the next view may settle it
        return stamp_ns - self.described_ns > (_FRESH_NS / 6 if nearly_named else _FRESH_NS)


class Spotter:
    def __init__(self, identifier: Identifier) -> None:
        self.identifier = identifier
        self.memory = ObjectMemory()
        self._tracks: list[_Track] = []
        self._track_count = 0
        self._revision = identifier.gallery.revision

    def look(
        self,
        frame: Frame,
        odom_T_camera: Pose | None = None,
        boxes: Sequence[Box] | None = None,
        budget: int = 4,
    ) -> list[Spotted]:
        """Runs the network on at most `budget` boxes; the others keep their answer or wait for a later frame.

        Without a detector's `boxes` it finds its own, and returns only those that it can name.
        """
        if frame.rgb is None:
            return []
        if (revision := self.identifier.gallery.revision) != self._revision:
            self._revision = revision
            self._tracks.clear()
        found = find_candidates(frame) if boxes is None else boxes
        points = [object_points(frame, box) for box in found]
        centres = [centre_of(cloud) for cloud in points]
        places = [
            None if c is None or odom_T_camera is None else transform(odom_T_camera, c) for c in centres
        ]
        tracks = self._follow(frame.stamp_ns, found, places)

        for track in tracks:  # something else may have moved into a followed box
            if np.abs(_glance(frame.rgb, track.box) - track.described_look).mean() > _CHANGED:
                track.identification = None
        due = [track for track in tracks if track.is_due(frame.stamp_ns)]
        due = sorted(due, key=lambda track: (track.identification is not None, track.described_ns))[:budget]
        for track, answer in zip(due, self.identifier.identify(frame.rgb, [t.box for t in due]), strict=True):
            track.identification, track.described_ns = answer, frame.stamp_ns
            track.described_area, track.described_look = area(track.box), _glance(frame.rgb, track.box)

        spotted = [
            Spotted(track.id, track.box, track.identification, cloud, centre)
            for track, cloud, centre in zip(tracks, points, centres, strict=True)
            if track.identification is not None
        ]
        if boxes is None:
            spotted = _named_once(spotted)
        if odom_T_camera is not None:
            spotted = [self._remember(one, odom_T_camera, frame.stamp_ns) for one in spotted]
            self.memory.forget_absent(frame, odom_T_camera)
        return spotted

    def _follow(self, stamp_ns: int, boxes: Sequence[Box], places: Sequence[Array | None]) -> list[_Track]:
        free = [track for track in self._tracks if 0 <= stamp_ns - track.seen_ns <= _MISSING_NS]
        tracks = []
        for box, place_m in zip(boxes, places, strict=True):
            likeness = [_likeness(track, box, place_m) for track in free]
            if max(likeness, default=0) > 0.5:
                track = free.pop(int(np.argmax(likeness)))
            else:
                track = _Track(self._track_count, box, stamp_ns)
                self._track_count += 1
            track.box, track.seen_ns, track.place_m = box, stamp_ns, place_m
            tracks.append(track)
        self._tracks = tracks + free
        return tracks

    def _remember(self, spotted: Spotted, odom_T_camera: Pose, stamp_ns: int) -> Spotted:
        name, score = spotted.identification.object, spotted.identification.score
        if name is None or spotted.position_m is None or spotted.position_m[2] > _RANGE_M:
            return spotted
        place_m = transform(odom_T_camera, spotted.position_m)
        size_m = float(np.ptp(spotted.points[:, :2], axis=0).max())
        return replace(spotted, remembered=self.memory.observe(name, place_m, stamp_ns, score, size_m))


def _glance(rgb: NDArray, box: Box) -> NDArray:
    view = crop(rgb, box)
    return cv2.resize(view, (3, 3), interpolation=cv2.INTER_AREA).astype(float) if view.size else np.zeros(1)


def _likeness(track: _Track, box: Box, place_m: Array | None) -> float:
    """From 0 to 1. With odometry an object is followed by its place, which survives a quick turn."""
    if place_m is None or track.place_m is None:
        return overlap(track.box, box)
    smaller, larger = sorted((area(box), area(track.box)))
    return smaller / larger * math.exp(-((math.dist(place_m, track.place_m) / 0.1) ** 2))


def _named_once(spotted: list[Spotted]) -> list[Spotted]:
    """Candidates nest: of a thing and its parts, only the best-scoring box counts."""

    def are_one(a: Spotted, b: Spotted) -> bool:
        share = 0.15 if a.identification.object == b.identification.object else 0.6
        return shared_area(a.box, b.box) >= share * min(area(a.box), area(b.box))

    kept: list[Spotted] = []
    for one in sorted(spotted, key=lambda one: -one.identification.score):
        if one.identification.object is not None and not any(are_one(one, other) for other in kept):
            kept.append(one)
    return kept
