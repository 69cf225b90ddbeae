"""Odometry on real recordings, beside other systems: accuracy, cost, latency and memory.

python benchmarks/odometry.py DATA/recordings [--tables cost] [--cases hololens] [--peers ORB-SLAM3]

The other systems take about ten minutes in all, and an environment of their own:

python3 -m venv .venv/peers && .venv/peers/bin/pip install --no-deps -r requirements/peers.txt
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

import cv2
import numpy as np
from peers import PEERS, PYTHON, run_peer, unpacked
from tables import Table, parse

from epivot.frame import Frame, Sensors
from epivot.geometry import Array
from epivot.odometry import Estimate, Odometry, OdometrySettings
from epivot.recordings import open_recording
from epivot.trajectory import Trajectory, compare

METHODS = ("network", "geometry", "both")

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
        return self.changed(open_recording(folder / self.recording).frames(self.sensors, self.stride))

    def changed(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        start_ns = None
        for number, frame in enumerate(frames):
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
        return self.ate_of_path_cm(
            folder, Trajectory.from_poses((each.stamp_ns, each.odom_T_camera) for each in estimates)
        )

    def ate_of_path_cm(self, folder: Path, path: Trajectory) -> float:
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
    Case("tum_xyz, colour only, scale fitted", "tum_xyz", Sensors.RGB),
    *(
        Case(name + ending, name, sensors)
        for name in ("tum_desk", "bonn_crowd")
        for ending, sensors in (
            ("", Sensors.RGBD),
            (", depth only", Sensors.DEPTH),
            (", colour only, scale fitted", Sensors.RGB),
        )
    ),
)


def run(odometry: Odometry, frames: Iterable[Frame]) -> tuple[list[Estimate], Array]:
    """The estimates, and the CPU milliseconds of all threads that each took."""
    estimates, times_ms = [], []
    for frame in frames:
        started = time.process_time()
        estimates.append(odometry.track(frame))
        times_ms.append(1000 * (time.process_time() - started))
    return estimates, np.array(times_ms)


def run_peers(case: Case, options: argparse.Namespace) -> dict[str, tuple[Trajectory, Array] | None]:
    """Those that apply. None of them goes on when a sensor stops."""
    names = [name for name in options.peers if case.sensors in PEERS[name] and not case.change]
    with unpacked(case.frames(options.recordings) if names else (), case.sensors) as folder:
        return {name: run_peer(name, folder, options.peers_python) for name in names}


def accuracy(options: argparse.Namespace) -> None:
    table = Table("accuracy", "ATE, cm", *options.methods, *options.peers)
    for case in options.cases:
        cells: dict[str, float | str] = {}
        for method in options.methods:
            estimates = run(Odometry(OdometrySettings(method)), case.frames(options.recordings))[0]
            cells[method] = case.ate_cm(options.recordings, estimates)
        for name, result in run_peers(case, options).items():
            cells[name] = case.ate_of_path_cm(options.recordings, result[0]) if result else "crashes"
        table.row(case.name, *(cells.get(column, "") for column in (*options.methods, *options.peers)))


def cost(options: argparse.Namespace) -> None:
    case = options.cases[0]
    table = Table("cost", f"CPU ms a frame on {case.name}", "Mean", "99th percentile", "Mean over epivot's")
    own_ms = run(Odometry(), case.frames(options.recordings))[1]
    table.row("epivot", own_ms.mean(), np.percentile(own_ms, 99), "")
    for name, result in run_peers(case, options).items():
        if result:
            table.row(name, result[1].mean(), np.percentile(result[1], 99), result[1].mean() / own_ms.mean())
        else:
            table.row(name, "crashes", "", "")


def latency(options: argparse.Namespace) -> None:
    table = Table("latency", "CPU ms a frame", "Mean", "99th percentile", "Slowest")
    for case in options.cases:
        times_ms = run(Odometry(), case.frames(options.recordings))[1]
        table.row(case.name, times_ms.mean(), np.percentile(times_ms, 99), times_ms.max())
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", "from epivot.odometry import Odometry; Odometry()"], check=True)
    print(f"\nFrom starting Python until ready for the first frame: {time.perf_counter() - started:.2f} s")


def memory(options: argparse.Namespace) -> None:
    """There and back through the hololens walk, with sensors coming and going."""
    walk, count = list(ACCURACY[2].frames(options.recordings)), options.frames
    loop, odometry = walk + walk[-2:0:-1], Odometry()
    table = Table("memory", "Frames", "Peak memory, MB")
    for number in range(count):
        frame = replace(loop[number % len(loop)], stamp_ns=number * 10**8 // 3)
        odometry.track(
            frame.only((Sensors.RGBD, Sensors.DEPTH, Sensors.RGBD, Sensors.RGB)[number // 50 % 4]) or frame
        )
        if (number + 1) % (count // 10) == 0:
            table.row(number + 1, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)


def main() -> None:
    tables = {table.__name__: table for table in (accuracy, cost, latency, memory)}
    cases = {case.name: case for case in ACCURACY}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recordings", type=Path, help="holds the folders that docs/benchmarks.md lists")
    parser.add_argument("--tables", nargs="+", choices=tables, default=["accuracy", "cost", "latency"])
    parser.add_argument(
        "--cases",
        nargs="+",
        choices=cases,
        default=cases,
        metavar="CASE",
        help="rows, by their names; the cost is of the first",
    )
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="default: all, if they are installed")
    parser.add_argument("--peers-python", type=Path, default=PYTHON, help="that of their environment")
    parser.add_argument("--frames", type=int, default=100_000, help="for the memory table")
    options = parse(parser)
    options.cases = [cases[name] for name in options.cases]
    if options.peers is None:
        options.peers = list(PEERS) if options.peers_python.exists() else []
    elif options.peers and not options.peers_python.exists():
        parser.error(f"there is no {options.peers_python}: --help tells how to install the other systems")
    cv2.setNumThreads(1)  # as `epivot track`, the node and the other systems do
    for name in options.tables:
        tables[name](options)


if __name__ == "__main__":
    main()
