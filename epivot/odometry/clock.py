"""The time between frames, and how far their stamps can be trusted."""

from collections import deque
from typing import NamedTuple

from epivot.odometry import tuning

_USUAL_PERIOD_S = 0.1  # stands in until two stamps give one


class Interval(NamedTuple):
    stamped_s: float  # what the stamps say, if they ascend
    seconds: float  # the best estimate,
    sigma_s: float  # and its uncertainty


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
