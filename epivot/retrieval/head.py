"""The global head: linear maps of a view's pooled features, which play down what changes between views."""

import base64
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from epivot.retrieval.foreground import unit

EMBEDDINGS = ("descriptor", "whitened_token", "whitened_shape")


@dataclass(frozen=True, eq=False)
class Head:
    matrices: dict[str, NDArray[np.float32]]  # for each embedding; the last row is its bias

    def apply(self, inputs: dict[str, NDArray]) -> dict[str, NDArray]:
        return {
            name: unit(vector @ self.matrices[name][:-1] + self.matrices[name][-1])
            for name, vector in inputs.items()
        }

    def to_text(self) -> str:
        """For the settings of a model file."""
        halves = {name: np.ascontiguousarray(matrix, np.float16) for name, matrix in self.matrices.items()}
        return base64.b64encode(safetensors.numpy.save(halves)).decode()

    @classmethod
    def from_text(cls, text: str) -> "Head":
        halves = safetensors.numpy.load(base64.b64decode(text))
        renamed = {name.replace("steady", "whitened"): half for name, half in halves.items()}  # older files
        return cls({name: matrix.astype(np.float32) for name, matrix in renamed.items()})
