"""Floors under the accuracy on short stretches. `benchmarks/odometry.py` measures the whole recordings."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from epivot.frame import Sensors
from epivot.geometry import invert, log, transform_covariance
from epivot.odometry import Odometry, OdometrySettings
from epivot.recordings import open_recording
from epivot.trajectory import Trajectory, compare


def ate_cm(data, name, sensors=Sensors.RGBD, stride=1, count=120, depth_until=None, method="both"):
    recording, odometry = (
        open_recording(data / "recordings" / name),
        Odometry(OdometrySettings(method=method)),
    )
    poses = []
    for number, frame in enumerate(islice(recording.frames(sensors, stride), count)):
        estimate = odometry.track(frame.only(Sensors.RGB) if depth_until and number >= depth_until else frame)
        poses.append((estimate.stamp_ns, estimate.odom_T_camera))
    return (
        100
        * compare(
            Trajectory.from_poses(poses), recording.ground_truth, fit_scale=sensors is Sensors.RGB
        ).ate_m
    )


@pytest.mark.parametrize(
    ("name", "options", "most_cm"),
    [
        ("tum_xyz", {}, 0.7),
        ("tum_xyz", {"stride": 10}, 1.1),
        ("tum_xyz", {"sensors": Sensors.DEPTH}, 2.0),
        ("tum_xyz", {"depth_until": 30}, 2.0),
        ("hololens", {"count": 60}, 2.0),
        ("hololens", {"count": 60, "sensors": Sensors.DEPTH}, 5.0),
        ("bonn_crowd", {}, 2.0),
        pytest.param("bonn_crowd", {"sensors": Sensors.DEPTH}, 4.0, marks=pytest.mark.slow),
        pytest.param("tum_xyz", {"sensors": Sensors.RGB, "count": 399}, 1.0, marks=pytest.mark.slow),
        ("tum_cabinet", {}, 4.0),
        ("tum_desk_rgb", {"sensors": Sensors.RGB}, 4.0),
    ],
)
def test_accuracy(data, name, options, most_cm):
    assert ate_cm(data, name, **options) < most_cm


def test_the_covariance_of_colour_alone_is_real_over_a_second(data):
    recording, odometry = open_recording(data / "recordings" / "tum_desk_rgb"), Odometry()
    estimates = [odometry.track(frame) for frame in recording.frames(Sensors.RGB)]
    truth, truth_error = recording.ground_truth, np.diag(np.repeat([0.003, np.radians(0.3)], 3) ** 2)
    surprises = []
    for start, end in zip(estimates, estimates[30:], strict=False):
        end_T_start = invert(end.odom_T_camera) @ start.odom_T_camera
        error = log(end_T_start @ invert(truth.at(start.stamp_ns)) @ truth.at(end.stamp_ns))
        gained = end.covariance - transform_covariance(end_T_start, start.covariance)
        surprises.append(error @ np.linalg.solve(gained + truth_error, error))
    assert np.mean(np.array(surprises) < 12.6) > 0.85
    assert np.median(surprises) > 1.5  # and not merely huge


def test_the_network_earns_its_place_on_wide_steps(data):
    assert ate_cm(data, "hololens", stride=5) < min(8, ate_cm(data, "hololens", stride=5, method="geometry"))


def test_a_floor_and_a_wall_in_another_room_do_not_end_a_blackout(data):
    frames, odometry = list(islice(open_recording(data / "recordings/hololens").frames(), 122)), Odometry()
    dark = [replace(frame, rgb=frame.rgb * np.uint8(0), depth_m=frame.depth_m * 0) for frame in frames[38:48]]
    for frame in *frames[:38], *dark, replace(frames[121], stamp_ns=frames[48].stamp_ns):
        estimate = odometry.track(frame)
    assert np.linalg.eigvalsh(estimate.covariance[:3, :3]).min() ** 0.5 > 1  # it is 4 m from there
