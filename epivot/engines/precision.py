"""Lowers an FP32 graph to FP16 or INT8. Inputs and outputs keep their types."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, numpy_helper
from onnx.helper import make_node

from epivot.engines.model_file import ModelFile, Precision

# As in PyTorch's autocast: the heavy operators run in FP16, the harmless ones follow their inputs, and all
# others (norms, sums, powers, sampling positions) stay in FP32, where they can neither overflow nor blur.
_HEAVY = {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"}
_HARMLESS = {
    *("Add", "Div", "Mul", "Neg", "Sub", "Erf", "Gelu", "LeakyRelu", "Relu", "Sigmoid", "Softmax", "Tanh"),
    *("AveragePool", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "Identity", "MaxPool", "Pad"),
    *("Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Transpose", "Unsqueeze"),
}


def graph_at(model: ModelFile, precision: Precision) -> bytes:
    proto = model.graph()
    if precision == "fp16":
        proto = onnx.shape_inference.infer_shapes(proto)
        _to_fp16(proto.graph, model.keep_fp32)
    elif precision == "int8":
        _to_int8(proto.graph, model.keep_fp32)
    return proto.SerializeToString()


def _to_fp16(graph: onnx.GraphProto, keep_fp32: Sequence[str]) -> None:
    constants = _float_constants(graph)
    values = (*graph.input, *graph.value_info, *graph.output)
    floats = {v.name for v in values if v.type.tensor_type.elem_type == TensorProto.FLOAT} | set(constants)
    born_half: set[str] = set()
    has_half: set[str] = set()  # each of these has a twin named "<name>/fp16"
    nodes = []

    def runs_in_half(node: NodeProto, operands: list[str]) -> bool:
        if node.op_type not in _HEAVY | _HARMLESS or _is_kept(node, keep_fp32):
            return False
        variables = {name for name in operands if name not in constants}
        fits = all(_fits_fp16(constants[name]) for name in operands if name in constants)
        return fits and bool(variables) and (node.op_type in _HEAVY or variables <= born_half)

    for node in graph.node:
        operands = [name for name in node.input if name in floats]
        if not runs_in_half(node, operands):
            nodes.append(node)
            continue
        for name in sorted(set(operands) - has_half):
            if name in constants:
                half = constants[name].astype(np.float16)
                graph.initializer.append(numpy_helper.from_array(half, f"{name}/fp16"))
            else:
                nodes.append(make_node("Cast", [name], [f"{name}/fp16"], to=TensorProto.FLOAT16))
        results = list(node.output[:1] if node.op_type == "MaxPool" else node.output)  # its second is indices
        node.input[:] = [f"{name}/fp16" if name in operands else name for name in node.input]
        node.output[:] = [f"{name}/fp16" if name in results else name for name in node.output]
        nodes.append(node)
        nodes += [make_node("Cast", [f"{name}/fp16"], [name], to=TensorProto.FLOAT) for name in results]
        floats.update(results)
        born_half.update(results)
        has_half.update(operands, results)
    _replace_nodes(graph, nodes)


def _to_int8(graph: onnx.GraphProto, keep_fp32: Sequence[str]) -> None:
    """Products with a weight matrix: a step for each of its columns, and one at run time for the input."""
    constants = _float_constants(graph)
    nodes = []
    for node in graph.node:
        weight = constants.get(node.input[1]) if node.op_type == "MatMul" else None
        if weight is None or weight.ndim != 2 or _is_kept(node, keep_fp32):
            nodes.append(node)
            continue
        steps = np.maximum(np.abs(weight).max(axis=0) / 127, np.float32(1e-30))
        y = node.output[0]
        graph.initializer.append(numpy_helper.from_array(np.rint(weight / steps).astype(np.int8), f"{y}/w"))
        graph.initializer.append(numpy_helper.from_array(steps, f"{y}/w_step"))
        graph.initializer.append(numpy_helper.from_array(np.zeros(len(steps), np.int8), f"{y}/w_zero"))
        nodes += [  # ONNX Runtime fuses these five into one kernel
            make_node("DynamicQuantizeLinear", node.input[:1], [f"{y}/x", f"{y}/x_step", f"{y}/x_zero"]),
            make_node("MatMulInteger", [f"{y}/x", f"{y}/w", f"{y}/x_zero", f"{y}/w_zero"], [f"{y}/int"]),
            make_node("Cast", [f"{y}/int"], [f"{y}/float"], to=TensorProto.FLOAT),
            make_node("Mul", [f"{y}/x_step", f"{y}/w_step"], [f"{y}/step"]),
            make_node("Mul", [f"{y}/float", f"{y}/step"], [y]),
        ]
    _replace_nodes(graph, nodes)


def _is_kept(node: NodeProto, keep_fp32: Sequence[str]) -> bool:
    return any(part in node.name for part in keep_fp32)


def _fits_fp16(constant: np.ndarray) -> bool:
    """False for a mask of −1e9, which would overflow, and for an epsilon, which would vanish."""
    largest = np.abs(constant).max(initial=0)
    return bool(largest == 0 or np.finfo(np.float16).tiny <= largest <= np.finfo(np.float16).max)


def _float_constants(graph: onnx.GraphProto) -> dict[str, np.ndarray]:
    """Also those behind a Transpose or an Identity, as exporters leave the weights of linear layers."""
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type == "Constant" and "value" in attributes:
            constants[node.output[0]] = numpy_helper.to_array(attributes["value"].t)
        elif node.op_type == "Identity" and node.input[0] in constants:
            constants[node.output[0]] = constants[node.input[0]]
        elif node.op_type == "Transpose" and node.input[0] in constants:
            order = list(attributes["perm"].ints) if "perm" in attributes else None
            constants[node.output[0]] = constants[node.input[0]].transpose(order)
    return {name: array for name, array in constants.items() if array.dtype == np.float32}


def _replace_nodes(graph: onnx.GraphProto, nodes: list[NodeProto]) -> None:
    """Leaves out the nodes and weights that no output depends on any more."""
    needed, kept = {output.name for output in graph.output}, []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(name for name in node.input if name)
            kept.append(NodeProto.FromString(node.SerializeToString()))
    del graph.node[:], graph.value_info[:]
    graph.node.extend(reversed(kept))
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]
