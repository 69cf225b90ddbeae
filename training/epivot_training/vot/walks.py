"""Random walks through a scene with random cameras: the variety here decides transfer to real ones."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from epivot import geometry
from epivot.camera import Camera
from epivot.frame import Action, Frame
from epivot.geometry import Array, Pose
from epivot.sim import FloorMap, Renderer, Scene
from epivot.sim.noise import noisy_motion
from epivot_training.vot.shards import Sample

WALK_LENGTH = 16
_JUMP_SHARE = 0.03  # so that the network learns what unrelated views look like


class Walker:
    def __init__(self, scene: Scene, rng: np.random.Generator) -> None:
        # Otherwise the network takes metres from the generator's habits, and is far off in other buildings.
        # A hand-held camera has no action to take them from, so it mostly sees rooms of their true size.
        resized = rng.random() < 0.6
        size = math.exp(rng.uniform(math.log(0.8), math.log(3.5))) if resized else 1
        self._robot_share = 0.7 if resized else 0.25
        scene = _restyled(scene, size, rng)
        self._renderer, self._floor, self._rng = Renderer(scene), FloorMap(scene), rng

    def walk(self) -> Iterator[Sample]:
        return self._drive() if self._rng.random() < self._robot_share else self._carry()

    def _drive(self) -> Iterator[Sample]:
        """A ground robot that takes PointNav's steps, and now and then runs into things."""
        rng = self._rng
        camera = self._camera(rng.normal(70, 4) if rng.random() < 0.5 else rng.uniform(50, 100))
        height_m = rng.normal(0.88, 0.04) if rng.random() < 0.6 else rng.uniform(0.15, 1.6)
        mount = geometry.camera_mount(height_m, 0 if rng.random() < 0.6 else rng.uniform(-0.1, 0.55))
        world_T_base = max((self._somewhere() for _ in range(rng.integers(1, 5))), key=self._room_ahead_m)
        action, collided, turn = None, False, Action.LEFT
        for _ in range(WALK_LENGTH):
            yield self._look(camera, world_T_base @ mount, action)._replace(collided=collided)
            if action not in (Action.LEFT, Action.RIGHT) or rng.random() < 0.15:
                turn = Action(rng.choice([Action.LEFT, Action.RIGHT]))
            urge = np.interp(self._room_ahead_m(world_T_base), (0.3, 0.5, 2.5), (0.1, 0.4, 0.8))
            action = Action.FORWARD if rng.random() < urge else turn
            wanted = world_T_base @ noisy_motion(action, rng)
            wanted[:3, 3], collided = self._floor.advance(world_T_base[:3, 3], wanted[:3, 3])
            world_T_base = wanted

    def _carry(self) -> Iterator[Sample]:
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
        orbits = rng.random() < 0.3
        world_T_base, posture = self._somewhere(), rest
        sample = self._look(camera, world_T_base @ _held(posture))
        for _ in range(WALK_LENGTH):
            yield sample
            size = rng.uniform(0.3, 1) if rng.random() < 0.85 else 0.3 * rng.random() ** 2
            ahead_m = _distance_ahead_m(sample)
            if rng.random() < _JUMP_SHARE:
                world_T_base = self._somewhere()
            # People do not stare at a wall for long.
            for _attempt in range(3):
                heading = (
                    rng.normal(0, 0.7)
                    if rng.random() < 0.5 and not orbits
                    else rng.uniform(-math.pi, math.pi)
                )
                forward, left = size * rng.uniform(0, 0.9) * np.array([math.cos(heading), math.sin(heading)])
                turn = size * rng.normal(0, 0.2 if orbits else 0.6) - orbits * left / max(ahead_m, 0.7)
                moved = world_T_base @ geometry.planar_pose(forward, left, float(np.clip(turn, -1, 1)))
                moved[:3, 3], _ = self._floor.advance(world_T_base[:3, 3], moved[:3, 3])
                swayed = posture + size * (0.4 * (rest - posture) + shake * rng.normal(0, (0.08, 0.17, 0.08)))
                swayed[0] = np.clip(swayed[0], 0.1, 2.2)
                sample = self._look(camera, moved @ _held(swayed))
                if _distance_ahead_m(sample) > rng.uniform(0.3, 1.3):
                    break
            world_T_base, posture = moved, swayed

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

    def _look(self, camera: Camera, world_T_camera: Pose, action: Action | None = None) -> Sample:
        rgb, depth_m, _ = self._renderer.render(camera, world_T_camera)
        return Sample(Frame(0, camera, rgb, depth_m, action=action), world_T_camera)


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
    return geometry.camera_mount(height_m, pitch_down_rad) @ geometry.exp([0, 0, 0, 0, 0, roll_rad])


def _distance_ahead_m(sample: Sample) -> float:
    assert sample.frame.depth_m is not None
    return float(np.median(sample.frame.depth_m[::16, ::16]))
