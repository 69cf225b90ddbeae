"""A model is one ONNX file that also holds its settings and a reference input and output."""

import base64
import hashlib
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec
import numpy as np
import onnx
import safetensors.numpy
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from safetensors import SafetensorError

from epivot.engines.cache import write_atomically
from epivot.errors import ModelError

Precision: TypeAlias = Literal["fp32", "fp16", "int8"]
Tensors: TypeAlias = dict[str, NDArray]

FORMAT_VERSION = 1
DEFAULT_TOLERANCES: dict[Precision, float] = {"fp32": 1e-3, "fp16": 3e-2}
SHIPPED_MODELS = Path(__file__).parents[1] / "models"


class _Header(msgspec.Struct):
    settings: dict[str, Any]
    tolerances: dict[Precision, float]
    keep_fp32: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class ModelFile:
    path: Path
    sha256: str
    settings: dict[str, Any]
    tolerances: dict[Precision, float]  # a precision that is not listed is not supported
    keep_fp32: tuple[str, ...]
    reference_inputs: Tensors
    reference_outputs: Tensors
    _proto: onnx.ModelProto = field(repr=False)
    weights: Path | None = None  # for a graph that is shipped without them

    @classmethod
    def open(cls, path: Path | str) -> "ModelFile":
        path = Path(path)
        content = _read(path)
        try:
            proto = onnx.ModelProto.FromString(content)
            metadata = {entry.key: entry.value for entry in proto.metadata_props}
            if "epivot.version" not in metadata:
                raise ModelError(f"{path} is not an epivot model: make one with `epivot-train export`")
            if (version := int(metadata["epivot.version"])) > FORMAT_VERSION:
                raise ModelError(f"{path} has model format {version}, which needs a newer epivot")
            header = msgspec.json.decode(metadata["epivot.header"], type=_Header)
            inputs, outputs = _unpack(metadata["epivot.inputs"]), _unpack(metadata["epivot.outputs"])
        except (DecodeError, KeyError, ValueError, msgspec.DecodeError, zlib.error, SafetensorError) as error:
            raise ModelError(f"{path} is cut off, damaged or not an ONNX file") from error
        del proto.metadata_props[:]
        sha256 = hashlib.sha256(content).hexdigest()
        return cls(path, sha256, header.settings, header.tolerances, header.keep_fp32, inputs, outputs, proto)

    @property
    def name(self) -> str:
        return f"{self.path.parent.name}/{self.path.stem}"

    def with_weights(self, path: Path) -> "ModelFile":
        """The model with its empty tensors taken, by name, from a safetensors file."""
        digest = hashlib.sha256(self.sha256.encode())
        digest.update(_read(path))
        return replace(self, weights=path, sha256=digest.hexdigest())

    def graph(self) -> onnx.ModelProto:
        """A complete FP32 copy, for the caller to change."""
        proto = onnx.ModelProto()
        proto.CopyFrom(self._proto)
        if self.weights is None:
            return proto
        try:
            weights = safetensors.numpy.load_file(self.weights)
        except SafetensorError as error:
            raise ModelError(f"{self.weights} is cut off, damaged or not a safetensors file") from error
        for tensor in proto.graph.initializer:
            if tensor.data_type == onnx.TensorProto.FLOAT and not (tensor.raw_data or tensor.float_data):
                if tensor.name not in weights or weights[tensor.name].shape != tuple(tensor.dims):
                    raise ModelError(
                        f"{self.weights} is for another network: it has no fitting {tensor.name}"
                    )
                tensor.raw_data = weights[tensor.name].astype(np.float32).tobytes()
        return proto


def write_model(
    path: Path | str,
    model: onnx.ModelProto,
    *,
    settings: Mapping[str, Any],
    reference_inputs: Tensors,
    reference_outputs: Tensors,
    tolerances: Mapping[Precision, float] | None = None,
    keep_fp32: Sequence[str] = (),
) -> None:
    """`tolerances` bound `Engine.reference_error`; nodes named after one of `keep_fp32` are never lowered."""
    for ports, reference in ((model.graph.input, reference_inputs), (model.graph.output, reference_outputs)):
        if (names := {port.name for port in ports}) != set(reference):
            raise ModelError(f"the reference has {sorted(reference)}, but the graph has {sorted(names)}")
        if not all(np.isfinite(array).all() for array in reference.values()):
            raise ModelError(f"the reference for {path} holds NaN or infinity")
    for part in keep_fp32:
        if not any(part in node.name for node in model.graph.node):
            raise ModelError(f"no node's name contains {part!r}, which is to stay in FP32")
    listed = DEFAULT_TOLERANCES if tolerances is None else {"fp32": DEFAULT_TOLERANCES["fp32"], **tolerances}
    header = msgspec.convert({"settings": settings, "tolerances": listed, "keep_fp32": keep_fp32}, _Header)
    labelled = onnx.ModelProto()
    labelled.CopyFrom(model)
    metadata = {
        "epivot.version": str(FORMAT_VERSION),
        "epivot.header": msgspec.json.encode(header).decode(),
        "epivot.inputs": _pack(reference_inputs),
        "epivot.outputs": _pack(reference_outputs),
    }
    onnx.helper.set_model_props(labelled, metadata)
    write_atomically(Path(path), labelled.SerializeToString())


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error


def _pack(tensors: Tensors) -> str:
    contiguous = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    return base64.b64encode(zlib.compress(safetensors.numpy.save(contiguous))).decode()


def _unpack(text: str) -> Tensors:
    return safetensors.numpy.load(zlib.decompress(base64.b64decode(text)))
