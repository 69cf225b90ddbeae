"""`--config` and `--set`, as every training command takes them."""

import argparse
from pathlib import Path


def add_settings_options(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument("--config", type=Path, help="YAML file of settings")
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help=f"one setting, as {example}"
    )


def overrides(options: argparse.Namespace) -> dict[str, str]:
    return dict(text.partition("=")[::2] for text in options.set)
