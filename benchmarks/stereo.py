"""Stereo and inertial odometry beside ORB-SLAM3's live poses, on EuRoC and on generated flights.

python benchmarks/stereo.py DATA [--tables euroc generated] [--peers-python FILE]

ORB-SLAM3 needs the environment that benchmarks/odometry.py describes. It takes about three minutes a table.
Its error and cost are those of its longest stretch without a loss, which with an IMU begins once it
has the scale. The ratio is of our cost over the whole run to that.
"""

import argparse
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from drives import lap
from odometry import run
from peers import PYTHON, run_peer, unpacked_rig
from stereo_flights import PAIRS, film, flight
from tables import Table, parse

from epivot.frame import Frame, Sensors
from epivot.odometry import Odometry
from epivot.recording_odometry import RecordingOdometry
from epivot.recordings import Recording, open_recording
from epivot.sim import BuiltinSimulator, Renderer, SimulatorSettings
from epivot.trajectory import Trajectory, compare

EUROC = (  # the recording, its images, and whether the IMU is used
    ("euroc_stereo", Sensors.RGBD, False),
    ("euroc_stereo", Sensors.RGBD, True),
    ("euroc_stereo", Sensors.RGB, True),
    ("euroc_flight", Sensors.RGB, True),
)
GENERATED = (("small_warehouse", "unrectified"), ("small_warehouse", "fisheye"), ("hospital", "rectified"))
COLUMNS = (
    *("ATE, cm", "CPU, ms"),
    *("ORB-SLAM3: frames in a row", "Its ATE, cm", "Ours on those, cm", "Its CPU, ms", "CPU ratio"),
)
_SPEED_M_S, _RATE_HZ = 1.2, 20


def euroc(options: argparse.Namespace) -> None:
    table = Table("euroc", "Recording", "Sensors", *COLUMNS, keys=2)
    for name, sensors, with_imu in EUROC:
        recording = open_recording(options.data / "inertial" / name)
        assert recording.ground_truth
        odometry, frames = RecordingOdometry(recording, imu=with_imu), list(recording.frames(sensors))
        cells = _both(odometry, frames, recording.ground_truth, recording if with_imu else None, options)
        table.row(name, ("stereo" if sensors is Sensors.RGBD else "one camera") + ", IMU" * with_imu, *cells)


def generated(options: argparse.Namespace) -> None:
    table = Table("generated flights", "Scene", "Pair", "Path, m", *COLUMNS, keys=2)
    for scene, pair in GENERATED:
        simulator = BuiltinSimulator(SimulatorSettings(scene=str(options.data / "scenes" / f"{scene}.glb")))
        poses = flight(lap(simulator, 0, stops=5), _SPEED_M_S, _RATE_HZ, seed=0)
        frames = list(islice(film(Renderer(simulator.scene), PAIRS[pair], poses, _RATE_HZ), options.frames))
        truth = Trajectory.from_poses(zip((frame.stamp_ns for frame in frames), poses, strict=False))
        table.row(scene, pair, truth.length_m, *_both(Odometry(), frames, truth, None, options))


def _both(
    odometry: Odometry,
    frames: Sequence[Frame],
    truth: Trajectory,
    with_imu: Recording | None,
    options: argparse.Namespace,
) -> list[object]:
    estimates, times_ms = run(odometry, frames)
    ours = Trajectory.from_poses((each.stamp_ns, each.odom_T_camera) for each in estimates)
    cells: list[object] = [100 * compare(ours, truth).ate_m, float(times_ms.mean())]
    if not options.peers_python.exists():
        return [*cells, "not installed", *"----"]
    noise = with_imu.imu_calibration.noise if with_imu and with_imu.imu_calibration else {}
    with unpacked_rig(frames, with_imu.imu if with_imu else None, noise) as folder:
        result = run_peer("ORB-SLAM3", folder, options.peers_python)
    if result is None:
        return [*cells, "crashes", *"----"]
    theirs, their_ms = result
    posed = np.flatnonzero(np.isin(ours.stamps_ns, theirs.stamps_ns))
    longest = max(np.split(np.arange(len(posed)), np.flatnonzero(np.diff(posed) > 1) + 1), key=len)
    if len(longest) < 3:
        return [*cells, "none", *"----"]
    shared = posed[longest]
    paths = (
        Trajectory(path.stamps_ns[part], path.poses[part])
        for path, part in ((theirs, longest), (ours, shared))
    )
    errors = [100 * compare(path, truth).ate_m for path in paths]
    cost_ms = float(their_ms[shared].mean())
    return [*cells, f"{len(shared)} of {len(frames)}", *errors, cost_ms, float(times_ms.mean() / cost_ms)]


def main() -> None:
    tables = {table.__name__: table for table in (euroc, generated)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="holds inertial/ and scenes/")
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--frames", type=int, default=500, help="of each generated flight, at 20 a second")
    parser.add_argument("--peers-python", type=Path, default=PYTHON, help="that of ORB-SLAM3's environment")
    options = parse(parser)
    cv2.setNumThreads(1)  # as `epivot track`, the node and ORB-SLAM3 do
    for name in options.tables:
        tables[name](options)


if __name__ == "__main__":
    main()
