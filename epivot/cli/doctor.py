"""`epivot doctor`: what is installed, what will run and what to fix."""

import argparse
import importlib
import importlib.metadata
import json
import logging
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from epivot.errors import EpivotError, NoRuntimeError, SetupError, one_line

_LIBRARIES = {name: name for name in ("numpy", "scipy", "numba", "onnx", "msgspec", "rosbags")} | {
    "cv2": "opencv-python-headless",
    "PIL": "pillow",
    "yaml": "pyyaml",
}
_ROS_PACKAGES = ("rclpy", "tf2_msgs", "nav_msgs", "sensor_msgs", "vision_msgs", "diagnostic_msgs", "std_srvs")


class Finding(NamedTuple):
    check: str
    status: Literal["ok", "note", "fix"]
    detail: str


def register(commands: argparse._SubParsersAction) -> None:
    summary = "say what is installed, what will run and what to fix"
    parser = commands.add_parser("doctor", help=summary, description=summary)
    parser.add_argument("--json", action="store_true", help="print one JSON object a check")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # epivot.engines, which does this, may not import
    logging.getLogger("epivot.engines.loading").setLevel(logging.ERROR)  # the findings say the same
    broken = False
    for check in (_libraries, _onnx_runtime, _ros, _gpu, _cache, _models):
        try:
            for found in check():
                text = f"{found.status:5}{found.check:10}{found.detail}"
                print(json.dumps(found._asdict()) if options.json else text, flush=True)
                broken |= found.status == "fix"
        except ImportError:
            if not broken:  # otherwise the library at fault has been named
                raise
    return int(broken)


def _libraries() -> Iterator[Finding]:
    yield Finding("python", "ok", f"{platform.python_version()} on {platform.machine()}")
    versions = []
    for name, package in _LIBRARIES.items():
        try:
            module = importlib.import_module(name)
            versions.append(
                f"{name} {getattr(module, '__version__', None) or importlib.metadata.version(name)}"
            )
        except Exception as error:  # a library built for another NumPy fails in many ways
            yield Finding(
                "libraries", "fix", f"{name} does not load ({one_line(error)}): {_reinstall(package)}"
            )
    yield Finding("libraries", "ok", ", ".join(versions))


def _onnx_runtime() -> Iterator[Finding]:
    from epivot.engines.probe import onnx_runtime_fault

    if (fault := onnx_runtime_fault()) is None:
        yield Finding("cpu", "ok", f"ONNX Runtime {importlib.metadata.version('onnxruntime')}")
    else:
        yield Finding("cpu", "fix", fault if "nvpmodel" in fault else f"{fault}: {_reinstall('onnxruntime')}")


def _reinstall(package: str) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", "--force-reinstall", package])


def _ros() -> Iterator[Finding]:
    missing = []
    for name in _ROS_PACKAGES:
        try:
            importlib.import_module(name)
        except ImportError:
            missing.append(name)
    distribution = os.environ.get("ROS_DISTRO", "")
    if "rclpy" in missing and distribution:
        yield Finding(
            "ros", "fix", f"rclpy does not load: use the Python that ROS 2 {distribution} was built for"
        )
    elif "rclpy" in missing:
        yield Finding("ros", "note", "not sourced: the command line works, and the nodes need ROS 2")
    elif missing:
        packages = " ".join(
            f"ros-{distribution or '$ROS_DISTRO'}-{name.replace('_', '-')}" for name in missing
        )
        yield Finding("ros", "fix", f"the nodes need more packages: sudo apt install {packages}")
    else:
        yield Finding(
            "ros", "ok", f"ROS 2 {distribution or 'from wheels'}, with every package that the nodes need"
        )
    if "rclpy" not in missing:  # in a process of its own, since this package does not import ROS
        survey = subprocess.run([sys.executable, "-m", "epivot_ros.survey"], capture_output=True, text=True)
        for status, detail in re.findall("^(ok|note|fix) (.*)", survey.stdout, re.MULTILINE):
            yield Finding("camera", status, detail)
        if survey.returncode:
            yield Finding("camera", "fix", survey.stderr.strip().rpartition("\n")[2])


def _gpu() -> Iterator[Finding]:
    from epivot.engines import cuda, tensor_rt

    if not cuda.has_driver():
        yield Finding("gpu", "note", "no NVIDIA driver: the networks run on the CPU")
        return
    try:
        gpu = cuda.open_gpu()
        yield Finding("gpu", "ok", f"{gpu.name}, compute capability {gpu.capability}")
        yield Finding("gpu", "ok", tensor_rt.open_tensorrt()[0].name)
    except SetupError as error:
        yield Finding("gpu", "fix" if cuda.is_jetson() else "note", f"not used: {error}")


def _cache() -> Iterator[Finding]:
    from epivot.engines.cache import cache_folder

    folder: Path = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        yield Finding("cache", "ok", str(folder))
    except OSError as error:
        yield Finding("cache", "fix", f"cannot write to {folder} ({error.strerror}): set XDG_CACHE_HOME")


def _models() -> Iterator[Finding]:
    from epivot.engines import load_engine
    from epivot.inventory import model_paths, open_model

    for path in model_paths():
        try:
            engine = load_engine(open_model(path, download=False))
            yield Finding(
                "model", "note" if engine.notes else "ok", "; ".join([engine.description, *engine.notes])
            )
        except NoRuntimeError:  # the checks above say why
            yield Finding("model", "fix", f"nothing can run {path.parent.name}/{path.name}")
        except SetupError as error:  # only weights that the first use will download
            yield Finding("model", "note", str(error))
        except EpivotError as error:
            yield Finding("model", "fix", str(error))
