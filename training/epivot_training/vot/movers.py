"""What does not belong to the static world: people, parts of the robot, and furniture between two visits."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from epivot import geometry
from epivot.camera import Camera
from epivot.geometry import Array, Pose
from epivot.sim import Mesh, Renderer, Scene, View
from epivot.sim.homes.lighting import Light, bake
from epivot.sim.homes.materials import Material, Materials
from epivot.sim.homes.shapes import Piece, pose_at

MOVING = 1000  # the instance id of all of them
_FLESH = np.array([0.9, 0.7, 0.58])


class Crowd:
    """One to three people who stay near a camera. Some cross its view, and some walk along with it."""

    def __init__(self, figures: Sequence[Sequence[Renderer]], rng: np.random.Generator) -> None:
        self._rng = rng
        self._figures = [figures[index] for index in rng.choice(len(figures), rng.integers(1, 4), False)]
        self._follows = rng.random(len(self._figures)) < 0.3
        self._world_T_people: list[Pose | None] = [None] * len(self._figures)
        self._world_T_base = np.eye(4)

    def step_into(self, view: View, camera: Camera, world_T_camera: Pose) -> View:
        """Moves everyone on. Whoever is then out of sight comes back from another place."""
        rng, (x, y, _), (ahead_x, ahead_y, _) = self._rng, world_T_camera[:3, 3], world_T_camera[:3, 2]
        world_T_base = geometry.planar_pose(x, y, math.atan2(ahead_y, ahead_x))
        carried = world_T_base @ geometry.invert(self._world_T_base)
        room_m = float(np.clip(np.percentile(view.depth_m[::8, ::8], 70), 1.2, 4))
        for index, (strides, pose) in enumerate(zip(self._figures, self._world_T_people, strict=True)):
            if pose is None:
                ahead_m = rng.uniform(0.7, room_m)
                place = ahead_m, rng.uniform(-0.55, 0.55) * ahead_m, rng.uniform(0, math.tau)
                pose = world_T_base @ geometry.planar_pose(*place)
            elif self._follows[index]:
                pose = carried @ pose @ geometry.planar_pose(*rng.normal(0, 0.05, 3))
            else:
                pose = pose @ geometry.planar_pose(0, rng.uniform(0.06, 0.4), rng.normal(0, 0.15))
            person = strides[int(rng.integers(len(strides)))].render(
                camera, geometry.invert(pose) @ world_T_camera
            )
            view, shown = in_front(view, person)
            self._world_T_people[index] = pose if shown > 0.02 else None
        self._world_T_base = world_T_base
        return view


def figure(materials: Materials) -> list[Renderer]:
    """One person at three moments of a stride, facing +y."""
    rng = materials.rng
    top, trousers = (materials.pick([materials.fabric, materials.anything])() for _ in range(2))
    skin, hair = Material(_FLESH * rng.uniform(0.35, 1.05)), Material(_FLESH * rng.uniform(0.05, 0.6))
    size = rng.uniform(0.88, 1.08) * np.array([*[rng.uniform(0.9, 1.35)] * 2, 1])
    leg, arm = Piece(), Piece()
    leg.blob(trousers, (0.19, 0.2, 0.95), (0, 0, -0.9), 0.6, rings=6)
    leg.blob(materials.metal(), (0.11, 0.27, 0.09), (0, 0.05, -0.92), 0.6, rings=4)
    arm.blob(top, (0.11, 0.12, 0.62), (0, 0, -0.58), 0.6, rings=6)
    arm.blob(skin, (0.06, 0.09, 0.17), (0, 0, -0.72), rings=4)
    strides = []
    for swing_rad in (-0.25, 0.0, 0.25):
        body = Piece()
        body.blob(top, (0.42, 0.26, 0.68), (0, 0, 0.83), 0.55)
        body.blob(skin, (0.16, 0.2, 0.26), (0, 0.01, 1.48), rings=6)
        body.blob(hair, (0.18, 0.2, 0.19), (0, -0.02, 1.57), rings=6)
        for side in (-1, 1):
            body.add(leg, pose_at((side * 0.1, 0, 0.92), tilt_rad=side * swing_rad))
            body.add(arm, pose_at((side * 0.25, 0, 1.42), tilt_rad=-side * swing_rad))
        strides.append(_lit([replace(mesh, vertices=mesh.vertices * size) for mesh in body.meshes], rng))
    return strides


def attachment(materials: Materials, camera: Camera) -> View:
    """A deck, a load or an arm that reaches into the view from its border."""
    rng, piece = materials.rng, Piece()
    half_view = np.array([camera.width / camera.fx, camera.height / camera.fy]) / 2
    for _ in range(rng.integers(1, 4)):
        part, distance_m = Piece(), rng.uniform(0.25, 0.9)
        material = materials.pick(
            [materials.plastic, materials.metal, materials.anything, materials.picture]
        )()
        size = tuple(distance_m * rng.uniform((0.1, 0.08, 0.1), (0.9, 0.5, 0.5)))
        materials.pick([part.box, part.blob])(material, size)
        angle = rng.normal(math.pi / 2, 0.5) if rng.random() < 0.7 else rng.uniform(0, math.tau)
        border = half_view * np.clip(1.4 * np.array([math.cos(angle), math.sin(angle)]), -1, 1)
        position = distance_m * np.append(border * rng.uniform(0.7, 1.05), 1)
        piece.add(
            part, geometry.make_pose(geometry.exp([0, 0, 0, *rng.normal(0, 0.35, 3)])[:3, :3], position)
        )
    return _lit(piece.meshes, rng).render(camera, np.eye(4))


def two_visits(scene: Scene, places: Sequence[Array], rng: np.random.Generator) -> tuple[Scene, Scene]:
    """The scene twice. In the second the light differs, and what stands around `places` has moved or gone."""
    waves, phases = rng.normal(0, 0.5, (3, 4)), rng.uniform(0, math.tau, 4)
    light = np.exp(rng.normal(-0.2, 0.3) + rng.normal(0, 0.12) * np.array([1, 0, -1.5]))
    shifts = [np.append(rng.normal(0, 0.35, 2), 0) if rng.random() < 0.6 else None for _ in places]
    before, after, centres = [], [], np.array(places)[:, :2]
    for mesh in scene.meshes:
        low, high = mesh.vertices.min(0), mesh.vertices.max(0)
        reach_m = np.maximum(np.abs(low[:2] - centres), np.abs(high[:2] - centres)).max(1)
        shift: Array | None = np.zeros(3)
        if reach_m.min() < 1.2 and high[2] < 1.6:
            mesh, shift = replace(mesh, instance=MOVING), shifts[reach_m.argmin()]
        before.append(mesh)
        if shift is not None:
            gain = light * np.exp(0.25 * np.sin(mesh.vertices @ waves + phases).sum(1, keepdims=True))
            colours = mesh.colours if mesh.glass else mesh.colours * gain
            after.append(replace(mesh, vertices=mesh.vertices + shift, colours=colours))
    return Scene(before), Scene(after)


def in_front(view: View, thing: View) -> tuple[View, float]:
    """The view with a thing drawn into it, and the share of the view in which that shows."""
    shows = (thing.depth_m > 0) & ((thing.depth_m < view.depth_m) | (view.depth_m == 0))
    np.copyto(view.rgb, thing.rgb, where=shows[..., None])
    np.copyto(view.depth_m, thing.depth_m, where=shows)
    view.instance[shows] = MOVING
    return view, float(shows.mean())


def _lit(meshes: Sequence[Mesh], rng: np.random.Generator) -> Renderer:
    lamp = Light(np.append(rng.normal(0, 1.5, 2), rng.uniform(-1, 3)), np.full(3, rng.uniform(0.3, 0.8)), 3.0)
    return Renderer(Scene(bake(meshes, [lamp], np.full(3, rng.uniform(0.35, 0.7)))))
