"""The options that every command with an `Identifier` shares."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from epivot.retrieval import RetrievalSettings


def add_retrieval_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="FOLDER", help="model files to use instead of the default ones")
    parser.add_argument("--config", type=Path, metavar="FILE.yaml", help="settings of the identifier")


def retrieval_settings(options: argparse.Namespace) -> "RetrievalSettings":
    from epivot import settings
    from epivot.retrieval import RetrievalSettings

    given = {name: getattr(options, name, None) for name in ("model", "threshold")}
    return settings.layered(RetrievalSettings(), options.config, given, "options")
