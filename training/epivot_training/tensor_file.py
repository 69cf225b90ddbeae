"""Training files on disk: safetensors, so loading runs no code, with a kind, a version and a header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from epivot.engines.cache import write_atomically
from epivot.errors import InputError

FORMAT_VERSIONS = {"checkpoint": 2, "shard": 2, "pairs": 1}


def write(path: Path, kind: str, header: Mapping[str, Any], arrays: Mapping[str, NDArray]) -> None:
    metadata = {"kind": kind, "version": str(FORMAT_VERSIONS[kind]), "header": json.dumps(header)}
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_atomically(path, safetensors.numpy.save(contiguous, metadata))


def read(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, NDArray]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("kind") != kind:
                raise InputError(f"{path} is not an epivot {kind}")
            if int(metadata["version"]) > FORMAT_VERSIONS[kind]:
                raise InputError(
                    f"{path} has {kind} format {metadata['version']}, which needs a newer epivot"
                )
            return json.loads(metadata["header"]), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is cut off, damaged or not a {kind}") from error
