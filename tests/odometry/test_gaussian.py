import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from epivot import geometry
from epivot.geometry import exp, log
from epivot.odometry import se3
from epivot.odometry.gaussian import UncertainPose, diagonal, gate, softened
from epivot.odometry.kernels import eliminate, retraction, solved

twists = arrays(float, 6, elements=st.floats(-1, 1))


@given(twists)
def test_a_retraction_is_rigid_and_agrees_with_the_exponential_for_small_twists(twist):
    rotation = retraction(twist)[:3, :3]
    assert rotation @ rotation.T == pytest.approx(np.eye(3))
    assert retraction(1e-3 * twist) == pytest.approx(exp(1e-3 * twist), abs=2e-6)


@given(arrays(float, (6, 6), elements=st.floats(-1, 1)), twists)
def test_both_solvers(root, vector):
    matrix = root @ root.T + 0.1 * np.eye(6)
    assert matrix @ eliminate(matrix, vector) == pytest.approx(vector, abs=1e-9)
    assert matrix @ solved(matrix, vector) == pytest.approx(vector, abs=1e-9)


def test_a_singular_system_is_refused():
    with pytest.raises(np.linalg.LinAlgError):
        solved(np.zeros((6, 6)), np.ones(6))


def test_the_prior_fills_the_directions_that_a_measurement_cannot_see():
    prior = UncertainPose(exp([0.1, 0, 0, 0, 0, 0]), diagonal(0.1, 0.1))
    fused = prior.updated(exp([5, 0.05, 0, 0, 0, 0]), np.diag([0, 1e8, 1e8, 1e8, 1e8, 1e8]))
    assert log(fused.pose) == pytest.approx([0.1, 0.05, 0, 0, 0, 0], abs=1e-4)
    assert np.sqrt(fused.covariance.diagonal()[:2]) == pytest.approx([0.1, 1e-4], rel=1e-3)


def test_an_uncertain_heading_becomes_an_uncertain_position():
    turn = UncertainPose(np.eye(4), np.diag([0, 0, 0, 0, 0.1**2, 0]))
    assert turn.then(UncertainPose(exp([0, 0, 2, 0, 0, 0]), np.zeros((6, 6)))).covariance[
        0, 0
    ] == pytest.approx(0.2**2)


def test_softening_adds_covariances_and_leaves_blind_directions_blind():
    assert softened(np.diag([0, 1, 1, 1, 1, 1.0]), np.eye(6)).diagonal() == pytest.approx([0] + [0.5] * 5)


def test_a_gate_is_exceeded_as_often_as_it_says():
    errors = np.random.default_rng(0).normal(size=(100_000, 6))
    assert np.mean(np.square(errors).sum(1) > gate(0.01)) == pytest.approx(0.01, rel=0.1)


@given(twists, twists)
def test_the_compiled_geometry_is_the_plain_one(first, second):
    a, b = exp(first * 1.8), exp(second)
    assert se3.exp(first * 1.8) == pytest.approx(a, abs=1e-9)
    for name, arguments in {"invert": [a], "log": [a], "adjoint": [a], "between": [b, b @ a]}.items():
        assert getattr(se3, name)(*arguments) == pytest.approx(getattr(geometry, name)(*arguments), abs=1e-8)
    covariance = np.outer(second, second)
    assert se3.transform_covariance(a, covariance) == pytest.approx(
        geometry.transform_covariance(a, covariance), abs=1e-9
    )


def test_the_compiled_logarithm_of_half_a_turn():
    pose = exp([1, 2, 3, *np.pi * np.array([0.6, 0, -0.8])])
    assert se3.exp(se3.log(pose)) == pytest.approx(pose, abs=1e-6)
