"""`epivot engine build` and `epivot engine check`"""

import argparse
import json
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from epivot.errors import one_line

if TYPE_CHECKING:
    from epivot.engines import Engine, ModelFile

log = logging.getLogger(__name__)

_TIMED_RUNS, _TIMED_S = 50, 0.5


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("engine", help="prepare this machine, and check the networks on it")
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    summary = "download weights, build engines and compile now, so that the nodes start quickly and offline"
    build = actions.add_parser("build", help=summary, description=summary)
    build.add_argument("--backend", choices=("auto", "onnxruntime", "tensorrt"), default="auto")
    build.add_argument("--precision", choices=("auto", "fp32", "fp16", "int8"), default="auto")
    summary = "run every engine against its reference output, and time it; exit with 1 if one fails"
    check = actions.add_parser("check", help=summary, description=summary)
    check.add_argument(
        "--backend",
        choices=("auto", "onnxruntime", "tensorrt"),
        default="auto",
        help="auto checks the CPU, and the GPU where there is an NVIDIA driver",
    )
    for action, run in ((build, run_build), (check, run_check)):
        action.add_argument(
            "models",
            nargs="*",
            type=Path,
            metavar="MODEL",
            help="a model's file or folder; default: all shipped",
        )
        action.add_argument("--json", action="store_true", help="print one JSON object an engine")
        action.set_defaults(run=run)


def run_build(options: argparse.Namespace) -> int:
    from epivot.engines import EngineSettings, load_engine
    from epivot.inventory import model_paths, open_model

    settings, fell_back = EngineSettings(options.backend, options.precision), False
    for path in model_paths(options.models):
        engine = load_engine(open_model(path), settings)
        error = engine.reference_error()
        result = {"model": str(path), "engine": engine.description, "error": error, "notes": engine.notes}
        print(json.dumps(result) if options.json else f"{engine.description}; reference error {error:.2g}")
        fell_back |= options.backend == "tensorrt" and engine.backend != "tensorrt"
        fell_back |= options.precision not in ("auto", engine.precision)
    if not options.models:
        log.info("Compiling the inner loops, which takes a minute or two the first time")
        from epivot.precompile import precompile

        precompile()
    return int(fell_back)  # a set-up script must notice when it does not get what it asked for


def run_check(options: argparse.Namespace) -> int:
    from epivot.engines import cuda
    from epivot.inventory import model_paths, open_model

    on_this_machine = ["tensorrt"] * cuda.has_driver() + ["onnxruntime"]
    backends, failed = on_this_machine if options.backend == "auto" else [options.backend], False
    for path in model_paths(options.models):
        for result in _trials(open_model(path), backends):
            text = f"{'ok' if result['ok'] else 'FAIL':5}{result['engine']}: {result['detail']}"
            print(json.dumps({"model": str(path), **result}) if options.json else text, flush=True)
            failed |= not result["ok"]
    return int(failed)


def _trials(model: "ModelFile", backends: list[str]) -> Iterator[dict[str, Any]]:
    """Each precision by itself, with no fallback."""
    from epivot.engines.onnx_runtime import OnnxRuntimeEngine
    from epivot.engines.tensor_rt import TensorRtEngine

    kinds: dict[str, Any] = {"tensorrt": (TensorRtEngine, "fp16"), "onnxruntime": (OnnxRuntimeEngine, "int8")}
    for backend in backends:
        make, fastest = kinds[backend]
        for precision in filter(model.tolerances.__contains__, (fastest, "fp32")):
            result = {"backend": backend, "precision": precision}
            try:
                engine = make(model, precision)
                error, allowed, ms = engine.reference_error(), model.tolerances[precision], _median_ms(engine)
            except Exception as failure:  # the runtimes' own exceptions share no narrower base
                name = f"{model.name}: {backend}, {precision}"
                yield result | {"ok": False, "engine": name, "detail": one_line(failure)}
                continue
            detail = f"{ms:.2f} ms; reference error {error:.2g}, of {allowed:.2g} allowed"
            measured = {"error": error, "tolerance": allowed, "milliseconds": ms}
            yield result | {"ok": error <= allowed, "engine": engine.description, "detail": detail} | measured


def _median_ms(engine: "Engine") -> float:
    """With the copies to and from the GPU."""
    spent_s: list[float] = []
    while len(spent_s) < 3 or (len(spent_s) < _TIMED_RUNS and sum(spent_s) < _TIMED_S):
        started_s = time.perf_counter()
        engine.run(engine.model.reference_inputs)
        spent_s.append(time.perf_counter() - started_s)
    return 1e3 * median(spent_s)
