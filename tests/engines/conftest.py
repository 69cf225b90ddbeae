import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from epivot.engines import ModelFile, cuda, write_model
from epivot.errors import SetupError

# One of everything that the shipped networks use. The last lines overflow unless they stay in FP32.
NETWORK = """
<ir_version: 8, opset_import: ["" : 17]>
network (float[1,3,16,16] image, float[1,4,4,2] grid) => (float[1,64,32] tokens, float[1,32,4,4] sampled,
                                                        float[1,32,32] normal) {
    flat = Constant <value = int64[3] {1, 32, 64}> ()
    large = Constant <value = float {300}> ()
    map = Conv <strides = [2, 2]> (image, kernel)
    normed = InstanceNormalization (map, gain, bias)
    sampled = GridSample (normed, grid)
    columns = Reshape (normed, flat)
    rows = Transpose <perm = [0, 2, 1]> (columns)
    x = LayerNormalization (rows, gain, bias)
    weight_t = Transpose (weight)
    query = MatMul (x, weight_t)
    logits = MatMul (query, columns)
    attention = Softmax (logits)
    mixed = MatMul (attention, x)
    tokens = Add (mixed, x)
    jacobian = Mul (x, large)
    jacobian_t = Transpose <perm = [0, 2, 1]> (jacobian)
    normal = MatMul (jacobian_t, jacobian)
}
"""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("epivot.engines.cache.cache_folder", lambda: tmp_path / "cache")


@pytest.fixture
def make_model(tmp_path):
    def make(seed=0, **changes):
        random = np.random.default_rng(seed)
        proto = onnx.parser.parse_model(NETWORK)
        shapes = {"kernel": (32, 3, 2, 2), "gain": (32,), "bias": (32,), "weight": (32, 32)}
        for name, shape in shapes.items():
            values = random.normal(name == "gain", 0.05, shape).astype(np.float32)
            proto.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
        for node in proto.graph.node:
            node.name = f"/solver/{node.op_type}" if node.output[0] == "normal" else node.output[0]
        inputs = {"image": random.normal(size=(1, 3, 16, 16)), "grid": random.uniform(-1, 1, (1, 4, 4, 2))}
        inputs = {name: array.astype(np.float32) for name, array in inputs.items()}
        newest = onnx.version_converter.convert_version(
            proto, 20
        )  # all that the evaluator's GridSample knows
        outputs = ReferenceEvaluator(newest).run(None, inputs)
        arguments = {
            "settings": {"side_px": 16},
            "reference_inputs": inputs,
            "reference_outputs": {
                port.name: array for port, array in zip(proto.graph.output, outputs, strict=True)
            },
            "tolerances": {"fp32": 1e-3, "fp16": 1e-2, "int8": 5e-2},
            "keep_fp32": ["solver"],
        }
        path = tmp_path / f"network{seed}.onnx"
        write_model(path, proto, **arguments | changes)
        return ModelFile.open(path)

    return make


@pytest.fixture
def model(make_model):
    return make_model()


@pytest.fixture
def gpu():
    try:
        return cuda.open_gpu()
    except SetupError as error:
        pytest.skip(str(error))
