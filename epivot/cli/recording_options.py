"""The arguments of every command that reads a recording."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from epivot.recordings import Recording


def add_recording_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what the recording does not say itself")
    group.add_argument("--camera", type=Path, metavar="FILE", help="a ROS calibration file")
    group.add_argument(
        "--depth-scale", type=float, metavar="N", help="depth units a metre: 1000 for millimetres"
    )
    group.add_argument("--colour-topic", "--color-topic", metavar="TOPIC", help="in a bag with several")
    group.add_argument("--depth-topic", metavar="TOPIC", help="in a bag with several")
    group.add_argument(
        "--truth",
        metavar="SOURCE",
        help="true poses: a TUM file, or a bag's odometry topic or fixed TF frame",
    )


def open_with_options(path: Path, options: argparse.Namespace) -> "Recording":
    from epivot.recordings import open_recording

    return open_recording(
        path,
        calibration=options.camera,
        depth_scale=options.depth_scale,
        colour_topic=options.colour_topic,
        depth_topic=options.depth_topic,
    )
