"""How `track`, `map` and `locate` set the odometry up for a recording, and say what it used."""

import argparse
import logging
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from epivot.odometry import OdometrySettings
    from epivot.recording_odometry import RecordingOdometry
    from epivot.recordings import Recording

log = logging.getLogger(__name__)

_USUAL_START_S = 4.0


def add_odometry_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-wheels", action="store_true", help="leave the recording's wheel odometry out")
    parser.add_argument("--no-imu", action="store_true", help="leave the recording's IMU out")


def start_odometry(
    options: argparse.Namespace, recording: "Recording", settings: "OdometrySettings"
) -> "RecordingOdometry":
    from epivot.frame import Sensors
    from epivot.recording_odometry import RecordingOdometry

    wheels = not (options.no_wheels or _truth_is_the_wheels(options, recording))
    notice = threading.Timer(
        _USUAL_START_S, log.info, ["Starting. The first run compiles, for up to a minute."]
    )
    notice.start()
    try:
        odometry = RecordingOdometry(recording, settings, wheels=wheels, imu=not options.no_imu)
    finally:
        notice.cancel()
    odometry.read_other_cameras(Sensors(options.sensors), options.stride)
    return odometry


def log_inputs(options: argparse.Namespace, odometry: "RecordingOdometry") -> None:
    """After the run: what was found or assumed, and each stream, option or setting that had no effect."""
    recording, settings = odometry.recording, odometry.settings
    unused = dict(recording.unused)
    if settings.planar and recording.base_T_camera(0) is None:
        unused["planar"] = (
            "the camera's place on the robot is unknown: pass --mount, or --base-frame for a bag"
        )
    if options.sensors == "rgb" or "depth" not in recording.image_counts:
        given = {"--depth-scale": options.depth_scale, "--depth-topic": options.depth_topic}
        unused |= {name: "no depth is read" for name, value in given.items() if value}
    if "IMU" in odometry.facts and recording.imu_calibration:
        rig = settings.rig
        recording.facts["IMU noise"] = (
            f"{rig.gyro_noise_density:g} rad/s/√Hz, {rig.accel_noise_density:g} m/s²/√Hz"
        )
    elif options.imu_calibration:
        unused["--imu-calibration"] = "no IMU is read"
    if options.sensors != "rgbd" and "right" in recording.image_counts:
        unused["the right images"] = f"--sensors {options.sensors} leaves them out"
    if settings.method == "geometry" and settings.model:
        unused["model"] = "the method `geometry` runs no network"
    for name, fact in (recording.facts | odometry.facts).items():
        log.info("%s: %s", name, fact)
    for name, reason in unused.items():
        log.warning("Not used: %s: %s", name, reason)


def _truth_is_the_wheels(options: argparse.Namespace, recording: "Recording") -> bool:
    """As with `--truth /odom`. A run that used them could not be judged by them."""
    import numpy as np

    from epivot.geometry import invert

    if not options.truth or not recording.wheels:
        return False
    truth, offsets = recording.poses(options.truth), []
    for stamp_ns, world_T_camera in zip(truth.stamps_ns.tolist(), truth.poses, strict=True):
        odom_T_base, base_T_camera = recording.wheels.at(stamp_ns), recording.base_T_camera(stamp_ns)
        if odom_T_base is not None and base_T_camera is not None:
            offsets.append(invert(world_T_camera) @ odom_T_base @ base_T_camera - np.eye(4))
    same = bool(offsets) and np.abs(offsets).max() < 1e-5
    if same:
        recording.unused["wheel odometry"] = "it is the ground truth of this run"
    return bool(same)
