"""A furnished building from a seed."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from epivot.geometry import transform
from epivot.sim.homes import furniture, small_things
from epivot.sim.homes.interior import Interior, place_objects
from epivot.sim.homes.library import Library
from epivot.sim.homes.lighting import Light, bake
from epivot.sim.homes.materials import Materials
from epivot.sim.homes.plan import CORRIDOR_M, plan_rooms
from epivot.sim.homes.shapes import Piece, pose_at
from epivot.sim.scene import Mesh, Scene

Maker = Callable[[Materials], Piece]
Furnishing = tuple[Sequence[Maker], Sequence[Maker]]  # along the walls, and in the open

LOUNGE: Furnishing = (
    (furniture.sofa, furniture.television, furniture.bookcase, furniture.armchair, furniture.floor_plant),
    (furniture.coffee_table, furniture.armchair),
)
KITCHEN: Furnishing = (
    (furniture.counter, furniture.fridge, furniture.counter, furniture.sideboard, furniture.barrel),
    (furniture.dining_set,),
)
BEDROOM: Furnishing = (
    (furniture.bed, furniture.wardrobe, furniture.bedside_table, furniture.sideboard, furniture.floor_lamp),
    (furniture.chair,),
)
STUDY: Furnishing = (
    (furniture.desk, furniture.bookcase, furniture.bookcase, furniture.floor_plant, furniture.floor_lamp),
    (furniture.desk, furniture.office_chair),
)
STORE: Furnishing = (
    (furniture.rack, furniture.crates, furniture.wardrobe, furniture.barrel, furniture.desk),
    (furniture.rack, furniture.crates, furniture.crates, furniture.barrel, furniture.partition),
)
PASSAGE: Furnishing = ((furniture.floor_plant, furniture.sideboard, furniture.chair), ())


def generate_home(seed: int, library: Library | None = None) -> Scene:
    """Mostly a home, and sometimes a large workplace. A library adds its assets, and drops good taste."""
    rng = np.random.default_rng(seed)
    workplace = rng.random() < (0.3 if library else 0.12)
    materials = Materials(rng, library, rng.choice([0.05, 0.2, 0.5]) if library else 0.0)
    size_m = rng.uniform((13, 10), (24, 18)) if workplace else rng.uniform((9.5, 7.5), (13, 10))
    corridor = size_m.min() > 9 and rng.random() < 0.55
    rooms = plan_rooms(rng, size_m, rng.uniform(8, 20) if workplace else rng.uniform(6, 7.5), corridor)
    rooms.sort(key=lambda room: -room.size.prod())
    height_m = rng.uniform(2.6, 4) if workplace else rng.uniform(2.35, 3.1)
    interiors = [
        Interior(room, size_m, rng.uniform(3, 7) if room.size.min() > 8 else height_m, materials)
        for room in rooms
    ]
    objects = place_objects(interiors)
    uses = itertools.cycle((STORE, STUDY, STORE, LOUNGE) if workplace else (LOUNGE, KITCHEN, BEDROOM, STUDY))
    meshes = []
    for interior in interiors:
        furnish(interior, PASSAGE if interior.room.size.min() < CORRIDOR_M else next(uses))
        meshes += _light(interior)
    return Scene(meshes, objects)


def furnish(interior: Interior, furnishing: Furnishing, fullness: float = 1.0) -> None:
    materials, rng, size_m = interior.materials, interior.rng, interior.room.size
    fullness *= materials.pick([0.3, 0.8, 1.0, 1.3]) if materials.library else 1.0
    perimeter_m, (by_walls, in_the_open) = 2 * size_m.sum(), furnishing

    def pieces(makers: Sequence[Maker], count: float) -> list[Piece]:
        return [
            (small_things.from_library if materials.library and rng.random() < 0.4 else make)(materials)
            for make in itertools.islice(itertools.cycle(makers), min(round(count * fullness), 22))
        ]

    if size_m.min() > 7 and rng.random() < 0.6:
        pillar = Piece()
        pillar.box(materials.wall(), (0.45, 0.45, interior.height_m - 0.001))
        for _ in range(int(size_m.prod() / 35)):
            interior.put_anywhere(pillar)
    along_walls = pieces(by_walls, perimeter_m / (1.7 if in_the_open else 7))
    for piece in along_walls[:2]:
        interior.put_by_wall(piece, room_ahead_m=0.1)
    _add_windows(interior, round(perimeter_m / 11))
    for piece in pieces(in_the_open, size_m.prod() / 8):
        interior.put_anywhere(piece, margin_m=0.02)
    for piece in along_walls[2:]:
        interior.put_by_wall(piece, room_ahead_m=0.1)
    for _ in range(round(perimeter_m / (14 if in_the_open else 6))):
        interior.put_by_wall(materials.pick([small_things.shut_door, small_things.radiator])(materials))
    for _ in range(round(fullness * perimeter_m / 2.5)):
        if materials.library and rng.random() < 0.25:
            piece = small_things.from_library(materials, "wall")
        else:
            piece = materials.pick([small_things.picture] * 4 + [small_things.wall_shelf])(materials)
        interior.put_by_wall(piece, rng.uniform(0.95, 1.5))
    if furnishing is not STORE and rng.random() < 0.7:
        width, depth = np.minimum(size_m * rng.uniform(0.35, 0.6, 2), 3.5)
        x, y = (interior.low + interior.high - (width, -depth)) / 2
        interior.contents.sheet(materials.rug(), (x, y, 0.006), (width, 0, 0), (0, -depth, 0), 0.16)


def _add_windows(interior: Interior, count: int) -> None:
    for _ in range(count):
        pose = interior.put_by_wall(small_things.window(interior.materials), 0.85, outer=True)
        if pose is not None:
            daylight = np.array([0.9, 0.96, 1.0]) * interior.rng.uniform(0.25, 0.6)
            interior.lights.append(Light(transform(pose, (0, 0.5, 0.7)), daylight, 2.0))


def _light(interior: Interior) -> list[Mesh]:
    rng, size_m = interior.rng, interior.high - interior.low
    spread = 0.35 if interior.materials.library else 0.05
    exposure = math.exp(rng.normal(-spread / 3, spread))
    warmth = 1 + np.array([1, 0, -1.6]) * rng.normal(0.035, spread / 5)
    lamp, lamp_m = Piece(), rng.uniform(0.3, 0.5)
    lamp.blob(small_things.LAMPLIGHT, (lamp_m, lamp_m * rng.choice([1, 1, 3]), 0.1), roundness=0.6)
    counts = np.clip(np.round(size_m / 4.5), 1, 3).astype(int)
    reach_m = max(2.6, 0.5 * (size_m / counts).max(), 0.8 * interior.height_m)
    for cell in np.ndindex(*counts):
        x, y = interior.low + size_m * (cell + rng.uniform(0.35, 0.65, 2)) / counts
        interior.contents.add(lamp, pose_at((x, y, interior.height_m - 0.09)))
        colour = warmth * rng.uniform(0.5, 0.75) / counts.prod() ** 0.3
        interior.lights.append(Light(np.array([x, y, interior.height_m - 0.55]), colour, reach_m))
    lights = [light._replace(colour=light.colour * exposure) for light in interior.lights]
    return bake(interior.contents.meshes, lights, exposure * rng.normal(0.62, spread / 4) * np.sqrt(warmth))
