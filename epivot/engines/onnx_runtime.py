"""ONNX Runtime on the CPU."""

from pathlib import Path
from typing import Any

from epivot.engines.cache import CacheEntry
from epivot.engines.engine import Engine
from epivot.engines.model_file import ModelFile, Precision, Tensors
from epivot.engines.precision import graph_at
from epivot.engines.probe import require_onnx_runtime


class OnnxRuntimeEngine(Engine):
    backend = "onnxruntime"

    def __init__(self, model: ModelFile, precision: Precision, threads: int = 1) -> None:
        require_onnx_runtime()
        import onnxruntime

        cores = "1 thread" if threads == 1 else f"{threads} threads"
        super().__init__(model, precision, f"ONNX Runtime {onnxruntime.__version__}, {precision}, {cores}")
        self._session = open_session(_graph(model, precision), threads)
        self._output_names = list(model.reference_outputs)

    def _run(self, inputs: Tensors) -> Tensors:
        return dict(zip(self._output_names, self._session.run(self._output_names, inputs), strict=True))


def open_session(graph: bytes, threads: int = 1) -> Any:
    require_onnx_runtime()
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 4  # its errors also arrive as exceptions
    # Idle workers would otherwise burn the cores that the rest of the robot needs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if "vnni" not in Path("/proc/cpuinfo").read_text():
        # Older x86 processors saturate in INT8 products; the cure would cost newer ones 40 % more time.
        options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def _graph(model: ModelFile, precision: Precision) -> bytes:
    if precision == "fp32":
        return graph_at(model, precision)
    entry = CacheEntry(f"{model.path.stem}-{precision}", (model.sha256, precision))
    if (graph := entry.read()) is None:
        entry.write(graph := graph_at(model, precision))
    return graph
