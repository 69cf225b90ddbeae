"""The odometry network alone: its error on simulated steps and on real pairs, and its CPU time.

for scene in small_house small_warehouse hospital; do
    epivot-train collect --simulator habitat --scene $EPIVOT_DATA/scenes/$scene.glb \\
        --views 720 --output STEPS/$scene
done
PYTHONPATH=training python benchmarks/network.py --steps STEPS/* --recording $EPIVOT_DATA/recordings/hololens
PYTHONPATH=training python benchmarks/network.py --generated 20
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from epivot.engines import EngineSettings
from epivot.frame import Frame
from epivot.odometry.propose import Vot
from epivot.recordings import open_recording
from epivot_training.vot import collect, evaluate, shards, walks

HELD_OUT_SEED = 900_000


def cpu_ms_per_frame(vot: Vot, frames: list[Frame]) -> float:
    """Preparing and encoding a new frame, and relating it to a keyframe that is already encoded."""
    key, times_ms = vot.encode(frames[0]), []
    for frame in frames[1:]:
        start = time.process_time()
        vot.propose(key, vot.encode(frame))
        times_ms.append(1e3 * (time.process_time() - start))
    return statistics.median(times_ms)


def conditions_table(vot: Vot, buildings: int) -> Iterator[str]:
    """A walk in each condition through each building. Some steps are jumps, so errors are medians."""
    data: dict[str, list[shards.Shard]] = {name: [] for name in ("clean", *walks.CONDITIONS)}
    for seed in range(HELD_OUT_SEED, HELD_OUT_SEED + buildings):
        walker = collect.walker(None, None, seed)
        for name, found in data.items():
            found.append(shards.pack([walker.walk([name])], vot.view_settings))
    yield (
        "| Condition | RGB-D | Depth | Colour | Scale error, colour | Moving cells, IoU |\n"
        + "|---" * 6
        + "|"
    )
    for name, found in data.items():
        results = evaluate.evaluate(evaluate.engine_predictor(vot), found)
        cells = [name]
        for sensors in ("rgbd", "depth", "rgb"):
            misses = np.linalg.inv(results[sensors].motions) @ results[sensors].truth
            median_cm = 100 * np.median(np.linalg.norm(misses[:, :3, 3], axis=1))
            cells.append(f"{median_cm:.2f} cm, {results[sensors].figures()['within']:.0%}")
        shares = results["rgb"].figures()["scale_error"], results["rgbd"].figures()["moving_iou"]
        cells += ["" if share is None else f"{share:.0%}" for share in shares]
        yield f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=Path, nargs="*", default=[], help="folders of PointNav shards")
    parser.add_argument("--each", action="store_true", help="also a table for each of those folders")
    parser.add_argument("--recording", type=Path, nargs="*", default=[], help="recordings with ground truth")
    parser.add_argument("--generated", type=int, metavar="N", help="each condition in N generated buildings")
    parser.add_argument("--gap", type=int, default=5, help="frames between the two of a real pair")
    parser.add_argument("--model", type=Path, help="a model's folder; default: the shipped one")
    parser.add_argument("--precision", default="auto", choices=("auto", "fp32", "int8"))
    options = parser.parse_args()
    vot = Vot(options.model, EngineSettings("onnxruntime", options.precision))
    predict = evaluate.engine_predictor(vot)
    print("; ".join(engine.description for engine in vot.engines))

    if options.generated:
        print("", *conditions_table(vot, options.generated), sep="\n")
    groups = [[folder] for folder in options.steps if options.each] + [options.steps] * bool(options.steps)
    for folders in groups:
        results = evaluate.evaluate(
            predict, (shards.read(path, vot.view_settings) for path in shards.find(folders))
        )
        print(
            f"\nNoisy steps in {', '.join(f.name for f in folders)}\n\n{evaluate.markdown(results)}",
            flush=True,
        )
    for path in options.recording:
        recording = open_recording(path)
        truth = recording.poses(str(path / "groundtruth.txt"))
        walk = [
            shards.Sample(f, pose) for f in recording.frames() if (pose := truth.at(f.stamp_ns)) is not None
        ]
        results = evaluate.evaluate(predict, [shards.pack([walk], vot.view_settings)], options.gap)
        print(f"\n{path.name}, {options.gap} frames apart, no action\n\n{evaluate.markdown(results)}")
        frames = [sample.frame for sample in itertools.islice(walk, 100)]
        print(f"\nCPU time a frame, on one thread: {cpu_ms_per_frame(vot, frames):.1f} ms")


if __name__ == "__main__":
    main()
