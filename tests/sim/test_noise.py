import numpy as np
import pytest

from epivot.sim.noise import noisy_colour, noisy_depth


def wall(distance_m):
    return np.full((192, 341), distance_m, np.float32)


def test_colour_noise_is_a_tenth_of_full_scale_and_saturates(rng):
    grey, white = (noisy_colour(np.full((100, 100, 3), level, np.uint8), rng) for level in (128, 255))
    assert (grey.mean(), grey.std()) == pytest.approx((128, 25.5), abs=0.4)
    assert white.min() > 130


def test_depth_comes_in_eighths_of_disparity_inside_a_blind_border(rng):
    depth_m = noisy_depth(wall(2), rng)
    assert not (depth_m[:4].any() or depth_m[-4:].any() or depth_m[:, :3].any() or depth_m[:, -15:].any())
    eighths = 8 * 35.13 / depth_m[7:-7, 7:-20]
    assert eighths == pytest.approx(eighths.round(), abs=1e-3)
    assert np.median(depth_m) == pytest.approx(2, abs=0.02)


def test_the_scale_multiplies_the_disparity_noise(rng):
    exact_table = np.ones((80, 80, 5), np.float32)
    assert (35.13 / noisy_depth(wall(3), rng, 20, exact_table)).std() == pytest.approx(20 / 36, rel=0.02)


@pytest.mark.parametrize("scale", [0, 1])
@pytest.mark.parametrize("distance_m", [0, 0.05, 10, 40])
def test_depth_out_of_range_is_no_reading(rng, distance_m, scale):
    assert not noisy_depth(wall(distance_m), rng, scale).any()
