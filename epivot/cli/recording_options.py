"""The arguments of every command that reads a recording."""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

from epivot.errors import InputError

if TYPE_CHECKING:
    from epivot.geometry import Pose
    from epivot.recordings import Recording


def add_recording_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-stereo", action="store_true", help="leave a stereo pair's right images out")
    parser.add_argument("--no-other-cameras", action="store_true", help="use only the first camera")
    group = parser.add_argument_group("what the recording does not say itself")
    group.add_argument("--camera", type=Path, metavar="FILE", help="a calibration file, or Kalibr's camchain")
    group.add_argument("--right-camera", type=Path, metavar="FILE", help="that of a stereo pair's right side")
    group.add_argument(
        "--imu-calibration", type=Path, metavar="FILE", help="Kalibr's file of the IMU's noise"
    )
    group.add_argument(
        "--fov", type=float, metavar="DEGREES", help="the horizontal field of view, in place of a calibration"
    )
    group.add_argument(
        "--distortion",
        choices=("auto", "present", "removed"),
        default="auto",
        help="whether the images still have the calibration's lens distortion",
    )
    group.add_argument(
        "--depth-scale", type=float, metavar="N", help="depth units a metre: 1000 for millimetres"
    )
    group.add_argument("--colour-topic", "--color-topic", metavar="TOPIC", help="in a bag with several")
    group.add_argument("--depth-topic", metavar="TOPIC", help="in a bag with several")
    group.add_argument("--right-topic", metavar="TOPIC", help="a stereo pair's right images, in a bag")
    group.add_argument("--base-frame", metavar="FRAME", help="the robot's base in a bag's TF")
    group.add_argument(
        "--mount",
        type=float,
        nargs=6,
        metavar=("X", "Y", "Z", "ROLL", "PITCH", "YAW"),
        help="the camera's body on the robot's base, in metres and radians, as in a URDF",
    )
    group.add_argument(
        "--time-unit", choices=("s", "ms", "us", "ns"), help="of a folder's stamps; default: s"
    )
    group.add_argument("--rate", type=float, metavar="HZ", help="frames a second, for images without stamps")
    group.add_argument(
        "--truth",
        metavar="SOURCE",
        help="true poses: a TUM file, or a bag's topic of poses or fixed TF frame",
    )


def open_with_options(path: Path, options: argparse.Namespace) -> "Recording":
    from epivot.recordings import open_recording

    return open_recording(
        path,
        calibration=options.camera,
        depth_scale=options.depth_scale,
        colour_topic=options.colour_topic,
        depth_topic=options.depth_topic,
        fov_deg=options.fov,
        distortion=options.distortion,
        base_frame=options.base_frame,
        mount=options.mount and _base_T_camera(*options.mount),
        time_unit=options.time_unit,
        rate_hz=options.rate,
        right_topic=options.right_topic,
        right_calibration=options.right_camera,
        imu_calibration=options.imu_calibration,
        stereo=not options.no_stereo,
        other_cameras=not options.no_other_cameras,
    )


def _base_T_camera(x: float, y: float, z: float, roll: float, pitch: float, yaw: float) -> "Pose":
    from epivot.geometry import BODY_T_OPTICAL, exp, planar_pose

    if not math.isfinite(x + y + z + roll + pitch + yaw):
        raise InputError("--mount needs six finite numbers")
    turned = planar_pose(x, y, yaw) @ exp([0, 0, z, 0, 0, 0])
    return turned @ exp([0, 0, 0, 0, pitch, 0]) @ exp([0, 0, 0, roll, 0, 0]) @ BODY_T_OPTICAL
