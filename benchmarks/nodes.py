"""Both nodes on a live camera: missing poses, delay from image to pose, CPU and memory.

python benchmarks/nodes.py RECORDING [--gallery FILE] [--seconds 60] [--rate 30]

It plays the recording's first frames back and forth. Source ros_ws/install/setup.sh first.
"""

import argparse
import json
import os
import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import rclpy
from nav_msgs.msg import Odometry
from rclpy.node import Node
from vision_msgs.msg import Detection2DArray

from epivot.geometry import BODY_T_OPTICAL
from epivot.recordings import open_recording
from epivot.recordings.decoding import stamp_ns
from epivot_ros.camera_output import CameraOutput
from habitat_bridge.demo.processes import Processes, keep_ros_on_this_machine


def usage(pid: int) -> tuple[float, float]:
    """CPU seconds so far, and resident megabytes."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), int(fields[21]) * os.sysconf(
        "SC_PAGESIZE"
    ) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--gallery", default="out/demo/demo_objects.db")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--rate", type=float, default=30)
    options = parser.parse_args()
    frames = [
        replace(frame, depth_delay_s=0) for frame in islice(open_recording(options.recording).frames(), 200)
    ]
    endless = cycle(frames + frames[-2:0:-1])

    keep_ros_on_this_machine()
    namespace = f"/benchmark_{os.getpid()}"
    with Processes(namespace) as processes:
        pids = {
            "vot_node": processes.start("vot_node", {}),
            "retrieval_node": processes.start("retrieval_node", {"gallery": options.gallery}),
        }
        rclpy.init(args=["--ros-args", *processes.remaps])
        node = Node("camera")
        camera, delays_ms, looks = CameraOutput(node, BODY_T_OPTICAL, lockstep=False), {}, []

        def on_pose(pose: Odometry) -> None:
            delays_ms[stamp_ns(pose)] = (time.time_ns() - stamp_ns(pose)) / 1e6

        node.create_subscription(Odometry, "odom", on_pose, 100)
        node.create_subscription(
            Detection2DArray, "detections", lambda found: looks.append(stamp_ns(found)), 10
        )

        def play(seconds: float) -> list[int]:
            stamps_ns, started_s = [], time.monotonic()
            for index in range(round(seconds * options.rate)):
                stamps_ns.append(time.time_ns())
                camera.publish(replace(next(endless), stamp_ns=stamps_ns[-1]))
                while (left_s := started_s + (index + 1) / options.rate - time.monotonic()) > 0:
                    rclpy.spin_once(node, timeout_sec=left_s)
                rclpy.spin_once(node, timeout_sec=0)
            processes.check()
            return stamps_ns

        while not (delays_ms and looks):
            play(1)
        play(10)  # until the keyframes and the buffers are full
        before, started_s = {name: usage(pid) for name, pid in pids.items()}, time.monotonic()
        sent = play(options.seconds)
        after, elapsed_s = {name: usage(pid) for name, pid in pids.items()}, time.monotonic() - started_s
        play(1)
        rclpy.shutdown()

    delays = [delays_ms[at_ns] for at_ns in sent if at_ns in delays_ms]
    result = {
        "frames_a_second": round(len(sent) / elapsed_s, 1),
        "frames": len(sent),
        "poses_missing": len(sent) - len(delays),
        "delay_ms": dict(
            zip(("median", "p99", "max"), np.percentile(delays, [50, 99, 100]).round(1).tolist(), strict=True)
        ),
        "looks_a_second": round(sum(sent[0] <= at_ns <= sent[-1] for at_ns in looks) / elapsed_s, 1),
        "cores": {name: round((after[name][0] - before[name][0]) / elapsed_s, 2) for name in pids},
        "megabytes_before_and_after": {
            name: [round(before[name][1]), round(after[name][1])] for name in pids
        },
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
