"""Starts the nodes, drives the tour in lock-step, and keeps what the nodes said."""

import os
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from std_msgs.msg import Header
from tqdm import tqdm
from vision_msgs.msg import Detection2DArray, Detection3DArray

from epivot.recordings.decoding import nanoseconds, stamp_ns
from epivot.retrieval import Gallery
from epivot.settings import describe
from epivot.sim import BuiltinSimulator, ImuSettings, SensorFaults, Tour, WheelSettings, photograph
from epivot_ros import qos
from habitat_bridge.demo.processes import Processes, keep_ros_on_this_machine
from habitat_bridge.remote import Reading, Remote
from habitat_bridge.settings import BridgeSettings, start_text

_RATE_HZ = 10.0
_LOOKS_HZ = 1.0  # a search for objects costs as much as ten frames of all the rest
_RESTART_S = 2.0
_AHEAD = 3  # commands in flight, so that the simulator and the nodes work side by side
_COLOUR_NOISE = 0.2  # Habitat's own is that of a camera in the dark
_IMU_HZ = 100.0
# The parts of the drive in which depth stops, colour does, and both do.
_DEPTH_CUT, _COLOUR_CUT, _BLACKOUT = (0.1, 0.4), (0.45, 0.7), (0.72, 0.95)
_LONGEST_BLACKOUT_S = 2.0


@dataclass
class Drive:
    settings: BridgeSettings
    simulator: BuiltinSimulator
    commands: list[tuple[float, float]]
    gallery: Path
    map: Path
    mapping: bool = True
    readings: list[Reading] = field(default_factory=list)
    detections: list[Detection2DArray] = field(default_factory=list)
    objects: Detection3DArray = field(default_factory=Detection3DArray)
    locations: dict[int, PoseWithCovarianceStamped] = field(default_factory=dict)  # by stamp
    engines: dict[str, str] = field(default_factory=dict)


def plan(home: int, seconds: float | None, folder: Path) -> Drive:
    settings = BridgeSettings(home=home, camera="challenge", rate=_RATE_HZ, followers=3)
    simulator = BuiltinSimulator(settings)
    tour = Tour(simulator, 1 / _RATE_HZ)
    commands = tour.commands[: None if seconds is None else round(seconds * _RATE_HZ)]

    blackout = _cut(commands, *_BLACKOUT, _LONGEST_BLACKOUT_S)
    simulator.settings = settings = msgspec.structs.replace(
        settings,
        start=start_text(tour.start),
        depth=SensorFaults(cut_during_s=f"{_cut(commands, *_DEPTH_CUT)},{blackout}"),
        colour=SensorFaults(noise=_COLOUR_NOISE, cut_during_s=f"{_cut(commands, *_COLOUR_CUT)},{blackout}"),
        imu=ImuSettings(enabled=True, rate=_IMU_HZ),
        wheels=WheelSettings(enabled=True),
    )
    folder.mkdir(parents=True, exist_ok=True)
    drive = Drive(
        settings,
        simulator,
        commands,
        folder.resolve() / "demo_objects.db",
        folder.resolve() / "demo_home.map",
    )
    drive.gallery.unlink(missing_ok=True)
    drive.map.unlink(missing_ok=True)
    with Gallery(drive.gallery) as gallery:
        for placed in simulator.objects:
            for view in photograph(placed.name):
                gallery.add(placed.name, view)
    return drive


def plan_restart(tour: Drive) -> Drive:
    """A short drive in the tour's map, from halfway along the tour, with nothing but the map to go by."""
    middle = len(tour.commands) // 2
    settings = msgspec.structs.replace(
        tour.settings,
        start=start_text(tour.readings[middle].world_T_base),
        seed=tour.settings.seed + 1,
        depth=SensorFaults(),
        colour=SensorFaults(noise=_COLOUR_NOISE),
    )
    commands = tour.commands[middle : middle + round(_RESTART_S * _RATE_HZ)]
    return Drive(settings, tour.simulator, commands, tour.gallery, tour.map, mapping=False)


def _cut(commands: list[tuple[float, float]], earliest: float, latest: float, longest_s: float = 1e3) -> str:
    """A tenth of the drive, where the robot covers the most ground: a cut at a standstill shows nothing."""
    frames = max(min(len(commands) // 10, round(longest_s * _RATE_HZ)), 1)
    first = int(earliest * len(commands))
    speeds = [speed_m_s for speed_m_s, _ in commands[first : int(latest * len(commands))]]
    first += int(np.convolve(speeds, np.ones(frames), "valid").round(6).argmax())
    return f"{first / _RATE_HZ:g}-{(first + frames) / _RATE_HZ:g}"


def run(drive: Drive, method: str) -> None:
    keep_ros_on_this_machine()
    namespace = f"/demo_{os.getpid()}_{'tour' if drive.mapping else 'restart'}"
    with Processes(namespace) as processes:
        switches = dict.fromkeys(("lockstep", "subscribe_wheels", "subscribe_imu", "odometry.planar"), True)
        processes.start("vot_node", {**switches, "odometry.method": method})
        shared = {"lockstep": True, "map": str(drive.map)}
        processes.start("map_node", {**shared, "mapping": drive.mapping})
        processes.start(
            "retrieval_node", {**shared, "gallery": str(drive.gallery), "max_update_rate": _LOOKS_HZ}
        )
        processes.start("habitat_bridge", {one.name: one.value for one in describe(drive.settings)})
        rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
        try:
            _drive(drive, Node("demo", namespace=namespace), processes)
        finally:
            rclpy.shutdown()


def _drive(drive: Drive, node: Node, processes: Processes) -> None:
    def keep_engines(message: DiagnosticArray) -> None:
        for status in message.status:
            if status.name.endswith(": engine"):
                drive.engines[status.hardware_id.rpartition("/")[2]] = status.message

    def keep_finished(done: Header) -> None:
        finished[nanoseconds(done.stamp)] += 1

    def keep_location(pose: PoseWithCovarianceStamped) -> None:
        drive.locations[stamp_ns(pose)] = pose

    finished: Counter[int] = Counter()
    node.create_subscription(
        Detection2DArray, "detections", drive.detections.append, qos.output(lockstep=True)
    )
    node.create_subscription(Detection3DArray, "objects", partial(setattr, drive, "objects"), qos.latched())
    node.create_subscription(
        PoseWithCovarianceStamped, "localization_pose", keep_location, qos.output(lockstep=True)
    )
    node.create_subscription(Header, "step_done", keep_finished, qos.latched(16))
    node.create_subscription(DiagnosticArray, "diagnostics", keep_engines, 10)
    remote = Remote(node, processes.check, coasts=True)
    drive.readings.append(remote.receive())
    for command in drive.commands[:_AHEAD]:
        remote.drive(*command)
    for index in tqdm(range(len(drive.commands)), "Driving", unit="frame", leave=False, disable=None):
        drive.readings.append(remote.receive())
        for command in drive.commands[index + _AHEAD : index + _AHEAD + 1]:
            remote.drive(*command)
    remote.wait_until(lambda: finished[drive.readings[-1].stamp_ns] == drive.settings.followers)
    remote.wait_until(
        lambda: len(drive.engines) == drive.settings.followers and drive.objects.header.frame_id
    )
