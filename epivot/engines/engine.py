"""What every engine is: a model's function from named arrays to named arrays."""

import abc
from collections.abc import Mapping
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from epivot.engines.model_file import ModelFile, Precision, Tensors
from epivot.settings import Settings


class EngineSettings(Settings, frozen=True):
    backend: Annotated[
        Literal["auto", "onnxruntime", "tensorrt"],
        Meta(description="What runs the networks; auto takes TensorRT where there is an NVIDIA GPU"),
    ] = "auto"
    precision: Annotated[
        Literal["auto", "fp32", "fp16", "int8"],
        Meta(description="auto takes fp16 on TensorRT and int8 on a CPU, where the model supports them"),
    ] = "auto"
    threads: Annotated[int, Meta(ge=1, le=256, description="CPU threads for ONNX Runtime")] = 1


class Engine(abc.ABC):
    backend: str  # as in the settings

    def __init__(self, model: ModelFile, precision: Precision, description: str) -> None:
        self.model = model
        self.precision = precision
        self.description = f"{model.name}: {description}"
        self.notes: tuple[str, ...] = ()  # what was tried before this engine, and why it is not used

    def run(self, inputs: Mapping[str, NDArray]) -> Tensors:
        """Shapes are those of the model's reference input. The outputs belong to the caller."""
        checked = {}
        for name, reference in self.model.reference_inputs.items():
            checked[name] = np.asarray(inputs[name], reference.dtype, order="C")
            if checked[name].shape != reference.shape:
                raise ValueError(f"input {name} has shape {checked[name].shape}, not {reference.shape}")
        return self._run(checked)

    def reference_error(self) -> float:
        """The worst output's distance from its reference, relative to the reference's length."""
        outputs, errors = self.run(self.model.reference_inputs), []
        for name, expected in self.model.reference_outputs.items():
            difference = np.subtract(outputs[name].reshape(expected.shape), expected, dtype=float)
            errors.append(np.linalg.norm(difference) / (np.linalg.norm(expected) or 1.0))
        return float(np.max(errors))  # unlike max(), this keeps a NaN

    @abc.abstractmethod
    def _run(self, inputs: Tensors) -> Tensors: ...
