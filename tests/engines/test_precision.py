import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

from epivot.engines import ModelFile, write_model
from epivot.engines.onnx_runtime import OnnxRuntimeEngine
from epivot.engines.precision import graph_at


def result_types(model, precision):
    proto = onnx.ModelProto.FromString(graph_at(model, precision))
    onnx.checker.check_model(proto, full_check=True)
    graph = onnx.shape_inference.infer_shapes(proto).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
    return {node.name or node.op_type: types[node.output[0]] for node in graph.node}


def test_fp16_lowers_the_products_and_keeps_norms_sampling_and_named_nodes(model):
    types = result_types(model, "fp16")
    assert {types[name] for name in ("map", "query", "logits", "attention", "mixed")} == {TensorProto.FLOAT16}
    assert {types[name] for name in ("normed", "x", "sampled", "/solver/MatMul")} == {TensorProto.FLOAT}


def test_int8_quantises_weight_matrices_unless_they_are_kept(model, make_model):
    assert "MatMulInteger" in result_types(model, "int8")
    assert len(graph_at(model, "int8")) < len(graph_at(model, "fp32"))
    assert "MatMulInteger" not in result_types(make_model(keep_fp32=["query"]), "int8")


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_lowered_graph_gives_nearly_the_same_float32_outputs(model, precision):
    engine = OnnxRuntimeEngine(model, precision)
    assert 1e-5 < engine.reference_error() < 1e-2
    assert {array.dtype for array in engine.run(model.reference_inputs).values()} == {np.dtype(np.float32)}


@pytest.mark.parametrize("constant", [1e-12, -1e9])
def test_constants_that_fp16_cannot_hold_survive(tmp_path, constant):
    proto = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        network (float[2,2] x) => (float[2,2] y) <float c = {{{constant}}}>
        {{ p = MatMul (x, x) y = Add (p, c) }}
    """)
    x = {"x": np.zeros((2, 2), np.float32)}
    write_model(tmp_path / "m.onnx", proto, settings={}, reference_inputs=x, reference_outputs={"y": x["x"]})
    lowered = onnx.ModelProto.FromString(graph_at(ModelFile.open(tmp_path / "m.onnx"), "fp16"))
    np.testing.assert_allclose(ReferenceEvaluator(lowered).run(None, x)[0], constant, rtol=1e-6)
