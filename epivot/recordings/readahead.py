"""Decodes the next frames in a thread while the caller works on this one."""

import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from epivot.frame import Frame

_FRAMES_AHEAD = 4


class ReadAhead:
    def __init__(self, frames: Iterator[Frame]) -> None:
        self._frames = frames
        self.cpu_s = 0.0  # spent reading and decoding

    def __iter__(self) -> Iterator[Frame]:
        with ThreadPoolExecutor(1, "decode") as reader:
            ahead = deque(reader.submit(self._next) for _ in range(_FRAMES_AHEAD))
            while frame := ahead.popleft().result():
                ahead.append(reader.submit(self._next))
                yield frame

    def _next(self) -> Frame | None:
        started_s = time.thread_time()
        frame = next(self._frames, None)
        self.cpu_s += time.thread_time() - started_s
        return frame
