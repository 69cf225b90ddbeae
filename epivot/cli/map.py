"""`epivot map`: a recording in, a map out."""

import argparse
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from epivot.cli.export import add_export_options, check_exports, write_exports
from epivot.cli.mapping_options import add_mapping_options, prepare_run, print_result
from epivot.cli.odometry_options import add_odometry_options, log_inputs, start_odometry
from epivot.cli.rerun_option import add_rerun_option, check_rerun, rerun_file
from epivot.errors import InputError

if TYPE_CHECKING:
    from epivot.mapping import Map, MappingSettings

log = logging.getLogger(__name__)


def register(commands: argparse._SubParsersAction) -> None:
    summary = "make a map from a recording, or add to one"
    parser = commands.add_parser("map", help=summary, description=summary.capitalize() + ".")
    parser.add_argument("recording", type=Path, metavar="RECORDING", help="as for `track`; it needs depth")
    parser.add_argument("--output", "-o", type=Path, required=True, metavar="MAP", help="the map file")
    parser.add_argument(
        "--extend", type=Path, metavar="MAP", help="start from this map; it may be the output"
    )
    parser.add_argument("--trajectory", type=Path, metavar="FILE", help="every frame's pose, in TUM's format")
    parser.add_argument("--gallery", type=Path, metavar="FILE", help="remember where its objects are seen")
    add_export_options(parser)
    add_rerun_option(parser)
    add_odometry_options(parser)
    add_mapping_options(parser, ("rgbd", "depth"))
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    check_rerun(options)
    outputs = [options.output, options.trajectory, options.rerun, *check_exports(options)]
    in_place = options.extend and options.extend.resolve() == options.output.resolve()
    recording, truth, settings = prepare_run(
        options, outputs, [options.gallery, None if in_place else options.extend]
    )
    if not in_place and options.output.exists() and options.output.stat().st_size:
        raise InputError(f"{options.output} exists: remove it, or add to it with --extend {options.output}")

    from epivot.frame import Sensors
    from epivot.mapping.offline import map_recording

    with ExitStack() as stack:
        spotter = None
        if options.gallery:
            from epivot.retrieval import Gallery, Identifier
            from epivot.retrieval.spotter import Spotter

            gallery = stack.enter_context(Gallery(options.gallery, create=False))
            spotter = Spotter(Identifier(gallery, settings.retrieval))
        map_ = stack.enter_context(_opened(options.output, options.extend, settings.mapping))
        odometry = start_odometry(options, recording, settings.odometry)
        rerun = stack.enter_context(rerun_file(options, odometry, odometry_cloud=False))
        result = map_recording(
            recording, odometry, map_, Sensors(options.sensors), options.stride, spotter, truth
        )
        log_inputs(options, odometry)
        if not len(map_):
            raise InputError(
                f"{options.recording} has no depth or stereo pair, and a map needs one; `locate` does not"
            )
        if not len(result.path):
            raise InputError(
                f"no place in {options.recording} was found in {options.extend}, so nothing joins it"
            )
        if missing := result.frames - len(result.path):
            log.warning(
                "%d frames are not joined to the map: the odometry broke, and no loop was found", missing
            )
        if options.trajectory:
            result.path.write(options.trajectory)
        write_exports(options, map_, result)
        if rerun:
            rerun.add_map(map_, result.path, truth)
    print_result(options, result)


@contextmanager
def _opened(output: Path, extended: Path | None, settings: "MappingSettings") -> Iterator["Map"]:
    """A run that fails keeps what it has mapped. If that is nothing, it leaves no file behind."""
    from epivot.mapping import Map, MapFile

    is_new = extended is None or extended.resolve() != output.resolve()
    if extended:
        with MapFile(extended) as source:
            if is_new:
                source.copy_to(output)
    map_ = None
    try:
        with Map(output, settings, growing=True) as map_:
            yield map_
    finally:
        if is_new and map_ is not None and not len(map_):
            output.unlink()
