"""Which of a bag's colour topics are cameras of their own, and which camera is the first."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from epivot.geometry import Pose, distance_m, invert
from epivot.recordings.pairing import Stream
from epivot.recordings.storage import Storage
from epivot.recordings.topics import ImageTopic, kinship, likeliest

_DEVICE_M, _SAME_WAY = 0.3, np.cos(np.radians(20))  # the lenses of one housing are no further apart

Places: TypeAlias = Callable[[ImageTopic], Pose | None]  # of its optical frame, in any one frame


def first_camera(candidates: Sequence[ImageTopic], place: Places) -> ImageTopic | None:
    """The one named for the front, or else that looks most nearly along x. None unless all are placed."""
    poses = {topic: pose for topic in candidates if (pose := place(topic)) is not None}
    if len(poses) < len(candidates):
        return None
    first = max(poses, key=lambda topic: ("front" in topic.name.lower(), round(poses[topic][0, 2], 1)))
    apart = all(_are_apart(poses[first], pose) for topic, pose in poses.items() if topic is not first)
    return first if apart else None


def further_cameras(
    storage: Storage, first: ImageTopic, candidates: Sequence[ImageTopic], place: Places
) -> Iterator[ImageTopic]:
    """The best topic of each device but the first's."""
    poses = {topic: pose for topic in (first, *candidates) if (pose := place(topic)) is not None}
    taken, left = first, list(poses) if first in poses else []
    while left := [topic for topic in left if _are_apart(poses[taken], poses[topic])]:
        yield (taken := likeliest(storage, left, None)[0])


def own_images(
    storage: Storage, topics: Collection[ImageTopic], colour: ImageTopic
) -> dict[Stream, ImageTopic]:
    """Of one camera among several: depth is its own unless its name is nearer to another's."""
    colours = [topic for topic in topics if topic.stream is Stream.COLOUR]
    own = [
        depth
        for depth in topics
        if depth.stream is Stream.DEPTH
        and all(kinship(depth, colour) >= kinship(depth, other) for other in colours)
    ]
    best = likeliest(storage, own, colour)
    return {Stream.COLOUR: colour} | ({Stream.DEPTH: best[0]} if len(best) == 1 else {})


def _are_apart(first: Pose, second: Pose) -> bool:
    between = invert(first) @ second
    return bool(distance_m(between) > _DEVICE_M or between[2, 2] < _SAME_WAY)
