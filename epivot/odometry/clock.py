"""The time between frames, and how far their stamps can be trusted."""

import math
from collections import defaultdict, deque
from typing import NamedTuple

from epivot.odometry import tuning

_USUAL_PERIOD_S = 0.1  # stands in until two stamps give one
_SHORTEST_S = 0.005  # of a step


class Interval(NamedTuple):
    stamped_s: float  # what the stamps say, if they ascend
    seconds: float  # the best estimate,
    sigma_s: float  # and its uncertainty
    after_another: bool = False  # whether it leads from one camera's frame to another's

    @property
    def is_instant(self) -> bool:
        """Too short to tell a velocity."""
        return self.after_another and self.seconds <= _SHORTEST_S


class Clocks:
    """Each camera has its own rate and jitter, and a step leads from any one's frame to the next."""

    def __init__(self) -> None:
        self._clocks: defaultdict[str, Clock] = defaultdict(Clock)
        self._stamp_ns = 0
        self._source: str | None = None  # of the last step,
        self._camera: str | None = None  # and of the last frame

    def tick(self, stamp_ns: int, source: str | None) -> tuple[Interval, Interval]:
        """Since that camera's last frame, and since the last step. A step without images has no source."""
        elapsed_s, same = (stamp_ns - self._stamp_ns) * 1e-9, source == self._source
        seconds, own = (
            max(elapsed_s, _SHORTEST_S),
            None if source is None else self._clocks[source].tick(stamp_ns),
        )
        another = source is not None and self._camera not in (None, source)
        self._stamp_ns, self._source, self._camera = (
            stamp_ns,
            source,
            self._camera if source is None else source,
        )
        if own and same:
            return own, own
        # Cameras may fire together, or a frame may come late. Its step is then short and uncertain.
        sigma_s = math.hypot(own.sigma_s if own else 0.0, min(seconds - elapsed_s, _USUAL_PERIOD_S))
        step = Interval(seconds, seconds, sigma_s, another or elapsed_s < _SHORTEST_S)
        return own or step, step


class Clock:
    def __init__(self) -> None:
        self._stamp_ns: int | None = None
        self._recent_s: deque[float] = deque(maxlen=tuning.CLOCK_FRAMES)

    def tick(self, stamp_ns: int) -> Interval:
        """Stamps that are taken on arrival jitter, so an uneven interval is an uncertain one."""
        elapsed_s = -1.0 if self._stamp_ns is None else (stamp_ns - self._stamp_ns) * 1e-9
        self._stamp_ns, recent_s = stamp_ns, self._recent_s
        period_s = sum(recent_s) / len(recent_s) if recent_s else _USUAL_PERIOD_S
        if elapsed_s <= 0:
            return Interval(period_s, period_s, period_s)
        if elapsed_s > max(tuning.VELOCITY_MEMORY_S / 2, 2 * period_s):  # a gap says nothing about jitter
            return Interval(elapsed_s, elapsed_s, 0.0)
        recent_s.append(elapsed_s)
        period_s = sum(recent_s) / len(recent_s)
        variance = sum((each_s - period_s) ** 2 for each_s in recent_s) / len(recent_s)
        # A camera cannot run much faster than usual, so a short interval is a late stamp before it.
        return Interval(elapsed_s, max(elapsed_s, period_s - variance**0.5 / 4), variance**0.5)
