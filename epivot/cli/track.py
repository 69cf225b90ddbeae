"""`epivot track`: a recording in, a TUM trajectory out."""

import argparse
import json
import logging
from pathlib import Path

from epivot.cli.odometry_options import add_odometry_options, log_inputs, start_odometry
from epivot.cli.recording_options import add_recording_options, open_with_options
from epivot.cli.report_option import add_report_option
from epivot.cli.rerun_option import add_rerun_option, check_rerun, rerun_file
from epivot.cli.run_files import prepare_outputs, read_truth, recording_files
from epivot.errors import InputError

log = logging.getLogger(__name__)


def register(commands: argparse._SubParsersAction) -> None:
    summary = "estimate the camera's path through a recording"
    parser = commands.add_parser("track", help=summary, description=summary.capitalize() + ".")
    parser.add_argument(
        "recording", type=Path, metavar="RECORDING", help="a folder, a video or a ROS 1 or 2 bag"
    )
    parser.add_argument("--output", "-o", type=Path, required=True, metavar="FILE", help="the TUM trajectory")
    parser.add_argument(
        "--sensors", choices=("rgbd", "rgb", "depth"), default="rgbd", help="the images to use"
    )
    parser.add_argument("--stride", type=int, default=1, metavar="N", help="use every Nth frame")
    parser.add_argument("--method", choices=("both", "network", "geometry"), help="default: both")
    parser.add_argument("--config", type=Path, metavar="FILE.yaml", help="settings of the odometry")
    add_odometry_options(parser)
    parser.add_argument("--log", type=Path, metavar="FILE.csv", help="each frame's state and covariance")
    add_report_option(parser, "about the run")
    add_rerun_option(parser)
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    add_recording_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from epivot import settings
    from epivot.frame import Sensors

    if options.stride < 1:
        raise InputError(f"--stride must be 1 or more, not {options.stride}")
    check_rerun(options)
    recording = open_with_options(options.recording, options)
    truth = read_truth(recording, options)
    outputs = [options.output, options.log, options.report, options.rerun]
    prepare_outputs(outputs, [*recording_files(recording, options), options.config])

    import cv2

    from epivot.odometry import OdometrySettings
    from epivot.tracking import track_recording

    cv2.setNumThreads(1)  # on images this small, OpenCV's other threads spin for longer than they work
    chosen = settings.layered(OdometrySettings(), options.config, {"method": options.method}, "options")
    odometry = start_odometry(options, recording, chosen)
    with rerun_file(options, odometry) as rerun:
        sensors = Sensors(options.sensors)
        result = track_recording(odometry, options.output, sensors, options.stride, truth, options.log)
        if rerun:
            start_mount = recording.base_T_camera(result.track.poses[0][0])
            rerun.add_path(start_mount, truth)
    log_inputs(options, odometry)
    if options.json:
        print(json.dumps({**result.figures(), "output": str(options.output)}))
    else:
        print("\n".join(f"{name}: {value}" for name, value in result.headline().items()))
    if options.report:
        from epivot.report.recording import write_recording_report

        write_recording_report(options.report, result, odometry, options.output)
        log.info("Report: %s", options.report)
