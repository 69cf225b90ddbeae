"""`--rerun`, as `track` and `map` take it."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from epivot.errors import InputError

if TYPE_CHECKING:
    from epivot.recording_odometry import RecordingOdometry
    from epivot.report.rerun_file import RerunFile


def add_rerun_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rerun", type=Path, metavar="FILE.rrd", help="also write the run for Rerun's viewer"
    )


def check_rerun(options: argparse.Namespace) -> None:
    """Before the work. The suffix keeps a slip of the hand from replacing an input."""
    if options.rerun and options.rerun.suffix != ".rrd":
        raise InputError(f"--rerun must name an .rrd file, not {options.rerun}")
    if options.rerun and find_spec("rerun") is None:
        raise InputError("--rerun needs Rerun's SDK: pip install 'rerun-sdk>=0.47'")


@contextmanager
def rerun_file(
    options: argparse.Namespace, odometry: "RecordingOdometry", odometry_cloud: bool = True
) -> Iterator["RerunFile | None"]:
    """It gets each frame that the odometry tracks."""
    if not options.rerun:
        yield None
        return
    from epivot.report.rerun_file import RerunFile

    with RerunFile(options.rerun, odometry_cloud) as file:
        odometry.listeners.append(file.add_frame)
        yield file
