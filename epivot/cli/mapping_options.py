"""What `map`, `locate` and `export` share."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from epivot.cli.recording_options import add_recording_options, open_with_options
from epivot.cli.run_files import prepare_outputs, read_truth, recording_files
from epivot.errors import InputError

if TYPE_CHECKING:
    from epivot.mapping.offline import Run, RunSettings
    from epivot.recordings import Recording
    from epivot.trajectory import Trajectory


def add_mapping_options(parser: argparse.ArgumentParser, sensors: Sequence[str]) -> None:
    parser.add_argument("--sensors", choices=sensors, default="rgbd", help="the images to use")
    parser.add_argument("--stride", type=int, default=1, metavar="N", help="use every Nth frame")
    parser.add_argument(
        "--config", type=Path, metavar="FILE.yaml", help="settings of the mapping and the odometry"
    )
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    add_recording_options(parser)


def read_settings(options: argparse.Namespace) -> "RunSettings":
    import cv2

    from epivot import settings
    from epivot.mapping.offline import RunSettings

    cv2.setNumThreads(1)  # on images this small, OpenCV's other threads spin for longer than they work
    return settings.layered(RunSettings(), options.config, {})


def prepare_run(
    options: argparse.Namespace, outputs: Sequence[Path | None], inputs: Sequence[Path | None]
) -> tuple["Recording", "Trajectory | None", "RunSettings"]:
    """The recording, its ground truth and the settings."""
    if options.stride < 1:
        raise InputError(f"--stride must be 1 or more, not {options.stride}")
    recording = open_with_options(options.recording, options)
    truth = read_truth(recording, options)
    prepare_outputs(outputs, [*inputs, options.config, *recording_files(recording, options)])
    return recording, truth, read_settings(options)


def print_result(options: argparse.Namespace, result: "Run") -> None:
    if options.json:
        print(json.dumps({**result.figures(), "output": str(options.output)}))
    else:
        print("\n".join(f"{name}: {value}" for name, value in result.headline().items()))
