"""`epivot engine build`"""

import argparse
import json
from pathlib import Path


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("engine", help="prepare the networks for this machine")
    summary = "download weights and build engines now, so that the nodes start quickly and offline"
    build = parser.add_subparsers(required=True, metavar="ACTION").add_parser(
        "build", help=summary, description=summary
    )
    build.add_argument(
        "models", nargs="*", type=Path, metavar="MODEL", help="a model's file or folder; default: all shipped"
    )
    build.add_argument("--backend", choices=("auto", "onnxruntime", "tensorrt"), default="auto")
    build.add_argument("--precision", choices=("auto", "fp32", "fp16", "int8"), default="auto")
    build.add_argument("--json", action="store_true", help="print one JSON object a model")
    build.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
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
    return int(fell_back)  # a set-up script must notice when it does not get what it asked for
