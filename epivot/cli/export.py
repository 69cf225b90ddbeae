"""`epivot export`: a map's occupancy grid and point cloud, as files for other programs."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from epivot.cli.mapping_options import read_settings
from epivot.cli.report_option import add_report_option, prepare_report
from epivot.cli.run_files import prepare_outputs
from epivot.errors import InputError

if TYPE_CHECKING:
    from epivot.mapping import Map
    from epivot.mapping.offline import Run

log = logging.getLogger(__name__)


def register(commands: argparse._SubParsersAction) -> None:
    summary = "write a map's occupancy grid or point cloud"
    parser = commands.add_parser("export", help=summary, description=summary.capitalize() + ".")
    parser.add_argument("map", type=Path, metavar="MAP", help="from `epivot map` or map_node")
    add_export_options(parser)
    parser.add_argument("--config", type=Path, metavar="FILE.yaml", help="settings, as for `map`")
    parser.set_defaults(run=run)


def add_export_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--grid", type=Path, metavar="FILE.yaml", help="a Nav2 occupancy grid, with its PGM")
    parser.add_argument("--cloud", type=Path, metavar="FILE.ply", help="a coloured point cloud")
    add_report_option(parser, "that shows the map")


def run(options: argparse.Namespace) -> None:
    if not (outputs := check_exports(options)):
        raise InputError("name what to write: --grid, --cloud or --report")
    prepare_outputs(outputs, [options.map, options.config])

    from epivot.mapping import Map

    with Map(options.map, read_settings(options).mapping) as map_:
        write_exports(options, map_)


def check_exports(options: argparse.Namespace) -> list[Path]:
    """The files that will be written. Their suffixes keep a slip of the hand from replacing another."""
    prepare_report(options)
    for option, path, suffixes in (
        ("--grid", options.grid, (".yaml", ".yml")),
        ("--cloud", options.cloud, (".ply",)),
    ):
        if path and path.suffix not in suffixes:
            raise InputError(f"{option} must name a {suffixes[0]} file, not {path}")
    image = options.grid and options.grid.with_suffix(".pgm")
    return list(filter(None, (options.grid, image, options.cloud, options.report)))


def write_exports(options: argparse.Namespace, map_: "Map", made_by: "Run | None" = None) -> None:
    from epivot.mapping.cloud import write_cloud
    from epivot.mapping.grid import occupancy_grid

    if options.grid or options.report:
        grid = occupancy_grid(map_)
    if options.grid:
        grid.write(options.grid)
    if options.cloud:
        write_cloud(map_, options.cloud)
    if options.report:
        from epivot.report.mapping import write_map_report

        write_map_report(options.report, map_, grid, made_by)
        log.info("Report: %s", options.report)
