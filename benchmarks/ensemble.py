"""The odometry's gate: every case from several starts, forwards and backwards, with the tuned numbers moved.

python benchmarks/ensemble.py DATA/recordings [--cases hololens] [--seeds 0 1 2] [--ablate]

Seed 0 leaves the numbers as they are. Any other moves each by up to 10 %, and compiles the loops again.
`--ablate` turns one part off at a time instead.
"""

import argparse
import math
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from tables import Table, parse

STARTS = 0, 7, 14  # frames that are left out at the start; fewer in a short recording
ABLATIONS: dict[str, dict[str, float]] = {
    "As it is": {},
    "No mask": {"MASK_PERIOD_S": math.inf, "ATTACHED_WITHIN_M": 0.0},
    "No time offset of depth": {"DEPTH_OFFSET_SIGMA_S": 1e-9, "STAMP_SIGMA_S": 0.0},
    "No depth distortion": {"DISTORTION_SIGMA": 1e-6},
    "No rolling shutter": {"READOUT_SIGMA_S": 1e-6},
    "No plane landmarks": {"LARGE_PLANE_M": math.inf},
    "No learnt motion prior": {"RARE_MOTION_SHARE": 1e-9},
    "Two keyframes": {"LOCAL_MAP_KEYFRAMES": 2},
    "No multi-start": {"STARTS": 0},
}


def errors_cm(folder: Path, names: list[str], seed: int, numbers: dict[str, float], starts: int) -> dict:
    """In a process of its own, since the compiled loops take the numbers when they are imported."""
    import importlib.util
    import sys

    package = importlib.util.find_spec("epivot")
    spec = importlib.util.spec_from_file_location(
        "epivot.odometry.tuning", Path(package.origin).parent / "odometry" / "tuning.py"
    )
    tuning = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(tuning)
    rng = np.random.default_rng(seed)
    for name, value in list(vars(tuning).items()) if seed else ():
        if name.isupper():
            moved = value * rng.uniform(0.9, 1.1)
            setattr(tuning, name, round(moved) if isinstance(value, int) else moved)
    vars(tuning).update(numbers)

    import cv2
    from odometry import ACCURACY, run

    from epivot.odometry import Odometry
    from epivot.recordings import open_recording
    from epivot.trajectory import Trajectory

    cv2.setNumThreads(1)
    results = {}
    for case in (case for case in ACCURACY if not names or case.name in names):
        whole, results[case.name] = list(open_recording(folder / case.recording).frames(case.sensors)), []
        mirror_ns = whole[0].stamp_ns + whole[-1].stamp_ns
        backwards = [
            replace(each, stamp_ns=mirror_ns - each.stamp_ns, depth_delay_s=-each.depth_delay_s)
            for each in whole[::-1]
        ]
        for start in STARTS[:starts]:
            for frames in whole, backwards:
                chosen = frames[start // (2 if len(frames) < 100 else 1) :: case.stride]
                estimates = run(Odometry(), case.changed(chosen))[0]
                stamps_ns = [
                    each.stamp_ns if frames is whole else mirror_ns - each.stamp_ns for each in estimates
                ]
                path = Trajectory.from_poses(
                    zip(stamps_ns, (each.odom_T_camera for each in estimates), strict=True)
                )
                results[case.name].append(case.ate_of_path_cm(folder, path))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recordings", type=Path)
    parser.add_argument(
        "--cases", nargs="+", default=[], metavar="CASE", help="rows of benchmarks/odometry.py"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--starts", type=int, choices=(1, 2, 3), default=3)
    parser.add_argument("--ablate", action="store_true")
    options = parse(parser)

    def apart(seed: int, numbers: dict[str, float]) -> dict:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(
                errors_cm, options.recordings, options.cases, seed, numbers, options.starts
            ).result()

    if options.ablate:
        for number, (name, numbers) in enumerate(ABLATIONS.items()):
            cases = apart(0, numbers)
            if not number:
                table = Table("ablations", "Median ATE, cm", *cases)
            table.row(name, *map(np.median, cases.values()))
        return
    runs = [apart(seed, {}) for seed in options.seeds]
    table = Table("accuracy", "ATE, cm", "Runs", "epivot, median", "epivot, worst")
    for name in runs[0]:
        errors = np.concatenate([each[name] for each in runs])
        table.row(name, len(errors), np.median(errors), errors.max())


if __name__ == "__main__":
    main()
