"""The named objects that a robot can learn and find again. Each looks the same in every home."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import cv2
import numpy as np

from epivot.sim.homes import textures
from epivot.sim.homes.lighting import Light, bake
from epivot.sim.homes.materials import Material
from epivot.sim.homes.shapes import Piece, pose_at
from epivot.sim.scene import Mesh, PlacedObject, Scene, bounds
from epivot.sim.simulator import Floor

_BLACK, _WHITE = Material((0.08, 0.08, 0.09)), Material((0.97, 0.97, 0.95))
_RED, _ORANGE = Material((0.85, 0.1, 0.08)), Material((1.0, 0.42, 0.06))


def _label(paper: tuple, emblem: tuple, ink: tuple, title: str, copies: int = 1) -> Material:
    image = np.full((256, 256, 3), paper, np.uint8)
    cv2.rectangle(image, (0, 226), (256, 256), emblem, -1)
    cv2.circle(image, (128, 150), 58, emblem, -1, cv2.LINE_AA)
    cv2.circle(image, (128, 150), 30, ink, 9, cv2.LINE_AA)
    textures.write(image, title, 48, 2.0, ink)
    return Material(texture=np.tile(image, (1, copies, 1)))


def _cereal_box(piece: Piece) -> None:
    piece.box(_label((250, 205, 40), (200, 35, 30), (70, 30, 15), "OATS"), (0.27, 0.12, 0.38))


def _paint_can(piece: Piece) -> None:
    steel = Material((0.75, 0.77, 0.8))
    piece.cylinder(_label((25, 80, 180), (90, 200, 235), (255, 255, 255), "PAINT", 3), 0.14, 0.3, sides=24)
    for z in (0, 0.29):
        piece.cylinder(steel, 0.146, 0.02, (0, 0, z), sides=24)


def _beach_ball(piece: Piece) -> None:
    white = (245, 245, 245)
    panels = np.array(
        [[(225, 35, 35), white, (30, 90, 210), white, (250, 205, 30), white, (30, 165, 80), white]]
    )
    piece.blob(Material(texture=panels.astype(np.uint8).repeat(32, axis=1)), (0.36, 0.36, 0.36), rings=16)


def _rubber_duck(piece: Piece) -> None:
    yellow = Material((1.0, 0.83, 0.1))
    piece.blob(yellow, (0.27, 0.34, 0.2), rings=12)
    piece.blob(yellow, (0.17, 0.17, 0.17), (0, 0.08, 0.16), rings=12)
    piece.blob(yellow, (0.1, 0.12, 0.11), (0, -0.15, 0.11))
    piece.blob(_ORANGE, (0.1, 0.11, 0.035), (0, 0.17, 0.21))
    for side in (-1, 1):
        piece.blob(_BLACK, (0.028, 0.028, 0.032), (side * 0.05, 0.138, 0.255))
        piece.blob(yellow, (0.07, 0.2, 0.11), (side * 0.12, -0.02, 0.06))


def _traffic_cone(piece: Piece) -> None:
    piece.box(_BLACK, (0.28, 0.28, 0.025))
    rings = np.linspace((0.02, 0.45), (0.11, 0.025), 6)
    for band in range(5):
        piece.lathe(_WHITE if band % 2 else _ORANGE, rings[band : band + 2], sides=20)


def _fire_extinguisher(piece: Piece) -> None:
    piece.lathe(_RED, [(0.02, 0.39), (0.06, 0.365), (0.085, 0.32), (0.085, 0.0)], sides=20)
    piece.cylinder(
        _label((240, 240, 235), (200, 25, 20), (20, 20, 20), "FIRE", 3), 0.087, 0.13, (0, 0, 0.12), 20
    )
    piece.cylinder(_BLACK, 0.022, 0.05, (0, 0, 0.38))
    piece.box(_BLACK, (0.17, 0.03, 0.02), (0.015, 0, 0.43))
    piece.cylinder(_BLACK, 0.013, 0.28, (0.1, 0, 0.16))


def _toy_truck(piece: Piece) -> None:
    green, wheel = Material((0.1, 0.6, 0.25)), Piece()
    piece.box(green, (0.42, 0.19, 0.07), (0, 0, 0.05))
    piece.box(green, (0.13, 0.19, 0.13), (0.13, 0, 0.12))
    piece.box(Material((0.65, 0.87, 1.0)), (0.11, 0.194, 0.06), (0.143, 0, 0.17))
    piece.box(
        _label((245, 245, 240), (25, 150, 65), (25, 90, 45), "MOVE"), (0.26, 0.2, 0.17), (-0.08, 0, 0.12)
    )
    wheel.cylinder(_BLACK, 0.055, 0.23, (0, 0, -0.115), sides=16)
    wheel.cylinder(_WHITE, 0.024, 0.236, (0, 0, -0.118))
    for x in (-0.13, 0.13):
        piece.add(wheel, pose_at((x, 0, 0.055), tilt_rad=math.pi / 2))


def _teddy_bear(piece: Piece) -> None:
    fur = Material((0.72, 0.46, 0.25), textures.stone(np.random.default_rng(0)), 0.4)
    piece.blob(fur, (0.23, 0.2, 0.26))
    piece.blob(fur, (0.19, 0.17, 0.17), (0, 0.01, 0.23))
    piece.blob(Material((0.93, 0.82, 0.65)), (0.085, 0.07, 0.065), (0, 0.085, 0.26))
    piece.blob(_BLACK, (0.03, 0.02, 0.02), (0, 0.118, 0.292))
    piece.blob(_RED, (0.17, 0.16, 0.04), (0, 0.01, 0.22))
    for side in (-1, 1):
        piece.blob(fur, (0.07, 0.035, 0.07), (side * 0.075, 0, 0.36))
        piece.blob(_BLACK, (0.02, 0.02, 0.02), (side * 0.038, 0.082, 0.33))
        piece.blob(fur, (0.08, 0.12, 0.14), (side * 0.125, 0.04, 0.1))
        piece.blob(fur, (0.095, 0.19, 0.09), (side * 0.08, 0.11, 0))


OBJECTS: dict[str, Callable[[Piece], None]] = {
    "beach_ball": _beach_ball,
    "cereal_box": _cereal_box,
    "fire_extinguisher": _fire_extinguisher,
    "paint_can": _paint_can,
    "rubber_duck": _rubber_duck,
    "teddy_bear": _teddy_bear,
    "toy_truck": _toy_truck,
    "traffic_cone": _traffic_cone,
}


def make_object(name: str) -> Piece:
    OBJECTS[name](piece := Piece())
    return Piece([replace(mesh, instance=list(OBJECTS).index(name) + 1) for mesh in piece.meshes])


def lit_object(name: str) -> list[Mesh]:
    """Under a lamp of its own, for use outside a generated home."""
    lamp = Light(np.array([0.4, 0.6, 2.0]), np.full(3, 0.7), 3.0)
    return bake(make_object(name).meshes, [lamp], ambient=np.full(3, 0.65))


def locate(name: str, meshes: Sequence[Mesh]) -> PlacedObject:
    low, high = bounds(meshes)
    return PlacedObject(name, meshes[0].instance, (low + high) / 2, high - low)


def scatter_objects(floor: Floor, seed: int) -> Scene:
    """As many of the objects as find a place in the open, where they block no way."""
    rng, waiting = np.random.default_rng(seed), list(OBJECTS)
    around = [pose_at((0, 0, 0), angle)[:3, 0] * 0.55 for angle in np.arange(12) * math.tau / 12]
    meshes: list[Mesh] = []
    placed: list[PlacedObject] = []
    for point in (floor.random_point(rng) for _ in range(500)):
        apart = all(math.dist(point, other.position_m) > 1.3 for other in placed)
        if waiting and apart and not any(floor.advance(point, point + offset)[1] for offset in around):
            name, pose = waiting.pop(0), pose_at(point.tolist(), rng.uniform(0, math.tau))
            parts = [mesh.moved(pose) for mesh in lit_object(name)]
            meshes += parts
            placed.append(locate(name, parts))
    return Scene(meshes, placed)
