"""From a PyTorch module to a model file, whose reference output is PyTorch's own."""

import ast
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import nn

from epivot.engines import ModelFile, write_model
from epivot.engines.cache import write_atomically
from epivot.engines.model_file import Precision, Tensors
from epivot.engines.onnx_runtime import OnnxRuntimeEngine
from epivot.engines.precision import graph_at

OPSET, IR_VERSION = 18, 9  # what TensorRT 10 and the oldest supported ONNX Runtime read
_EXACT = "[fp32]"


def run(module: nn.Module, inputs: Tensors) -> Tensors:
    with torch.no_grad():
        return {name: tensor.numpy() for name, tensor in module.eval()(_to_torch(inputs)).items()}


def export(
    module: nn.Module,
    inputs: Tensors,
    path: Path,
    *,
    settings: Mapping[str, Any],
    tolerances: Mapping[Precision, float],
    layers: list[nn.Module],
) -> None:
    """`module` takes a dictionary of tensors and returns one. Only `layers` may run below FP32."""
    outputs = run(module, inputs)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    program = torch.onnx.export(
        module,
        (_to_torch(inputs), {}),
        input_names=list(inputs),
        output_names=list(outputs),
        opset_version=OPSET,
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    model.ir_version = IR_VERSION
    _name_nodes(model.graph, {name for name, part in module.named_modules() if part in layers})
    write_model(
        path,
        model,
        settings=settings,
        reference_inputs=inputs,
        reference_outputs=outputs,
        tolerances=tolerances,
        keep_fp32=[_EXACT] if any(_EXACT in node.name for node in model.graph.node) else [],
    )


def check(path: Path, precision: Precision, copy: bool) -> tuple[float, float]:
    """A model's distance from PyTorch at `precision`, and what is allowed. Can keep the lowered graph."""
    model = ModelFile.open(path)
    if copy:
        write_atomically(path.parent / precision / path.name, graph_at(model, precision))
    return OnnxRuntimeEngine(model, precision).reference_error(), model.tolerances[precision]


def _name_nodes(graph: onnx.GraphProto, layers: set[str]) -> None:
    """After their modules. Then drops the exporter's notes, which hold paths of the machine that ran it."""
    for index, node in enumerate(graph.node):
        notes = {entry.key: entry.value for entry in node.metadata_props}
        scopes = ast.literal_eval(notes.get("pkg.torch.onnx.name_scopes", "['']"))
        exact = "" if layers.intersection(scopes) else _EXACT
        node.name = f"{exact}{'/'.join(scopes[-2:])}/{index}"
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer, *graph.value_info):
        del part.metadata_props[:]


def _to_torch(arrays: Tensors) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
