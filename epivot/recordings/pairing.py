"""Joins a colour and a depth stream into frames, in the same way for folders, bags and live topics.

The earliest waiting image takes the other stream's next image if that is near enough, and otherwise goes
alone. Only stamps decide this, so the order in which the two streams arrive does not matter. Arrival times
decide one thing: how long `poll` lets an image wait for a stream that may have stopped.
"""

import enum
import math
from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass, replace
from statistics import median
from typing import Any, Generic, TypeAlias, TypeVar

from epivot.recordings.stream_queue import StreamQueue

Image = TypeVar("Image")

_SYNCHRONOUS_NS = 2_000_000
_MAX_OFFSET_NS = 50_000_000
_USUAL_PERIOD_NS = 33_333_333
_PATIENCE_PERIODS = 1.5
_MAX_PATIENCE_S = 1.0
_MAX_WAITING = 32


class Stream(str, enum.Enum):
    COLOUR = "colour"
    DEPTH = "depth"


class Side(str, enum.Enum):
    """Of a stereo pair, whose left images are the colour stream."""

    RIGHT = "right"


AnyStream: TypeAlias = Stream | Side


@dataclass(frozen=True)
class Pair(Generic[Image]):
    """The images of one frame. At least one is there."""

    stamp_ns: int  # the colour image's, when there is one
    colour: Image | None
    depth: Image | None
    right: Image | None = None


class Pairer(Generic[Image]):
    """Every image that is added comes out in exactly one `Pair`, or is counted in `dropped`."""

    def __init__(self) -> None:
        self.restarts = 0  # jumps back of the clock; otherwise stamps ascend
        self._colour, self._depth = StreamQueue(), StreamQueue()
        self._released = (-1, 0)  # the last frame's lap and stamp
        self._delays_ns: deque[int] = deque(maxlen=5)

    def add(self, stream: Stream, stamp_ns: int, image: Image, now_s: float = 0.0) -> list[Pair[Image]]:
        """The frames that this image completes. `now_s` is any steady clock; only `poll` needs it."""
        queue = self._colour if stream is Stream.COLOUR else self._depth
        queue.admit(stamp_ns, image, now_s, self._other(queue))
        return self._release(-math.inf)

    def poll(self, now_s: float) -> list[Pair[Image]]:
        """The frames whose missing image is overdue. Call it at `deadline_s`, or from a fast timer."""
        return self._release(now_s)

    def flush(self) -> list[Pair[Image]]:
        """Everything that still waits, at the end of a recording."""
        self._colour.drop_behind()
        self._depth.drop_behind()
        return self._release(math.inf)

    @property
    def deadline_s(self) -> float | None:
        """When `poll` will next give a frame, unless an image comes first."""
        queue = self._earliest()
        return None if queue is None else self._deadline_s(queue)

    @property
    def dropped(self) -> Counter[tuple[Stream, str]]:
        """By stream and reason: the stamp was late, repeated or zero."""
        queues = {Stream.COLOUR: self._colour, Stream.DEPTH: self._depth}
        return Counter({(s, why): n for s, queue in queues.items() for why, n in queue.dropped.items()})

    def _release(self, now_s: float) -> list[Pair[Image]]:
        pairs = []
        while queue := self._earliest():
            other = self._other(queue)
            if queue.waiting[0].order <= self._released:
                self._drop_late(queue)
                continue
            overdue = now_s >= self._deadline_s(queue)
            near = self._is_near(queue, must_decide=overdue) if other.waiting else None
            if near is None and not (overdue or other.stopped or len(queue.waiting) > _MAX_WAITING):
                break
            if overdue and not other.waiting:
                other.stopped = other.is_silent_beside(queue)
            pairs.append(self._pair((self._colour, self._depth) if near else (queue,)))
        return pairs

    def _is_near(self, queue: StreamQueue, must_decide: bool) -> bool | None:
        """Whether this earliest image and the other stream's next are one frame; None if it is too soon."""
        first, second = queue.waiting[0], self._other(queue).waiting[0]
        offset_ns = second.stamp_ns - first.stamp_ns
        if first.lap != second.lap or offset_ns > _MAX_OFFSET_NS:
            return False
        if offset_ns <= _SYNCHRONOUS_NS:
            return True
        period_ns = self._period_ns() if queue.taken else queue.period_ns(ahead=2)
        if not (queue.taken or len(queue.waiting) > 1 or must_decide):
            return None
        period_ns = period_ns or _USUAL_PERIOD_NS
        # Streams that run half a period apart would otherwise change partners at every jitter.
        usual_ns = median(self._delays_ns or [0]) * (1 if queue is self._colour else -1)
        return offset_ns <= period_ns * (0.75 if 0.25 < usual_ns / period_ns <= 0.65 else 0.55)

    def _pair(self, queues: tuple[StreamQueue, ...]) -> Pair[Image]:
        taken = {queue: queue.take() for queue in queues}
        lead, last = taken[queues[0]], taken[queues[-1]]
        if len(queues) == 2:
            self._delays_ns.append(last.stamp_ns - lead.stamp_ns)
            self._colour.lags_s.append(lead.now_s - last.now_s)
            self._depth.lags_s.append(last.now_s - lead.now_s)
        self.restarts += lead.lap > self._released[0] >= 0
        self._released = lead.order
        colour, depth = (taken[q].image if q in taken else None for q in (self._colour, self._depth))
        return Pair(lead.stamp_ns, colour, depth)

    def _drop_late(self, queue: StreamQueue) -> None:
        late = queue.take()
        queue.drop(late, "late")
        for partner in self._other(queue).taken:
            if abs(partner.stamp_ns - late.stamp_ns) <= (self._period_ns() or _USUAL_PERIOD_NS) / 2:
                queue.lags_s.append(late.now_s - partner.now_s)

    def _deadline_s(self, queue: StreamQueue) -> float:
        period_s = (self._period_ns() or _USUAL_PERIOD_NS) / 1e9
        # A driver that takes longer over one stream is waited for, or that stream would always be late.
        patience_s = max(_PATIENCE_PERIODS * period_s, median(self._other(queue).lags_s or [0.0]) + period_s)
        return queue.waiting[0].now_s + min(patience_s, _MAX_PATIENCE_S)

    def _period_ns(self) -> int | None:
        return min(filter(None, (self._colour.period_ns(), self._depth.period_ns())), default=None)

    def _earliest(self) -> StreamQueue | None:
        ready = (queue for queue in (self._colour, self._depth) if queue.waiting)
        return min(ready, key=lambda queue: queue.waiting[0].order, default=None)

    def _other(self, queue: StreamQueue) -> StreamQueue:
        return self._depth if queue is self._colour else self._colour


class StereoPairer(Generic[Image]):
    """A `Pairer` for three streams. It joins the left and right images, and then those with depth."""

    def __init__(self, with_depth: bool) -> None:
        self._sides: Pairer[Image] = Pairer()  # the right images take the place of depth
        self._frames: Pairer[Pair[Image]] | None = Pairer() if with_depth else None

    def add(self, stream: AnyStream, stamp_ns: int, image: Image, now_s: float = 0.0) -> list[Pair[Image]]:
        if stream is Stream.DEPTH:
            alone = Pair(stamp_ns, None, image)
            return _merged(self._frames.add(stream, stamp_ns, alone, now_s)) if self._frames else [alone]
        side = Stream.DEPTH if stream is Side.RIGHT else Stream.COLOUR
        return self._passed_on(self._sides.add(side, stamp_ns, image, now_s), now_s)

    def poll(self, now_s: float) -> list[Pair[Image]]:
        pairs = self._passed_on(self._sides.poll(now_s), now_s)
        return pairs + _merged(self._frames.poll(now_s) if self._frames else [])

    def flush(self) -> list[Pair[Image]]:
        pairs = self._passed_on(self._sides.flush(), 0.0)
        return pairs + _merged(self._frames.flush() if self._frames else [])

    @property
    def restarts(self) -> int:
        return (self._frames or self._sides).restarts

    @property
    def deadline_s(self) -> float | None:
        deadlines = self._sides.deadline_s, self._frames.deadline_s if self._frames else None
        return min((each for each in deadlines if each is not None), default=None)

    @property
    def dropped(self) -> Counter[tuple[AnyStream, str]]:
        dropped: Counter[tuple[AnyStream, str]] = Counter()
        for (stream, why), count in self._sides.dropped.items():
            dropped[Side.RIGHT if stream is Stream.DEPTH else stream, why] += count
        for (stream, why), count in self._frames.dropped.items() if self._frames else ():
            dropped[stream, why] += count
        return dropped

    def _passed_on(self, sides: list[Pair[Image]], now_s: float) -> list[Pair[Image]]:
        pairs = [Pair(each.stamp_ns, each.colour, None, each.depth) for each in sides]
        if (frames := self._frames) is None:
            return pairs
        return _merged(
            [one for pair in pairs for one in frames.add(Stream.COLOUR, pair.stamp_ns, pair, now_s)]
        )


def pairer_for(streams: Collection[AnyStream]) -> Any:
    """A `StereoPairer` if there are right images, and otherwise a `Pairer`."""
    return StereoPairer(Stream.DEPTH in streams) if Side.RIGHT in streams else Pairer()


def _merged(pairs: list[Pair[Pair[Image]]]) -> list[Pair[Image]]:
    return [
        replace(
            pair.colour or Pair(pair.stamp_ns, None, None), depth=pair.depth.depth if pair.depth else None
        )
        for pair in pairs
    ]
