"""Simulation: scenes, a renderer and a robot that drives through them. The world frame is Z up, in metres."""

from epivot.sim.floor import FloorMap
from epivot.sim.homes.generate import generate_home
from epivot.sim.homes.library import Library
from epivot.sim.renderer import Renderer, View
from epivot.sim.scene import Mesh, PlacedObject, Scene

__all__ = ["FloorMap", "Library", "Mesh", "PlacedObject", "Renderer", "Scene", "View", "generate_home"]
