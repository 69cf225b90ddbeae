"""Joins a colour and a depth stream into frames, in the same way for folders, bags and live topics.

The earliest waiting image takes the other stream's next image if that is near enough, and otherwise goes
alone. Only stamps decide this, so the order in which the two streams arrive does not matter. Arrival times
decide one thing: how long `poll` lets an image wait for a stream that may have stopped.
"""

import enum
from collections import Counter, deque
from dataclasses import dataclass, field
from statistics import median
from typing import Generic, NamedTuple, TypeVar

Image = TypeVar("Image")

# Over half a period, so that free-running streams half a period apart stay paired despite jitter.
_OFFSET_PERIODS = 0.6
_MAX_OFFSET_NS = 50_000_000
_SYNCHRONOUS_NS = 2_000_000
_USUAL_PERIOD_NS = 33_333_333
_PATIENCE_PERIODS = 1.5
_MAX_PATIENCE_S = 1.0
_MAX_WAITING = 32
_CLOCK_JUMP_NS = 1_000_000_000


class Stream(str, enum.Enum):
    COLOUR = "colour"
    DEPTH = "depth"


@dataclass(frozen=True)
class Pair(Generic[Image]):
    """The images of one frame. At least one is there."""

    stamp_ns: int  # the colour image's, when there is one
    colour: Image | None
    depth: Image | None
    depth_delay_s: float = 0.0
    restarted: bool = False  # the clock jumped back just before this frame; otherwise stamps ascend


class _Arrival(NamedTuple):
    lap: int  # how often the clock has jumped back
    stamp_ns: int
    now_s: float
    image: object


@dataclass
class _Queue:
    waiting: deque[_Arrival] = field(default_factory=deque)
    behind: list[_Arrival] = field(default_factory=list)  # either late, or the start of a new lap
    lap: int = 0
    newest_ns: int | None = None
    lap_end_ns: int = 0
    taken: deque[_Arrival] = field(default_factory=lambda: deque(maxlen=16))  # without their images
    lags_s: deque[float] = field(default_factory=lambda: deque(maxlen=3))  # arrival after the other stream
    stopped: bool = False

    def take(self) -> _Arrival:
        self.taken.append(self.waiting[0]._replace(image=None))
        return self.waiting.popleft()

    def period_ns(self, ahead: int = 1) -> int | None:
        """The lower quartile of recent intervals, since lost images only lengthen them."""
        seen = [*self.taken, *list(self.waiting)[:ahead]]
        steps = sorted(b.stamp_ns - a.stamp_ns for a, b in zip(seen, seen[1:]) if a.lap == b.lap)  # noqa: B905, RUF007
        return steps[len(steps) // 4] if steps else None


class Pairer(Generic[Image]):
    """Every image that is added comes out in exactly one `Pair`, or is counted in `dropped`."""

    def __init__(self) -> None:
        self.dropped: Counter[tuple[Stream, str]] = Counter()  # the reason is late, repeated or zero
        self.restarts = 0
        self._queues = {stream: _Queue() for stream in Stream}
        self._released: tuple[int, int] | None = None  # the last frame's lap and stamp

    def add(self, stream: Stream, stamp_ns: int, image: Image, now_s: float = 0.0) -> list[Pair[Image]]:
        """The frames that this image completes. `now_s` is any steady clock; only `poll` needs it."""
        queue, other = self._queues[stream], self._other(stream)
        queue.stopped = False
        self._admit(stream, _Arrival(queue.lap, stamp_ns, now_s, image))
        partner = min(other.taken, key=lambda taken: abs(taken.stamp_ns - stamp_ns), default=None)
        in_time = partner is None or (queue.lap, stamp_ns) > (self._released or (0, 0))
        if partner and not in_time and abs(partner.stamp_ns - stamp_ns) <= _MAX_OFFSET_NS:
            queue.lags_s.append(now_s - partner.now_s)
        return self._release(now_s=-float("inf"))

    def poll(self, now_s: float) -> list[Pair[Image]]:
        """The frames whose missing image is overdue. Call it at `deadline_s`, or from a fast timer."""
        return self._release(now_s)

    def flush(self) -> list[Pair[Image]]:
        """Everything that still waits, at the end of a recording."""
        for stream in Stream:
            self._drop_behind(stream)
        return self._release(now_s=float("inf"))

    @property
    def deadline_s(self) -> float | None:
        """When `poll` will next give a frame, unless an image comes first."""
        stream = self._earliest()
        if stream is None:
            return None
        queue, other = self._queues[stream], self._other(stream)
        period_s = (self._period_ns() or _USUAL_PERIOD_NS) / 1e9
        # A driver that takes longer over one stream is waited for, or that stream would always be late.
        patience_s = max(_PATIENCE_PERIODS * period_s, median(other.lags_s or [0.0]) + period_s)
        return queue.waiting[0].now_s + min(patience_s, _MAX_PATIENCE_S)

    def _admit(self, stream: Stream, arrival: _Arrival) -> None:
        queue, other = self._queues[stream], self._other(stream)
        stamp_ns = arrival.stamp_ns
        if queue.newest_ns is None or stamp_ns > queue.newest_ns:
            self._drop_behind(stream)
            # A stream that was silent while the clock jumped never sees the jump itself.
            if other.lap > queue.lap and other.newest_ns is not None:  # noqa: SIM102
                if abs(stamp_ns - other.newest_ns) < abs(stamp_ns - other.lap_end_ns):
                    queue.lap = other.lap
            queue.waiting.append(arrival._replace(lap=queue.lap))
            queue.newest_ns = stamp_ns
        elif stamp_ns == queue.newest_ns:
            self._drop(stream, arrival, "repeated")
        else:
            if queue.behind and stamp_ns <= queue.behind[-1].stamp_ns:
                self._drop_behind(stream)
            queue.behind.append(arrival)
            # One odd stamp is no jump, and neither are a few images that were overtaken.
            if len(queue.behind) >= (2 if queue.newest_ns - stamp_ns > _CLOCK_JUMP_NS else 5):
                queue.lap = max(queue.lap + 1, other.lap)
                queue.waiting += [
                    early._replace(lap=queue.lap, now_s=arrival.now_s) for early in queue.behind
                ]
                queue.lap_end_ns, queue.newest_ns, queue.behind = queue.newest_ns, stamp_ns, []

    def _release(self, now_s: float) -> list[Pair[Image]]:
        pairs = []
        while stream := self._earliest():
            queue, other = self._queues[stream], self._other(stream)
            if self._released is not None and queue.waiting[0][:2] <= self._released:
                self._drop(stream, queue.take(), "late")
                continue
            overdue = now_s >= (self.deadline_s or 0.0)
            near = self._heads_are_near(stream, decide=overdue)
            if near is None and not (overdue or other.stopped or len(queue.waiting) > _MAX_WAITING):
                break
            if overdue and not other.waiting:
                other.stopped = self._has_missed_images(other, queue.waiting[0])
            pairs.append(self._pair(tuple(Stream) if near else (stream,)))
        return pairs

    def _heads_are_near(self, stream: Stream, decide: bool) -> bool | None:
        """Whether the earliest image and the other stream's next are one frame; None if it is too soon."""
        queue, other = self._queues[stream], self._other(stream)
        if not other.waiting:
            return None
        first, second = queue.waiting[0], other.waiting[0]
        offset_ns = second.stamp_ns - first.stamp_ns
        if first.lap != second.lap or offset_ns > _MAX_OFFSET_NS:
            return False
        if offset_ns <= _SYNCHRONOUS_NS:
            return True
        period_ns = self._period_ns() if queue.taken else queue.period_ns(ahead=2)
        if period_ns is None and not decide and not queue.taken and len(queue.waiting) < 2:
            return None
        return offset_ns <= _OFFSET_PERIODS * (period_ns or _USUAL_PERIOD_NS)

    def _has_missed_images(self, queue: _Queue, since: _Arrival) -> bool:
        """A slow stream is still waited for; one that has stopped delays nothing until it returns."""
        if not queue.taken:
            return len(self._queues[Stream.COLOUR].taken) + len(self._queues[Stream.DEPTH].taken) >= 3
        silence_ns = abs(since.stamp_ns - queue.taken[-1].stamp_ns)
        return silence_ns > 2.5 * (queue.period_ns() or _CLOCK_JUMP_NS)

    def _pair(self, streams: tuple[Stream, ...]) -> Pair[Image]:
        taken = {stream: self._queues[stream].take() for stream in streams}
        lead, last = taken[streams[0]], taken[streams[-1]]
        if len(streams) == 2:
            self._queues[Stream.COLOUR].lags_s.append(lead.now_s - last.now_s)
            self._queues[Stream.DEPTH].lags_s.append(last.now_s - lead.now_s)
        restarted = self._released is not None and lead.lap > self._released[0]
        self.restarts += restarted
        self._released = (lead.lap, lead.stamp_ns)
        colour, depth = (taken[stream].image if stream in taken else None for stream in Stream)
        return Pair(lead.stamp_ns, colour, depth, (last.stamp_ns - lead.stamp_ns) / 1e9, restarted)  # type: ignore[arg-type]

    def _earliest(self) -> Stream | None:
        ready = (stream for stream, queue in self._queues.items() if queue.waiting)
        return min(ready, key=lambda stream: self._queues[stream].waiting[0][:2], default=None)

    def _period_ns(self) -> int | None:
        return min(filter(None, (queue.period_ns() for queue in self._queues.values())), default=None)

    def _other(self, stream: Stream) -> _Queue:
        return self._queues[Stream.DEPTH if stream is Stream.COLOUR else Stream.COLOUR]

    def _drop_behind(self, stream: Stream) -> None:
        while self._queues[stream].behind:
            self._drop(stream, self._queues[stream].behind.pop(), "late")

    def _drop(self, stream: Stream, arrival: _Arrival, reason: str) -> None:
        self.dropped[stream, reason if arrival.stamp_ns else "zero"] += 1
