"""Simulation: scenes, a renderer and a robot that drives through them. The world frame is Z up, in metres."""

from epivot.sim.builtin import BuiltinSimulator
from epivot.sim.floor import FloorMap
from epivot.sim.habitat import HabitatSimulator
from epivot.sim.homes.buildings import generate_building
from epivot.sim.homes.generate import generate_home
from epivot.sim.homes.library import Library
from epivot.sim.renderer import Renderer, View
from epivot.sim.scene import Mesh, PlacedObject, Scene
from epivot.sim.scene_files import load_scene
from epivot.sim.settings import (
    BUILDINGS,
    ImuSettings,
    SecondCameraSettings,
    SensorFaults,
    SimulatorSettings,
    StereoSettings,
    WheelSettings,
)
from epivot.sim.simulator import Observation, Simulator, on_floor
from epivot.sim.tour import Tour, photograph

__all__ = [
    "BUILDINGS",
    "BuiltinSimulator",
    "FloorMap",
    "ImuSettings",
    "Library",
    "Mesh",
    "Observation",
    "PlacedObject",
    "Renderer",
    "Scene",
    "SecondCameraSettings",
    "SensorFaults",
    "Simulator",
    "SimulatorSettings",
    "StereoSettings",
    "Tour",
    "View",
    "WheelSettings",
    "generate_building",
    "generate_home",
    "load_scene",
    "on_floor",
    "open_simulator",
    "photograph",
]


def open_simulator(settings: SimulatorSettings) -> Simulator:
    return HabitatSimulator(settings) if settings.simulator == "habitat" else BuiltinSimulator(settings)
