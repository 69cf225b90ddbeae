"""habitat-sim 0.2.2 and 0.3 behind the simulator interface."""

import json
import math
import os
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from epivot.errors import InputError, SetupError, one_line
from epivot.geometry import Array, Pose, camera_mount, make_pose, quaternion
from epivot.sim.floor import CELL_M, ROBOT_HEIGHT_M, ROBOT_RADIUS_M, STEP_HEIGHT_M
from epivot.sim.homes.buildings import generate_building
from epivot.sim.homes.objects import scatter_objects
from epivot.sim.renderer import Glass, Renderer, View
from epivot.sim.scene import Scene
from epivot.sim.scene_files import load_scene, navmesh_beside, save_glb, up_axis
from epivot.sim.settings import SimulatorSettings
from epivot.sim.simulator import Simulator, TopDown

# Habitat's world has y up, and its cameras look along −z.
HABITAT_T_WORLD = make_pose([[1, 0, 0], [0, 0, 1], [0, -1, 0]], [0, 0, 0])
_OPTICAL_T_SENSOR = np.diag([1.0, -1, -1, 1])
_SAMPLES = 2000
_PROBES, _PROBE_HEIGHT_M = 9, 0.5


def to_habitat(point: ArrayLike) -> np.ndarray:
    return (HABITAT_T_WORLD[:3, :3] @ np.asarray(point)).astype(np.float32)


def from_habitat(point: Any) -> Array:
    """From a NumPy, list or Magnum vector."""
    return np.array([point[0], -point[2], point[1]], float)


def import_habitat() -> ModuleType:
    os.environ.setdefault("MAGNUM_LOG", "quiet")
    os.environ.setdefault("HABITAT_SIM_LOG", "quiet")
    try:
        import habitat_sim
    except ImportError as error:
        raise SetupError(
            f"habitat-sim cannot be imported ({error}). Install it with `conda install habitat-sim headless "
            "-c conda-forge -c aihabitat`, or from github.com/facebookresearch/habitat-sim; "
            "the built-in simulator needs nothing more"
        ) from error
    return habitat_sim


class NavMesh:
    """The `Floor` of habitat-sim's path finder."""

    def __init__(self, pathfinder: Any) -> None:
        self._pathfinder, self._query = pathfinder, import_habitat().ShortestPath
        self._lift_m = np.zeros(3)  # from the floor to its mesh
        self._points = self._sample_indoors()

    def lower(self, drop_m: float) -> None:
        self._lift_m[2] += drop_m
        self._points[:, 2] -= drop_m

    def random_point(self, rng: np.random.Generator) -> Array:
        return self._points[rng.integers(len(self._points))]

    def snap(self, point: ArrayLike) -> Array:
        """Not finite when no floor is within a few metres."""
        return self._lowered(self._pathfinder.snap_point(self._lifted(point)))

    def advance(self, start: ArrayLike, end: ArrayLike) -> tuple[Array, bool]:
        reached = self._lowered(self._pathfinder.try_step_no_sliding(self._lifted(start), self._lifted(end)))
        return reached, math.dist(reached[:2], np.asarray(end)[:2]) > 1e-3

    def shortest_path(self, start: ArrayLike, goal: ArrayLike) -> Array | None:
        query = self._query()
        query.requested_start, query.requested_end = self._lifted(start), self._lifted(goal)
        if not self._pathfinder.find_path(query):
            return None
        return np.array([self._lowered(point) for point in query.points])

    def top_down(self, z_m: float) -> TopDown:
        free = np.asarray(self._pathfinder.get_topdown_view(CELL_M, z_m + self._lift_m[2]))[::-1]
        x0, y1, _ = from_habitat(self._pathfinder.get_bounds()[0]) + np.array([-1, 1, 0]) * CELL_M / 2
        return TopDown(free, (x0, x0 + CELL_M * free.shape[1], y1 - CELL_M * free.shape[0], y1))

    def _lifted(self, point: ArrayLike) -> np.ndarray:
        return to_habitat(np.asarray(point) + self._lift_m)

    def _lowered(self, point: Any) -> Array:
        return from_habitat(point) - self._lift_m

    def _sample_indoors(self) -> Array:
        """Points of the largest island that reaches the ground. The others are roofs and table tops."""
        self._pathfinder.seed(0)
        islands: list[list[Array]] = []
        for _ in range(_SAMPLES):
            point = self._lowered(self._pathfinder.get_random_navigable_point())
            joined = (island for island in islands if self.shortest_path(island[-1], point) is not None)
            if island := next(joined, None):
                island.append(point)
            else:
                islands.append([point])
        large = [np.array(island) for island in islands if 4 * len(island) >= max(map(len, islands))]
        ground_m = min(island[:, 2].min() for island in large)
        return max((island for island in large if island[:, 2].min() < ground_m + 1), key=len)


class HabitatSimulator(Simulator):
    floor: NavMesh

    def __init__(self, settings: SimulatorSettings) -> None:
        self._habitat = import_habitat()
        self._files = tempfile.TemporaryDirectory(prefix="epivot-")
        self._glass = Glass([])
        if settings.scene:
            path, placed = Path(settings.scene), Scene([])
            stage, up = path, up_axis(path, settings.up)
            if path.suffix.lower() == ".ply" and up == "z":  # as Replica's; 0.2.2 turns no .ply upright
                stage = Path(self._files.name, "scene.glb")
                save_glb(load_scene(path, "z").meshes, stage)
            self._sim = self._open(stage, up, settings)
        else:
            home = generate_building(settings.building, settings.home)
            path, self._glass = Path(self._files.name, "home.glb"), Glass(home.meshes)
            placed = Scene([mesh for mesh in home.meshes if mesh.instance], home.objects)
            save_glb(home.meshes, path)
            self._sim = self._open(path, "z", settings)
        self._map_floor(navmesh_beside(path))
        if settings.scene and settings.place_objects:
            placed = scatter_objects(self.floor, settings.home)
            self._add(placed)
        self.objects = placed.objects
        self._object_renderer = Renderer(placed) if placed.meshes else None
        tables = Path(self._habitat.sensors.noise_models.__file__).with_name("data")
        self._depth_distortion = np.load(tables / "redwood-depth-dist-model.npy").reshape(80, 80, 5)
        super().__init__(settings)

    def render(self, world_T_camera: Pose) -> View:
        rgb, depth_m = self._draw(world_T_camera)
        instance = np.zeros(depth_m.shape, np.int32)
        if self._object_renderer:
            # A semantic sensor would mix in the scene's own labels, and differs between versions.
            alone = self._object_renderer.render(self.camera, world_T_camera)
            instance = alone.instance * (np.abs(alone.depth_m - depth_m) < 0.02)
        return self._glass.over(View(rgb, depth_m, instance), self.camera, world_T_camera)

    def close(self) -> None:
        self._sim.close()
        self._files.cleanup()

    def _draw(self, world_T_camera: Pose) -> tuple[np.ndarray, np.ndarray]:
        pose = HABITAT_T_WORLD @ world_T_camera @ _OPTICAL_T_SENSOR
        self._sim.get_agent(0).set_state(self._habitat.AgentState(pose[:3, 3].astype("f4"), quaternion(pose)))
        images = self._sim.get_sensor_observations()
        return np.ascontiguousarray(images["COLOR"][..., :3]), images["DEPTH"].copy()

    def _open(self, path: Path, up: str, settings: SimulatorSettings) -> Any:
        habitat, camera = self._habitat, settings.intrinsics
        world = habitat.SimulatorConfiguration()
        # Left to itself, habitat-sim takes z for up only in a .glb.
        world.scene_id = str(self._describe(path, "stage", up))
        world.enable_physics = settings.place_objects
        world.override_scene_light_defaults, world.scene_light_setup = True, habitat.gfx.NO_LIGHT_KEY
        if not Path("/dev/nvidiactl").exists():
            world.gpu_device_id = -1  # otherwise habitat-sim looks for a CUDA device, and exits
        agent = habitat.AgentConfiguration(height=ROBOT_HEIGHT_M, radius=ROBOT_RADIUS_M)
        agent.sensor_specifications = [habitat.CameraSensorSpec() for _ in range(2)]
        for sensor, kind in zip(agent.sensor_specifications, ("COLOR", "DEPTH"), strict=True):
            sensor.uuid, sensor.sensor_type = kind, getattr(habitat.SensorType, kind)
            # Arrays convert to 0.2.2's Eigen vectors and to 0.3's Magnum ones; lists do not always.
            sensor.resolution = np.array([camera.height, camera.width], np.int32)
            sensor.position = np.zeros(3, np.float32)
            sensor.hfov = math.degrees(2 * math.atan(camera.width / 2 / camera.fx))
        try:
            return habitat.Simulator(habitat.Configuration(world, [agent]))
        except (AssertionError, RuntimeError, ValueError) as error:
            raise InputError(f"habitat-sim cannot open {path}: {one_line(error)}") from error

    def _describe(self, path: Path, kind: str, up: str, **more: object) -> Path:
        """habitat-sim takes a mesh's orientation from a file that names it."""
        axes = {"up": [0, 1, 0], "front": [0, 0, -1]} if up == "y" else {"up": [0, 0, 1], "front": [0, 1, 0]}
        description = Path(self._files.name, f"epivot.{kind}_config.json")
        asset = os.path.relpath(path.resolve(), description.parent.resolve())
        description.write_text(json.dumps({"render_asset": asset, **axes, **more}))
        return description

    def _add(self, placed: Scene) -> None:
        path = Path(self._files.name, "objects.glb")
        save_glb([mesh.moved(HABITAT_T_WORLD) for mesh in placed.meshes], path)
        description = self._describe(
            path, "object", up="y", COM=[0, 0, 0], force_flat_shading=True, shader_type="flat"
        )
        (template,) = self._sim.get_object_template_manager().load_configs(str(description))
        unlit = self._habitat.gfx.NO_LIGHT_KEY
        body = self._sim.get_rigid_object_manager().add_object_by_template_id(template, light_setup_key=unlit)
        body.motion_type = self._habitat.physics.MotionType.STATIC
        self._map_floor(None)

    def _map_floor(self, stored: Path | None) -> None:
        """A stored mesh serves if it is for this robot. Habitat's default floats 0.2 m above the floor."""
        pathfinder, wanted = self._sim.pathfinder, self._habitat.NavMeshSettings()
        wanted.set_defaults()
        wanted.agent_radius, wanted.agent_height = ROBOT_RADIUS_M, ROBOT_HEIGHT_M
        wanted.cell_height, wanted.agent_max_climb = 0.02, STEP_HEIGHT_M
        loaded = stored and pathfinder.load_nav_mesh(str(stored))
        if not (loaded and getattr(pathfinder, "nav_mesh_settings", None) == wanted):
            if hasattr(wanted, "include_static_objects"):  # a setting in 0.3, an argument in 0.2.2
                wanted.include_static_objects = True
                built = self._sim.recompute_navmesh(pathfinder, wanted)
            else:
                built = self._sim.recompute_navmesh(pathfinder, wanted, include_static_objects=True)
            if not built:
                raise InputError("the scene has no floor with room for the robot")
        self.floor = NavMesh(pathfinder)
        self.floor.lower(self._float_m())

    def _float_m(self) -> float:
        """Even a fine mesh lies up to a cell above the floor, which would put the camera 2 % too high."""
        rng, looking_down = np.random.default_rng(0), camera_mount(_PROBE_HEIGHT_M, math.pi / 2)
        poses = [make_pose(np.eye(3), self.floor.random_point(rng)) @ looking_down for _ in range(_PROBES)]
        below_m = [depth_m[len(depth_m) // 2, depth_m.shape[1] // 2] for _, depth_m in map(self._draw, poses)]
        return float(np.clip(np.median(below_m) - _PROBE_HEIGHT_M, 0, STEP_HEIGHT_M))
