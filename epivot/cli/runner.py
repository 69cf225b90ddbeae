"""What `epivot` and `epivot-train` share: parsing, logging, and one line for an error."""

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Sequence

from epivot.allocator import keep_freed_memory
from epivot.errors import EpivotError


def run_commands(program: str, description: str, modules: Sequence[str], arguments: list[str] | None) -> int:
    """Each module has `register(commands)`, which adds a parser whose default `run` takes the options."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads spin when the machine is busy
    parser = argparse.ArgumentParser(prog=program, description=description)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in modules:
        importlib.import_module(module).register(commands)
    options = parser.parse_args(arguments)
    keep_freed_memory()
    logging.basicConfig(format="%(message)s")
    for package in ("epivot", "epivot_training"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        return options.run(options) or 0
    except (EpivotError, OSError) as error:
        print(f"{program}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
