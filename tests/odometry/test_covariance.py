"""The state and the covariance say how wrong the pose may be."""

from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest

from epivot.camera import Camera
from epivot.frame import Action, Frame, Sensors
from epivot.geometry import adjoint, angle_rad, distance_m, exp, invert, log
from epivot.odometry import Odometry, Rig, State
from epivot.sim.noise import noisy_colour, noisy_depth


def test_the_covariance_of_a_step_is_real(drive, follow):
    surprises = []
    for estimate, (before, after) in zip(
        follow(drive.only(Sensors.DEPTH), rig=Rig(shutter_s=0.005))[1:], pairwise(drive.truth), strict=True
    ):
        error = log(invert(before) @ after) * 15 - estimate.twist
        surprises.append(error @ np.linalg.solve(estimate.twist_covariance, error))
    assert np.mean(np.array(surprises) < 12.6) > 0.9
    assert np.median(surprises) > 0.2  # and not merely huge


@pytest.fixture(scope="module")
def commanded(simulator, record, drive):
    simulator.reset(drive.world_T_base(120), seed=3)
    actions = [Action.FORWARD, Action.FORWARD, Action.LEFT, Action.FORWARD, Action.LEFT] * 12
    return record(lambda action=action: simulator.step(action) for action in actions)


@pytest.mark.slow
@pytest.mark.parametrize("sensors", [Sensors.RGBD, Sensors.DEPTH])
def test_the_covariance_of_a_commanded_step_is_neither_too_narrow_nor_too_wide(commanded, follow, sensors):
    free_axes, surprises = adjoint(commanded.base_T_camera)[[0, 1, 5]], []
    for estimate, (before, after) in zip(
        follow(commanded.only(sensors))[1:], pairwise(commanded.truth), strict=True
    ):
        error = free_axes @ log(exp(-estimate.twist) @ invert(before) @ after)
        surprises.append(error @ np.linalg.solve(free_axes @ estimate.twist_covariance @ free_axes.T, error))
    assert np.mean(np.array(surprises) < 7.81) > 0.88
    assert np.median(surprises) > 0.7  # a perfect covariance would give 2.4


def covered(frame, number):
    """A dark blur, too near for depth."""
    rng = np.random.default_rng(number)
    blur = cv2.resize(rng.integers(5, 60, (3, 4, 3), np.uint8), (341, 192), interpolation=cv2.INTER_CUBIC)
    return replace(frame, rgb=noisy_colour(blur, rng, 0.1), depth_m=frame.depth_m * 0)


@pytest.mark.parametrize("sensors", list(Sensors))
def test_a_covered_lens_is_reported_and_tracking_resumes_without_a_jump(drive, follow, sensors):
    part = drive.part(90, 170)
    estimates = follow(part.changed(covered, 20, 40).only(sensors, 3))
    assert estimates[20].state is State.COASTING and estimates[39].state is State.LOST
    assert all(each.state is State.TRACKING for each in estimates[43:])
    miss = log(invert(estimates[39].odom_T_camera) @ part.truth[39])
    assert miss @ np.linalg.solve(estimates[39].covariance, miss) < 12.6
    assert max(distance_m(invert(a.odom_T_camera) @ b.odom_T_camera) for a, b in pairwise(estimates)) < 0.08
    # Neither the blackout nor the correction after it takes doubt away.
    for before, after in pairwise(estimates):
        back = adjoint(invert(after.odom_T_camera) @ before.odom_T_camera)
        assert np.linalg.eigvalsh(after.covariance - back @ before.covariance @ back.T)[0] > -1e-9


def test_a_blank_wall_leaves_the_motion_along_it_open():
    camera, rng, odometry = Camera.from_fov(320, 240, 60), np.random.default_rng(0), Odometry()
    for number in range(20):
        rgb = rng.normal(150, 4, (240, 320, 3)).astype(np.uint8)
        depth_m = rng.normal(1.5 - 0.01 * number, 0.004, (240, 320)).astype(np.float32)
        estimate = odometry.track(Frame(number * 33_000_000, camera, rgb, depth_m))
    spread_m = np.sqrt(estimate.covariance.diagonal()[:3])
    assert estimate.state is State.COASTING
    assert estimate.odom_T_camera[2, 3] == pytest.approx(0.19, abs=0.01)
    assert min(spread_m[:2]) > 0.1 and spread_m[2] < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("sensors", [Sensors.RGBD, Sensors.DEPTH])
def test_the_covariance_grows_along_a_blank_corridor(sensors):
    camera, spreads_m, states = Camera.from_fov(320, 240, 70), [], []
    rays = camera.rays(np.indices((240, 320))[::-1].reshape(2, -1).T).reshape(240, 320, 3)
    nearness = np.array([rays[..., 0] / 0.9, rays[..., 0] / -1.1, rays[..., 1] / 0.8, rays[..., 1] / -1.5])
    rgb = np.uint8([150, 170, 90, 220])[nearness.argmax(0)][..., None].repeat(3, 2)
    depth_m = (1 / nearness.max(0)).astype(np.float32)
    for seed in range(5):
        rng, odometry = np.random.default_rng(seed), Odometry()
        for number in range(30):  # every frame looks the same, however fast the camera goes
            frame = Frame(number * 66_000_000, camera, noisy_colour(rgb, rng), noisy_depth(depth_m, rng))
            estimate = odometry.track(frame.only(sensors))
            states.append(estimate.state)
        spreads_m.append(np.sqrt(estimate.covariance.diagonal()[:3]))
    spread_m = np.median(spreads_m, 0)
    assert states.count(State.COASTING) > 0.75 * len(states)
    assert spread_m[2] > 0.2 and max(spread_m[:2]) < spread_m[2] / 5


def test_a_small_pillar_fixes_a_slide_over_a_wide_floor_whose_depth_is_distorted():
    camera, rng, odometry = Camera.from_fov(320, 240, 70), np.random.default_rng(0), Odometry()
    x, y, _ = camera.rays(np.indices((240, 320))[::-1].reshape(2, -1).T).T.reshape(3, 240, 320)
    for number in range(30):
        ahead_m = 3.5 - 0.04 * number
        room_m = 1 / np.maximum.reduce([y / 0.6, x / 1.2, np.full(x.shape, 0.01)])
        pillar = (np.abs(x * ahead_m + 0.8) < 0.15) & (room_m > ahead_m)
        depth_m = np.where(pillar, ahead_m, room_m * (room_m < 5)).astype(np.float32)
        estimate = odometry.track(Frame(number * 66_000_000, camera, None, noisy_depth(depth_m, rng)))
    assert estimate.state is State.TRACKING
    assert estimate.odom_T_camera[2, 3] == pytest.approx(0.04 * 29, abs=0.1)


@pytest.mark.parametrize("sensors", list(Sensors))
@pytest.mark.slow
def test_a_still_camera_does_not_drift_in_a_minute(simulator, drive, sensors):
    view, rng = simulator.render(drive.world_T_base(90) @ drive.base_T_camera), np.random.default_rng(0)
    odometry = Odometry()
    for number in range(300):
        frame = Frame(
            number * 2 * 10**8, simulator.camera, noisy_colour(view.rgb, rng), noisy_depth(view.depth_m, rng)
        )
        estimate = odometry.track(frame.only(sensors))
        assert (
            distance_m(estimate.odom_T_camera) < 0.001
            and np.degrees(angle_rad(estimate.odom_T_camera)) < 0.05
        )
    assert estimate.state is State.TRACKING
