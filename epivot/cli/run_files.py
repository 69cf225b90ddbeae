"""The files that a command reads with a recording, and those that it writes."""

import argparse
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from epivot.errors import InputError

if TYPE_CHECKING:
    from epivot.recordings import Recording
    from epivot.trajectory import Trajectory

log = logging.getLogger(__name__)

_INPUT_FILES = (
    *("rgb.txt", "depth.txt", "groundtruth.txt", "*[aA]ssoc*.txt", "*.yaml"),
    *("times.txt", "calib.txt", "../../poses/*.txt", "*/data.csv", "*/sensor.yaml"),
    *("*.db3", "*.mcap", "*.zstd"),
)


def read_truth(recording: "Recording", options: argparse.Namespace) -> "Trajectory | None":
    if options.truth:
        return recording.poses(options.truth)
    try:
        return recording.ground_truth
    except InputError as error:
        log.warning("Going on without ground truth: %s", error)
        return None


def recording_files(recording: "Recording", options: argparse.Namespace) -> list[Path | None]:
    source = recording.path
    files = [source, options.camera, options.right_camera, options.imu_calibration]
    files.append(options.truth and Path(options.truth))
    for pattern in _INPUT_FILES if source.is_dir() else ():
        files += source.glob(pattern)
    return files + [source / "poses.txt"] * (source / "times.txt").exists()  # KITTI's ground truth


def prepare_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Finds a bad path before the work and not after it, and never lets an output replace an input."""
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.is_dir():
            raise InputError(f"{path} is a folder: name a file to write")
        if path.resolve() in taken:
            raise InputError(f"{path} is another input or output of this run: name another file to write")
        taken.add(path.resolve())
        path.parent.mkdir(parents=True, exist_ok=True)
