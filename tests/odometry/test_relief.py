"""The choice of the first relief on colour alone."""

import numpy as np
import pytest

from epivot.geometry import angle_rad, exp, invert, transform
from epivot.odometry.factors.landmark import LANDMARK
from epivot.odometry.frontend.features.relief import reversal, unreversed
from epivot.odometry.gaussian import UncertainPose, diagonal

NOISE = 0.002  # of a ray


def degrees_off(rays, inverse_depths, guesses, key_T_new, start, rng):
    landmarks = np.zeros(len(rays), LANDMARK)
    points = transform(
        invert(key_T_new), np.column_stack([rays, np.ones(len(rays))]) / inverse_depths[:, None]
    )
    landmarks["ray"], landmarks["variance"] = rays, 0.1
    landmarks["inverse_depth"] = landmarks["guess"] = landmarks["tracked"][:, 0] = guesses
    landmarks["observations"][:, 1, :2] = points[:, :2] / points[:, 2:] + rng.normal(0, NOISE / 3, rays.shape)
    landmarks["observations"][:, 1, 2:] = np.eye(2).ravel() / NOISE
    chosen = unreversed(landmarks, start, UncertainPose(np.eye(4), diagonal(0.1, 0.1)), np.zeros((2, 6)))
    return np.degrees(angle_rad(invert(key_T_new) @ chosen))


@pytest.mark.parametrize("seed", range(5))
def test_a_drive_over_a_floor_is_not_taken_for_an_orbit_of_a_wall(seed):
    rng, pitch = np.random.default_rng(seed), np.radians(20)
    rays = rng.uniform((-0.6, 0.1), (0.6, 0.4), (150, 2))
    floor = (np.sin(pitch) + np.cos(pitch) * rays[:, 1]) / 1.1
    ahead = exp([0, -0.1 * np.sin(pitch), 0.1 * np.cos(pitch), 0, 0, 0])
    assert degrees_off(rays, floor, floor, ahead, ahead, rng) < 0.5


@pytest.mark.parametrize("seed", range(5))
def test_a_relief_that_was_guessed_inside_out_is_reversed(seed):
    rng, aside = np.random.default_rng(seed), exp([0.08, 0, 0, 0, 0, 0])
    rays, inverse_depths = rng.uniform(-0.5, 0.5, (150, 2)), rng.uniform(0.4, 0.8, 150)
    wrong = aside @ exp(reversal(aside, 0.6))
    assert np.degrees(angle_rad(wrong)) > 5
    assert degrees_off(rays, inverse_depths, 1.2 - inverse_depths, aside, wrong, rng) < 1
