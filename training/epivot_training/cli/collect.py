import argparse
import os
from functools import partial
from pathlib import Path


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("collect", help="write training or measuring data for the odometry network")
    parser.add_argument("--output", type=Path, required=True, help="folder for the shards")
    parser.add_argument("--views", type=int, default=20_000, help="how many to render (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="the first shard's seed; the next ones count up")
    parser.add_argument("--workers", type=int, default=os.cpu_count(), help="processes (default: one a core)")
    parser.add_argument("--keep", type=int, metavar="N", help="delete all but this run's newest N shards")
    parser.add_argument("--library", type=Path, help="meshes and photographs to mix into generated homes")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from epivot.odometry.preprocess import ViewSettings
    from epivot_training.vot import collect

    source = partial(collect.generated_homes, options.library)
    collect.collect(
        source, options.output, ViewSettings(), options.views, options.seed, options.workers, options.keep
    )
