"""What folders and bags have in common: stamped images become frames, and nothing is lost unsaid."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from epivot.errors import InputError
from epivot.frame import Frame, Sensors
from epivot.recordings.pairing import Pair, Pairer, Stream
from epivot.trajectory import Trajectory

log = logging.getLogger(__name__)

_STREAMS = {Sensors.RGBD: tuple(Stream), Sensors.RGB: (Stream.COLOUR,), Sensors.DEPTH: (Stream.DEPTH,)}
_MAX_WARNINGS = 5


class Shot(NamedTuple):
    """One image, decoded only if it is needed."""

    stream: Stream
    stamp_ns: int
    load: Callable[[], Frame]


class Recording(ABC):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.image_counts: dict[Stream, int] = {}  # of the streams that it has
        self.facts: dict[str, str] = {}  # what was found or assumed on opening it, for people to read
        self.skipped: Counter[str] = Counter()  # why the latest pass left images out

    @property
    def ground_truth(self) -> Trajectory | None:
        """Poses of the colour camera's optical frame."""
        return None

    def frames(self, sensors: Sensors = Sensors.RGBD, stride: int = 1) -> Iterator[Frame]:
        """Every frame, or one in `stride`. Stamps ascend, except where a bag's clock jumped back."""
        streams = self._start_pass(sensors)
        readable = False
        for pair in _every(stride, self._pairs(streams)):
            colour, depth = self._load(pair.colour), self._load(pair.depth)
            if frame := join(colour, depth):
                readable = True
                yield frame
        self._end_pass(readable)

    def images(self) -> Iterator[Frame]:
        """Each colour or depth image as a frame of its own, in the order of recording."""
        readable = False
        for frame in filter(None, map(self._load, self._shots(self._start_pass(Sensors.RGBD)))):
            readable = True
            yield frame
        self._end_pass(readable)

    @abstractmethod
    def _shots(self, streams: Collection[Stream]) -> Iterator[Shot]: ...

    def _pairs(self, streams: Collection[Stream]) -> Iterator[Pair[Shot]]:
        pairer: Pairer[Shot] = Pairer()
        for shot in self._shots(streams):
            yield from pairer.add(shot.stream, shot.stamp_ns, shot)
        yield from pairer.flush()
        for (stream, reason), count in pairer.dropped.items():
            self.skipped[f"{stream.value} with a {reason} stamp"] += count

    def _load(self, shot: Shot | None) -> Frame | None:
        if shot is None:
            return None
        try:
            return shot.load()
        except InputError as error:
            self._unreadable(f"unreadable {shot.stream.value}", error)
            return None

    def _unreadable(self, what: str, error: Exception) -> None:
        self._errors.append(str(error)) if len(self._errors) < _MAX_WARNINGS else None
        self.skipped[what] += 1

    def _start_pass(self, sensors: Sensors) -> list[Stream]:
        self.skipped.clear()
        self._errors: list[str] = []
        streams = [stream for stream in _STREAMS[sensors] if stream in self.image_counts]
        if not streams:
            raise InputError(f"{self.path} has no {_STREAMS[sensors][0].value} images")
        return streams

    def _end_pass(self, readable: bool) -> None:
        if not readable:
            raise InputError(": ".join([f"no image of {self.path} could be read", *self._errors[:1]]))
        for error in dict.fromkeys(self._errors):
            log.warning("%s", error)
        if self.skipped:
            log.warning("Skipped: %s", ", ".join(f"{n} × {what}" for what, n in self.skipped.items()))


def join(colour: Frame | None, depth: Frame | None) -> Frame | None:
    """One frame from the frames of its two images."""
    if colour is None or depth is None:
        return colour or depth
    return replace(colour, depth_m=depth.depth_m, depth_delay_s=(depth.stamp_ns - colour.stamp_ns) / 1e9)


def _every(stride: int, pairs: Iterable[Pair[Shot]]) -> Iterator[Pair[Shot]]:
    """One of each `stride` frames: the first that has both images, so that no stride loses a slow stream."""
    pairs = iter(pairs)
    for chosen in pairs:
        for pair in islice(pairs, stride - 1):
            if pair.colour and pair.depth and not (chosen.colour and chosen.depth):
                chosen = pair
        yield chosen
