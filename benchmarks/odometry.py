"""Odometry on real recordings: accuracy by method, cost and memory.

python benchmarks/odometry.py DATA/recordings [--tables accuracy cost memory] [--methods both]
"""

import argparse
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from epivot.frame import Frame, Sensors
from epivot.geometry import Array
from epivot.odometry import Estimate, Odometry, OdometrySettings
from epivot.recordings import open_recording
from epivot.trajectory import Trajectory, compare

TABLES, METHODS = ("accuracy", "cost", "memory"), ("network", "geometry", "both")

Change: TypeAlias = Callable[[Frame, int, float], Frame | None]  # given its number and its time in seconds


def depth_stops(frame: Frame, number: int, time_s: float) -> Frame | None:
    return frame if time_s < 2 else frame.only(Sensors.RGB)


def taking_turns(frame: Frame, number: int, time_s: float) -> Frame | None:
    return frame if number % 60 < 5 else frame.only((Sensors.RGB, Sensors.DEPTH)[number // 60 % 2])


@dataclass(frozen=True)
class Case:
    name: str
    recording: str
    sensors: Sensors = Sensors.RGBD
    stride: int = 1
    change: Change | None = None

    def frames(self, folder: Path) -> Iterator[Frame]:
        start_ns = None
        for number, frame in enumerate(
            open_recording(folder / self.recording).frames(self.sensors, self.stride)
        ):
            start_ns = start_ns or frame.stamp_ns
            if (
                changed := self.change(frame, number, (frame.stamp_ns - start_ns) / 1e9)
                if self.change
                else frame
            ):
                yield changed

    def truth(self, folder: Path) -> Trajectory:
        truth = open_recording(folder / self.recording).ground_truth
        assert truth is not None
        return truth

    def ate_cm(self, folder: Path, estimates: list[Estimate]) -> float:
        path = Trajectory.from_poses((each.stamp_ns, each.odom_T_camera) for each in estimates)
        return 100 * compare(path, self.truth(folder), fit_scale=self.sensors is Sensors.RGB).ate_m


ACCURACY = (
    Case("tum_xyz", "tum_xyz"),
    Case("tum_xyz, every 10th frame", "tum_xyz", stride=10),
    Case("hololens", "hololens"),
    Case("hololens, every 5th frame", "hololens", stride=5),
    Case("tum_cabinet", "tum_cabinet"),
    Case("tum_xyz, depth only", "tum_xyz", Sensors.DEPTH),
    Case("hololens, depth only", "hololens", Sensors.DEPTH),
    Case("tum_xyz, depth stops after 2 s", "tum_xyz", change=depth_stops),
    Case("tum_xyz, colour and depth take turns", "tum_xyz", change=taking_turns),
    Case("tum_desk_rgb, colour only, scale fitted", "tum_desk_rgb", Sensors.RGB),
    Case("hololens, colour only, scale fitted", "hololens", Sensors.RGB),
)


def run(odometry: Odometry, frames: Iterable[Frame]) -> tuple[list[Estimate], Array]:
    """The estimates, and the CPU milliseconds of all threads that each took."""
    estimates, times_ms = [], []
    for frame in frames:
        started = time.process_time()
        estimates.append(odometry.track(frame))
        times_ms.append(1000 * (time.process_time() - started))
    return estimates, np.array(times_ms)


def row(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def accuracy(folder: Path, methods: list[str]) -> None:
    header("ATE, cm", *methods)
    for case in ACCURACY:
        runs = [run(Odometry(OdometrySettings(method)), case.frames(folder))[0] for method in methods]  # type: ignore[arg-type]
        row(case.name, *(case.ate_cm(folder, estimates) for estimates in runs))


def cost(folder: Path) -> None:
    header("CPU ms a frame", "Mean", "99th percentile", "Slowest")
    for case in (*ACCURACY, Case("tum_xyz, colour only", "tum_xyz", Sensors.RGB)):
        times_ms = run(Odometry(), case.frames(folder))[1]
        row(case.name, times_ms.mean(), np.percentile(times_ms, 99), times_ms.max())
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", "from epivot.odometry import Odometry; Odometry()"], check=True)
    print(f"\nFrom starting Python until ready for the first frame: {time.perf_counter() - started:.2f} s")


def memory(folder: Path, count: int) -> None:
    """There and back through the hololens walk, with sensors coming and going."""
    walk = list(ACCURACY[2].frames(folder))
    loop, odometry = walk + walk[-2:0:-1], Odometry()
    header("Frames", "Peak memory, MB")
    for number in range(count):
        frame = replace(loop[number % len(loop)], stamp_ns=number * 10**8 // 3)
        odometry.track(
            frame.only((Sensors.RGBD, Sensors.DEPTH, Sensors.RGBD, Sensors.RGB)[number // 50 % 4]) or frame
        )
        if (number + 1) % (count // 10) == 0:
            row(number + 1, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, help="holds tum_xyz, tum_desk_rgb, tum_cabinet and hololens")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES[:2])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--frames", type=int, default=100_000, help="for the memory table")
    options = parser.parse_args()
    if "accuracy" in options.tables:
        accuracy(options.recordings, options.methods)
    if "cost" in options.tables:
        cost(options.recordings)
    if "memory" in options.tables:
        memory(options.recordings, options.frames)


if __name__ == "__main__":
    main()
