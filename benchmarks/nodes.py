"""Both nodes on a live camera: missing poses, delay from image to pose, CPU, and memory over time.

python benchmarks/nodes.py RECORDING [--seconds 60] [--rate 30] [--readings 1] [--share 0.04]

It plays the recording's first frames back and forth, with the things in them enrolled. With several
readings, each is a row of a second table. Source ros_ws/install/setup.sh first.
"""

import argparse
import gc
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import cycle, islice, pairwise
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import rclpy
from nav_msgs.msg import Odometry
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from tables import Table, parse
from vision_msgs.msg import Detection2DArray

from epivot.allocator import keep_freed_memory
from epivot.frame import Frame
from epivot.geometry import BODY_T_OPTICAL
from epivot.odometry import Odometry as Tracker
from epivot.recordings import open_recording
from epivot.recordings.decoding import stamp_ns
from epivot.retrieval import Gallery
from epivot.retrieval.boxes import crop
from epivot.retrieval.proposals import find_candidates
from epivot_ros.camera_output import CameraOutput
from habitat_bridge.demo.processes import Processes, keep_ros_on_this_machine

WARM_UP_S = 10
FIGURES = (
    "Poses missing",
    "Delay, ms: median, 99th percentile, longest",
    "Of that, sending, ms",
    "CPU ms a pose: `vot_node`, the odometry alone",
    "Cores: `vot_node`, `retrieval_node`",
    "Looks a second",
    "MB: `vot_node`, `retrieval_node`",
)


class Usage(NamedTuple):
    cpu_s: float
    resident_mb: float

    @classmethod
    def of(cls, pid: int) -> "Usage":
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        ticks, pages = int(fields[11]) + int(fields[12]), int(fields[21])
        return cls(ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGESIZE") / 1e6)


class Mark(NamedTuple):
    frames: int  # sent so far
    usage: dict[str, Usage]


class Bench:
    """A camera that keeps its pace whatever the nodes do, and what comes back from them."""

    def __init__(self, frames: Iterator[Frame], rate: float, pids: dict[str, int]) -> None:
        self._frames, self._period_ns, self._pids = frames, round(1e9 / rate), pids
        node, self._executor = Node("camera"), SingleThreadedExecutor()
        self._executor.add_node(node)
        self._camera = CameraOutput(node, BODY_T_OPTICAL, lockstep=False)
        node.create_subscription(Odometry, "odom", self._on_pose, 100)
        node.create_subscription(Detection2DArray, "detections", self._on_look, 100)
        self.sent_ns: list[int] = []
        self.sending_ms: list[float] = []  # from when each frame was due until DDS had all of it
        self.delays_ms: dict[int, float] = {}  # by stamp
        self.named: dict[int, int] = {}  # by stamp

    def play(self, seconds: float) -> Mark:
        """A frame is stamped when it is due, so any lateness of this process counts as delay."""
        due_ns = self.sent_ns[-1] + self._period_ns if self.sent_ns else time.time_ns()
        for _ in range(round(seconds * 1e9 / self._period_ns)):
            if time.time_ns() - due_ns > 1e9:  # a rate beyond this process
                due_ns = time.time_ns()
            self._camera.publish(replace(next(self._frames), stamp_ns=due_ns))
            self.sent_ns.append(due_ns)
            self.sending_ms.append((time.time_ns() - due_ns) / 1e6)
            due_ns += self._period_ns
            self._executor.spin_once(timeout_sec=0)
            while (left_ns := due_ns - time.time_ns()) > 0:
                self._executor.spin_once(timeout_sec=left_ns / 1e9)
        return Mark(len(self.sent_ns), {name: Usage.of(pid) for name, pid in self._pids.items()})

    def reading(self, start: Mark, end: Mark, odometry_ms: float) -> list[str]:
        """The cells of `FIGURES`."""
        sent_ns = self.sent_ns[start.frames : end.frames]
        seconds = (sent_ns[-1] - sent_ns[0] + self._period_ns) / 1e9
        delays_ms = [self.delays_ms[at_ns] for at_ns in sent_ns if at_ns in self.delays_ms]
        cores = {name: (usage.cpu_s - start.usage[name].cpu_s) / seconds for name, usage in end.usage.items()}
        node_ms = 1e3 * cores["vot_node"] * seconds / max(len(delays_ms), 1)
        return [
            f"{len(sent_ns) - len(delays_ms):,} of {len(sent_ns):,}",
            ", ".join(f"{each:.1f}" for each in np.percentile(delays_ms or [np.inf], [50, 99, 100])),
            f"{np.median(self.sending_ms[start.frames : end.frames]):.1f}",
            f"{node_ms:.1f}, {odometry_ms:.1f}",
            ", ".join(f"{each:.2f}" for each in cores.values()),
            f"{sum(at_ns in self.named for at_ns in sent_ns) / seconds:.1f}",
            ", ".join(
                f"{start.usage[name].resident_mb:.0f} to {usage.resident_mb:.0f}"
                for name, usage in end.usage.items()
            ),
        ]

    def _on_pose(self, pose: Odometry) -> None:
        self.delays_ms[stamp_ns(pose)] = (time.time_ns() - stamp_ns(pose)) / 1e6

    def _on_look(self, found: Detection2DArray) -> None:
        self.named[stamp_ns(found)] = len(found.detections)


def odometry_alone_ms(frames: list[Frame], rate: float) -> float:
    """Its mean CPU time at the camera's pace. Without pauses it is quicker: its data stay in the caches."""
    odometry, spent_s = Tracker(), 0.0
    for number, frame in enumerate(frames):
        started_s = time.process_time()
        odometry.track(replace(frame, stamp_ns=round(1e9 * (1 + number / rate))))
        spent_s += (step_s := time.process_time() - started_s)
        time.sleep(max(1 / rate - step_s, 0))
    return 1e3 * spent_s / len(frames)


def enrol(frames: list[Frame], path: Path) -> None:
    """Whatever stands out in a few of the frames, so that the node has things to name and to remember."""
    with Gallery(path) as gallery:
        for number, frame in enumerate(frames[::40]):
            for index, box in enumerate(find_candidates(frame, limit=4)):
                gallery.add(f"thing {number}.{index}", crop(frame.rgb, box))


@contextmanager
def throttled(pid: int, share: float) -> Iterator[None]:
    """Leaves a node's main thread that share of one core, against a busy loop. Its DDS threads run freely."""
    core = {max(os.sched_getaffinity(0))}
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
        try:
            os.sched_setaffinity(rival.pid, core)
            os.sched_setaffinity(pid, core)
            # Each step of niceness divides a thread's weight by 1.25.
            os.setpriority(os.PRIO_PROCESS, pid, os.nice(0) + round(math.log(1 / share - 1, 1.25)))
            yield
        finally:
            rival.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--rate", type=float, default=30, help="frames a second")
    parser.add_argument("--readings", type=int, default=1)
    parser.add_argument("--share", type=float, help="of one core for vot_node, under 0.5, to overload it")
    options = parse(parser)
    whole = (frame for frame in open_recording(options.recording).frames() if frame.rgb is not None)
    frames = [replace(frame, depth_delay_s=0) for frame in islice(whole, 200)]
    frames += frames[-2:0:-1]
    keep_freed_memory()  # as the nodes do
    cv2.setNumThreads(1)
    odometry_ms = odometry_alone_ms(frames, options.rate)
    keep_ros_on_this_machine()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        processes = stack.enter_context(Processes(f"/benchmark_{os.getpid()}"))
        enrol(frames[:200], gallery := Path(folder, "gallery.db"))
        pids = {
            "vot_node": processes.start("vot_node", {}),
            "retrieval_node": processes.start("retrieval_node", {"gallery": str(gallery)}),
        }
        rclpy.init(args=["--ros-args", *processes.remaps])
        bench = Bench(cycle(frames), options.rate, pids)
        gc.freeze()  # or this camera would stall at every full collection
        while not (bench.delays_ms and bench.named):
            bench.play(1)
            processes.check()
        if options.share:
            stack.enter_context(throttled(pids["vot_node"], options.share))
        marks = [bench.play(min(WARM_UP_S, options.seconds))]
        for _ in range(options.readings):
            marks.append(bench.play(options.seconds / options.readings))
            processes.check()
        bench.play(1)  # for the last poses
        if options.readings > 1:
            table = Table("nodes over time", "Reading", *FIGURES)
            for number, pair in enumerate(pairwise(marks), 1):
                table.row(number, *bench.reading(*pair, odometry_ms))
        run = f"{options.rate:g} Hz, {options.seconds:g} s" + f", `--share {options.share}`" * bool(
            options.share
        )
        Table("nodes", "Run", *FIGURES).row(run, *bench.reading(marks[0], marks[-1], odometry_ms))
        rclpy.shutdown()


if __name__ == "__main__":
    main()
