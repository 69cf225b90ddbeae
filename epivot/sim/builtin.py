"""The simulator that needs nothing but pip."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from epivot.geometry import Array, Pose
from epivot.sim.floor import FloorMap, storeys_m
from epivot.sim.homes.buildings import generate_building
from epivot.sim.homes.objects import scatter_objects
from epivot.sim.renderer import Renderer, View
from epivot.sim.scene import Scene
from epivot.sim.scene_files import load_scene
from epivot.sim.settings import SimulatorSettings
from epivot.sim.simulator import Simulator, TopDown


class Storeys:
    """A `Floor` with a map for each storey, made when a point first lies on it. No stairs join them."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self.main = scene, FloorMap(scene)
        self._maps = {scene.floor_z_m: self.main}
        self._heights_m = [z_m for z_m in storeys_m(scene.meshes) if abs(z_m - scene.floor_z_m) > 1]

    def random_point(self, rng: np.random.Generator) -> Array:
        return self.main.random_point(rng)

    def snap(self, point: ArrayLike) -> Array:
        return self._map_at(point).snap(point)

    def advance(self, start: ArrayLike, end: ArrayLike) -> tuple[Array, bool]:
        return self._map_at(start).advance(start, end)

    def shortest_path(self, start: ArrayLike, goal: ArrayLike) -> Array | None:
        storey = self._map_at(start)
        return storey.shortest_path(start, goal) if storey is self._map_at(goal) else None

    def top_down(self, z_m: float) -> TopDown:
        return self._map_at((0, 0, z_m)).top_down()

    def _map_at(self, point: ArrayLike) -> FloorMap:
        height_m = np.asarray(point)[2]
        z_m = min((self.main.z_m, *self._heights_m), key=lambda z_m: abs(z_m - height_m))
        if z_m not in self._maps:
            self._maps[z_m] = FloorMap(replace(self._scene, floor_z_m=z_m))
        return self._maps[z_m]


class BuiltinSimulator(Simulator):
    floor: Storeys

    def __init__(self, settings: SimulatorSettings, scene: Scene | None = None) -> None:
        self.scene = scene or _scene_of(settings)
        self.floor, self.objects = Storeys(self.scene), self.scene.objects
        self._renderer = Renderer(self.scene)
        super().__init__(settings)

    def render(self, world_T_camera: Pose) -> View:
        return self._renderer.render(self.camera, world_T_camera)


def _scene_of(settings: SimulatorSettings) -> Scene:
    if not settings.scene:
        return generate_building(settings.building, settings.home)
    scene = load_scene(Path(settings.scene), settings.up)
    if not settings.place_objects:
        return scene
    extra = scatter_objects(FloorMap(scene), settings.home)
    return replace(scene, meshes=[*scene.meshes, *extra.meshes], objects=extra.objects)
