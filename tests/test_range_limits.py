import numpy as np
import pytest

from epivot.range_limits import RangeLimits


def corridor(end_m=20.0):
    """The floor, from 0.5 m above it, and a wall that faces the camera squarely."""
    rows = np.maximum(np.arange(240) - 119.5, 1e-3)
    return np.tile(np.minimum(0.5 * 200 / rows, end_m).astype(np.float32)[:, None], 320)


@pytest.mark.parametrize("limit_m", [2.0, 3.5, 8.191])
@pytest.mark.parametrize("step_m", [1e-6, 1e-3])
def test_readings_at_the_far_limit_are_left_out_from_the_first_image(limit_m, step_m):
    limits, clipped = RangeLimits(), np.float32(np.round(corridor(limit_m) / step_m) * step_m)
    for _ in range(2):
        assert np.array_equal(limits.cleared(clipped), np.where(corridor() < limit_m, clipped, 0))
    assert not limits.cleared(np.full_like(clipped, clipped.max())).any()
    assert limits.found_m == pytest.approx([limit_m])


def test_a_limit_that_comes_into_view_later_is_left_out_at_once():
    limits = RangeLimits()
    limits.cleared(np.tile(np.linspace(1, 2, 320, dtype=np.float32), (240, 1)))
    assert limits.cleared(corridor(3.5)).max() < 3.5


def test_readings_at_the_near_limit_are_left_out():
    true_m = np.tile(np.linspace(0.1, 2, 320, dtype=np.float32), (240, 1))
    assert np.array_equal(RangeLimits().cleared(np.maximum(true_m, np.float32(0.3))) > 0, true_m > 0.3)


@pytest.mark.parametrize("step_m", [-0.01, 0.01])
def test_a_real_wall_is_kept_once_its_distance_changes(step_m):
    limits = RangeLimits()
    limits.cleared(corridor(4))
    for index in range(1, 5):
        assert limits.cleared(corridor(4 + index * step_m)).all()


def test_one_flat_wall_and_the_last_step_of_a_coarse_sensor_are_kept():
    stepped = np.tile(np.float32(np.arange(320) // 32 * 0.05 + 4), (240, 1))
    for depth_m in (np.full((240, 320), 4, np.float32), stepped):
        assert np.array_equal(RangeLimits().cleared(depth_m), depth_m)
