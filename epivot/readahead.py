"""Works on the next items in threads, while the caller is busy with this one."""

import os
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from threading import get_ident
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores(most: int) -> int:
    """Those that this process may use."""
    return min(len(os.sched_getaffinity(0)), most)


class ReadAhead:
    """For work that releases the GIL, as codecs and engines do."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._cpu_s: dict[int, float] = {}

    @property
    def cpu_s(self) -> float:
        """What its threads have spent."""
        return sum(self._cpu_s.values())

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """In order, and only a few items ahead, so that memory does not grow with their number."""
        source, started = iter(items), deque[Future[list[Result]]]()

        def work_on(read: Future[list[Item]]) -> list[Result]:
            return self._counted(map(work, read.result()))

        with (
            warnings.catch_warnings(),  # threads that each set a filter for a moment could leave it set
            ThreadPoolExecutor(1, "read") as reader,
            ThreadPoolExecutor(self._threads, "work") as workers,
        ):
            while True:
                while len(started) < self._threads + 2:
                    started.append(workers.submit(work_on, reader.submit(self._counted, islice(source, 1))))
                if not (result := started.popleft().result()):
                    return
                yield from result

    def _counted(self, lazy: Iterator[Item]) -> list[Item]:
        """The next item, or none at the end."""
        try:
            return list(lazy)
        finally:
            self._cpu_s[get_ident()] = time.thread_time()
