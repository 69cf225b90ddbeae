"""`epivot track` on a bag whose camera is covered while the robot drives on."""

import logging
from dataclasses import replace

import cv2
import numpy as np
import pytest

from epivot.camera import Camera
from epivot.cli import main
from epivot.geometry import BODY_T_OPTICAL, camera_mount, exp, invert, planar_pose, yaw_rad
from epivot.trajectory import Trajectory

CAMERA, MOUNT = Camera.from_fov(160, 120, 70), camera_mount(0.5)
WALL = cv2.resize(np.random.default_rng(0).integers(0, 256, (15, 20, 3), np.uint8), (160, 120))
START_NS, STEP_NS, FRAMES = 10**9, 100_000_000, 9


def covered_drive(bag, speed_m_s=0.0, turn_rad_s=0.0, pan_rad_s=0.0, imu_frame="imu"):
    """The first image shows a wall and the others nothing. The IMU lies on its side on the base."""
    base_T_imu = exp([0.1, 0, 0, np.pi / 2, 0, 0])
    entries = [
        ("/camera_info", bag.info(CAMERA)),
        ("/tf_static", bag.tf("head", "colour", MOUNT)),
        ("/tf_static", bag.tf("base_link", "imu", base_T_imu)),
    ]
    for index in range(FRAMES):
        stamp_ns, seconds = START_NS + index * STEP_NS, index * STEP_NS / 1e9
        wheels = exp(seconds * np.array([speed_m_s, 0, 0, 0, 0, turn_rad_s]))
        gyro = base_T_imu[:3, :3].T @ [0, 0, turn_rad_s]
        entries += [
            ("/tf", bag.tf("base_link", "head", planar_pose(0, 0, pan_rad_s * seconds), stamp_ns)),
            ("/odom", bag.odometry("base_link", wheels, stamp_ns)),
            ("/imu", bag.imu(gyro, (0, 0, 9.8), stamp_ns, imu_frame)),
            ("/image", bag.image(WALL * np.uint8(index == 0), "rgb8", stamp_ns)),
        ]
    return entries


def last_pose(path, *options):
    """Of the camera, in body axes."""
    output = path.with_name("path.txt")
    assert main(["track", str(path), "-o", str(output), "--method", "geometry", *options]) == 0
    return BODY_T_OPTICAL @ Trajectory.read(output).poses[-1] @ invert(BODY_T_OPTICAL)


def test_the_wheels_carry_the_pose_unless_they_are_left_out(bag, caplog):
    caplog.set_level(logging.INFO)
    path = bag.write(covered_drive(bag, speed_m_s=0.5))
    assert last_pose(path)[:3, 3] == pytest.approx([0.4, 0, 0], abs=0.02)
    assert "Wheels: used in 9 of 9 frames" in caplog.text and "Not used" not in caplog.text
    assert last_pose(path, "--no-wheels")[0, 3] == pytest.approx(0, abs=0.02)
    assert last_pose(path, "--truth", "/odom")[0, 3] == pytest.approx(0, abs=0.02)
    assert "Not used: wheel odometry: it is the ground truth" in caplog.text


@pytest.mark.parametrize("pan_rad_s", [0, -0.25])
def test_the_gyroscope_turns_the_pose_through_a_joint_too(bag, pan_rad_s):
    path = bag.write(covered_drive(bag, turn_rad_s=0.5, pan_rad_s=pan_rad_s))
    assert yaw_rad(last_pose(path, "--no-wheels")) == pytest.approx(0.8 * (0.5 + pan_rad_s), abs=0.015)
    assert yaw_rad(last_pose(path, "--no-wheels", "--no-imu")) == pytest.approx(0.8 * pan_rad_s, abs=0.015)


def test_streams_that_cannot_be_used_are_named(bag, caplog):
    caplog.set_level(logging.INFO)
    entries = [
        (name, replace(one, header=bag.header(10**15 + index, "odom")) if name == "/odom" else one)
        for index, (name, one) in enumerate(covered_drive(bag, 0.5, 0.5, imu_frame="elsewhere"))
    ]
    assert last_pose(bag.write(entries)) == pytest.approx(np.eye(4), abs=0.02)
    assert "Not used: /imu: there is no TF from 'elsewhere'" in caplog.text
    assert "Wheels: used in 0 of 9 frames; no stamps fit" in caplog.text
