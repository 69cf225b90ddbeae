import math

import numpy as np
import pytest

from epivot.frame import Action
from epivot.geometry import planar_pose
from epivot.sim.pointnav.metrics import errors_by_action, score, steps_of, summarise, wilson_interval
from epivot.sim.pointnav.rollout import Rollout


def rollout(true, left_m=0.0, stopped=True, believed=None, actions=(), collided=()):
    """The shortest path is 3 m and then 1 m."""
    poses = [np.array([planar_pose(*place) for place in places]) for places in (true, believed or true)]
    shortest = np.array([[0, 0, 0], [3, 0, 0], [3, 1, 0.0]])
    return Rollout(None, shortest, *poses, np.array(actions, int), np.array(collided, bool), stopped, left_m)


@pytest.mark.parametrize(
    ("travelled_m", "left_m", "stopped", "expected"),
    [
        (5, 0.2, True, (1, 0.8, 0.76, 0.2)),
        (3.8, 0.2, True, (1, 1, 0.95, 0.2)),
        (5, 0.2, False, (0, 0, 0.76, 0.2)),
        (8, 0.36, True, (0, 0, 0.455, 0.36)),
        (2, 6, True, (0, 0, 0, 6)),
        (0, 4, True, (0, 0, 0, 4)),
    ],
)
def test_scores_have_their_worked_values(travelled_m, left_m, stopped, expected):
    path = [(0, 0, 0), (0, 0, 1), (travelled_m / 2, 0, 1), (0, 0, 1)]
    assert score(rollout(path, left_m, stopped)) == pytest.approx(expected)


def test_wilson_intervals_have_their_textbook_values():
    assert wilson_interval(0.5, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)
    assert wilson_interval(1, 10) == pytest.approx((0.7225, 1), abs=1e-4)
    assert wilson_interval(0, 10) == pytest.approx((0, 0.2775), abs=1e-4)


def test_a_summary_has_means_and_intervals():
    means = summarise([rollout([(0, 0, 0), (5, 0, 0)], left_m) for left_m in [0, 2] * 50])
    assert [mean.value for mean in means.values()] == pytest.approx([0.5, 0.4, 0.6, 1])
    assert means["success"][1:] == pytest.approx((0.4038, 0.5962), abs=1e-4)
    assert means["distance_to_goal"][1:] == pytest.approx((1 - 0.196, 1 + 0.196), abs=0.025)


def test_each_step_is_charged_with_its_own_error_and_not_with_earlier_drift():
    quarter = math.pi / 2
    run = rollout(
        true=[(0, 0, 0), (0.25, 0, 0), (0.25, 0, 0), (0.5, 0, 0), (0.6, 0, 0), (0.6, 0, 0.5)],
        believed=[
            (0, 0, 0),
            (0.28, 0.04, 0),
            (0.28, 0.04, quarter),
            (0.28, 0.29, quarter),
            (0.28, 0.54, quarter),
            (0.28, 0.54, quarter + 0.5),
        ],
        actions=[Action.FORWARD, Action.LEFT, Action.FORWARD, Action.FORWARD, Action.LEFT],
        collided=[False, False, False, True, False],
    )
    steps = steps_of([run, rollout([(0, 0, 0)])])
    assert steps.size_m == pytest.approx([0.25, 0, 0.25, 0.1, 0])
    errors = errors_by_action(steps)
    assert [error[:3] for error in errors] == [
        ("forward", False, 2),
        ("forward", True, 1),
        ("left", False, 2),
    ]
    assert np.array([error[3:] for error in errors]) == pytest.approx(
        np.array([(0.025, 0), (0.15, 0), (0, 45)])
    )
