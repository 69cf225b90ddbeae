"""TensorRT 10.x, 11.x and TensorRT for RTX. Engines are built on the robot, from ONNX, and cached."""

import functools
import importlib
import logging
import re
import shlex
import sys
from typing import Any

import numpy as np
import onnx

from epivot.engines import cuda
from epivot.engines.cache import CacheEntry
from epivot.engines.cuda import Gpu, Pipeline, open_gpu
from epivot.engines.engine import Engine
from epivot.engines.model_file import ModelFile, Precision, Tensors
from epivot.engines.precision import graph_at
from epivot.engines.probe import SMALLEST_GRAPH
from epivot.errors import SetupError

_log = logging.getLogger(__name__)


class TensorRt:
    """An installed edition, with the one logger that it allows a process."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.is_rtx = module.__name__ == "tensorrt_rtx"
        self.name = f"TensorRT{' for RTX' if self.is_rtx else ''} {module.__version__}"
        if not self.is_rtx and int(module.__version__.split(".")[0]) < 10:
            raise SetupError(f"{self.name} is too old: 10.0 or newer is needed (JetPack 6.1 on a Jetson)")
        errors: list[str] = []

        class Logger(module.ILogger):
            def log(self, severity: Any, message: str) -> None:
                _log.debug("%s", message)
                if int(severity) <= int(module.ILogger.Severity.ERROR):
                    errors.append(message)

        self._errors, self._logger = errors, Logger()
        self._runtime: Any = None

    def build(self, graph: bytes, gpu: Gpu | None) -> bytes:
        """An engine with exactly the graph's precisions. Only the RTX edition builds without a GPU."""
        trt = self.module
        self._errors.clear()
        builder = self._create(trt.Builder)
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, self._logger)
        if not parser.parse(graph):
            raise SetupError(f"{self.name} cannot read the graph: {parser.get_error(0)}")
        config = builder.create_builder_config()
        if not self.is_rtx:
            config.clear_flag(trt.BuilderFlag.TF32)  # what the graph keeps in FP32 needs all its digits
        elif gpu is not None:
            config.num_compute_capabilities = 1  # its default targets leave out Turing
            self.require(config.set_compute_capability(trt.ComputeCapability.CURRENT, 0), "target this GPU")
        return bytes(self.require(builder.build_serialized_network(network, config), "build the engine"))

    def start(self) -> None:
        self._errors.clear()
        self._runtime = self._runtime or self._create(self.module.Runtime)

    def load(self, plan: bytes) -> Any:
        self.start()
        return self.require(self._runtime.deserialize_cuda_engine(plan), "load the engine")

    def require(self, result: Any, action: str) -> Any:
        """TensorRT logs the cause of a failure, and returns None or False."""
        if result is None or result is False:
            cause = _gist(self._errors[0]) if self._errors else "it gives no reason"
            self._errors.clear()
            raise SetupError(f"{self.name} cannot {action}: {cause}")
        return result

    def _create(self, kind: Any) -> Any:
        try:
            return kind(self._logger)
        except TypeError:  # what its bindings raise when CUDA cannot start; the cause is in the log
            return self.require(None, "start")


@functools.cache
def find_tensorrt() -> TensorRt:
    for name in ("tensorrt", "tensorrt_rtx"):
        try:
            return TensorRt(importlib.import_module(name))
        except ImportError as error:
            if not (isinstance(error, ModuleNotFoundError) and error.name == name):
                raise SetupError(f"{name} is installed but does not load ({error}): {_cure()}") from error
    raise SetupError(f"TensorRT is not installed for this Python: {_cure()}")


@functools.cache
def open_tensorrt() -> tuple[TensorRt, Gpu]:
    gpu, tensorrt = open_gpu(), find_tensorrt()
    if tensorrt.is_rtx:  # it builds for a data-centre card without complaint, and then refuses to load
        gpu.activate()
        try:
            tensorrt.load(tensorrt.build(onnx.parser.parse_model(SMALLEST_GRAPH).SerializeToString(), gpu))
        except SetupError as error:
            if "compute capability" not in str(error):
                raise
            raise SetupError(f"{tensorrt.name} does not support the {gpu.name}: {_cure()}") from error
    else:
        try:
            tensorrt.start()
        except SetupError as error:  # as when it was built for a newer CUDA than the driver's
            raise SetupError(f"{error}. To install it for this driver: {_cure()}") from error
    return tensorrt, gpu


class TensorRtEngine(Engine):
    backend = "tensorrt"

    def __init__(self, model: ModelFile, precision: Precision) -> None:
        tensorrt, gpu = open_tensorrt()
        gpu.activate()
        engine = _load_or_build(tensorrt, gpu, model, precision)
        context = tensorrt.require(engine.create_execution_context(), "prepare the engine")

        def buffers(reference: Tensors) -> Tensors:
            types = {name: tensorrt.module.nptype(engine.get_tensor_dtype(name)) for name in reference}
            return {name: np.asarray(array, types[name]) for name, array in reference.items()}

        self._pipeline = Pipeline(gpu, buffers(model.reference_inputs), buffers(model.reference_outputs))
        for name, address in self._pipeline.addresses.items():
            if (
                tuple(engine.get_tensor_shape(name))
                != (model.reference_inputs | model.reference_outputs)[name].shape
            ):
                raise SetupError(f"{name} does not have the fixed shape of its reference")
            tensorrt.require(context.set_tensor_address(name, address), f"bind {name}")
        replays = self._pipeline.record(
            lambda stream: tensorrt.require(context.execute_async_v3(stream), "run the engine")
        )
        description = f"{tensorrt.name}, {precision}, {gpu.name}{', CUDA graph' if replays else ''}"
        super().__init__(model, precision, description)

    def _run(self, inputs: Tensors) -> Tensors:
        return self._pipeline.run(inputs)


def engine_entry(tensorrt: TensorRt, gpu: Gpu, model: ModelFile, precision: Precision) -> CacheEntry:
    key = (model.sha256, gpu.name, gpu.capability, tensorrt.name, precision)
    return CacheEntry(f"{model.path.stem}-tensorrt-{precision}", key)


def _cure() -> str:
    """The command that gives this Python a TensorRT for this driver."""
    if not cuda.is_jetson():
        return cuda.pip_install(f"tensorrt-cu{cuda.driver_major()}" if cuda.has_driver() else "tensorrt")
    # PyPI has no build for a Jetson. JetPack's is in the system's packages, which an environment may hide.
    if sys.prefix != sys.base_prefix and not any(p.startswith("/usr/lib/python3/") for p in sys.path):
        return shlex.join(["/usr/bin/python3", "-m", "venv", "--system-site-packages", sys.prefix])
    return "sudo apt install nvidia-jetpack"


def _gist(message: str) -> str:
    """Without the method, error code and source line that TensorRT wraps around a cause."""
    return re.sub(r"^.*?Error Code \d+: | ?In \w+ at /\S+:\d+", "", message)


def _load_or_build(tensorrt: TensorRt, gpu: Gpu, model: ModelFile, precision: Precision) -> Any:
    entry = engine_entry(tensorrt, gpu, model, precision)
    if (plan := entry.read()) is not None:
        try:
            return tensorrt.load(plan)
        except SetupError as error:
            _log.warning("%s; building it again", error)
    _log.info("building a %s engine of %s for %s; this happens once", precision, model.name, gpu.name)
    plan = tensorrt.build(graph_at(model, precision), gpu)
    engine = tensorrt.load(plan)
    entry.write(plan)
    return engine
