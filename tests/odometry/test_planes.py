import numpy as np
import pytest

from epivot.camera import Camera
from epivot.geometry import adjoint, angle_rad, exp, invert, make_pose
from epivot.odometry.clock import Interval
from epivot.odometry.estimator.smoother import Smoother
from epivot.odometry.estimator.state import BodyState
from epivot.odometry.factors.constant_velocity import ConstantVelocity
from epivot.odometry.factors.planes import Plane, PlaneLandmarks
from epivot.odometry.frontend.direct.distortion import UNCALIBRATED
from epivot.odometry.frontend.planar_regions import planar_regions

CAMERA = Camera.from_fov(160, 120, 65)
LENS = CAMERA.fx, CAMERA.fy, CAMERA.cx, CAMERA.cy
X, Y, _ = CAMERA.rays(np.indices((120, 160))[::-1].reshape(2, -1).T).T.reshape(3, 120, 160)
WALL, FLOOR = np.array([0.1, 0, 0.25]), np.array([0, 1 / 0.8, 0])  # normals over their distances
ROOM = np.maximum(WALL[0] * X + WALL[2], FLOOR[1] * Y).astype(np.float32)


def noisy(inverse_depth):
    return (inverse_depth + np.random.default_rng(0).normal(0, 5e-4, ROOM.shape)).astype(np.float32)


def test_a_wall_and_a_floor_are_large_planes_and_a_near_box_is_not():
    inverse_depth = np.where((X > 0.2) & (np.abs(Y) < 0.2), 1.0, ROOM)
    planes = [region.plane(0.0) for region in planar_regions(noisy(inverse_depth), LENS)]
    assert len(planes) == 3
    normals = sorted((plane.normal for plane in planes if plane), key=lambda normal: normal[1])
    assert np.array(normals) == pytest.approx(np.array([WALL / np.linalg.norm(WALL), [0, 1, 0]]), abs=0.005)


def test_a_round_column_is_no_plane():
    assert not planar_regions(noisy(np.where(np.abs(X) < 0.2, 1 - 8 * X**2, np.nan)), LENS)


def test_one_image_of_a_wall_shows_the_depth_cameras_bend():
    bent = noisy(ROOM + 0.06 * (X**2 - np.mean(X**2)))
    distortion = UNCALIBRATED.flattened(planar_regions(bent, LENS), LENS, bent.shape, np.zeros(96))
    wall = np.s_[:70]

    def bend(inverse_depth):
        return np.polyfit(X[wall].ravel(), inverse_depth[wall].ravel(), 2)[0]

    assert abs(bend(distortion.corrected(bent))) < bend(bent) / 5


def drive_over(ground_rad, pitch_rad=1e-3):
    """The error after 60 steps that each err in pitch, where the ground's slope changes half way."""
    smoother, state, truth = Smoother(), BodyState(np.eye(4)), np.eye(4)
    smoother.add([state], np.zeros((6, 6)))
    landmarks = PlaneLandmarks(smoother)
    for number in range(60):
        landmarks.observe(state, [Plane(np.array([0.0, 1, 0]), np.eye(3) * 0.01**2, np.array([0, 0.8, 3]))])
        step = make_pose(np.eye(3), [0, 0, 0.4]) @ exp([0, 0, 0, ground_rad * (number == 30), 0, 0])
        previous, state = state, BodyState(state.value @ step @ exp([0, 0, 0, pitch_rad, 0, 0]))
        to_world, truth = adjoint(state.value), truth @ step
        smoother.add([state], to_world @ to_world.T * 0.003**2, [previous], np.eye(6))
    return invert(truth) @ state.value


def test_the_floor_bounds_a_drift_in_pitch():
    error = drive_over(0.0)
    assert angle_rad(error) < 0.006 and abs(error[1, 3]) < 0.1  # 0.06 rad and 0.7 m without it


def test_a_ramp_is_not_levelled():
    assert angle_rad(drive_over(np.radians(5), pitch_rad=0)) < 0.002


def test_a_body_that_has_only_driven_and_yawed_is_not_expected_to_slide_or_roll():
    motion, step = ConstantVelocity(Smoother()), Interval(0.1, 0.1, 0.0)
    before = motion.predict(step)[0].noise.diagonal()
    for number in range(100):
        motion.velocity.value[:] = 0.5, 0, 0, 0, 0, np.sin(number / 10)
        motion.learn(0.1)
    shares = motion.predict(step)[0].noise.diagonal() / before
    assert shares[[0, 5]] == pytest.approx(1, abs=0.01) and shares[1:5].max() < 0.1
