"""`--report`, as every command with a page takes it."""

import argparse
from pathlib import Path

from epivot.errors import InputError


def add_report_option(parser: argparse.ArgumentParser, content: str) -> None:
    parser.add_argument("--report", type=Path, metavar="FILE.html", help=f"also write a page {content}")


def prepare_report(options: argparse.Namespace) -> None:
    """Finds a bad path before the work. The suffix keeps a slip of the hand from replacing an input."""
    if options.report:
        if options.report.suffix not in (".html", ".htm") or options.report.is_dir():
            raise InputError(f"--report must name an .html file, not {options.report}")
        options.report.parent.mkdir(parents=True, exist_ok=True)
