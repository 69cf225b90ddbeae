"""Start-up time, latency and reference error of each model on each engine that this machine has.

python benchmarks/engines.py [MODEL ...]
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

from tables import Table, parse

from epivot.engines import EngineSettings, ModelFile, cuda, load_engine
from epivot.inventory import model_paths, open_model

FIGURES = "First start, s", "Later starts, s", "Median, ms", "Slowest, ms", "Reference error"


def measure(model: ModelFile, settings: EngineSettings, runs: int) -> tuple[object, ...]:
    loads_s = []
    for _ in ("first start", "cached"):
        start = time.perf_counter()
        engine = load_engine(model, settings)
        loads_s.append(time.perf_counter() - start)
    if engine.notes:
        return model.name, "; ".join(engine.notes), *[""] * len(FIGURES)
    times_ms = []
    for _ in range(runs):
        start = time.perf_counter()
        engine.run(model.reference_inputs)
        times_ms.append(1e3 * (time.perf_counter() - start))
    return (
        *engine.description.split(": ", 1),
        *loads_s,
        statistics.median(times_ms),
        max(times_ms),
        f"{engine.reference_error():.1e}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="files or folders; default: the shipped ones")
    parser.add_argument("--runs", type=int, default=50)
    options = parse(parser)
    models = [open_model(path) for path in model_paths(options.models)]
    choices = [EngineSettings("onnxruntime", "fp32"), EngineSettings("onnxruntime", "int8")]
    if cuda.has_driver():
        choices += [EngineSettings("tensorrt", "fp32"), EngineSettings("tensorrt", "fp16")]
    table = Table("engines", "Model", "Engine", *FIGURES, keys=2)
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        for model in models:
            for settings in choices:
                if settings.precision in model.tolerances:
                    table.row(*measure(model, settings, options.runs))


if __name__ == "__main__":
    main()
