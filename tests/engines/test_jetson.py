"""A Jetson's faults, through the commands. A small library in C stands in for NVIDIA's driver."""

import json
import os
import shlex
import subprocess
import sys

import pytest
from packaging.requirements import Requirement

from epivot.cli import main
from epivot.engines import cuda
from tests.manual.pages import ROOT

no_gpu = pytest.mark.skipif(cuda.has_driver(), reason="there is an NVIDIA driver")


def epivot(folder, *arguments):
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)]),
        "LD_LIBRARY_PATH": os.pathsep.join([str(folder), os.environ.get("LD_LIBRARY_PATH", "")]),
    }
    (folder / "rclpy.py").write_text("raise ImportError")  # so that `doctor` looks for no camera
    command = [sys.executable, "-m", "epivot", *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_an_onnx_runtime_that_aborts_costs_one_line_and_not_the_process(tmp_path, model):
    (tmp_path / "onnxruntime.py").write_text("import os\nos.abort()")
    built = epivot(tmp_path, "engine", "build", "--backend", "onnxruntime", model.path)
    (line,) = built.stderr.splitlines()
    assert built.returncode == 1 and "ONNX Runtime ends its process with SIGABRT" in line
    examined = epivot(tmp_path, "doctor")
    assert examined.returncode == 1 and "fix  cpu       ONNX Runtime ends" in examined.stdout


@pytest.mark.slow
@no_gpu
@pytest.mark.parametrize("bindings", ["raise ImportError", "CUDA_VERSION = 13000"])
def test_doctor_prints_the_command_for_this_python_and_this_cuda(tmp_path, bindings):
    source = "int cuDriverGetVersion(int *version) { *version = 12060; return 0; }"
    compiler = ["cc", "-shared", "-xc", "-o", tmp_path / "libcuda.so.1", "-"]
    subprocess.run(compiler, input=source, text=True, check=True)
    (package := tmp_path / "cuda/bindings").mkdir(parents=True)
    for place in (package, package.parent):
        (place / "__init__.py").touch()
    (package / "driver.py").write_text(bindings)
    findings = map(json.loads, epivot(tmp_path, "doctor", "--json").stdout.splitlines())
    (detail,) = (found["detail"] for found in findings if found["check"] == "gpu")
    command = shlex.split(detail.rpartition(": ")[2])
    assert command == [sys.executable, "-m", "pip", "install", "cuda-bindings==12.*"]


@pytest.mark.parametrize(("python", "major"), [("3.10", "12"), ("3.12", "13")])  # JetPack 6 and 7
def test_the_robots_requirements_hold_the_bindings_for_its_jetpack(python, major):
    board = {"platform_machine": "aarch64", "python_version": python, "python_full_version": f"{python}.3"}
    locked = map(Requirement, (ROOT / "requirements/runtime.txt").read_text().splitlines())
    (bindings,) = (one for one in locked if one.name == "cuda-bindings" and one.marker.evaluate(board))
    assert str(bindings.specifier).startswith(f"=={major}.")


@no_gpu
def test_check_times_each_engine_and_fails_where_one_misses_or_cannot_run(model, make_model, capsys):
    def check(*arguments):
        status = main(["engine", "check", "--json", *map(str, arguments)])
        return status, [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    status, results = check(model.path)
    assert status == 0 and [(one["precision"], one["ok"]) for one in results] == [
        ("int8", True),
        ("fp32", True),
    ]
    assert all(one["milliseconds"] > 0 for one in results)
    status, results = check(make_model(1, tolerances={"int8": 1e-7}).path)
    assert status == 1 and [one["ok"] for one in results] == [False, True]
    status, results = check(model.path, "--backend", "tensorrt")
    assert status == 1 and "no NVIDIA driver" in results[0]["detail"]
