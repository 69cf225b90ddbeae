import numpy as np
import pytest

from epivot.geometry import exp, invert, transform
from epivot.odometry import tuning
from epivot.odometry.estimator.smoother import Smoother
from epivot.odometry.estimator.state import BodyState, Variable
from epivot.odometry.factors.ground_plane import floor_weights
from epivot.odometry.factors.landmark import LANDMARK
from epivot.odometry.factors.reprojection import Reprojection


def test_the_first_keyframes_depth_sets_the_scale_long_after_it_has_left_the_window():
    rng, step, smoother, state = (
        np.random.default_rng(0),
        exp([0.1, 0, 0.05, 0, 0.02, 0]),
        Smoother(),
        BodyState(np.eye(4)),
    )
    smoother.add([state], np.zeros((6, 6)))
    readout_s = Variable(np.zeros(1))
    smoother.add([readout_s], np.zeros((1, 1)))
    factor, pose, points = Reprojection(smoother, state, readout_s), np.eye(4), np.zeros((0, 3))
    for number in range(3 * tuning.BUNDLE_KEYFRAMES):
        new, depths = np.zeros(50, LANDMARK), rng.uniform(2, 5, 50)
        new["ray"] = rng.uniform(-0.5, 0.5, (50, 2))
        new["guess"], new["guess_weight"] = (0.3, 0.6**-2) if number else (1 / depths, 0.01**-2)
        factor.add_landmarks(new, 0.0, 0.0, 3.0 if number else 0.01)
        points = np.vstack(
            [points, transform(pose, np.column_stack([new["ray"], np.ones(50)]) * depths[:, None])]
        )
        pose = pose @ step
        seen = transform(invert(pose), points[-len(factor.landmarks) :])
        observations = factor.landmarks["observations"][:, len(factor.states)]
        observations[:, :2], observations[:, 2:] = seen[:, :2] / seen[:, 2:], (2000, 0, 0, 2000)
        previous, state = state, BodyState(pose @ exp(rng.normal(0, 0.002, 6)))
        smoother.add([state], np.eye(6), [previous], np.eye(6))
        factor.add_keyframe(state, np.zeros((len(factor.states) + 1, 6)), None, metric=False)
        for old in [each for each in smoother.states if each not in factor.states]:
            smoother.marginalise(old)
    assert len(smoother.states) < tuning.BUNDLE_KEYFRAMES
    assert state.value == pytest.approx(pose, abs=0.03)


def test_landmarks_on_the_floor_are_held_there_and_those_above_it_are_not():
    rng, landmarks = np.random.default_rng(0), np.zeros(80, LANDMARK)
    landmarks["floor"] = rng.uniform(0.2, 0.5, 80)
    above = np.concatenate([rng.normal(0, 0.01, 30), rng.uniform(0.2, 1.5, 50)])
    landmarks["triangulated"] = np.column_stack(
        [np.log(landmarks["floor"]) + above + 0.15, np.full(80, 0.02**2)]
    )
    weights = floor_weights(landmarks, 0.0, 0.2)
    assert weights[:30].sum() > 1 / 0.05**2 and weights[30:].sum() < 1
