"""Model files, and the engines that run them: ONNX Runtime on a CPU, TensorRT on an NVIDIA GPU."""

import os

from epivot.engines.engine import Engine, EngineSettings
from epivot.engines.loading import load_engine
from epivot.engines.model_file import ModelFile, write_model

__all__ = ["Engine", "EngineSettings", "ModelFile", "load_engine", "write_model"]

# ONNX Runtime reports to Microsoft unless this is set before it starts; the modules above import it lazily.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
