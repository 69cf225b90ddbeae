"""Finds the enrolled objects in a photograph: the search proposes boxes, and each is identified."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from epivot.retrieval.boxes import Box, area, clipped, shared_area
from epivot.retrieval.identifier import Identification, Identifier

MOST_FAILURES = 3  # proposals come best first, so after this many in a row the rest are not worth their time


class Found(NamedTuple):
    box: Box
    identification: Identification


class Sighting(Protocol):
    @property
    def box(self) -> Box: ...

    @property
    def identification(self) -> Identification: ...


_Some = TypeVar("_Some", bound=Sighting)


def find(identifier: Identifier, rgb: NDArray[np.uint8]) -> list[Found]:
    """Those that get a name, the surest first."""
    found: list[Found] = []
    failures = 0
    for proposal in identifier.propose(rgb):
        if failures < MOST_FAILURES and not is_explained(proposal.box, proposal.object, found):
            answer = identifier.identify_crop(proposal.cut_from(rgb))
            found.append(Found(clipped(proposal.box, rgb), answer))
            failures = 0 if answer.object else failures + 1
    return named_once(found)


def is_explained(box: Box, proposed: str | None, sightings: Iterable[Sighting]) -> bool:
    """Whether a box, where the object `proposed` may be, lies on something that has its name already."""
    # What was named may be only a part of a larger box's object.
    named = (
        one for one in sightings if one.identification.object is not None and area(box) < 1.8 * area(one.box)
    )
    return any(_are_one(box, proposed, one.box, one.identification.object) for one in named)


def named_once(sightings: Sequence[_Some]) -> list[_Some]:
    """Of a thing and its parts only one box counts: the first proposed, or a much larger one as sure."""
    named: list[_Some] = []
    for one in sightings:
        if (name := one.identification.object) is not None and not is_explained(one.box, name, named):
            named.append(one)
    kept: list[_Some] = []
    for one in sorted(named, key=lambda one: -one.identification.logits[0] - math.log(area(one.box) + 1) / 2):
        name = one.identification.object
        if not any(_are_one(one.box, name, other.box, other.identification.object) for other in kept):
            kept.append(one)
    return sorted(kept, key=lambda one: -one.identification.score)


def _are_one(a: Box, name_a: str | None, b: Box, name_b: str | None) -> bool:
    """A small object may lie on a large one, so boxes of two names must nearly coincide."""
    if name_a is None or name_a == name_b:
        return shared_area(a, b) >= 0.15 * min(area(a), area(b))
    return shared_area(a, b) >= 0.6 * max(area(a), area(b))
