from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from epivot.engines import EngineSettings, cuda, load_engine
from epivot.engines.onnx_runtime import OnnxRuntimeEngine
from epivot.engines.precision import graph_at
from epivot.engines.tensor_rt import TensorRt, TensorRtEngine, engine_entry, find_tensorrt, open_tensorrt
from epivot.errors import SetupError
from epivot.inventory import model_paths, open_model

shipped = pytest.mark.parametrize("path", model_paths(), ids=lambda path: f"{path.parent.name}/{path.stem}")


@pytest.fixture
def rtx():
    """The edition that builds engines without a GPU."""
    pytest.importorskip("tensorrt_rtx")
    if not find_tensorrt().is_rtx:
        pytest.skip("another edition of TensorRT is installed")
    return find_tensorrt()


@pytest.fixture
def tensorrt():
    """An edition that runs on this machine's GPU."""
    try:
        return open_tensorrt()[0]
    except SetupError as error:
        pytest.skip(str(error))


@shipped
def test_every_shipped_model_builds_at_its_fastest_precision_and_keeps_its_tolerance(rtx, path):
    model = open_model(path)
    precision, kind = (
        ("fp32", onnx.TensorProto.FLOAT) if path.stem == "verifier" else ("fp16", onnx.TensorProto.FLOAT16)
    )
    graph = graph_at(model, precision)
    weights = onnx.ModelProto.FromString(graph).graph.initializer
    weight_bytes = sum(len(tensor.raw_data) for tensor in weights if tensor.data_type == kind)
    assert len(rtx.build(graph, None)) > weight_bytes > 0
    assert OnnxRuntimeEngine(model, precision).reference_error() <= model.tolerances[precision]


def test_a_graph_that_tensorrt_cannot_read_is_refused_with_the_operator(rtx, model):
    assert rtx.build(graph_at(model, "fp16"), None) and rtx.build(graph_at(model, "fp32"), None)
    with pytest.raises(SetupError, match=r"cannot read the graph: .*(DynamicQuantize|MatMulInteger)"):
        rtx.build(graph_at(model, "int8"), None)


def test_an_engine_that_does_not_load_gives_the_cause_that_tensorrt_logged(rtx):
    with pytest.raises(SetupError, match=r"cannot load the engine: (?!it gives no reason)"):
        rtx.load(b"not an engine" * 100)


def test_a_card_that_the_rtx_edition_refuses_costs_no_real_build_and_gets_one_short_note(
    rtx, model, monkeypatch
):
    def refuse(plan):
        rtx._errors.append(  # as logged on an H100
            "IRuntime::deserializeCudaEngine: Error Code 6: API Usage Error (The engine cannot run on this"
            " GPU, which has compute capability 9.0. In throwUnlessComputeCapSupported at /rt.cpp:84)"
        )
        rtx.require(None, "load the engine")

    build, graphs = rtx.build, []
    monkeypatch.setattr(rtx, "build", lambda graph, gpu: graphs.append(graph) or build(graph, None))
    monkeypatch.setattr(rtx, "load", refuse)
    monkeypatch.setattr(
        "epivot.engines.tensor_rt.open_gpu", lambda: SimpleNamespace(name="H100", activate=bool)
    )
    monkeypatch.setattr("epivot.engines.loading.open_tensorrt", open_tensorrt.__wrapped__)
    engine = load_engine(model, EngineSettings(backend="tensorrt"))
    assert engine.backend == "onnxruntime" and len(graphs) == 1
    assert engine.notes == (
        f"TensorRT is not used: {rtx.name} does not support the H100: {cuda.pip_install('tensorrt')}",
    )
    with pytest.raises(SetupError, match=r"engine: API Usage Error \(The engine .* 9.0.\)$"):
        refuse(b"")


@pytest.mark.parametrize("kind", ["Builder", "Runtime"])
def test_a_cuda_that_cannot_start_gives_the_cause_that_tensorrt_logged(rtx, monkeypatch, kind):
    def fail(logger):
        logger.log(rtx.module.ILogger.Severity.ERROR, "CUDA driver version is insufficient")
        raise TypeError("pybind11::init(): factory function returned nullptr")

    monkeypatch.setattr(rtx.module, kind, fail)
    monkeypatch.setattr(rtx, "_runtime", None)
    with pytest.raises(SetupError, match="cannot start: CUDA driver version is insufficient"):
        rtx.build(b"", None) if kind == "Builder" else rtx.load(b"")


def test_tensorrt_8_is_refused():
    with pytest.raises(SetupError, match="too old"):
        TensorRt(SimpleNamespace(__name__="tensorrt", __version__="8.6.2"))


def test_the_cache_key_holds_model_gpu_version_and_precision(model, make_model):
    orin, ten = cuda.Gpu("Orin", "8.7", None), SimpleNamespace(name="TensorRT 10.3")
    variants = [
        (ten, orin, model, "fp16"),
        (SimpleNamespace(name="TensorRT 10.7"), orin, model, "fp16"),
        (ten, cuda.Gpu("Thor", "11.0", None), model, "fp16"),
        (ten, orin, make_model(settings={"side_px": 8}), "fp16"),
        (ten, orin, model, "fp32"),
    ]
    assert len({engine_entry(*variant).path for variant in variants}) == len(variants)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_the_gpu_agrees_with_the_cpu_on_new_inputs(tensorrt, model, make_model, precision):
    engine, cpu = TensorRtEngine(model, precision), OnnxRuntimeEngine(model, "fp32")
    assert "CUDA graph" in engine.description
    for seed in (1, 2):
        inputs = make_model(seed).reference_inputs
        outputs = engine.run(inputs)
        for name, expected in cpu.run(inputs).items():
            error = np.linalg.norm(outputs[name] - expected) / np.linalg.norm(expected)
            assert error < model.tolerances[precision]


@pytest.mark.gpu
def test_a_cached_engine_is_reused_and_a_damaged_or_foreign_one_is_rebuilt(tensorrt, gpu, model, monkeypatch):
    builds = []
    build, entry = tensorrt.build, engine_entry(tensorrt, gpu, model, "fp16")
    monkeypatch.setattr(tensorrt, "build", lambda *arguments: builds.append(1) or build(*arguments))

    def builds_after_loading():
        assert TensorRtEngine(model, "fp16").reference_error() < model.tolerances["fp16"]
        return len(builds)

    assert (builds_after_loading(), builds_after_loading()) == (1, 1)
    entry.path.write_bytes(entry.path.read_bytes()[:-100])
    assert builds_after_loading() == 2
    entry.write(b"an engine of another TensorRT" * 100)
    assert (builds_after_loading(), builds_after_loading()) == (3, 3)


@pytest.mark.gpu
def test_an_engine_that_overflows_in_fp16_is_never_used(tensorrt, make_model):
    engine = load_engine(make_model(keep_fp32=[]))
    assert "TensorRT" in engine.description and engine.precision == "fp32"
    assert "TensorRT fp16 is not used: it misses the reference" in engine.notes[0]


@pytest.mark.gpu
@shipped
def test_every_shipped_model_runs_on_the_gpu_by_default(tensorrt, path):
    engine = load_engine(open_model(path), EngineSettings())
    assert (engine.notes, engine.precision) == ((), "fp16")
    assert "TensorRT" in engine.description
