"""`--config`, `--set` and `--workers`, as every training command takes them."""

import argparse
import os
from pathlib import Path


def add_settings_options(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument("--config", type=Path, help="YAML file of settings")
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help=f"one setting, as {example}"
    )


def add_workers_option(parser: argparse._ActionsContainer) -> None:
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--workers", type=int, default=cores, help="processes (default: one a core)")


def overrides(options: argparse.Namespace) -> dict[str, str]:
    return dict(text.partition("=")[::2] for text in options.set)
