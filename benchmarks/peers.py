"""Runs other odometry systems on epivot's frames, each in a process of their own environment."""

import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from epivot.camera import resample_colour, resample_depth
from epivot.frame import Frame, Sensors
from epivot.geometry import Array
from epivot.trajectory import Trajectory

PYTHON = Path(__file__).parents[1] / ".venv/peers/bin/python"
PEERS = {  # and the sensors that each can work with
    "ORB-SLAM3": (Sensors.RGBD, Sensors.RGB),
    "SIFT-PnP": (Sensors.RGBD,),
    "OpenCV-RgbdICP": (Sensors.RGBD,),
    "Open3D-hybrid": (Sensors.RGBD,),
    "Open3D-ICP": (Sensors.RGBD, Sensors.DEPTH),
    "KISS-ICP": (Sensors.RGBD, Sensors.DEPTH),
}
_ATTEMPTS = 3  # ORB-SLAM3's threads race, and crash now and then
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")


@contextmanager
def unpacked(frames: Iterable[Frame], sensors: Sensors) -> Iterator[Path]:
    """A folder with the frames that have all these sensors, decoded and undistorted at no cost to a peer."""
    with TemporaryDirectory() as name:
        for frame in frames:
            if frame.sensors is sensors:
                camera, images = frame.camera, {}
                if frame.rgb is not None:
                    images["rgb"] = resample_colour(frame.rgb, camera, camera.width, camera.height)
                if frame.depth_m is not None:
                    images["depth_m"] = resample_depth(frame.depth_m, camera, camera.width, camera.height)
                path = Path(name, f"{frame.stamp_ns:020}.npz")
                np.savez(path, stamp_ns=frame.stamp_ns, matrix=camera.matrix, **images)
        yield Path(name)


def run_peer(name: str, folder: Path, python: Path) -> tuple[Trajectory, Array] | None:
    """Its poses and the CPU milliseconds of each, or None if it crashes every time."""
    command = [python, Path(__file__).with_name("peers_run.py"), name, folder]
    for _ in range(_ATTEMPTS):
        process = subprocess.run(command, env=os.environ | _ONE_THREAD, capture_output=True, text=True)
        if process.returncode == 0:
            result = np.load(folder / "result.npy")
            return Trajectory(result["stamp_ns"], result["pose"]), result["cpu_ms"]
        print(f"{name} ended with status {process.returncode}: {process.stderr[-500:]}", file=sys.stderr)
    return None
