"""A simulated robot with a consumer IMU, wheels and a second camera."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

from epivot.errors import InputError
from epivot.frame import Sensors
from epivot.geometry import between, distance_m, exp, invert
from epivot.odometry import Odometry, OdometrySettings, Reason, Source, State
from epivot.recording_odometry import RecordingOdometry
from epivot.recordings import open_recording
from epivot.sim import SensorFaults, SimulatorSettings, Tour, open_simulator
from epivot.sim.settings import ImuSettings, SecondCameraSettings, WheelSettings
from epivot.trajectory import Trajectory, compare

PERIOD_S, OFFSET_S = 0.1, 0.015


class Run(NamedTuple):
    settings: SimulatorSettings
    seen: list
    truth: np.ndarray  # first_T_camera

    def track(self, sensors=Sensors.RGBD, imu=lambda imu: imu, dark=(), start=0, stop=None, **settings):
        odometry, estimates = Odometry(OdometrySettings(**settings), self.settings.base_T_camera), []
        for number, seen in list(enumerate(self.seen))[start:stop]:
            if imu and seen.imu is not None:
                odometry.add_imu(imu(seen.imu))
            frame = seen.uncut.only(sensors)
            estimates.append(odometry.coast(frame.stamp_ns) if number in dark else odometry.track(frame))
        return estimates, odometry

    def misses(self, estimates, start=0):
        truth = invert(self.truth[start]) @ self.truth[start:]
        return np.array(
            [between(each.odom_T_camera, pose) for each, pose in zip(estimates, truth, strict=False)]
        )

    def errors_m(self, estimates, start=0):
        return np.linalg.norm(self.misses(estimates, start)[:, :3], axis=1)

    def tilts_deg(self, estimates):
        camera_T_base = invert(self.settings.base_T_camera)
        upwards = [(each.level_T_odom @ each.odom_T_camera @ camera_T_base)[2, 2] for each in estimates]
        return np.degrees(np.arccos(np.minimum(upwards, 1)))


@pytest.fixture(scope="module", params=[10, pytest.param(12, marks=pytest.mark.slow)])
def run(request):
    """Eight seconds of a home's tour. The IMU is on the base, and its stamps are off."""
    settings = SimulatorSettings(
        home=request.param,
        camera="challenge",
        width_px=320,
        colour=SensorFaults(noise=0.25),
        imu=ImuSettings(enabled=True, mount="base", time_offset_s=OFFSET_S),
        wheels=WheelSettings(enabled=True),
        second_camera=SecondCameraSettings(enabled=True, noise=0.25),
    )
    simulator = open_simulator(settings)
    tour, seen, poses = Tour(simulator, PERIOD_S), [], []
    speeds, turns = np.abs(tour.commands).T
    first = int(np.minimum(*(np.convolve(each, np.ones(80), "valid") for each in (speeds, turns))).argmax())
    simulator.reset(tour.start, seed=0)
    for command in tour.commands[:first]:
        simulator.drive(*command, PERIOD_S)
    simulator.reset(simulator.world_T_base, seed=0)
    for command in tour.commands[first : first + 80]:
        seen.append(simulator.observe())
        poses.append(simulator.world_T_camera)
        simulator.drive(*command, PERIOD_S)
    return Run(settings, seen, invert(poses[0]) @ np.array(poses))


@pytest.fixture(scope="module")
def clean(run):
    return run.track()


def test_the_frame_is_level_and_nothing_is_outvoted(run, clean):
    estimates, odometry = clean
    assert run.tilts_deg(estimates).max() < 0.5 and run.errors_m(estimates).max() < 0.04
    assert not odometry.problems and not any(each.rejected for each in estimates)


def test_a_base_that_starts_on_a_slope_is_seen_to_lean(run):
    leaning = exp([0, 0, 0, 0, math.radians(8), 0]) @ run.settings.base_T_camera
    odometry = Odometry(base_T_camera=leaning)
    for seen in run.seen[:40]:
        odometry.add_imu(seen.imu)
        estimate = odometry.track(seen.uncut)
    level_T_base = estimate.level_T_odom @ invert(leaning)
    assert math.degrees(math.acos(level_T_base[2, 2])) == pytest.approx(8, abs=0.7)


@pytest.mark.slow
@pytest.mark.parametrize("start", [0, 20])
def test_colour_alone_gets_its_scale_from_rest_and_in_motion(run, start):
    estimates, _ = run.track(Sensors.RGB, start=start)
    found, true = (
        (invert(a) @ b) for a, b in ([each.odom_T_camera for each in estimates[-15::14]], run.truth[-15::14])
    )
    assert distance_m(found) == pytest.approx(distance_m(true), rel=0.1)
    assert estimates[-1].scale_measured and not estimates[1].scale_measured


def test_it_goes_on_without_images_within_its_covariance(run):
    dark = range(50, 70)
    (estimates, _), (blind, _) = run.track(dark=dark), run.track(imu=None, dark=dark, stop=70)
    miss = run.misses(estimates)[69]
    assert math.hypot(*miss[:3]) < min(0.08, run.errors_m(blind)[69] / 3)
    assert miss @ np.linalg.solve(estimates[69].covariance, miss) < 16.8
    assert {each.reason for each in estimates[50:70]} == {Reason.NO_IMAGES}
    assert (estimates[69].state, estimates[-1].state) == (State.LOST, State.TRACKING)
    assert run.errors_m(estimates)[-1] < 0.1


def test_the_pose_is_carried_to_the_next_frames_stamp(run):
    estimates, odometry = run.track(stop=50)
    odometry.add_imu(run.seen[50].imu)
    ahead = odometry.extrapolate(run.seen[50].uncut.stamp_ns)
    step, true = (
        invert(estimates[-1].odom_T_camera) @ ahead.odom_T_camera,
        invert(run.truth[49]) @ run.truth[50],
    )
    assert np.abs(between(step, true)).max() < 0.004 < np.abs(between(np.eye(4), true)).max() / 5
    assert run.track(imu=None, stop=3)[1].extrapolate(ahead.stamp_ns) is None


def with_gaps(imu):
    kept = imu.stamps_ns % 10**9 < 6 * 10**8
    return imu._replace(stamps_ns=imu.stamps_ns[kept], gyro=imu.gyro[kept], accel=imu.accel[kept])


FAULTS = {
    "degrees": lambda imu: imu._replace(gyro=np.degrees(imu.gyro)),
    "in g": lambda imu: imu._replace(accel=imu.accel / 9.807),
    "with gravity in it": lambda imu: imu._replace(accel=imu.accel * (1, 1, 0) / 10),
    "check its axes": lambda imu: imu._replace(gyro=-imu.gyro),
    "the base leans": lambda imu: imu._replace(accel=imu.accel[:, [2, 0, 1]]),
    "saturates": lambda imu: imu._replace(gyro=imu.gyro.clip(-0.15, 0.15)),
    "IMU": with_gaps,
    "another clock": lambda imu: imu._replace(stamps_ns=imu.stamps_ns + 10**15),
}


@pytest.mark.slow
@pytest.mark.parametrize("cause", FAULTS)
def test_a_wrong_imu_is_named_and_does_no_harm(run, cause, caplog):
    estimates, _ = run.track(imu=FAULTS[cause])
    assert cause in caplog.text
    assert run.errors_m(estimates).max() < 0.08
    assert np.mean([each.state is State.TRACKING for each in estimates]) > 0.9


def test_a_gyroscope_alone_holds_the_heading_in_the_dark(run):
    estimates, _ = run.track(imu=lambda imu: imu._replace(accel=imu.accel * np.nan), dark=range(50, 80))
    assert np.degrees(np.abs(run.misses(estimates)[:, 3:])).max() < 1 and estimates[-1].level_T_odom is None


def test_wheels_count_for_as_little_as_their_covariance_says(run):
    errors_m = []
    for covariance in None, np.eye(6) * 100:
        odometry = Odometry(base_T_camera=run.settings.base_T_camera)
        for number, seen in enumerate(run.seen[:50]):
            odometry.add_imu(seen.imu)
            odom_T_base = seen.wheels.odom_T_base @ exp([0.02 * max(number - 40, 0), 0, 0, 0, 0, 0])
            if number < 40:
                odometry.track(seen.uncut, odom_T_base, None, covariance)
            else:
                estimate = odometry.coast(seen.uncut.stamp_ns, odom_T_base, covariance)
                errors_m.append(distance_m(invert(estimate.odom_T_camera) @ run.truth[number]))
        rejected = estimate.rejected
    assert errors_m[-1] < 0.05 and Source.WHEELS not in rejected


def test_wheels_that_come_with_only_some_frames_still_carry_the_robot(run):
    odometry = Odometry(base_T_camera=run.settings.base_T_camera)
    odometry.track(run.seen[0].uncut, run.seen[0].wheels.odom_T_base)
    for number, seen in enumerate(run.seen[1:41], 1):
        estimate = odometry.coast(seen.uncut.stamp_ns, None if number % 2 else seen.wheels.odom_T_base)
    assert distance_m(invert(estimate.odom_T_camera) @ run.truth[40]) < 0.15 * distance_m(run.truth[40])


def both_cameras(run, first, second=lambda frame: frame):
    odometry, estimates = Odometry(base_T_camera=run.settings.base_T_camera), []
    odometry.mounts["second"] = run.settings.second_camera.base_T_camera
    for number, seen in enumerate(run.seen[:50]):
        if seen.second and number:
            odometry.track(second(seen.second))
        estimates.append(odometry.track(first(seen.uncut, number)))
    return estimates


def test_a_camera_that_sees_nothing_leans_on_the_other(run):
    def covered(frame, number):
        return replace(frame, rgb=frame.rgb * np.uint8(0), depth_m=None) if number > 10 else frame

    estimates = both_cameras(run, covered)
    assert run.errors_m(estimates).max() < 0.06 and distance_m(run.truth[49]) > 0.5
    assert np.mean([each.state is State.TRACKING for each in estimates]) > 0.9


def test_a_colour_camera_takes_its_scale_from_another_with_depth(run):
    estimates = both_cameras(run, lambda frame, _: frame.only(Sensors.RGB))
    assert run.errors_m(estimates).max() < 0.06 and estimates[-1].scale_measured


@pytest.mark.parametrize("late_ns", [0, 5_000_000])
def test_cameras_may_fire_together_or_arrive_out_of_order(run, late_ns):
    odometry, estimates = Odometry(base_T_camera=run.settings.base_T_camera), []
    odometry.mounts["twin"] = run.settings.base_T_camera
    for seen in run.seen[:30]:
        odometry.add_imu(seen.imu)
        estimates.append(odometry.track(seen.uncut))
        twin = odometry.track(replace(seen.uncut, source="twin", stamp_ns=seen.uncut.stamp_ns - late_ns))
        assert np.abs(twin.twist).max() < 2
    assert run.errors_m(estimates).max() < 0.04


def test_a_camera_without_a_mount_and_a_start_without_a_frame_are_refused(run):
    with pytest.raises(InputError, match="'second' needs its place"):
        Odometry().track(run.seen[1].second)
    with pytest.raises(InputError, match="starts with a frame"):
        Odometry().coast(0)


@pytest.mark.slow
@pytest.mark.parametrize(("missing", "most_m"), [((), 0.08), (range(150, 190), 0.15)])
def test_a_real_flight_with_one_camera_is_in_metres(data, missing, most_m):
    recording = open_recording(data / "inertial/euroc_flight")
    odometry, poses = RecordingOdometry(recording), []
    for number, frame in enumerate(recording.frames()):
        if number not in missing:
            poses.append((frame.stamp_ns, odometry.track(frame).odom_T_camera))
    assert compare(Trajectory.from_poses(poses[60:]), recording.ground_truth).ate_m < most_m
