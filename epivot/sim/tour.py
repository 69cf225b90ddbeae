"""A drive that shows a robot each object of a home, and photographs to enrol those objects from."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from epivot.camera import Camera
from epivot.errors import InputError
from epivot.geometry import Array, Pose, camera_mount, exp, planar_pose, yaw_rad
from epivot.sim.builtin import BuiltinSimulator
from epivot.sim.floor import CELL_M
from epivot.sim.homes.objects import lit_object
from epivot.sim.renderer import Renderer
from epivot.sim.scene import Image, PlacedObject, Scene, bounds
from epivot.sim.simulator import on_floor

_BACKDROP = (190, 186, 180)
_LOOK_AHEAD_M = 0.3
_PAUSE_S = 0.5
_MAX_PERIOD_S = 0.2  # slower steering overshoots


def photograph(name: str, sides: int = 8, size_px: int = 224) -> list[Image]:
    """Tight crops of one of `OBJECTS` against a plain backdrop, from all around and from two heights."""
    meshes = lit_object(name)
    renderer, (low, high) = Renderer(Scene(meshes)), bounds(meshes)
    camera, distance_m = Camera.from_fov(2 * size_px, 2 * size_px, 20), 3 * math.dist(low, high)
    photographs = []
    for side in range(sides):
        pitch = math.radians(30 if side % 2 else 12)
        pose = on_floor((low + high) / 2, side * math.tau / sides + 0.3) @ camera_mount(0, pitch)
        pose[:3, 3] -= distance_m * pose[:3, 2]
        view = renderer.render(camera, pose)
        view.rgb[view.instance == 0] = _BACKDROP
        photographs.append(view.rgb[ndimage.find_objects(view.instance.clip(0, 1))[0]].copy())
    return photographs


class Tour:
    """Velocity commands, one for each `period_s`, that lead from `start` to a good view of each object.

    `simulator.reset(tour.start)`, then `simulator.drive(*command, period_s)` for each command, hits nothing.
    """

    def __init__(
        self, simulator: BuiltinSimulator, period_s: float, speed_m_s: float = 0.7, turn_rad_s: float = 1.2
    ) -> None:
        if not (0 < period_s <= _MAX_PERIOD_S and 0 < speed_m_s <= 1 and turn_rad_s > 0):
            raise InputError(
                f"a tour needs {1 / _MAX_PERIOD_S:g} commands a second or more, and at most 1 m/s"
            )
        self._period_s, self._limits = period_s, np.array([speed_m_s, turn_rad_s])
        self._floor = simulator.floor.main
        stops = [(placed, _viewpoints(simulator, placed)) for placed in simulator.objects]
        stops = [(placed, points) for placed, points in stops if len(points)]
        if not stops:
            raise InputError("the scene has no placed object that the robot can get a view of")
        # Starting from one end keeps the nearest-first route short.
        first, points = stops.pop(int(np.argmin([placed.position_m[:2].sum() for placed, _ in stops])))
        self.start: Pose = on_floor(points[0], _bearing_rad(on_floor(points[0], 0), first.position_m))
        self._pose, self._velocity = self.start, np.zeros(2)
        self.commands = list(self._face(first))
        while stops:
            paths = [self._path_to_nearest(points) for _, points in stops]
            nearest = int(np.argmin([len(path) for path in paths]))
            self.commands += [*self._follow(paths[nearest]), *self._face(stops.pop(nearest)[0])]

    def _path_to_nearest(self, points: Array) -> Array:
        here = self._floor.snap(self._pose[:3, 3])
        return min(
            (path for point in points if (path := self._floor.roomy_path(here, point)) is not None), key=len
        )

    def _follow(self, cells: Array) -> Iterator[tuple[float, float]]:
        """Pure pursuit, which slows down for as long as it faces away from the path."""
        path, passed = ndimage.gaussian_filter1d(cells, 2, axis=0, mode="nearest"), 0
        while math.dist(self._pose[:3, 3], path[-1]) > 0.15:
            passed += int(np.linalg.norm(path[passed : passed + 20] - self._pose[:3, 3], axis=1).argmin())
            target = path[min(passed + round(_LOOK_AHEAD_M / CELL_M), len(path) - 1)]
            bearing = _bearing_rad(self._pose, target)
            cruise = min(self._limits[0], 2 * math.dist(self._pose[:3, 3], path[-1]))
            yield self._command(cruise * max(1 - (bearing / 0.7) ** 2, 0), 4 * bearing)

    def _face(self, placed: PlacedObject) -> Iterator[tuple[float, float]]:
        while abs(bearing := _bearing_rad(self._pose, placed.position_m)) > 0.2:
            yield self._command(0, 4 * bearing)
        for _ in range(math.ceil(_PAUSE_S / self._period_s)):
            yield self._command(0, 0)

    def _command(self, speed_m_s: float, turn_rad_s: float) -> tuple[float, float]:
        """Within the limits of speed and acceleration."""
        wanted, most = (
            np.clip([speed_m_s, turn_rad_s], -self._limits, self._limits),
            4 * self._limits * self._period_s,
        )
        self._velocity += np.clip(wanted - self._velocity, -most, most)
        speed_m_s, turn_rad_s = self._velocity.tolist()
        self._pose = self._pose @ exp(np.array([speed_m_s, 0, 0, 0, 0, turn_rad_s]) * self._period_s)
        return speed_m_s, turn_rad_s


def _viewpoints(simulator: BuiltinSimulator, placed: PlacedObject, count: int = 4) -> Array:
    """Roomy places from which most of an object shows, just far enough for its foot to be in view."""
    floor, camera, base_T_camera = simulator.floor.main, simulator.camera, simulator.base_T_camera
    lowest_ray = base_T_camera[:3, :3] @ camera.rays([camera.cx, camera.height])[0]
    distance_m = base_T_camera[2, 3] * lowest_ray[0] / -lowest_ray[2] + 0.55
    views = []
    for angle in np.linspace(0, math.tau, 24, endpoint=False):
        pose = on_floor((*placed.position_m[:2], floor.z_m), angle) @ planar_pose(-distance_m, 0, 0)
        if floor.room_at_m(pose[:3, 3]) > floor.radius_m + 0.08:
            views.append(
                ((simulator.render(pose @ base_T_camera).instance == placed.instance).sum(), pose[:3, 3])
            )
    best = max((pixels for pixels, _ in views), default=0)
    good = [point for pixels, point in views if pixels > 0.7 * best]
    return np.array(good[:: math.ceil(len(good) / count) or 1])


def _bearing_rad(world_T_base: Pose, point: Array) -> float:
    x, y = point[:2] - world_T_base[:2, 3]
    return math.remainder(math.atan2(y, x) - yaw_rad(world_T_base), math.tau)
