import numpy as np
import pytest

from epivot.camera import Camera
from epivot.frame import Frame
from epivot.mapping.degeneracy import open_directions
from epivot.mapping.keyframe import Keyframe
from epivot.mapping.verification import Appearance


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
