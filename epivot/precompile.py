"""Runs every part of the library once on a simulated robot, so that Numba compiles and caches its loops."""

import importlib
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from epivot.frame import Action, Frame, Sensors
from epivot.mapping import Map, Mapper, locate_frame, occupancy_grid
from epivot.mapping.registration import register
from epivot.mapping.scan import Scan
from epivot.odometry import Estimate, Odometry
from epivot.retrieval import Gallery, Identifier, find
from epivot.sensors.stereo_depth import with_stereo_depth
from epivot.sim import (
    BuiltinSimulator,
    ImuSettings,
    SimulatorSettings,
    StereoSettings,
    Tour,
    WheelSettings,
    photograph,
)

_FRAMES, _PERIOD_S = 12, 0.2
_IMAGES: tuple[Callable[[Frame], Frame], ...] = (
    lambda frame: replace(frame, rgb=None, right=None),
    lambda frame: replace(frame, depth_m=None, right=None),
    lambda frame: replace(frame, depth_m=None),
    lambda frame: replace(frame, right=None),
)


def precompile() -> None:
    """It takes a minute or two at first, and some seconds once everything is in the cache."""
    for module in ("registration", "rvl"):  # their loops are compiled on import
        importlib.import_module(f"epivot.recordings.{module}")
    imu, wheels, stereo = ImuSettings(enabled=True), WheelSettings(enabled=True), StereoSettings(enabled=True)
    robot = BuiltinSimulator(SimulatorSettings(imu=imu, wheels=wheels, stereo=stereo))
    tour = Tour(robot, _PERIOD_S)
    robot.reset(tour.start)
    robot.step(Action.FORWARD)
    for placed in robot.objects:
        robot.floor.shortest_path(tour.start[:3, 3], robot.floor.snap(placed.position_m))
    tracked = _track(robot, tour)
    with tempfile.TemporaryDirectory() as folder:
        _map(tracked, robot, Path(folder, "drive.map"))
        with Gallery(Path(folder, "gallery.db")) as gallery:
            identifier = Identifier(gallery)
            identifier.enrol("object", photograph(robot.objects[0].name, sides=1)[0])
            find(identifier, robot.render(tour.start @ robot.base_T_camera).rgb)


def _track(robot: BuiltinSimulator, tour: Tour) -> list[tuple[Frame, Estimate]]:
    """With each kind of images. Returns the frames of colour and depth, with their estimates."""
    robot.reset(tour.start)
    observations = []
    for command in tour.commands[:_FRAMES]:
        robot.drive(*command, _PERIOD_S)
        observations.append(robot.observe())
    for chosen in _IMAGES:
        odometry, tracked = Odometry(base_T_camera=robot.base_T_camera), []
        for seen in observations:
            assert seen.imu and seen.wheels
            odometry.add_imu(seen.imu)
            frame = chosen(seen.uncut)
            tracked.append((with_stereo_depth(frame), odometry.track(frame, seen.wheels.odom_T_base)))
    return tracked


def _map(tracked: list[tuple[Frame, Estimate]], robot: BuiltinSimulator, file: Path) -> None:
    with Map(file, growing=True) as map_:
        mapper = Mapper(map_, robot.base_T_camera)
        for frame, estimate in tracked:
            mapper.update(frame, estimate)
        mapper.finish()
    with Map(file) as map_:  # keyframes that are read from the file have arrays of another type
        occupancy_grid(map_)
        stored = map_.features(0).pyramid
        register(stored, stored, np.eye(4), np.eye(6))
        for sensors in Sensors:
            locate_frame(map_, tracked[0][0].only(sensors) or tracked[0][0])
        scan, matcher = Scan(), map_.scan_matcher()
        assert matcher
        scan.add(map_.features(0))
        scan.has_look_alike(matcher, map_.poses[0])
