import gc
import pickle
import re
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import cv2
import numba
import numpy as np
import pytest

from epivot.camera import Camera
from epivot.errors import InputError
from epivot.frame import Action, Frame, Sensors
from epivot.geometry import between, camera_mount, distance_m, exp, invert, log, planar_pose
from epivot.odometry import Odometry, OdometrySettings, State, tuning
from epivot.odometry.frontend.keyframe import Keyframe
from epivot.sim.noise import noisy_depth, noisy_motion

GEOMETRY = OdometrySettings(method="geometry")


def test_the_first_frame_is_the_origin(drive):
    estimate = Odometry().track(drive.frames[0])
    assert np.array_equal(estimate.odom_T_camera, np.eye(4))
    assert not estimate.covariance.any()
    assert (estimate.state, estimate.sensors) == (State.TRACKING, Sensors.RGBD)
    assert estimate.keyframe and estimate.scale_measured


@pytest.mark.parametrize("sensors", [Sensors.RGBD, Sensors.DEPTH])
def test_follows_a_drive(drive, follow, sensors):
    estimates = follow(drive.only(sensors))
    metres, degrees = drive.errors(estimates)
    assert metres.max() < 0.15 and degrees.max() < 2.5
    assert all(each.sensors is sensors and each.scale_measured for each in estimates)
    assert np.mean([each.state is State.TRACKING for each in estimates]) > 0.95


def test_keeps_going_when_depth_and_then_colour_stop(drive, follow):
    estimates = follow(drive.only(Sensors.RGB, 40, 100).only(Sensors.DEPTH, 100, 160), planar=True)
    metres, degrees = drive.errors(estimates)
    assert metres.max() < 0.25 and degrees.max() < 3
    assert State.LOST not in {each.state for each in estimates}
    assert estimates[45].sensors is Sensors.RGB and estimates[45].scale_measured


def test_colour_alone_says_that_its_scale_is_assumed(drive, follow):
    part = drive.part(90, 150)
    guessed, measured = follow(part.only(Sensors.RGB)), follow(part)
    assert not any(each.scale_measured for each in guessed)
    assert part.errors(guessed)[1].max() < 2
    assert np.trace(guessed[-1].covariance[:3, :3]) > 5 * np.trace(measured[-1].covariance[:3, :3])


def test_the_network_alone_follows_a_drive(drive, follow):
    part = drive.part(90, 130)
    metres, degrees = part.errors(follow(part, method="network"))
    assert metres.max() < 0.2 and degrees.max() < 3


@pytest.fixture(scope="module")
def steps(simulator, record, drive):
    simulator.reset(drive.world_T_base(90), seed=1)
    actions = [
        Action.FORWARD,
        Action.LEFT,
        Action.FORWARD,
        Action.FORWARD,
        Action.RIGHT,
        Action.FORWARD,
        *[Action.LEFT] * 2,
    ]
    return record(lambda action=action: simulator.step(action) for action in actions)


@pytest.mark.parametrize(
    ("sensors", "most_m"), [(Sensors.RGBD, 0.08), (Sensors.DEPTH, 0.15), (Sensors.RGB, 0.25)]
)
def test_follows_pointnav_steps(steps, follow, sensors, most_m):
    metres, degrees = steps.errors(follow(steps.only(sensors)))
    assert metres[-1] < most_m and degrees[-1] < 2


def test_a_dark_camera_counts_as_missing(drive, follow):
    part = drive.part(90, 110)
    estimates = follow(part.changed(lambda frame, _: replace(frame, rgb=frame.rgb // 64), 5))
    assert estimates[-1].sensors is Sensors.DEPTH and estimates[-1].state is State.TRACKING


def test_a_plain_walls_edge_counts_as_colour_under_heavy_noise():
    def sensors_used(step_in_grey):
        grey = 150 + step_in_grey * (np.arange(341) > 170)[:, None]
        rgb = np.random.default_rng(0).normal(grey, 25, (192, 341, 3)).clip(0, 255).astype(np.uint8)
        frame = Frame(0, Camera.from_fov(341, 192, 70), rgb, np.ones((192, 341), np.float32))
        return Odometry(GEOMETRY).track(frame).sensors

    assert (sensors_used(0), sensors_used(35)) == (Sensors.DEPTH, Sensors.RGBD)


def test_a_change_of_exposure_changes_little(drive, follow):
    part = drive.part(90, 130).only(Sensors.RGB, 10)
    flashing = part.changed(
        lambda f, k: replace(f, rgb=cv2.convertScaleAbs(f.rgb, alpha=(1.6, 0.5)[k // 5 % 2])), 10
    )
    assert part.errors(follow(flashing, planar=True))[0].max() < 0.12


@pytest.fixture(scope="module")
def standing(simulator, record, drive):
    simulator.reset(drive.world_T_base(90), seed=2)
    return record([lambda: simulator.drive(0, 0, 1 / 15)] * 60)


def test_wheels_carry_a_blind_robot(drive):
    odometry, mount = Odometry(GEOMETRY, drive.base_T_camera), drive.base_T_camera
    blind = drive.blacked_out()
    estimates = [
        odometry.track(f, wheels=pose @ invert(mount))
        for f, pose in zip(blind.frames, drive.truth, strict=True)
    ]
    assert drive.errors(estimates)[0].max() < 0.1
    assert estimates[-1].state is State.LOST


def test_slipping_wheels_give_way_to_the_images(standing):
    odometry = Odometry(GEOMETRY, standing.base_T_camera)
    estimates = [
        odometry.track(f, wheels=exp([0.02 * k, 0, 0, 0, 0, 0])) for k, f in enumerate(standing.frames)
    ]
    assert standing.errors(estimates)[0].max() < 0.03


def test_a_gyroscope_turns_a_blind_robot(drive):
    odometry, part = Odometry(GEOMETRY), drive.part(0, 60).blacked_out()
    rates = [np.zeros(3), *(log(invert(a) @ b)[3:] * 15 for a, b in pairwise(part.truth))]
    estimates = [odometry.track(frame, gyro=rate) for frame, rate in zip(part.frames, rates, strict=True)]
    assert max(np.linalg.norm(rates, axis=1)) > 0.5 and part.errors(estimates)[1].max() < 1


def test_planar_mode_keeps_the_base_on_the_floor(drive, follow):
    mount = drive.base_T_camera
    moved = mount @ follow(drive.part(90, 120), planar=True)[-1].odom_T_camera @ invert(mount)
    assert moved[2] == pytest.approx([0, 0, 1, 0], abs=1e-9) and distance_m(moved) > 0.2


def test_a_new_resolution_or_a_clock_that_goes_back_does_not_move_the_pose(drive):
    odometry, frame = Odometry(), drive.frames[0]
    small = Frame(frame.stamp_ns + 10**8, frame.camera.resized(170, 96), cv2.resize(frame.rgb, (170, 96)))
    for each in frame, frame, replace(frame, stamp_ns=0), small, replace(small, stamp_ns=2 * 10**9):
        estimate = odometry.track(each)
        assert distance_m(estimate.odom_T_camera) < 0.01 and np.isfinite(estimate.twist_covariance).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, -1.0])
def test_impossible_depth_counts_as_no_reading(drive, follow, value):
    def spoilt(frame, _):
        return replace(frame, depth_m=np.where(frame.depth_m > 0, frame.depth_m, np.float32(value)))

    part = drive.part(90, 95)
    assert np.array_equal(follow(part.changed(spoilt))[-1].odom_T_camera, follow(part)[-1].odom_T_camera)


def test_bad_input_is_named(drive):
    odometry = Odometry(GEOMETRY)
    with pytest.raises(InputError, match="too small"):
        odometry.track(Frame(0, Camera.from_fov(40, 20, 60), np.zeros((20, 40, 3), np.uint8)))
    with pytest.raises(InputError, match="gyroscope"):
        odometry.track(drive.frames[0], gyro=[0, np.nan, 0])
    with pytest.raises(InputError, match="wheel"):
        odometry.track(drive.frames[0], wheels=np.eye(3))


def test_reset_starts_again(drive):
    odometry = Odometry(GEOMETRY)
    for frame in drive.frames[100:110]:
        odometry.track(frame)
    odometry.reset()
    assert np.array_equal(odometry.track(drive.frames[0]).odom_T_camera, np.eye(4))


def test_no_frame_waits_for_the_compiler(drive, steps):
    def compiled():
        modules = [module for name, module in sys.modules.items() if name.startswith("epivot.odometry")]
        kernels = [
            each for module in modules for each in vars(module).values() if numba.extending.is_jitted(each)
        ]
        return {kernel.__name__: len(kernel.signatures) for kernel in kernels}

    odometry = Odometry(base_T_camera=drive.base_T_camera)
    ready = compiled()
    mixed = drive.part(60, 100).only(Sensors.RGB, 5, 30).only(Sensors.DEPTH, 30, 35)
    for frame in mixed.frames + steps.only(Sensors.RGB, 3).frames[:8]:
        odometry.track(frame)
    assert compiled() == ready


def test_memory_is_bounded(drive, monkeypatch):
    def alive():
        gc.collect()
        return sum(isinstance(each, Keyframe) for each in gc.get_objects())

    monkeypatch.setattr(tuning, "LOCAL_MAP_KEYFRAMES", 4)
    odometry, before = Odometry(GEOMETRY), alive()
    added = sum(odometry.track(frame).keyframe for frame in drive.only(Sensors.DEPTH).frames)
    assert added > 12
    assert alive() - before <= 5


def test_keyframes_are_plain_data(drive):
    odometry = Odometry()
    odometry.track(frame := drive.frames[7])
    key = next(
        each for each in gc.get_objects() if isinstance(each, Keyframe) and each.stamp_ns == frame.stamp_ns
    )
    copy = pickle.loads(pickle.dumps(key))
    assert np.array_equal(copy.points, key.points) and np.array_equal(copy.thumbnail.rgb, key.thumbnail.rgb)


def test_at_most_a_hundred_numbers_are_tuned_and_each_is_used_and_has_its_reason():
    source = "".join(path.read_text() for path in Path(tuning.__file__).parent.rglob("*.py"))
    lines = [line for line in Path(tuning.__file__).read_text().splitlines() if re.match("[A-Z_]+ =", line)]
    assert 0 < len(lines) <= 100
    assert all("  # " in line and f"tuning.{line.split()[0]}" in source for line in lines)


def test_a_panning_head_leaves_the_wheels_in_agreement(simulator, drive):
    odometry, world_T_base, poses, estimates = Odometry(GEOMETRY), drive.world_T_base(90), [], []
    for number in range(20):
        odometry.base_T_camera = planar_pose(0, 0, 0.03 * number) @ drive.base_T_camera
        poses.append(world_T_base @ odometry.base_T_camera)
        view = simulator.render(poses[-1])
        estimates.append(odometry.track(Frame(number * 10**8, simulator.camera, *view[:2]), wheels=np.eye(4)))
    assert between(estimates[-1].odom_T_camera, invert(poses[0]) @ poses[-1]) == pytest.approx(0, abs=0.005)
    assert not any(each.rejected for each in estimates)
    assert np.linalg.norm(estimates[-1].twist[3:]) == pytest.approx(0.3, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_sizes_sensors_gaps_and_aids_gives_a_finite_estimate(drive, seed):
    rng = np.random.default_rng(seed)
    size = [(64, 36), (110, 62), (341, 192)][seed % 3]
    odometry, number = Odometry(OdometrySettings(planar=seed > 2), drive.base_T_camera), 0
    for _ in range(12):
        sensors, kind = rng.choice([each.value for each in Sensors]), rng.integers(6)
        for _ in range(rng.integers(1, 8)):
            frame = drive.frames[number := (number + rng.choice([0, 1, 1, 1, 3, 40])) % len(drive.frames)]
            rgb, depth_m = cv2.resize(frame.rgb, size), frame.depth_m.copy()
            if kind == 0:  # readings too scattered for a normal
                depth_m[rng.random(depth_m.shape) > 0.01] = 0
            elif kind == 1:
                rgb[:, size[0] // 6 :] = 255
            action = Action(rng.integers(4)) if kind == 2 else None
            frame = Frame(frame.stamp_ns, frame.camera.resized(*size), rgb, depth_m, action=action)
            aids = (drive.world_T_base(number), rng.normal(size=3)) if kind == 3 else ()
            estimate = odometry.track(frame.only(Sensors(sensors)), *aids)
            assert np.isfinite([*estimate.odom_T_camera.flat, *estimate.covariance.flat]).all()
            assert np.linalg.eigvalsh(estimate.twist_covariance)[0] > 0


def test_a_bent_depth_image_does_not_fix_a_slide_along_a_bare_wall():
    camera, mount, rng = Camera.from_fov(341, 192, 70), camera_mount(0.88), np.random.default_rng(0)
    rays = camera.rays(np.dstack(np.meshgrid(range(341), range(192)))).reshape(192, 341, 3)
    odometry, slides = Odometry(GEOMETRY, mount), []
    for heading_rad in np.linspace(-0.7, 0.7, 20):
        odometry.reset()
        world_T_base = planar_pose(0, 0, heading_rad)
        truth = [world_T_base @ mount, world_T_base @ noisy_motion(Action.FORWARD, rng) @ mount]
        for number, pose in enumerate(truth):
            ahead, _, up = np.moveaxis(rays @ pose[:3, :3].T, 2, 0)
            depth_m = 1 / np.maximum(ahead / (2.5 - pose[0, 3]), -up / 0.88)  # the wall, or the floor
            depth_m = noisy_depth(depth_m.astype(np.float32), rng)
            estimate = odometry.track(Frame(number * 10**9, camera, None, depth_m, action=Action.FORWARD))
        error = between(estimate.odom_T_camera, invert(truth[0]) @ truth[1])
        along = truth[1][1, :3]
        slides.append(abs(along @ error[:3]) / np.sqrt(along @ estimate.covariance[:3, :3] @ along))
    assert max(slides) < 6  # standard deviations; a lock on the bend is over 20
