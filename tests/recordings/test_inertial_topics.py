"""What a bag's IMU and wheel messages say beyond their main values."""

import logging

import numpy as np
import pytest

from epivot.camera import Camera
from epivot.cli import main
from epivot.geometry import camera_mount, planar_pose
from epivot.recordings import open_recording

MS = 10**6


def robot(bag):
    return [
        ("/camera_info", bag.info(Camera.from_fov(64, 48, 70))),
        ("/image", bag.image(np.zeros((48, 64), np.uint8), "mono8")),
        ("/tf_static", bag.tf("base_link", "colour", camera_mount(0.5))),
        ("/tf_static", bag.tf("base_link", "imu", np.eye(4))),
        ("/tf_static", bag.tf("base_link", "turned", planar_pose(0, 0, np.pi / 2))),
    ]


def test_separate_gyro_and_accel_topics_give_one_imu(bag):
    gyro = [("/camera/gyro/sample", bag.imu((0, 0, 1), (0, 0, 0), at * MS)) for at in range(5, 300, 5)]
    times = [*range(8, 100, 16), *range(200, 320, 16)]
    accel = [
        ("/camera/accel/sample", bag.imu((0, 0, 0), (at / 100, 0, 9), at * MS, "turned")) for at in times
    ]
    recording = open_recording(bag.write(robot(bag) + gyro + accel))
    stamps_ms, known = recording.imu.stamps_ns / MS, np.isfinite(recording.imu.accel[:, 0])
    assert stamps_ms[~known].tolist() == [5, *range(90, 205, 5)]
    assert recording.imu.accel[known] == pytest.approx(
        np.array([(0, at / 100, 9) for at in stamps_ms[known]])
    )
    assert np.all(recording.imu.gyro == (0, 0, 1)) and not recording.unused


def test_an_acceleration_that_is_marked_unmeasured_is_nan(bag):
    samples = [bag.imu((0, 0, 1), (1, 2, 3), at * MS) for at in (5, 10, 10)]
    samples[0].linear_acceleration_covariance = np.r_[-1.0, np.zeros(8)]
    imu = open_recording(bag.write(robot(bag) + [("/imu", sample) for sample in samples])).imu
    assert np.isnan(imu.accel[0]).all() and imu.accel[1:].tolist() == [[1, 2, 3]]


def test_the_wheels_covariance_is_that_of_the_last_message_along_the_bases_axes(bag):
    poses = [bag.odometry("turned", np.eye(4), at * MS) for at in (100, 200, 300)]
    for scale, message in enumerate(poses):
        message.twist.covariance = scale * np.diag([1.0, 2, 3, 4, 5, 6]).ravel()
    recording = open_recording(bag.write(robot(bag) + [("/odom", message) for message in poses]))
    assert recording.wheel_covariance(150 * MS) is None and recording.wheel_covariance(900 * MS) is None
    assert recording.wheel_covariance(250 * MS) == pytest.approx(np.diag([2.0, 1, 3, 5, 4, 6]))


def test_kalibrs_noise_goes_to_the_odometry(bag, tmp_path, caplog, capsys):
    caplog.set_level(logging.INFO)
    path, noise = (
        bag.write([*robot(bag), ("/imu", bag.imu((0, 0, 0), (0, 0, 9.8), 1))]),
        tmp_path / "imu.yaml",
    )
    command = ["track", str(path), "-o", str(tmp_path / "path.txt"), "--method", "geometry"]
    noise.write_text("imu0:\n  gyroscope_noise_density: 1.0e-4\n  accelerometer_noise_density: 7e-3\n")
    assert main([*command, "--imu-calibration", str(noise)]) == 0
    assert "IMU noise: 0.0001 rad/s/√Hz, 0.007 m/s²/√Hz" in caplog.text
    noise.write_text("gyroscope_noise_density: 40")
    assert main([*command, "--imu-calibration", str(noise)]) == 1
    assert "the IMU's calibration: Expected" in caplog.text + capsys.readouterr().err
