"""The frames of a recording's further cameras, in the order of their stamps."""

import heapq
from collections.abc import Iterator

from epivot.frame import Frame, Sensors
from epivot.recordings.recording import Recording


class FurtherFrames:
    def __init__(self, recording: Recording, sensors: Sensors = Sensors.RGBD, stride: int = 1) -> None:
        others = [other for other in recording.other_cameras.values() if other.frame_count(sensors)]
        self._frames = heapq.merge(
            *(other.frames(sensors, stride) for other in others), key=lambda frame: frame.stamp_ns
        )
        self._next: Frame | None = None
        self._has_started = False

    def before(self, stamp_ns: int) -> Iterator[Frame]:
        """Those since the first camera's previous frame. None precedes its first, which is the origin."""
        has_started, self._has_started = self._has_started, True
        if not has_started:
            self._next = next(self._frames, None)
        while self._next and self._next.stamp_ns < stamp_ns:
            if has_started:
                yield self._next
            self._next = next(self._frames, None)
