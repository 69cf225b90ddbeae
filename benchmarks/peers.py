"""Runs other odometry systems on epivot's frames, each in a process of their own environment."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from epivot.camera import resample_colour, resample_depth
from epivot.frame import Frame, Sensors
from epivot.geometry import Array, invert
from epivot.sensors.imu import Imu
from epivot.sensors.stereo_depth import grey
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


@contextmanager
def unpacked_rig(frames: Iterable[Frame], imu: Imu | None, noise: Mapping[str, float]) -> Iterator[Path]:
    """For ORB-SLAM3's stereo and inertial modes, which take raw grey images and their calibration.

    `noise` is the IMU's, by Kalibr's names.
    """
    with TemporaryDirectory() as name:
        previous_ns = None
        for frame in frames:
            assert frame.rgb is not None
            parts: dict[str, Any] = {"rgb": grey(frame.rgb)}
            rig: dict[str, Any] = {"cameras": [asdict(frame.camera)]}
            if frame.right is not None and frame.stereo:
                parts["right"], rig["left_T_right"] = grey(frame.right), frame.stereo.left_T_right.tolist()
                rig["cameras"].append(asdict(frame.stereo.camera))
            if imu:
                new = imu.between(previous_ns or frame.stamp_ns, frame.stamp_ns)
                parts["imu"] = np.column_stack([new.stamps_ns / 1e9, new.gyro, new.accel])
                rate_hz = 1e9 / np.median(np.diff(imu.stamps_ns))
                rig["imu"] = {**noise, "rate_hz": rate_hz, "imu_T_camera": invert(imu.camera_T_imu).tolist()}
            path, previous_ns = Path(name, f"{frame.stamp_ns:020}.npz"), frame.stamp_ns
            np.savez(path, stamp_ns=frame.stamp_ns, matrix=frame.camera.matrix, **parts)
        Path(name, "rig.json").write_text(json.dumps(rig))
        yield Path(name)


def run_peer(name: str, folder: Path, python: Path) -> tuple[Trajectory, Array] | None:
    """Its poses and the CPU milliseconds of each frame, or None if it crashes every time."""
    command = [python, Path(__file__).with_name("peers_run.py"), name, folder]
    for _ in range(_ATTEMPTS):
        process = subprocess.run(command, env=os.environ | _ONE_THREAD, capture_output=True, text=True)
        if process.returncode == 0:
            result = np.load(folder / "result.npy")
            posed = result[np.isfinite(result["pose"]).all(axis=(1, 2))]
            return Trajectory(posed["stamp_ns"], posed["pose"]), result["cpu_ms"]
        print(f"{name} ended with status {process.returncode}: {process.stderr[-500:]}", file=sys.stderr)
    return None
