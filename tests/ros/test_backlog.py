import math

import numpy as np
import pytest

from epivot_ros.backlog import Backlog


def serve(costs, catches_up=True):
    """The frames that are handled and their delays, when handling takes `costs` camera periods in turn."""
    backlog, now, arrived, handled, delays = Backlog(catches_up), 0.0, 0, [], []
    for cost in costs:
        now = now if backlog.waiting else max(now, arrived)
        backlog.waiting += range(arrived, arrived := math.floor(now) + 1)
        handled.append(backlog.take())
        now += cost
        delays.append(now - handled[-1])
    assert backlog.skipped == handled[-1] + 1 - len(handled)
    return np.array(handled), np.array(delays)


@pytest.mark.parametrize("stall", [2, 5, 25])
def test_stalls_lose_nothing(stall):
    handled, delays = serve(([0.3] * 5 + [stall] + [0.5] * 70) * 3)
    assert list(handled) == list(range(len(handled)))
    assert delays[-1] == 0.5


@pytest.mark.parametrize("cost", [1, 1.02, 1.1, 1.5, 2, 4, 10])
def test_lasting_overload_has_a_bounded_delay_even_after_a_stall(cost):
    _, delays = serve([25] + [cost] * 500)
    assert delays[50:].max() <= cost + 5


def test_a_stall_after_an_overload_has_ended_loses_nothing():
    handled, _ = serve([4] * 20 + [0.3] * 200 + [9] + [0.3] * 20)
    assert set(np.diff(handled[25:])) == {1}


def test_heavy_overload_takes_even_steps():
    handled, _ = serve([4] * 50)
    assert set(np.diff(handled[10:])) == {4}


def test_a_node_that_does_not_catch_up_always_takes_the_newest():
    handled, _ = serve([2.5, 0.1, 7, 0.1], catches_up=False)
    assert list(handled) == [0, 2, 3, 10]
