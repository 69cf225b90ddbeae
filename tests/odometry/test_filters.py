import cv2
import numpy as np
import pytest

from epivot.odometry.frontend.filters import inverted, local_contrast, noise, pyramid, smoothed, without_dots


@pytest.mark.parametrize("shape", [(18, 19), (57, 131)])
def test_local_contrast_is_what_opencvs_blurs_give_up_to_the_edges(shape):
    grey = np.random.default_rng(0).uniform(0, 255, shape).astype(np.float32)
    unseen = np.where(grey < 5, np.nan, 0).astype(np.float32)
    detail = cv2.GaussianBlur(grey, (3, 3), 0) - cv2.blur(grey, (9, 9))
    expected = detail / np.sqrt(cv2.blur(detail**2, (9, 9)) + 3**2) + unseen
    np.testing.assert_allclose(local_contrast(grey, 3.0, unseen), expected, atol=1e-4)


def test_noise_is_not_fooled_by_shading_or_an_edge():
    grey = np.random.default_rng(0).normal(0, 4, (240, 320)) + np.arange(320) % 200
    assert noise(grey.astype(np.float32)) == pytest.approx(4, rel=0.1)


def test_bright_dots_are_found_on_a_grainy_surface_and_the_grain_alone_is_left(outing):
    rng = np.random.default_rng(0)
    grainy = 0.6 * outing.frames[0].rgb.mean(2) + rng.normal(0, 7, (180, 320))
    dots = cv2.GaussianBlur(np.float32(rng.random(grainy.shape) < 0.03), (0, 0), 0.7)
    plain, dotted = (each.clip(0, 255).astype(np.uint8) for each in (grainy, grainy + 200 * dots))
    assert without_dots(plain)[1] == 0 < without_dots(dotted)[1]


def test_depth_out_of_range_is_a_hole_and_a_coarser_level_averages_the_rest():
    depth_m = np.array([[0, 2, np.nan, 0.01], [np.inf, 4, -1, 60]], np.float32)
    np.testing.assert_allclose(pyramid(inverted(depth_m, 0.05, 50.0), 2)[1], [[0.375, np.nan]])


def test_smoothing_calms_a_surface_and_keeps_its_edge():
    step = np.repeat([0.3, 1.0], 20) * np.ones((40, 1))
    noisy = (step + np.random.default_rng(0).normal(0, 0.002, step.shape)).astype(np.float32)
    errors = (smoothed(noisy) - step)[1:-1, 1:-1]
    assert errors.std() < 0.001 and np.abs(errors).max() < 0.006
