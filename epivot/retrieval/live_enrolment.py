"""Enrols an object from a running camera, and follows it for a while to collect more of its sides."""

import math
from dataclasses import dataclass

from epivot.geometry import Array
from epivot.retrieval.boxes import Box, overlap
from epivot.retrieval.identifier import Identification

_MOST_VIEWS = 12
_FOLLOWED_NS, _LOST_NS = 30_000_000_000, 3_000_000_000
_NEW_SIDE = 0.88  # a view whose cosine with every enrolled one is lower shows something new
# Following is evidence too, so this is below the threshold for a name.
_LEAST_SCORE = 0.3


@dataclass(eq=False)
class Enrolment:
    name: str
    views: int  # added so far
    also_enrolled_as: str | None  # another name that the thing had already
    started_ns: int
    seen_ns: int
    box: Box
    place_m: Array | None  # in the frame of the odometry
    finished: bool = False

    def is_over(self, stamp_ns: int) -> bool:
        followed = 0 <= stamp_ns - self.started_ns <= _FOLLOWED_NS and stamp_ns - self.seen_ns <= _LOST_NS
        return not followed or self.views >= _MOST_VIEWS

    def is_near(self, box: Box, place_m: Array | None) -> bool:
        in_place = (
            place_m is not None and self.place_m is not None and math.dist(place_m, self.place_m) < 0.15
        )
        return in_place or overlap(box, self.box) > 0.3

    def recognises(self, seen: Identification) -> bool:
        return bool(seen.candidates) and seen.candidates[0].object == self.name and seen.score >= _LEAST_SCORE

    @staticmethod
    def is_new_side(seen: Identification) -> bool:
        return seen.similarity < _NEW_SIDE
