import threading
import time
from itertools import count, islice

import pytest

from epivot.readahead import ReadAhead


def spin(item):
    until_s = time.thread_time() + 0.01
    while time.thread_time() < until_s:
        pass
    return item


def test_the_threads_time_is_counted_apart():
    ahead = ReadAhead(2)
    assert list(ahead.map(spin, map(spin, [0, None, [], 3]))) == [0, None, [], 3]
    assert ahead.cpu_s >= 0.08


def test_items_are_worked_on_side_by_side_and_keep_their_order():
    second_done = threading.Event()

    def work(item):
        if item == 0:
            assert second_done.wait(60)
        second_done.set()
        return item

    assert list(ReadAhead(2).map(work, range(9))) == list(range(9))


def test_it_reads_only_a_few_ahead_and_leaves_no_thread():
    threads, items = threading.active_count(), count()
    results = ReadAhead(2).map(str, items)
    assert list(islice(results, 3)) == ["0", "1", "2"]
    results.close()
    assert next(items) < 10 and threading.active_count() == threads


@pytest.mark.parametrize("in_source", [True, False])
def test_an_error_comes_in_its_turn(in_source):
    def invert(number):
        return 1 / number

    numbers = [1, 2, 0, 4]
    results = ReadAhead(2).map(*((float, map(invert, numbers)) if in_source else (invert, numbers)))
    assert list(islice(results, 2)) == [1, 0.5]
    with pytest.raises(ZeroDivisionError):
        next(results)
