"""Finds the enrolled objects in a photograph: the search proposes boxes, and each is identified."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from epivot.retrieval.boxes import Box, area, clipped, shared_area
from epivot.retrieval.identifier import Identification, Identifier

_MOST_FAILURES = 3  # proposals come best first, so after this many in a row the rest are not worth their time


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
    proposals = identifier.propose(rgb)
    found = identify_proposals(
        [(clipped(one.box, rgb), one.object) for one in proposals],
        lambda number: identifier.identify_crop(
            proposals[number].cut_from(rgb), prior_logit=proposals[number].prior_logit
        ),
        known={},
    )
    return named_once([*found.values()])


def identify_proposals(
    proposals: Sequence[tuple[Box, str | None]],
    identify: Callable[[int], Identification],
    known: Mapping[int, Identification],
    budget: float = math.inf,
) -> dict[int, Found]:
    """The answers by their numbers, for boxes that come best first, each with its template's object if any.

    `identify` is called at most `budget` times, and not where the answer is `known` or the place is taken.
    """
    found: dict[int, Found] = {}
    failures = {True: 0, False: 0}  # of the templates' proposals, and of the others
    for number, (box, proposed) in enumerate(proposals):
        searched = proposed is not None
        if is_explained(box, proposed, found.values()):
            continue
        if number in known:
            found[number] = Found(box, known[number])
        elif budget > 0 and failures[searched] < _MOST_FAILURES:
            found[number] = Found(box, answer := identify(number))
            budget, failures[searched] = budget - 1, 0 if answer.object else failures[searched] + 1
    return found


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
