"""`epivot track`: a recording in, a TUM trajectory out."""

import argparse
import json
import logging
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from epivot.cli.recording_options import add_recording_options, open_with_options
from epivot.cli.report_option import add_report_option
from epivot.errors import InputError

if TYPE_CHECKING:
    from epivot.recordings import Recording
    from epivot.trajectory import Trajectory

log = logging.getLogger(__name__)

_USUAL_START_S = 4.0


def register(commands: argparse._SubParsersAction) -> None:
    summary = "estimate the camera's path through a recording"
    parser = commands.add_parser("track", help=summary, description=summary.capitalize() + ".")
    parser.add_argument("recording", type=Path, metavar="RECORDING", help="a TUM folder, or a ROS 1 or 2 bag")
    parser.add_argument("--output", "-o", type=Path, required=True, metavar="FILE", help="the TUM trajectory")
    parser.add_argument(
        "--sensors", choices=("rgbd", "rgb", "depth"), default="rgbd", help="the images to use"
    )
    parser.add_argument("--stride", type=int, default=1, metavar="N", help="use every Nth frame")
    parser.add_argument("--method", choices=("both", "network", "geometry"), help="default: both")
    parser.add_argument("--config", type=Path, metavar="FILE.yaml", help="settings of the odometry")
    add_report_option(parser, "about the run")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    add_recording_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from epivot import settings
    from epivot.frame import Sensors

    if options.stride < 1:
        raise InputError(f"--stride must be 1 or more, not {options.stride}")
    recording = open_with_options(options.recording, options)
    truth = recording.poses(options.truth) if options.truth else _own_truth(recording)
    _prepare_outputs(options)

    import cv2

    from epivot.odometry import Odometry, OdometrySettings
    from epivot.tracking import track_recording

    cv2.setNumThreads(1)  # on images this small, OpenCV's other threads spin for longer than they work
    chosen = settings.layered(OdometrySettings(), options.config, {"method": options.method}, "options")
    notice = threading.Timer(
        _USUAL_START_S, log.info, ["Starting. The first run compiles, for up to a minute."]
    )
    notice.start()
    try:
        sensors, odometry = Sensors(options.sensors), Odometry(chosen)
    finally:
        notice.cancel()
    result = track_recording(recording, odometry, options.output, sensors, options.stride, truth)
    for name, fact in recording.facts.items():
        log.info("%s: %s", name, fact)
    if options.json:
        print(json.dumps({**result.figures(), "output": str(options.output)}))
    else:
        print("\n".join(f"{name}: {value}" for name, value in result.headline().items()))
    if options.report:
        from epivot.report.recording import write_recording_report

        write_recording_report(options.report, result, odometry, options.output)
        log.info("Report: %s", options.report)


def _own_truth(recording: "Recording") -> "Trajectory | None":
    try:
        return recording.ground_truth
    except InputError as error:
        log.warning("Going on without ground truth: %s", error)
        return None


def _prepare_outputs(options: argparse.Namespace) -> None:
    """Finds a bad path before the work and not after it, and never lets an output replace an input."""
    source = options.recording
    inputs = [source, options.camera, options.config, options.truth and Path(options.truth)]
    for pattern in ("rgb.txt", "depth.txt", "groundtruth.txt", "*.yaml", "*.db3", "*.mcap"):
        inputs += source.glob(pattern) if source.is_dir() else ()
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, (options.output, options.report)):
        if path.is_dir():
            raise InputError(f"{path} is a folder: name a file to write")
        if path.resolve() in taken:
            raise InputError(f"{path} is another input or output of this run: name another file to write")
        taken.add(path.resolve())
        path.parent.mkdir(parents=True, exist_ok=True)
