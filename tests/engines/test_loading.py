import os
import subprocess
import sys

import numpy as np
import pytest

from epivot.engines import EngineSettings, cuda, load_engine
from epivot.engines.onnx_runtime import OnnxRuntimeEngine
from epivot.errors import ModelError

CPU = EngineSettings(backend="onnxruntime")


def test_a_cpu_takes_int8_only_where_the_model_lists_it(model, make_model):
    engine = load_engine(model, CPU)
    assert (engine.precision, engine.notes) == ("int8", ())
    assert "ONNX Runtime" in engine.description
    assert load_engine(model, EngineSettings("onnxruntime", "fp32")).precision == "fp32"
    plain = make_model(tolerances=None)
    assert (load_engine(plain, CPU).precision, load_engine(plain, CPU).notes) == ("fp32", ())
    assert "the model does not support" in load_engine(plain, EngineSettings("onnxruntime", "int8")).notes[0]


def test_an_engine_that_misses_the_reference_is_replaced_and_the_log_says_why(make_model, caplog):
    engine = load_engine(make_model(tolerances={"int8": 1e-7}), CPU)
    assert engine.precision == "fp32"
    assert "int8 is not used: it misses the reference" in engine.notes[0]
    assert engine.notes[0] in caplog.text and engine.description in caplog.text


def test_a_model_that_no_engine_reproduces_is_refused(model, make_model):
    wrong = model.reference_outputs | {"sampled": -model.reference_outputs["sampled"]}
    with pytest.raises(ModelError, match=r"no engine can run .*int8.*fp32"):
        load_engine(make_model(reference_outputs=wrong), CPU)


@pytest.mark.parametrize("name", ["tokens", "sampled", "normal"])
def test_nan_in_any_output_fails_the_check(model, monkeypatch, name):
    outputs = model.reference_outputs | {name: model.reference_outputs[name] * np.nan}
    monkeypatch.setattr(OnnxRuntimeEngine, "_run", lambda self, inputs: outputs)
    with pytest.raises(ModelError, match="by nan"):
        load_engine(model, CPU)


@pytest.mark.skipif(cuda.has_driver(), reason="there is an NVIDIA driver")
def test_without_a_gpu_only_a_request_for_tensorrt_is_remarked_on(model):
    assert load_engine(model).notes == ()
    engine = load_engine(model, EngineSettings(backend="tensorrt"))
    assert "ONNX Runtime" in engine.description
    assert engine.notes == ("TensorRT is not used: there is no NVIDIA driver (libcuda.so.1)",)


def test_outputs_belong_to_the_caller_and_shapes_are_checked(model):
    engine = load_engine(model)
    first = engine.run(model.reference_inputs)
    kept = first["tokens"].copy()
    second = engine.run(model.reference_inputs | {"image": model.reference_inputs["image"][..., ::-1]})
    assert np.array_equal(first["tokens"], kept) and not np.allclose(second["tokens"], kept)
    with pytest.raises(ValueError, match="image has shape"):
        engine.run(model.reference_inputs | {"image": np.zeros(16)})


def test_telemetry_is_off_before_onnx_runtime_starts():
    script = "import os, sys, epivot.engines\n"
    script += "print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).split() == [
        b"1",
        b"False",
    ]
