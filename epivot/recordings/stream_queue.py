"""One stream's images in ascending order, whatever its stamps do."""

from collections import Counter, deque
from itertools import islice, pairwise
from typing import Any, NamedTuple

_CLOCK_JUMP_NS = 1_000_000_000


class Arrival(NamedTuple):
    lap: int  # how often the clock has jumped back
    stamp_ns: int
    now_s: float
    image: Any

    @property
    def order(self) -> tuple[int, int]:
        return self.lap, self.stamp_ns


class StreamQueue:
    def __init__(self) -> None:
        self.waiting: deque[Arrival] = deque()
        self.taken: deque[Arrival] = deque(maxlen=16)  # without their images
        self.lags_s: deque[float] = deque(maxlen=3)  # how long after their partners its images arrived
        self.dropped: Counter[str] = Counter()
        self.stopped = False
        self._behind: list[Arrival] = []  # either late, or the start of a new lap
        self._lap, self._lap_end_ns = 0, 0
        self._newest_ns: int | None = None

    def admit(self, stamp_ns: int, image: Any, now_s: float, other: "StreamQueue") -> None:
        self.stopped = False
        arrival = Arrival(self._lap, stamp_ns, now_s, image)
        if self._newest_ns is None or stamp_ns > self._newest_ns:
            self.drop_behind()
            # A stream that was silent while the clock jumped never sees the jump itself.
            if other._is_in_this_lap(stamp_ns):
                self._lap = max(self._lap, other._lap)
            self.waiting.append(arrival._replace(lap=self._lap))
            self._newest_ns = stamp_ns
        elif stamp_ns == self._newest_ns:
            self.drop(arrival, "repeated")
        else:
            if self._behind and stamp_ns <= self._behind[-1].stamp_ns:
                self.drop_behind()
            self._behind.append(arrival)
            # One odd stamp is no jump, and neither are a few images that were overtaken.
            if len(self._behind) >= (2 if self._newest_ns - stamp_ns > _CLOCK_JUMP_NS else 5):
                self._lap = max(self._lap + 1, other._lap)
                self.waiting += [early._replace(lap=self._lap, now_s=now_s) for early in self._behind]
                self._lap_end_ns, self._newest_ns, self._behind = self._newest_ns, stamp_ns, []

    def take(self) -> Arrival:
        self.taken.append(self.waiting[0]._replace(image=None))
        return self.waiting.popleft()

    def drop(self, arrival: Arrival, reason: str) -> None:
        self.dropped[reason if arrival.stamp_ns else "zero"] += 1

    def drop_behind(self) -> None:
        while self._behind:
            self.drop(self._behind.pop(), "late")

    def period_ns(self, ahead: int = 1) -> int | None:
        """The lower quartile of recent intervals, since lost images only lengthen them."""
        seen = [*self.taken, *islice(self.waiting, ahead)]
        steps = sorted(b.stamp_ns - a.stamp_ns for a, b in pairwise(seen) if a.lap == b.lap)
        return steps[len(steps) // 4] if steps else None

    def is_silent_beside(self, other: "StreamQueue") -> bool:
        """A slow stream is still waited for; one that has stopped delays nothing until it returns."""
        if not self.taken:
            return len(other.taken) >= 3
        silence_ns = abs(other.waiting[0].stamp_ns - self.taken[-1].stamp_ns)
        return silence_ns > 2.5 * (self.period_ns() or _CLOCK_JUMP_NS)

    def _is_in_this_lap(self, stamp_ns: int) -> bool:
        return abs(stamp_ns - (self._newest_ns or 0)) < abs(stamp_ns - self._lap_end_ns)
