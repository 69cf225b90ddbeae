"""What `epivot` and `epivot-train` share: parsing, logging, and one line for an error."""

import argparse
import ctypes
import importlib
import logging
import os
import sys
from collections.abc import Sequence

from epivot.errors import EpivotError

# glibc's settings, by their numbers for `mallopt` and their names in the environment.
_MALLOC = {(-1, "TRIM_THRESHOLD"): 256 << 20, (-2, "TOP_PAD"): 64 << 20, (-3, "MMAP_THRESHOLD"): 32 << 20}


def run_commands(program: str, description: str, modules: Sequence[str], arguments: list[str] | None) -> int:
    """Each module has `register(commands)`, which adds a parser whose default `run` takes the options."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads spin when the machine is busy
    parser = argparse.ArgumentParser(prog=program, description=description)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in modules:
        importlib.import_module(module).register(commands)
    options = parser.parse_args(arguments)
    _keep_freed_memory()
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


def _keep_freed_memory() -> None:
    """Here and in child processes. Getting each large image's pages anew costs as much as tracking it."""
    for (number, name), size in _MALLOC.items():
        ctypes.CDLL(None).mallopt(number, size)
        os.environ.setdefault(f"MALLOC_{name}_", str(size))
