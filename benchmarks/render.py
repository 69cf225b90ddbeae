"""Frames a second of both simulators on one core, for the same views of colour and depth at 341×192.

python benchmarks/render.py SCENE...      # where habitat-sim is installed
"""

import argparse
import os
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from tables import Table, parse

from epivot.geometry import Pose
from epivot.sim import Simulator, SimulatorSettings, open_simulator


def rate_hz(render: Callable[[Pose], object], poses: Sequence[Pose]) -> float:
    """The best of three rounds, by the CPU time of all threads."""
    spent_s = []
    for _ in range(3):
        start = time.process_time()
        for pose in poses:
            render(pose)
        spent_s.append(time.process_time() - start)
    return len(poses) / min(spent_s)


def random_view(simulator: Simulator, seed: int) -> Pose:
    simulator.reset(seed=seed)
    return simulator.world_T_camera


def measure(scene: Path, views: int) -> tuple[str, ...]:
    builtin = open_simulator(SimulatorSettings(scene=str(scene)))
    poses = [random_view(builtin, seed) for seed in range(views)]
    with closing(open_simulator(SimulatorSettings("habitat", str(scene)))) as habitat:
        ours, theirs = rate_hz(builtin.render, poses), rate_hz(habitat.render, poses)
        same = np.mean(
            [
                (np.abs(builtin.render(pose).depth_m - habitat.render(pose).depth_m) < 0.01).mean()
                for pose in poses
            ]
        )
    return scene.stem, f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.1f}×", f"{100 * same:.2f} %"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scenes", type=Path, nargs="+", metavar="SCENE")
    parser.add_argument("--views", type=int, default=200)
    options = parse(parser)
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.environ["LP_NUM_THREADS"] = "0"  # Mesa is quicker on one core without its threads
    table = Table("rendering", "Scene", "Built-in", "habitat-sim", "Ratio", "Depth within 1 cm")
    for scene in options.scenes:
        table.row(*measure(scene, options.views))
