"""Puts the frames of several cameras in order, and says when to go on without images.

Only stamps decide, so a slow machine or a paused clock is not taken for a camera that has stopped.
"""

from collections import Counter, deque
from statistics import median
from typing import Generic, NamedTuple, TypeVar

Item = TypeVar("Item")

_PATIENCE_PERIODS = 2.5
_LEAST_PATIENCE_NS, _FIRST_PATIENCE_NS = 150_000_000, 500_000_000
_MOST_LAG_NS = 500_000_000
_MOST_LATE_NS = 100_000_000  # a frame further behind the newest step is of no use
_OTHER_CLOCK_NS = 5_000_000_000
_MOST_HELD = 64


class Turn(NamedTuple):
    camera: int
    stamp_ns: int
    is_output: bool  # whether its pose is to be published


class Sequence(Generic[Item]):
    """Poses are published for the first camera's frames, and for the others' only while it is silent.

    The first camera never waits. With `reorders`, the others' frames wait until it has passed their stamps.
    """

    def __init__(self, reorders: bool) -> None:
        self.dropped: Counter[int] = Counter()  # by camera: frames too far behind or ahead of the rest
        self._reorders = reorders
        self._periods_ns: deque[int] = deque(maxlen=9)  # of the first camera
        self._start_lap()

    def _start_lap(self) -> None:
        self._newest_ns: dict[int, int] = {}
        self._alone_since_ns: dict[int, int] = {}  # each camera's first stamp since the first camera's last
        self._held: list[tuple[int, int, Item]] = []
        self._stepped_ns: int | None = None
        self._published_ns = -1
        # By the stamps of the wheels and the IMU: how late frames arrive, and when the last one did.
        self._lags_ns = deque([0], maxlen=8)
        self._heard_ns: int | None = None
        self._overdue_ns: int | None = None

    def add(self, camera: int, stamp_ns: int, item: Item, aids_ns: int | None) -> list[tuple[Turn, Item]]:
        """The frames to track now. `aids_ns` is the newest stamp of the wheels and the IMU."""
        misled = camera == 0 and stamp_ns < (self._stepped_ns or 0) - _OTHER_CLOCK_NS
        if misled or stamp_ns <= self._newest_ns.get(camera, -1):  # or the clock jumped back
            self._start_lap()
        previous_ns, self._newest_ns[camera] = self._newest_ns.get(camera), stamp_ns
        if camera == 0 or abs(stamp_ns - (self._stepped_ns or stamp_ns)) < _OTHER_CLOCK_NS:
            self._lags_ns.append(min(max((aids_ns or stamp_ns) - stamp_ns, 0), _MOST_LAG_NS))
            self._heard_ns, self._overdue_ns = stamp_ns + self._lags_ns[-1], None
        if camera == 0:
            self._periods_ns += [] if previous_ns is None else [stamp_ns - previous_ns]
            self._alone_since_ns.clear()
            return [*self._release(stamp_ns), *self._take(0, stamp_ns, item, leads=True)]
        self._held.append((stamp_ns, camera, item))
        self._held.sort(key=lambda held: held[:2])
        if len(self._held) > _MOST_HELD:
            self.dropped[self._held.pop()[1]] += 1
        alone_ns = stamp_ns - self._alone_since_ns.setdefault(camera, stamp_ns)
        if 0 not in self._newest_ns or alone_ns > self._patience_ns:
            return self._release(stamp_ns, leads=True)
        return self._release(self._newest_ns[0] if self._reorders else stamp_ns)

    def is_overdue(self, aids_ns: int | None) -> bool:
        """Whether the wheels or the IMU have gone on for too long without any frame."""
        return aids_ns is not None and aids_ns - (self._heard_ns or aids_ns) > self._patience_ns

    def blind_stamp(self, aids_ns: int | None) -> int | None:
        """Ask now and then while no image waits. The stamp to coast to, if all images have stopped."""
        overdue = self.is_overdue(aids_ns)
        before_ns, self._overdue_ns = self._overdue_ns, aids_ns if overdue else None
        # A simulator sends a long step's samples at once, just before its image.
        if aids_ns is None or not overdue or before_ns is None or aids_ns <= before_ns:
            return None
        stamp_ns = aids_ns - max(self._lags_ns)  # the images that return will be later
        return stamp_ns if self.coast(stamp_ns) else None

    def coast(self, stamp_ns: int) -> bool:
        """Whether a step without images is due at that stamp."""
        if self._stepped_ns is None or stamp_ns <= self._stepped_ns:
            return False
        self._stepped_ns = self._published_ns = stamp_ns
        return True

    @property
    def _patience_ns(self) -> float:
        if not self._periods_ns:
            return _FIRST_PATIENCE_NS
        return max(_PATIENCE_PERIODS * median(self._periods_ns), _LEAST_PATIENCE_NS)

    def _release(self, until_ns: int, leads: bool = False) -> list[tuple[Turn, Item]]:
        due = [held for held in self._held if held[0] <= until_ns]
        self._held = self._held[len(due) :]
        return [turn for at_ns, camera, item in due for turn in self._take(camera, at_ns, item, leads)]

    def _take(self, camera: int, stamp_ns: int, item: Item, leads: bool) -> list[tuple[Turn, Item]]:
        if self._reorders and self._stepped_ns is not None and stamp_ns < self._stepped_ns - _MOST_LATE_NS:
            self.dropped[camera] += 1
            return []
        self._stepped_ns = max(stamp_ns, self._stepped_ns or 0)
        # In lock-step other nodes wait for the pose of each frame of the first camera.
        is_output = leads and (stamp_ns > self._published_ns or not (camera or self._reorders))
        self._published_ns = stamp_ns if is_output else self._published_ns
        return [(Turn(camera, stamp_ns, is_output), item)]
