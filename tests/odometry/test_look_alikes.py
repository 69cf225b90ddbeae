"""Wrong motions that fit the images nearly as well as the true one."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from epivot.camera import Camera
from epivot.frame import Frame, Sensors
from epivot.geometry import exp
from epivot.odometry import Reason
from epivot.sim import SensorFaults, SimulatorSettings, on_floor, open_simulator
from epivot.sim.noise import noisy_colour, noisy_depth

CAMERA = Camera.from_fov(320, 240, 70)
# Three times as fine as the image, which is averaged from them.
ACROSS, DOWN = np.meshgrid(
    *((np.arange(3 * size) - 1.5 * size + 0.5) / (3 * CAMERA.fx) for size in (320, 240))
)


@pytest.fixture
def as_drive(simulator, record):
    simulator.reset(seed=0)
    empty = record([])

    def as_drive(frames, poses, base_T_camera=None):
        return empty._replace(frames=frames, truth=poses, base_T_camera=base_T_camera).part(0, None)

    return as_drive


def corridor(as_drive, ahead_m, period_s, paint):
    """A drive between planes that leave the way ahead open. `paint` takes metres along and across them."""
    rng, frames = np.random.default_rng(0), []
    depth_m = 1 / np.maximum.reduce([ACROSS / 0.7, ACROSS / -1.1, DOWN / 0.8, DOWN / -1.5]).clip(0.02)
    readings = np.float32(depth_m * (depth_m < 5))[1::3, 1::3]
    for number, metres in enumerate(ahead_m):
        grey = np.where(depth_m < 5, paint(depth_m + metres, (ACROSS + DOWN) * depth_m), 120)
        grey = cv2.resize(grey.clip(0, 255).astype(np.uint8), (320, 240), interpolation=cv2.INTER_AREA)
        rgb = noisy_colour(np.dstack([grey] * 3), rng, 0.25)
        frames.append(Frame(round(number * period_s * 1e9), CAMERA, rgb, noisy_depth(readings, rng)))
    return as_drive(frames, [exp([0, 0, metres, 0, 0, 0]) for metres in ahead_m])


def blotches(along_m, across_m, size_m=0.08):
    pattern = np.random.default_rng(1).uniform(40, 220, (256, 256)).astype(np.float32)
    places = np.float32([along_m, across_m]) / np.float32(size_m)
    return cv2.remap(pattern, *places, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)


def test_a_cut_along_a_corridor_is_noticed_though_depth_still_fits(as_drive, follow):
    part = corridor(as_drive, 0.03 * np.arange(20) + 1.5 * (np.arange(20) >= 12), 1 / 15, blotches)
    estimates = follow(part)
    assert [each.reason for each in estimates[11:14]] == [Reason.NONE, Reason.NO_MATCH, Reason.NONE]
    assert not part.confident_and_wrong(estimates)


def test_a_mottled_floor_in_heavy_noise_carries_the_pose_along_a_bare_corridor(as_drive, follow, data):
    simulator, frames, poses = (
        open_simulator(SimulatorSettings(scene=str(data / "scenes/hospital.glb"))),
        [],
        [],
    )
    simulator.reset(on_floor([10.2, -33.2, 0], np.pi), seed=1)
    for number in range(100):
        frames.append(simulator.observe().uncut)
        poses.append(simulator.world_T_camera)
        simulator.drive(min(0.1 * number, 0.6), 0, 0.1)
    part = as_drive(frames, poses, simulator.base_T_camera)
    assert part.errors(follow(part))[0].max() < 0.15  # of 5.8 m


def test_glare_in_a_corridor_is_not_a_cut(as_drive, follow):
    def glaring(frame, _):
        return replace(frame, rgb=np.maximum(frame.rgb, np.uint8(255 * (ACROSS[::3, ::3, None] > -0.55))))

    part = corridor(as_drive, 0.03 * np.arange(12), 1 / 15, blotches).changed(glaring, 6)
    assert Reason.NO_MATCH not in [each.reason for each in follow(part)]


def test_slats_do_not_lead_to_the_wrong_repeat(as_drive, follow):
    def paint(along_m, across_m):
        patches = (blotches(along_m, across_m, 0.04) - 130) * (blotches(along_m, across_m, 0.3) > 150)
        return 120 + np.where(ACROSS > 0.35, 60 * np.sin(2 * np.pi * along_m / 0.06), patches)

    part = corridor(as_drive, np.cumsum(0.01 * np.arange(10)), 1 / 5, paint)
    assert part.errors(follow(part))[0].max() < 0.02  # the slats are 6 cm apart


@pytest.mark.slow
@pytest.mark.parametrize(("home", "fault"), [(0, "principal point"), (2, "focal length")])
def test_wrong_intrinsics_are_covered_in_the_first_turn(as_drive, follow, home, fault):
    settings = SimulatorSettings(home=home, camera="challenge", width_px=320, colour=SensorFaults(noise=0.25))
    simulator, frames, poses = open_simulator(settings), [], []
    simulator.reset(seed=1)
    true = simulator.camera
    wrong = {"fx": true.fx * 1.05, "fy": true.fy * 1.05} if fault == "focal length" else {"cx": true.cx + 16}
    for _ in range(20):
        frames.append(replace(simulator.observe().uncut, camera=replace(true, **wrong)))
        poses.append(simulator.world_T_camera)
        simulator.drive(0.1, 1.0, 1 / 15)
    turn = as_drive(frames, poses, simulator.base_T_camera)
    for sensors in Sensors.RGBD, Sensors.DEPTH:
        assert not turn.confident_and_wrong(follow(turn.only(sensors)))


def test_on_colour_alone_an_attachment_in_the_first_frames_lets_a_step_aside_pass_for_a_turn(
    as_drive, follow
):
    settings = SimulatorSettings(home=2, camera="challenge", width_px=320, colour=SensorFaults(noise=0.25))
    simulator = open_simulator(settings)
    simulator.reset(seed=1)
    truth = [exp([0.02 * number, 0, 0, 0, 0, 0]) for number in range(30)]
    views = [simulator.render(simulator.world_T_camera @ pose) for pose in truth]
    frames = [Frame(k * 66_000_000, simulator.camera, view.rgb, view.depth_m) for k, view in enumerate(views)]
    part = as_drive(frames, truth, simulator.base_T_camera)
    body = np.random.default_rng(0).integers(20, 235, (5, 32, 3), np.uint8)

    def attached(frame, _):
        return replace(frame, rgb=np.vstack([frame.rgb[:-45], cv2.resize(body, (320, 45))]))

    clean_deg, attached_deg = (
        np.degrees(follow(each.only(Sensors.RGB))[-1].covariance[4, 4] ** 0.5)
        for each in (part, part.changed(attached))
    )
    assert clean_deg < attached_deg < 15


def straight_drive(as_drive, scene, frames=60):
    """From rest along the building's x axis, on the longest free line of some, at 15 Hz."""
    settings = SimulatorSettings(
        scene=str(scene), camera="challenge", width_px=424, colour=SensorFaults(noise=0.25)
    )
    simulator, rng = open_simulator(settings), np.random.default_rng(0)
    floor, seen, poses = simulator.floor, [], []
    points = [floor.random_point(rng) for _ in range(150)]
    start = max(points, key=lambda point: floor.advance(point, np.add(point, (12, 0, 0)))[0][0] - point[0])
    simulator.reset(on_floor(start, 0), seed=0)
    for number in range(frames):
        seen.append(simulator.observe().uncut)
        poses.append(simulator.world_T_camera)
        simulator.drive(min(0.06 * number, 0.6), 0, 1 / 15)
    return as_drive(seen, poses, simulator.base_T_camera)


@pytest.mark.parametrize("scene", ["hospital", "small_warehouse"])
def test_on_colour_alone_the_far_scene_is_not_taken_for_an_attachment(as_drive, follow, data, scene):
    part = straight_drive(as_drive, data / f"scenes/{scene}.glb", 30).only(Sensors.RGB)
    estimates = follow(part)
    assert max(each.masked for each in estimates) < 0.25 and part.errors(estimates)[1].max() < 1


def test_a_cut_is_noticed_though_the_network_knows_how_far_it_went(as_drive, follow, data):
    whole = straight_drive(as_drive, data / "scenes/small_house.glb", 85)
    frames = [*whole.frames[:30], *whole.frames[78:]]
    frames = [
        replace(frame, stamp_ns=each.stamp_ns) for frame, each in zip(frames, whole.frames, strict=False)
    ]
    part = whole._replace(frames=frames, truth=[*whole.truth[:30], *whole.truth[78:]])
    estimates = follow(part)
    assert estimates[30].reason is Reason.NO_MATCH and not part.confident_and_wrong(estimates)
