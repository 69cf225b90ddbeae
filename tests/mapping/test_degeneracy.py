import numpy as np
import pytest

from epivot.camera import Camera
from epivot.frame import Frame
from epivot.geometry import exp, log
from epivot.mapping.degeneracy import MotionPrior, open_directions
from epivot.mapping.keyframe import Keyframe
from epivot.mapping.verification import Appearance
from epivot.odometry.gaussian import UncertainPose, along, diagonal


def openness(grey):
    """Of a wall that is 2 m ahead, under a camera's noise."""
    noisy = np.clip(grey[..., None] + np.random.default_rng(0).normal(0, 10, (240, 320, 3)), 0, 255)
    frame = Frame(
        0, Camera.from_fov(320, 240, 70), noisy.astype(np.uint8), np.full((240, 320), 2, np.float32)
    )
    return open_directions(Appearance(Keyframe.of(frame)))


def test_a_wall_is_open_along_the_directions_in_which_it_has_no_pattern():
    rows, columns = np.mgrid[:240, :320]
    stripes, checks = 60 * (rows // 12 % 2), 60 * ((rows // 12 + columns // 12) % 2)
    assert openness(100 + 0 * rows).diagonal() == pytest.approx([1, 1, 0], abs=0.05)
    assert openness(100 + stripes).diagonal() == pytest.approx([1, 0, 0], abs=0.05)
    assert openness(100 + checks).diagonal() == pytest.approx([0, 0, 0], abs=0.05)


@pytest.mark.parametrize(("freedoms", "kept_m"), [([0, 0, 1, 0, 1, 0], (0, 0.01)), ([1] * 6, (0.19, 0.21))])
def test_a_slide_is_not_believed_of_a_robot_that_never_slides(freedoms, kept_m):
    prior = MotionPrior()
    for twist in np.random.default_rng(0).normal(0, 0.1, (50, 6)) * freedoms:
        prior.learn(exp(twist))
    slide = UncertainPose(exp([0.2, 0, 0.1, 0, 0.2, 0]), diagonal(0.01, 0.01))
    corrected = prior.corrected(slide, np.diag([1.0, 0, 0]))
    step, covariance = corrected.pose, corrected.covariance
    assert kept_m[0] <= abs(log(step)[0]) < kept_m[1]
    assert log(step)[1:] == pytest.approx([0, 0.1, 0, 0.2, 0])
    assert covariance[0, 0] > 0.03**2


def test_a_step_along_a_corridor_is_not_shortened_for_a_small_error_sideways():
    prior = MotionPrior()
    for twist in np.random.default_rng(0).normal(0, 0.1, (50, 6)) * [0, 0, 1, 0, 1, 0]:
        prior.learn(exp(twist))
    step, open_direction = exp([0.005, 0, 0.3, 0, 0, 0]), np.array([0.03, 0, 1])
    corrected = prior.corrected(UncertainPose(step, diagonal(0.001, 0.001)), along(open_direction))
    assert corrected.pose == pytest.approx(step)
