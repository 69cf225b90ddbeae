"""Tries ONNX Runtime in a process of its own first. It can end a process in ways that Python cannot catch.

Releases up to 1.23, the last for Python 3.10, abort on an Arm board that has some of its cores off.
"""

import functools
import importlib.util
import os
import signal
import subprocess
import sys
from pathlib import Path

import onnx

from epivot.engines.cache import CacheEntry
from epivot.errors import NoRuntimeError

SMALLEST_GRAPH = '<ir_version: 8, opset_import: ["" : 17]> g (float[8] x) => (float[8] y) { y = Relu(x) }'
_TRIAL = """
import sys, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
onnxruntime.InferenceSession(sys.stdin.buffer.read(), options, providers=["CPUExecutionProvider"])
"""


def require_onnx_runtime() -> None:
    if fault := onnx_runtime_fault():
        raise NoRuntimeError(fault)


@functools.cache
def onnx_runtime_fault() -> str | None:
    """Why it cannot run here. A success is remembered for that installation and those cores."""
    if (found := importlib.util.find_spec("onnxruntime")) is None or found.origin is None:
        return "ONNX Runtime is not installed"
    online, cores = os.sysconf("SC_NPROCESSORS_ONLN"), os.sysconf("SC_NPROCESSORS_CONF")
    key = (found.origin, str(Path(found.origin).stat().st_mtime_ns), os.uname().machine, f"{online}/{cores}")
    passed = CacheEntry("onnxruntime-starts", key)
    if passed.read() is not None:
        return None
    graph = onnx.parser.parse_model(SMALLEST_GRAPH).SerializeToString()
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    trial = subprocess.run([sys.executable, "-c", _TRIAL], input=graph, capture_output=True, env=environment)
    if trial.returncode == 0:
        passed.write(b"")
        return None
    if trial.returncode > 0:
        return (
            "ONNX Runtime does not load: " + trial.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        )
    fault = f"ONNX Runtime ends its process with {signal.Signals(-trial.returncode).name}"
    if online < cores:
        fault += (
            f", as its releases for Python 3.10 do when cores are off ({online} of {cores} are on). "
            "To turn all on in a Jetson: sudo nvpmodel -m 0"
        )
    return fault
