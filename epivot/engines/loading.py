"""Picks the fastest engine that proves itself on the model's reference input."""

import logging
from collections.abc import Iterator

from epivot.engines import cuda
from epivot.engines.engine import Engine, EngineSettings
from epivot.engines.model_file import ModelFile, Precision
from epivot.engines.onnx_runtime import OnnxRuntimeEngine
from epivot.engines.tensor_rt import TensorRtEngine, open_tensorrt
from epivot.errors import ModelError, NoRuntimeError, SetupError, one_line

_log = logging.getLogger(__name__)
_FASTEST: dict[str, Precision] = {"TensorRT": "fp16", "ONNX Runtime": "int8"}


def load_engine(model: ModelFile, settings: EngineSettings | None = None) -> Engine:
    """Falls back, to FP32 and then to the CPU, and says why in the log and in `Engine.notes`."""
    settings = settings or EngineSettings()
    notes: list[str] = []
    for backend, precision in _candidates(model, settings, notes):
        try:
            engine: Engine = (
                TensorRtEngine(model, precision)
                if backend == "TensorRT"
                else OnnxRuntimeEngine(model, precision, settings.threads)
            )
            error, tolerance = engine.reference_error(), model.tolerances[precision]
        except NoRuntimeError as failure:
            raise NoRuntimeError(f"{model.name} cannot run: {'; '.join([*notes, str(failure)])}") from failure
        except ModelError:
            raise  # the files are at fault, and no other engine would fare better
        except Exception as failure:  # the runtimes' own exceptions share no narrower base
            notes.append(f"{backend} {precision} is not used: {one_line(failure)}")
            continue
        if error <= tolerance:
            engine.notes = tuple(notes)
            if notes:
                _log.warning("%s (%s)", engine.description, "; ".join(notes))
            return engine
        notes.append(
            f"{backend} {precision} is not used: it misses the reference output by {error:.2g},"
            f" and {tolerance:.2g} is allowed"
        )
    raise ModelError(f"no engine can run {model.weights or model.path}: {'; '.join(notes)}")


def _candidates(
    model: ModelFile, settings: EngineSettings, notes: list[str]
) -> Iterator[tuple[str, Precision]]:
    backends = ["ONNX Runtime"]
    if settings.backend == "tensorrt" or (settings.backend == "auto" and cuda.has_driver()):
        try:
            open_tensorrt()
            backends.insert(0, "TensorRT")
        except SetupError as error:
            notes.append(f"TensorRT is not used: {error}")
    for backend in backends:
        fastest = _FASTEST[backend]
        if settings.precision in ("auto", fastest) and fastest in model.tolerances:
            yield backend, fastest
        elif settings.precision not in ("auto", "fp32"):
            lacking = "the model" if settings.precision == fastest else "this backend"
            notes.append(f"{backend} {settings.precision} is not used: {lacking} does not support it")
        yield backend, "fp32"
