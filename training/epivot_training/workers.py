"""Spreads a function over processes."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

import cv2
from threadpoolctl import threadpool_limits
from tqdm import tqdm

Task = TypeVar("Task")
Result = TypeVar("Result")


def spread(
    work: Callable[[Task], Result], tasks: Sequence[Task], workers: int, label: str
) -> Iterator[Result]:
    """The results in order, with a progress bar. One worker, or one task, needs no new process."""
    if min(workers, len(tasks)) <= 1:
        yield from tqdm(map(work, tasks), label, len(tasks), mininterval=2)
        return
    # A forked process cannot use its parent's thread pools.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _one_thread)
    try:
        yield from tqdm(pool.map(work, tasks), label, len(tasks), mininterval=2)
    finally:
        pool.shutdown(cancel_futures=True)


def _one_thread() -> None:
    cv2.setNumThreads(1)
    threadpool_limits(1)
