"""The simulator that needs nothing but pip."""

from dataclasses import replace
from pathlib import Path

from epivot.geometry import Array, Pose
from epivot.sim.floor import FloorMap, storeys_m
from epivot.sim.homes.generate import generate_home
from epivot.sim.homes.objects import scatter_objects
from epivot.sim.renderer import Renderer, View
from epivot.sim.scene import Scene
from epivot.sim.scene_files import load_scene
from epivot.sim.settings import SimulatorSettings
from epivot.sim.simulator import Simulator


class BuiltinSimulator(Simulator):
    floor: FloorMap

    def __init__(self, settings: SimulatorSettings, scene: Scene | None = None) -> None:
        self.scene = scene or _scene_of(settings)
        self.floor, self.objects = FloorMap(self.scene), self.scene.objects
        self._renderer = Renderer(self.scene)
        super().__init__(settings)

    def render(self, world_T_camera: Pose) -> View:
        return self._renderer.render(self.camera, world_T_camera)

    def _land(self, point: Array) -> Array:
        """A floor map covers one storey, so a start on another brings that one's."""
        if abs(point[2] - self.floor.z_m) > 0.3:
            z_m = min(storeys_m(self.scene.meshes), key=lambda z_m: abs(z_m - point[2]))
            if abs(z_m - point[2]) <= 0.3:
                self.floor = FloorMap(replace(self.scene, floor_z_m=z_m))
        return self.floor.snap(point)


def _scene_of(settings: SimulatorSettings) -> Scene:
    if not settings.scene:
        return generate_home(settings.home)
    scene = load_scene(Path(settings.scene), settings.up)
    if not settings.place_objects:
        return scene
    extra = scatter_objects(FloorMap(scene), settings.home)
    return replace(scene, meshes=[*scene.meshes, *extra.meshes], objects=extra.objects)
