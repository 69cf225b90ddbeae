import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

from epivot import geometry

twists = st.lists(st.floats(-1.8, 1.8), min_size=6, max_size=6).map(np.array)


@given(twists)
def test_exp_is_the_matrix_exponential_and_log_undoes_it(twist):
    generator = np.zeros((4, 4))
    generator[:3, :3], generator[:3, 3] = geometry.skew(twist[3:]), twist[:3]
    np.testing.assert_allclose(geometry.exp(twist), expm(generator), atol=1e-8)
    np.testing.assert_allclose(geometry.log(geometry.exp(twist)), twist, atol=1e-8)


@given(twists, twists)
def test_adjoint_moves_a_twist_between_frames(placement, twist):
    a_T_b = geometry.exp(placement)
    moved = geometry.exp(geometry.adjoint(a_T_b) @ twist)
    np.testing.assert_allclose(moved, a_T_b @ geometry.exp(twist) @ geometry.invert(a_T_b), atol=1e-7)


@given(twists)
def test_quaternions_agree_with_scipy(twist):
    pose = geometry.exp(twist)
    xyzw = geometry.quaternion(pose)
    np.testing.assert_allclose(Rotation.from_quat(xyzw).as_matrix(), pose[:3, :3], atol=1e-9)
    np.testing.assert_allclose(geometry.from_quaternion(pose[:3, 3], 3 * xyzw), pose, atol=1e-9)


@pytest.mark.parametrize("angle", [0, 1e-12, 1e-8, 1e-5, 1e-3, 3.1415])
def test_no_angle_loses_digits(angle):
    twist = np.array([1, -2, 3, *angle * np.array([0.6, 0, -0.8])])
    half = geometry.exp(twist / 2)
    np.testing.assert_allclose(half @ half, geometry.exp(twist), rtol=0, atol=1e-14)
    np.testing.assert_allclose(geometry.between(half, half @ half @ half), twist, rtol=0, atol=1e-13)


def test_half_turns_keep_their_angle():
    for axis in np.eye(3):
        assert geometry.angle_rad(geometry.exp([0, 0, 0, *np.pi * axis])) == pytest.approx(np.pi)


def test_a_mounted_camera_follows_rep_103():
    ahead_right_down = geometry.transform(geometry.camera_mount(1.0), [[0, 0, 2], [1, 0, 0], [0, 1, 0]])
    np.testing.assert_allclose(ahead_right_down, [[2, 0, 1], [0, -1, 1], [0, 0, 0]], atol=1e-12)
    on_floor = geometry.transform(geometry.camera_mount(1.0, np.pi / 4), [0, 0, np.sqrt(2)])
    np.testing.assert_allclose(on_floor, [1, 0, 0], atol=1e-12)


def test_interpolation_follows_the_arc():
    halfway = geometry.interpolate(np.eye(4), geometry.planar_pose(0, 2, np.pi - 1e-9), 0.5)
    np.testing.assert_allclose(halfway, geometry.planar_pose(1, 1, np.pi / 2), atol=1e-6)
