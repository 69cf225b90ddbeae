from itertools import pairwise

import numpy as np
import pytest

from epivot.geometry import between, exp, invert
from epivot.odometry import Source
from epivot.odometry.estimator.smoother import Smoother
from epivot.odometry.estimator.state import BodyState, Variable
from epivot.odometry.factors.relative_pose import RelativePose
from epivot.odometry.gaussian import UncertainPose, diagonal

STEP, NOISE = exp([0.3, 0, 0.02, 0, 0.01, 0.2]), diagonal(0.01, 0.005)


def chain(count, first=None):
    """States that follow each other by a measured step."""
    smoother, states = Smoother(), [BodyState(np.eye(4) if first is None else first)]
    smoother.add(states, np.zeros((6, 6)))
    for _ in range(count):
        states.append(BodyState(states[-1].value @ STEP))
        smoother.add(states[-1:], 1e3 * np.eye(6), states[-2:-1], np.eye(6))
        smoother.absorb(RelativePose(Source.DEPTH, *states[-2:], STEP, np.linalg.inv(NOISE)))
    smoother.solve()
    return smoother, states


@pytest.mark.parametrize("far_m", [0, 30])
def test_the_uncertainty_between_two_states_is_that_of_the_steps_between_them(far_m):
    smoother, states = chain(6, exp([far_m, far_m, 0, 0.1, 0.2, 0.3]))
    expected = UncertainPose(STEP, NOISE)
    for _ in range(3):
        expected = expected.then(UncertainPose(STEP, NOISE))
    found = smoother.relative(states[2], states[6])
    assert found.pose == pytest.approx(expected.pose, abs=1e-6)
    assert found.covariance == pytest.approx(expected.covariance, abs=2e-6)


def test_marginalising_states_changes_nothing_between_the_rest():
    smoother, states = chain(6)
    before = smoother.relative(states[2], states[6])
    for number in 0, 4, 1:
        smoother.marginalise(states[number])
    assert smoother.relative(states[2], states[6]).covariance == pytest.approx(before.covariance, abs=1e-12)
    assert not smoother.marginal(states[2]).any()


def test_a_loop_spreads_its_error_over_every_step():
    smoother, states = chain(4)
    closed = states[4].value @ exp([0, 0, 0, 0, 0, 0.02])
    smoother.absorb(RelativePose(Source.DEPTH, states[0], states[4], closed, diagonal(0, 1e5)))
    smoother.solve()
    turns = [between(STEP, invert(a.value) @ b.value)[5] for a, b in pairwise(states)]
    assert turns == pytest.approx([0.005] * 4, abs=1e-4)


def test_an_open_factor_can_be_withdrawn():
    smoother, states = chain(2)
    before = states[2].value.copy()
    shifted = before @ exp([0.03, 0, 0, 0, 0, 0])
    smoother.open.append(RelativePose(Source.DEPTH, states[0], states[2], shifted, 1e8 * np.eye(6)))
    smoother.solve()
    assert states[2].value == pytest.approx(shifted, abs=1e-4)
    smoother.open.clear()
    smoother.solve()
    assert states[2].value == pytest.approx(before, abs=1e-4)


def test_a_calibration_is_learnt_from_the_difference_of_two_sensors():
    (smoother, states), bias = chain(1), Variable(np.zeros(1))
    smoother.add([bias], np.ones((1, 1)))
    biased, by_bias = STEP @ exp([0, 0, 0, 0, 0, 0.05]), -np.eye(6)[:, 5:]
    smoother.absorb(RelativePose(Source.GYROSCOPE, *states, biased, diagonal(0, 1e3), (bias, by_bias)))
    smoother.solve()
    assert bias.value == pytest.approx([0.05], abs=1e-4)
