"""A sensor that lies is outvoted and named. Where nothing can decide, the covariance covers it."""

from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest

from epivot.frame import Sensors
from epivot.geometry import distance_m, exp, invert, log
from epivot.odometry import Odometry, OdometrySettings, Reason, Source, State
from epivot.sim import SensorFaults, SimulatorSettings, on_floor, open_simulator


def frozen(drive, names, start=20, stop=None):
    held = {name: getattr(drive.frames[start - 1], name) for name in names}
    return drive.changed(lambda frame, _: replace(frame, **held), start, stop)


def wheels_of(drive, change=lambda step, number: step):
    poses = [np.eye(4)]
    for number in range(1, len(drive.frames)):
        poses.append(
            poses[-1] @ change(invert(drive.world_T_base(number - 1)) @ drive.world_T_base(number), number)
        )
    return poses


def aided(drive, wheels=None, gyro=None, **settings):
    odometry, nothing = (
        Odometry(OdometrySettings(**settings), drive.base_T_camera),
        [None] * len(drive.frames),
    )
    readings = zip(drive.frames, wheels or nothing, gyro or nothing, strict=True)
    return [odometry.track(*each) for each in readings], odometry.problems


@pytest.mark.parametrize(
    ("name", "source", "other"),
    [("rgb", Source.COLOUR, Sensors.DEPTH), ("depth_m", Source.DEPTH, Sensors.RGB)],
)
def test_a_frozen_stream_counts_as_missing(outing, follow, name, source, other):
    estimates, without = follow(frozen(outing, [name])), follow(outing.only(other, 20))
    assert all(source in each.rejected and each.sensors is other for each in estimates[20:])
    assert estimates[-1].odom_T_camera == pytest.approx(without[-1].odom_T_camera)


@pytest.mark.parametrize("sensors", list(Sensors))
def test_wheels_carry_on_while_every_stream_is_frozen(outing, sensors):
    estimates, _ = aided(frozen(outing, ["rgb", "depth_m"], 20, 45).only(sensors), wheels_of(outing))
    assert {each.reason for each in estimates[20:45]} == {Reason.FROZEN}
    assert (estimates[21].state, estimates[44].state) == (State.COASTING, State.LOST)
    assert outing.errors(estimates)[0].max() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("home", [2, 4])
@pytest.mark.parametrize("sensors", list(Sensors))
def test_a_noise_free_simulator_is_tracking_at_rest_also_after_a_sudden_stop(home, sensors):
    exact = SensorFaults(noise=0)
    simulator = open_simulator(
        SimulatorSettings(home=home, camera="challenge", width_px=320, colour=exact, depth=exact)
    )
    simulator.reset(seed=1)
    odometry, estimates = Odometry(), []
    for speed_m_s in [0] * 5 + [0.3] * 10 + [0] * 25:
        simulator.drive(speed_m_s, speed_m_s, 1 / 15)
        estimates.append(odometry.track(simulator.observe().uncut.only(sensors)))
    assert not any(each.reason is Reason.FROZEN or each.state is State.LOST for each in estimates)
    assert estimates[-1].state is estimates[14].state
    assert distance_m(invert(estimates[18].odom_T_camera) @ estimates[-1].odom_T_camera) < 0.03


@pytest.mark.parametrize("sensors", list(Sensors))
def test_after_a_cut_the_pose_is_continuous_and_the_covariance_covers_it(outing, drive, follow, sensors):
    camera, mount = outing.frames[0].camera, outing.base_T_camera
    elsewhere = open_simulator(SimulatorSettings(home=7, camera="challenge", width_px=camera.width))
    elsewhere.reset(seed=0)
    part = outing.part(0, 35)
    part = part.changed(lambda frame, _: replace(elsewhere.observe().uncut, stamp_ns=frame.stamp_ns), 25)
    estimates = follow(part._replace(base_T_camera=mount).only(sensors))
    assert estimates[25].reason is Reason.NO_MATCH
    assert np.linalg.eigvalsh(estimates[25].covariance)[0] > 0.5
    assert max(distance_m(invert(a.odom_T_camera) @ b.odom_T_camera) for a, b in pairwise(estimates)) < 0.12


WHEEL_FAULTS = {
    "spinning": lambda step, number: step @ exp([0.03 * (15 < number < 45), 0, 0, 0, 0, 0]),
    "stuck": lambda step, number: np.eye(4) if 15 < number < 45 else step,
    "restarted": lambda step, number: exp([-3, 1, 0, 0, 0, 1]) if number == 30 else step,
}


@pytest.mark.slow
@pytest.mark.parametrize("sensors", [Sensors.RGBD, Sensors.RGB])
@pytest.mark.parametrize("fault", WHEEL_FAULTS)
def test_wrong_wheels_are_outvoted_and_named(outing, fault, sensors):
    estimates, problems = aided(outing.only(sensors), wheels_of(outing, WHEEL_FAULTS[fault]))
    assert Source.WHEELS in estimates[30].rejected and Source.WHEELS not in estimates[12].rejected
    # On colour alone the first frames of a slip pass for a change of scale.
    assert outing.errors(estimates)[0].max() < (0.05 if sensors is Sensors.RGBD else 0.25)
    assert not problems and not outing.confident_and_wrong(estimates)


@pytest.mark.slow
def test_a_wrong_scale_of_colour_does_not_outvote_the_wheels_for_good(record_in):
    simulator = open_simulator(
        SimulatorSettings(building="corridors", home=1, colour=SensorFaults(noise=0.25))
    )
    floor, rng = simulator.floor.main, np.random.default_rng(0)
    ends = ((floor.random_point(rng), floor.random_point(rng)) for _ in range(1000))
    a, b = next((a, b) for a, b in ends if np.linalg.norm(b - a) > 7 and len(floor.shortest_path(a, b)) == 2)
    simulator.reset(on_floor(a, np.arctan2(*(b - a)[1::-1])), seed=0)
    drive = record_in(simulator, [lambda: simulator.drive(0.6, 0, 0.1)] * 100).only(Sensors.RGB)
    short_at_first = wheels_of(drive, lambda step, number: exp(0.6 * log(step)) if number < 10 else step)
    estimates, _ = aided(drive, short_at_first)
    last_m = distance_m(invert(estimates[-11].odom_T_camera) @ estimates[-1].odom_T_camera)
    assert last_m == pytest.approx(0.6, rel=0.1)
    assert Source.WHEELS not in estimates[-1].rejected


def rates_of(drive):
    return [np.zeros(3), *(log(invert(a) @ b)[3:] * 15 for a, b in pairwise(drive.truth))]


def test_a_gyroscope_with_wrong_axes_is_outvoted_and_named(drive):
    part = drive.part(0, 50)
    estimates, _ = aided(part, gyro=[rate * (-1, -1, 1) for rate in rates_of(part)])
    assert np.mean([Source.GYROSCOPE in each.rejected for each in estimates]) > 0.5
    assert part.errors(estimates)[1].max() < 1.5


def test_a_gyroscopes_bias_is_learnt_before_it_is_needed(outing):
    estimates, _ = aided(
        outing.blacked_out(30), gyro=[rate + np.array([0, 0.05, 0]) for rate in rates_of(outing)]
    )
    assert outing.errors(estimates)[1].max() < 1.5  # the bias alone would make 5.7°


@pytest.mark.slow
@pytest.mark.parametrize("quarters", [1, 2])
def test_a_rolled_camera_tracks_on_colour_alone_without_a_mount(outing, quarters):
    def rolled(frame, _):
        camera = frame.camera
        for _ in range(quarters):
            size, focal = (camera.height, camera.width), (camera.fy, camera.fx)
            camera = type(camera)(*size, *focal, camera.cy, camera.width - 1 - camera.cx)
        return replace(frame, camera=camera, rgb=np.rot90(frame.rgb, quarters).copy(), depth_m=None)

    turn = exp([0, 0, 0, 0, 0, quarters * np.pi / 2])
    part = outing.changed(rolled)._replace(truth=[invert(turn) @ pose @ turn for pose in outing.truth])
    part = part._replace(frames=part.frames[::3], truth=part.truth[::3])
    odometry = Odometry()
    assert part.errors([odometry.track(frame) for frame in part.frames])[1].max() < 2.5


def test_stamps_in_bursts_do_not_move_the_pose(outing, follow):
    part = outing.changed(
        lambda frame, k: replace(frame, stamp_ns=outing.frames[k - k % 3].stamp_ns + k % 3 * 10**6)
    )
    assert part.errors(follow(part))[0].max() < 2 * outing.errors(follow(outing))[0].max() + 0.02


def test_a_clean_run_has_no_problems(outing):
    assert aided(outing, wheels_of(outing), planar=True)[1] == []


def test_a_depth_scale_that_the_floor_or_the_wheels_contradict_is_named(drive, caplog):
    wrong = drive.part(60, 180).changed(lambda frame, _: replace(frame, depth_m=frame.depth_m / 5))
    estimates, (problem,) = aided(wrong, wheels_of(wrong))
    assert "0.2" in problem and "wheels" in problem and problem.endswith("check the depth scale")
    assert not estimates[-1].scale_measured and caplog.text.count("the wheels say") == 1


def test_a_floor_at_the_wrong_height_is_named(outing):
    slow = outing.changed(lambda frame, _: replace(frame, depth_m=frame.depth_m / 2.5))
    (problem,) = aided(slow, planar=True)[1]
    assert "floor" in problem and problem.endswith("check the depth scale")


@pytest.mark.parametrize(("gain", "word"), [(1.1, "shorter"), (0.9, "longer")])
def test_a_wrong_focal_length_is_named_and_covered(outing, gain, word):
    settings = SimulatorSettings(home=2, camera="challenge", width_px=320, colour=SensorFaults(noise=0.25))
    simulator, frames, poses = open_simulator(settings), [], []
    simulator.reset(seed=1)
    camera = replace(simulator.camera, fx=simulator.camera.fx * gain, fy=simulator.camera.fy * gain)
    for _ in range(60):
        frames.append(replace(simulator.observe().uncut, camera=camera))
        poses.append(simulator.world_T_camera)
        simulator.drive(0.1, 0.8, 1 / 15)
    turn = outing._replace(frames=frames, truth=poses).part(0, None)
    estimates, (problem,) = aided(turn)
    assert f"{word} focal length" in problem and not turn.confident_and_wrong(estimates)


@pytest.mark.parametrize("zoom", [0.63, 1.11])  # a RealSense D435's, and a Kinect's
def test_depth_that_is_not_registered_is_named(drive, zoom):
    def unregistered(frame, _):
        warp = cv2.getRotationMatrix2D((frame.camera.cx, frame.camera.cy), 0, zoom)
        size = frame.depth_m.shape[::-1]
        return replace(frame, depth_m=cv2.warpAffine(frame.depth_m, warp, size, flags=cv2.INTER_NEAREST))

    wrong = drive.part(60, 120).changed(unregistered)
    estimates, (problem,) = aided(wrong)
    assert "outlines" in problem and "registered" in problem
    assert not wrong.confident_and_wrong(estimates)


def test_wheels_that_turn_wrongly_still_give_the_distance_in_the_dark(outing):
    dark = outing.blacked_out(15)
    skidding = wheels_of(dark, lambda step, _: step @ exp([0, 0, 0, 0, 0, 0.03]))
    estimates, _ = aided(dark, skidding, rates_of(dark), planar=True)
    assert Source.WHEELS in estimates[40].rejected
    assert distance_m(dark.truth[-1]) > 1.5 and dark.errors(estimates)[0].max() < 0.15


def test_a_gyroscope_that_the_images_outvoted_is_not_believed_in_the_dark(drive):
    part = drive.part(56, 110).blacked_out(20)
    estimates, _ = aided(part, gyro=[-rate for rate in rates_of(part)])
    assert all(Source.GYROSCOPE in each.rejected for each in estimates[5:])
