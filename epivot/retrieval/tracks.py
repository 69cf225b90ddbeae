"""Boxes followed from frame to frame, each with the answers that it has had."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot.geometry import Array
from epivot.retrieval.boxes import Box, area, crop, overlap
from epivot.retrieval.identifier import Identification, decide
from epivot.retrieval.median_flow import MedianFlow

_FRESH_NS = 2_000_000_000  # how long an answer stands while its object is followed
_FLOWING_NS = 10_000_000_000  # how long after its last answer the optical flow may move a box
_MISSING_NS = 1_000_000_000  # how long an object is followed without being found
_CHANGED = 18  # grey levels, over a 3×3 thumbnail of the box
_NEARLY_NAMED = 0.15
_ANSWERS = 3  # that a track's name rests on


class _Answer(NamedTuple):
    identification: Identification
    stamp_ns: int
    area: float
    thumbnail: NDArray


@dataclass(eq=False)
class Track:
    id: int
    box: Box
    seen_ns: int
    place_m: Array | None = None  # in the frame of the odometry
    answers: deque[_Answer] = field(default_factory=lambda: deque(maxlen=_ANSWERS))

    @property
    def answered_ns(self) -> float:
        return self.answers[-1].stamp_ns if self.answers else -math.inf

    def add(self, identification: Identification, rgb: NDArray) -> None:
        self.answers.append(_Answer(identification, self.seen_ns, area(self.box), _thumbnail(rgb, self.box)))

    def forget_if_changed(self, rgb: NDArray) -> None:
        """Something else may have moved into a followed box."""
        if self.answers and np.abs(_thumbnail(rgb, self.box) - self.answers[-1].thumbnail).mean() > _CHANGED:
            self.answers.clear()

    def is_due(self, threshold: float) -> bool:
        if (known := self.identification(threshold)) is None or area(self.box) > 1.5 * self.answers[-1].area:
            return True
        if known.object is not None:  # each answer that agrees makes another less likely to differ
            fresh_ns = _FRESH_NS * sum(one.identification.object == known.object for one in self.answers)
        else:  # the next view may settle one that is nearly named
            fresh_ns = _FRESH_NS // 6 if known.score > _NEARLY_NAMED else _FRESH_NS
        return self.seen_ns - self.answered_ns > fresh_ns

    def identification(self, threshold: float) -> Identification | None:
        """Frames share most of their errors, so log odds are averaged, not added. Near views count most."""
        if not self.answers:
            return None
        newest = self.answers[-1].identification
        usable = [one for one in self.answers if one.identification.logits]
        if not newest.logits:
            return newest
        names = [candidate.object for candidate in newest.candidates]
        rows = [[_logit_of(name, one.identification) for name in names] for one in usable]
        means = np.average(rows, axis=0, weights=[one.area**2 + 1 for one in usable]).tolist()
        fused = decide(
            dict(zip(names, means, strict=True)), dict(zip(names, newest.views, strict=True)), threshold
        )
        return replace(fused, similarity=newest.similarity)


class Tracker:
    def __init__(self) -> None:
        self.tracks: list[Track] = []
        self._count = 0
        self._flow, self._flowed_ns = MedianFlow(), 0

    def move(self, stamp_ns: int, rgb: NDArray[np.uint8]) -> list[Track]:
        """Moves the previous frame's answered boxes with the image, and returns those that are not lost."""
        answered = [
            track
            for track in self.tracks
            if track.seen_ns == self._flowed_ns <= stamp_ns <= track.answered_ns + _FLOWING_NS
        ]
        self._flowed_ns, moved = stamp_ns, []
        for track, box in zip(answered, self._flow.move(rgb, [one.box for one in answered]), strict=True):
            if box is not None:
                track.box, track.seen_ns = box, stamp_ns
                moved.append(track)
        return moved

    def follow(self, stamp_ns: int, boxes: Sequence[Box], places_m: Sequence[Array | None]) -> list[Track]:
        """A track for each box."""
        free = [track for track in self.tracks if 0 <= stamp_ns - track.seen_ns <= _MISSING_NS]
        likeness = np.array(
            [[_likeness(track, *one) for track in free] for one in zip(boxes, places_m, strict=True)]
        )
        matched: dict[int, Track] = {}
        while likeness.size and likeness.max() > 0.5:
            row, column = divmod(int(likeness.argmax()), len(free))
            matched[row], likeness[row], likeness[:, column] = free[column], 0, 0
        tracks = []
        for row, (box, place_m) in enumerate(zip(boxes, places_m, strict=True)):
            if (track := matched.get(row)) is None:
                track = Track(self._count, box, stamp_ns)
                self._count += 1
            track.box, track.seen_ns, track.place_m = box, stamp_ns, place_m
            tracks.append(track)
        self.tracks = tracks + [track for track in free if track not in tracks]
        return tracks


def _logit_of(name: str, identification: Identification) -> float:
    """An object that was not on the shortlist did no better than the last one that was."""
    names = [candidate.object for candidate in identification.candidates]
    return identification.logits[names.index(name)] if name in names else min(*identification.logits, -2.0)


def _thumbnail(rgb: NDArray, box: Box) -> NDArray:
    view = crop(rgb, box)
    return cv2.resize(view, (3, 3), interpolation=cv2.INTER_AREA).astype(float) if view.size else np.zeros(1)


def _likeness(track: Track, box: Box, place_m: Array | None) -> float:
    """From 0 to 1. With odometry an object is followed by its place, which survives a quick turn."""
    if place_m is None or track.place_m is None:
        return overlap(track.box, box)
    smaller, larger = sorted((area(box), area(track.box)))
    return smaller / larger * math.exp(-((math.dist(place_m, track.place_m) / 0.1) ** 2))
