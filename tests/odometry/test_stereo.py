"""Stereo depth and odometry, on generated flights through a home and on EuRoC."""

import importlib
import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from epivot.camera import Camera
from epivot.cli import main
from epivot.errors import InputError
from epivot.frame import Frame, Sensors
from epivot.geometry import angle_rad, distance_m, exp, invert, make_pose
from epivot.mapping import Map, Mapper, locate_frame
from epivot.odometry import Odometry, OdometrySettings, Source, State
from epivot.sensors.stereo import StereoCamera
from epivot.sensors.stereo_depth import inverse_depth, with_stereo_depth
from epivot.sim import Renderer, SimulatorSettings, Tour, open_simulator
from epivot.sim.settings import StereoSettings

RATE_HZ, SIZE = 15, (376, 240)


@pytest.fixture(scope="module")
def flights():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
        return importlib.import_module("stereo_flights")


@pytest.fixture(scope="module")
def renderer(simulator):
    return Renderer(simulator.scene)


@pytest.fixture(scope="module")
def poses(simulator):
    """Three seconds of the tour's longest straight, with a sway."""
    tour, poses = Tour(simulator, 1 / RATE_HZ), []
    first = int(np.convolve([speed for speed, _ in tour.commands], np.ones(45), "valid").argmax())
    simulator.reset(tour.start, seed=0)
    for number, command in enumerate(tour.commands[: first + 45], -first):
        simulator.drive(*command, 1 / RATE_HZ)
        poses.append(simulator.world_T_camera @ exp(np.sin(number / 9) * np.array([0.1, 0, 0, 0, 0.25, 0.1])))
    return poses[first:]


@pytest.fixture(scope="module")
def film(flights, renderer):
    return lambda pair, poses: list(
        flights.film(renderer, flights.PAIRS[pair].resized(*SIZE), poses, RATE_HZ)
    )


@pytest.fixture(scope="module")
def frames(film, poses):
    return film("unrectified", poses)


def follow(frames, poses):
    """The estimates, and the largest errors in metres and degrees."""
    odometry = Odometry(OdometrySettings(method="geometry"))
    estimates = [odometry.track(frame) for frame in frames]
    misses = [invert(poses[0] @ one.odom_T_camera) @ pose for one, pose in zip(estimates, poses, strict=True)]
    return estimates, max(map(distance_m, misses)), np.degrees(max(map(angle_rad, misses)))


def miscalibrated(frame, across_px=0.0, down_px=0.0):
    camera = frame.stereo.camera
    camera = replace(camera, cx=camera.cx + across_px, cy=camera.cy + down_px)
    return replace(frame, stereo=replace(frame.stereo, camera=camera))


@pytest.mark.parametrize("pair", ["rectified", "unrectified", "fisheye", "swapped", "upright"])
def test_depth_is_registered_to_the_left_camera(flights, renderer, poses, pair):
    if (rig := flights.PAIRS.get(pair)) is None:
        rig, position = flights.PAIRS["rectified"], [-0.11, 0, 0] if pair == "swapped" else [0, 0.11, 0]
        rig = replace(rig, stereo=StereoCamera(rig.left, make_pose(np.eye(3), position)))
    (frame,) = flights.film(renderer, rig, poses[:1], RATE_HZ)
    depth_m = with_stereo_depth(frame).depth_m
    true_m = flights.Lens(renderer, rig.left.resized(*depth_m.shape[::-1])).render(poses[0])[1]
    known = (depth_m > 0) & (true_m > 0)
    errors = depth_m[known] / true_m[known] - 1
    assert known.mean() > 0.2 and abs(np.median(errors)) < 0.005 and np.percentile(np.abs(errors), 90) < 0.06


def test_the_stated_uncertainty_fits_the_errors(flights, renderer, frames, poses):
    view = frames[0].camera.resized(188, 120).pinhole
    found = inverse_depth(frames[0], view)
    sigmas = np.abs(found.value - 1 / renderer.render(view, poses[0]).depth_m) / found.sigma
    assert 0.45 < np.nanmedian(sigmas) < 1  # 0.67 for a Gaussian; edges between surfaces make long tails


def test_rows_that_lie_apart_are_found(frames):
    found = inverse_depth(miscalibrated(frames[0], down_px=1.0), frames[0].camera)
    assert found.rows_px == pytest.approx([-1, 0, 0], abs=0.25)


@pytest.mark.parametrize("pair", ["rectified", "unrectified", "fisheye"])
def test_a_pair_is_tracked_with_measured_lengths(film, frames, poses, pair):
    estimates, metres, degrees = follow(frames if pair == "unrectified" else film(pair, poses), poses)
    assert metres < 0.02 and degrees < 0.5
    assert {(one.state, one.sensors, one.scale_measured) for one in estimates} == {
        (State.TRACKING, Sensors.RGBD, True)
    }


@pytest.mark.slow
def test_the_noisy_depth_of_a_short_baseline_does_not_shorten_the_path():
    driven_m = np.zeros(2)
    for home in 1, 2:
        simulator = open_simulator(SimulatorSettings(home=home, stereo=StereoSettings(enabled=True)))
        tour, odometry, last = Tour(simulator, 0.1), Odometry(), None
        simulator.reset(tour.start, seed=0)
        for number, command in enumerate(tour.commands[:200]):
            estimate = odometry.track(replace(simulator.observe().uncut, depth_m=None))
            if number % 10 == 0:
                now = np.array([estimate.odom_T_camera[:3, 3], simulator.world_T_camera[:3, 3]])
                driven_m, last = driven_m + (0 if last is None else np.linalg.norm(now - last, axis=1)), now
            simulator.drive(*command, 0.1)
    assert driven_m[1] > 5 and driven_m[0] == pytest.approx(driven_m[1], rel=0.015)


def spoilt(frames, side, fault):
    stuck = getattr(frames[11], side)
    image = {"stops": None, "freezes": stuck, "goes black": stuck * np.uint8(0)}[fault]
    return [replace(frame, **{side: image}) if 12 <= k < 33 else frame for k, frame in enumerate(frames)]


@pytest.mark.parametrize("fault", ["stops", "freezes", "goes black"])
@pytest.mark.parametrize("side", ["rgb", "right"])
def test_either_side_goes_on_alone_and_the_pose_stays_the_left_cameras(frames, poses, side, fault):
    estimates, metres, degrees = follow(spoilt(frames, side, fault), poses)
    assert metres < 0.03 and degrees < 0.7 and {one.state for one in estimates} == {State.TRACKING}
    assert [one.sensors for one in estimates] == 12 * [Sensors.RGBD] + 21 * [Sensors.RGB] + 12 * [
        Sensors.RGBD
    ]
    frozen = (Source.COLOUR if side == "rgb" else Source.DEPTH,) * (fault == "freezes")
    assert estimates[20].rejected == frozen


def test_the_right_side_may_start_alone(frames, poses):
    estimates, _, degrees = follow([replace(frames[0], rgb=None), *frames[1:]], poses)
    assert degrees < 1 and estimates[-1].scale_measured
    moved = invert(estimates[5].odom_T_camera) @ estimates[-1].odom_T_camera
    assert distance_m(invert(moved) @ invert(poses[5]) @ poses[-1]) < 0.02


def test_an_offset_of_all_disparities_is_learnt(frames, poses):
    """Unlearnt, it would shorten the path by 8 %."""
    estimates = follow([miscalibrated(frame, across_px=0.8) for frame in frames], poses)[0]
    moved, truly = (
        invert(a) @ b
        for a, b in ((estimates[25].odom_T_camera, estimates[-1].odom_T_camera), (poses[25], poses[-1]))
    )
    assert distance_m(moved) == pytest.approx(distance_m(truly), rel=0.05)


def test_swapped_sides_are_named_and_give_no_scale(frames, poses, caplog):
    swapped = [replace(f, rgb=cv2.cvtColor(f.right, cv2.COLOR_GRAY2RGB), right=f.rgb) for f in frames]
    assert not any(one.scale_measured for one in follow(swapped, poses)[0])
    assert caplog.text.count("left and right images do not match") == 1


@pytest.mark.parametrize("fault", ["stops", "freezes"])
def test_a_stereo_flight_is_mapped(frames, poses, tmp_path, fault):
    with Map(tmp_path / "stereo.map", growing=True) as map_:
        odometry, mapper = Odometry(), Mapper(map_)
        places = [mapper.update(one, odometry.track(one)) for one in spoilt(frames, "rgb", fault)]
        moved = invert(places[0].map_T_camera) @ places[-1].map_T_camera
        assert len(map_) > 1 and distance_m(invert(moved) @ invert(poses[0]) @ poses[-1]) < 0.04
        assert locate_frame(map_, replace(frames[4], rgb=None)) is None


@pytest.mark.parametrize(
    ("pose", "message"),
    [
        (np.eye(4), "baseline of 0 m"),
        (exp([110, 0, 0, 0, 0, 0]), "its unit"),
        (exp([0.1, 0, 0, 0, 1, 0]), "45° apart"),
        (exp([0, 0, 0.1, 0, 0, 0]), "optical"),
        (2 * np.eye(4), "not a rotation"),
    ],
)
def test_what_is_no_pair_is_refused(pose, message):
    with pytest.raises(InputError, match=message):
        StereoCamera(Camera.from_fov(*SIZE, 80), pose)


def test_a_right_image_needs_a_calibration_that_fits(frames):
    with pytest.raises(InputError, match="needs its calibration"):
        Frame(0, frames[0].camera, right=frames[0].right)
    with pytest.raises(InputError, match=r"right image is uint8 \(120, 376\)"):
        replace(frames[0], right=frames[0].right[::2])


@pytest.mark.slow
def test_euroc_is_tracked_mapped_and_located_without_its_imu(data, tmp_path, capsys):
    recording, path, map_ = data / "inertial/euroc_stereo", tmp_path / "path.txt", tmp_path / "hall.map"
    for command in (
        ["track", recording, "-o", path, "--report", tmp_path / "path.html"],
        ["map", recording, "-o", map_],
        ["locate", map_, recording, "-o", path, "--stride", 3],
    ):
        assert main([*map(str, command), "--no-imu", "--json"]) == 0
        figures = json.loads(capsys.readouterr().out)
        assert (
            figures["ate_m"] < 0.015 and figures.get("located", figures["frames"]) > 0.8 * figures["frames"]
        )
