"""Random walks through a scene with random cameras: the variety here decides transfer to real ones."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from epivot import geometry
from epivot.camera import Camera
from epivot.frame import Action, Frame
from epivot.geometry import Array, Pose
from epivot.sim import FloorMap, Renderer, Scene, View
from epivot.sim.floor import CELL_M
from epivot.sim.homes.materials import Materials
from epivot.sim.noise import noisy_motion
from epivot_training.vot import cameras, movers
from epivot_training.vot.shards import Sample

WALK_LENGTH = 16
_JUMP_SHARE = 0.03  # so that the network learns what unrelated views look like
# The share of walks in each condition. They are drawn independently, so two walks in five have none.
CONDITIONS = {
    "people": 0.2,
    "attachment": 0.12,
    "rolled": 0.12,
    "grey": 0.05,
    "infrared": 0.08,
    "shutter": 0.15,
    "revisit": 0.12,
}


class Walker:
    def __init__(self, scene: Scene, rng: np.random.Generator, materials: Materials, resize: bool) -> None:
        # Otherwise the network takes metres from the generator's habits, and is far off in other buildings.
        # A hand-held camera has no action to take them from, so it mostly sees rooms of their true size.
        resized = resize and rng.random() < 0.4
        size = math.exp(rng.uniform(math.log(0.8), math.log(3.5))) if resized else 1
        self._robot_share = 0.8 if resized else 0.35
        self._scene, self._rng, self._materials = _restyled(scene, size, rng), rng, materials
        self._renderer, self._floor = Renderer(self._scene), FloorMap(self._scene)

    def walk(self, conditions: Collection[str] | None = None) -> Iterator[Sample]:
        """In the named CONDITIONS, or in a random choice of them."""
        if conditions is None:
            conditions = [name for name, share in CONDITIONS.items() if self._rng.random() < share]
        drives = self._rng.random() < self._robot_share and "revisit" not in conditions
        return self._drive(conditions) if drives else self._carry(conditions)

    def _drive(self, conditions: Collection[str]) -> Iterator[Sample]:
        """A ground robot that takes PointNav's steps, and now and then runs into things."""
        rng = self._rng
        camera = self._camera(rng.normal(70, 4) if rng.random() < 0.5 else rng.uniform(50, 100))
        height_m = rng.normal(0.88, 0.04) if rng.random() < 0.6 else rng.uniform(0.15, 1.6)
        mount = geometry.camera_mount(height_m, 0 if rng.random() < 0.6 else rng.uniform(-0.1, 0.55))
        # The odometry turns a mounted camera's images by quarters, which leaves this much roll.
        mount = mount @ _rolled(rng.uniform(-math.pi / 4, math.pi / 4) if "rolled" in conditions else 0)
        look = self._sensor(camera, conditions)
        world_T_base = max((self._somewhere() for _ in range(rng.integers(1, 5))), key=self._room_ahead_m)
        action, collided, turn = None, False, Action.LEFT
        for _ in range(WALK_LENGTH):
            yield look(world_T_base @ mount, action)._replace(collided=collided)
            if action not in (Action.LEFT, Action.RIGHT) or rng.random() < 0.15:
                turn = Action(rng.choice([Action.LEFT, Action.RIGHT]))
            urge = np.interp(self._room_ahead_m(world_T_base), (0.3, 0.5, 2.5), (0.1, 0.4, 0.8))
            action = Action.FORWARD if rng.random() < urge else turn
            wanted = world_T_base @ noisy_motion(action, rng)
            wanted[:3, 3], collided = self._floor.advance(world_T_base[:3, 3], wanted[:3, 3])
            world_T_base = wanted

    def _carry(self, conditions: Collection[str]) -> Iterator[Sample]:
        """A camera in a hand or on a head, or on a robot that drives smoothly: steps of every size."""
        rng = self._rng
        camera = self._camera(50 + 50 * rng.random() ** 1.5)
        shake = rng.choice([0, 1, 2], p=[0.15, 0.65, 0.2])
        rest = np.array(
            [
                rng.uniform(0.9, 1.8) if rng.random() < 0.75 else rng.uniform(0.15, 2.1),
                rng.normal(0.25, 0.25),
                rng.normal(0, 0.06 * shake**2),
            ]
        )
        if "rolled" in conditions:
            rest[2] = rng.uniform(-1, 1) * (math.pi / 4 if rng.random() < 0.6 else math.pi)
        look, orbits = self._sensor(camera, conditions), rng.random() < 0.3
        stride = 1.6 if "revisit" in conditions else 1  # a later visit does not keep to the same path
        world_T_base, posture = self._somewhere(), rest
        ahead_m = self._distance_ahead_m(camera, world_T_base @ _held(posture))
        for _ in range(WALK_LENGTH):
            yield look(world_T_base @ _held(posture), None)
            size = rng.uniform(0.3, 1) if rng.random() < 0.85 else 0.3 * rng.random() ** 2
            if rng.random() < _JUMP_SHARE:
                world_T_base = self._somewhere()
            # People do not stare at a wall for long.
            for _attempt in range(3):
                heading = (
                    rng.normal(0, 0.7)
                    if rng.random() < 0.5 and not orbits
                    else rng.uniform(-math.pi, math.pi)
                )
                forward, left = (
                    stride * size * rng.uniform(0, 0.9) * np.array([math.cos(heading), math.sin(heading)])
                )
                turn = size * rng.normal(0, 0.2 if orbits else 0.6) - orbits * left / max(ahead_m, 0.7)
                moved = world_T_base @ geometry.planar_pose(forward, left, float(np.clip(turn, -1, 1)))
                moved[:3, 3], _ = self._floor.advance(world_T_base[:3, 3], moved[:3, 3])
                swayed = posture + size * (0.4 * (rest - posture) + shake * rng.normal(0, (0.08, 0.17, 0.08)))
                swayed[0] = np.clip(swayed[0], 0.1, 2.2)
                next_ahead_m = self._distance_ahead_m(camera, moved @ _held(swayed))
                if next_ahead_m > rng.uniform(0.3, 1.3):
                    break
            world_T_base, posture, ahead_m = moved, swayed, next_ahead_m

    def _camera(self, fov_deg: float) -> Camera:
        # Larger than the network's input, so that shrinking smooths the edges as a lens would.
        width = int(self._rng.integers(224, 300))
        camera = Camera.from_fov(width, round(width / self._rng.choice([4 / 3, 3 / 2, 16 / 9])), fov_deg)
        dx, dy = self._rng.normal(0, 0.012 * width, 2)
        return replace(camera, cx=camera.cx + dx, cy=camera.cy + dy)

    def _somewhere(self) -> Pose:
        pose = geometry.planar_pose(0, 0, self._rng.uniform(-math.pi, math.pi))
        pose[:3, 3] = self._floor.random_point(self._rng)
        return pose

    def _room_ahead_m(self, world_T_base: Pose) -> float:
        stop, _ = self._floor.advance(world_T_base[:3, 3], geometry.transform(world_T_base, (10, 0, 0)))
        return math.dist(stop, world_T_base[:3, 3])

    def _distance_ahead_m(self, camera: Camera, world_T_camera: Pose) -> float:
        return float(np.median(self._renderer.render(camera.resized(16, 12), world_T_camera).depth_m))

    def _sensor(self, camera: Camera, conditions: Collection[str]) -> Callable[[Pose, Action | None], Sample]:
        """Takes one walk's views. On a revisit they come from the two visits in turn."""
        renderers = itertools.cycle(self._visits if "revisit" in conditions else [self._renderer])
        crowd = movers.Crowd(self._figures, self._rng) if "people" in conditions else None
        effects: list[Callable[[View], View]] = []
        if "shutter" in conditions:
            effects.append(cameras.Shutter(camera, self._rng))
        if "attachment" in conditions:
            attached = movers.attachment(self._materials, camera)
            effects.append(lambda view: movers.in_front(view, attached)[0])
        if "infrared" in conditions:
            effects.append(cameras.Infrared(camera, self._rng))
        if "grey" in conditions:
            effects.append(cameras.grey)

        def look(world_T_camera: Pose, action: Action | None) -> Sample:
            view = next(renderers).render(camera, world_T_camera)
            if crowd:
                view = crowd.step_into(view, camera, world_T_camera)
            for effect in effects:
                view = effect(view)
            frame = Frame(0, camera, view.rgb, view.depth_m, action=action)
            return Sample(frame, world_T_camera, static=view.instance != movers.MOVING)

        return look

    @cached_property
    def _figures(self) -> list[list[Renderer]]:
        return [movers.figure(self._materials) for _ in range(4)]

    @cached_property
    def _visits(self) -> list[Renderer]:
        count = math.ceil(self._floor.reachable.sum() * CELL_M**2 / 6)
        places = [self._floor.random_point(self._rng) for _ in range(count)]
        return [Renderer(scene) for scene in movers.two_visits(self._scene, places, self._rng)]


def _restyled(scene: Scene, size: float, rng: np.random.Generator) -> Scene:
    """At another size, with coarser or finer textures, and sometimes without shading."""
    flat = rng.random() < 0.15
    coarseness = math.exp(rng.uniform(-0.5, 1.5))
    meshes = []
    for mesh in scene.meshes:
        repeats = np.ptp(mesh.uv) > 1.01
        uv = mesh.uv * (math.exp(rng.normal(0, 0.4)) / coarseness if repeats else 1)
        colours = np.broadcast_to(mesh.colours.mean(0), mesh.colours.shape) if flat else mesh.colours
        meshes.append(replace(mesh, vertices=mesh.vertices * size, uv=uv, colours=colours))
    return Scene(meshes)


def _held(posture: Array) -> Pose:
    height_m, pitch_down_rad, roll_rad = posture
    return geometry.camera_mount(height_m, pitch_down_rad) @ _rolled(roll_rad)


def _rolled(roll_rad: float) -> Pose:
    return geometry.exp([0, 0, 0, 0, 0, roll_rad])
