"""`epivot locate`: a map and a recording in, the recording's poses in the map out."""

import argparse
import logging
from pathlib import Path

from epivot.cli.mapping_options import add_mapping_options, prepare_run, print_result
from epivot.cli.odometry_options import add_odometry_options, log_inputs, start_odometry

log = logging.getLogger(__name__)


def register(commands: argparse._SubParsersAction) -> None:
    summary = "find where in a map a recording was made"
    parser = commands.add_parser("locate", help=summary, description=summary.capitalize() + ".")
    parser.add_argument("map", type=Path, metavar="MAP", help="from `epivot map` or map_node")
    parser.add_argument("recording", type=Path, metavar="RECORDING", help="as for `track`")
    parser.add_argument(
        "--output",
        "-o",
        type=Path,
        required=True,
        metavar="FILE",
        help="the TUM trajectory of the located frames",
    )
    parser.add_argument("--each", action="store_true", help="treat every frame as a cold start")
    add_odometry_options(parser)
    add_mapping_options(parser, ("rgbd", "rgb", "depth"))
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    recording, truth, settings = prepare_run(options, [options.output], [options.map])

    from epivot.frame import Sensors
    from epivot.mapping import Map
    from epivot.mapping.offline import locate_recording

    with Map(options.map, settings.mapping) as map_:
        odometry = None if options.each else start_odometry(options, recording, settings.odometry)
        result = locate_recording(recording, odometry, map_, Sensors(options.sensors), options.stride, truth)
    if odometry:
        log_inputs(options, odometry)
    result.path.write(options.output)
    if not len(result.path):
        log.warning("No frame shows a place of %s that is certain", options.map)
    print_result(options, result)
