"""Buildings that are harder than a home: shelves and doors repeat, and walls are bare or glass."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from epivot.errors import InputError
from epivot.geometry import Array
from epivot.sim.homes import fittings, furniture, small_things
from epivot.sim.homes.generate import LOUNGE, PASSAGE, STORE, STUDY, Furnishing, furnish, generate_home
from epivot.sim.homes.interior import DOOR_HEIGHT_M, Interior, place_objects
from epivot.sim.homes.library import Library
from epivot.sim.homes.lighting import Light, bake
from epivot.sim.homes.materials import Materials
from epivot.sim.homes.plan import CORRIDOR_M, Room, connect, cut, glaze, plan_rooms
from epivot.sim.homes.shapes import Piece, pose_at
from epivot.sim.scene import Mesh, Scene
from epivot.sim.settings import BUILDINGS, Building

_MOST_LIGHTS = 16  # in a room; each costs as much to bake as the first


def generate_building(kind: Building, seed: int, library: Library | None = None) -> Scene:
    """One storey with the named objects in it. A library adds its assets, as in `generate_home`."""
    if kind not in BUILDINGS:
        raise InputError(f"there is no kind of building called {kind!r}: choose from {', '.join(BUILDINGS)}")
    if kind == "home":
        return generate_home(seed, library)
    rng = np.random.default_rng([seed, BUILDINGS.index(kind)])
    materials = Materials(rng, library, 0.1 if library else 0.0)
    interiors = _LAYOUTS[kind](materials)
    objects = place_objects(interiors)
    meshes = [mesh for interior in interiors for mesh in _light(interior)]
    return Scene([*meshes, *_glass(interiors)], objects)


def _shop(materials: Materials) -> list[Interior]:
    """Aisles of a few designs of bay, behind a glass front."""
    rng, steel = materials.rng, materials.pick([small_things.WHITE_PAINT, materials.metal()])
    floor, lobby = _with_side_room(materials, rng.uniform((15, 11, 3), (24, 16, 4)), PASSAGE)
    shelves = int(rng.integers(4, 6))
    bays = [fittings.shop_bay(materials, steel, shelves) for _ in range(rng.integers(3, 7))]
    for wall in floor.walls:
        for x in np.arange(1, wall.length_m - 1, fittings.SHOP_BAY_M[0] + 0.002) if wall.outer else ():
            floor.put(materials.pick(bays), wall.world_T_wall @ pose_at((x, 0.24, 0)))
    _fill_with_rows(floor, bays, fittings.SHOP_BAY_M, aisle_m=rng.uniform(1.3, 1.9))
    return [floor, lobby]


def _warehouse(materials: Materials) -> list[Interior]:
    rng = materials.rng
    store, office = _with_side_room(materials, rng.uniform((25, 16, 5.5), (36, 24, 8.5)), STORE)
    paints, levels = (materials.plastic(), materials.plastic()), min(int(store.height_m / 1.5) - 1, 3)
    bays = [fittings.pallet_bay(materials, *paints, levels) for _ in range(rng.integers(3, 7))]
    _fill_with_rows(store, bays, fittings.PALLET_BAY_M, aisle_m=rng.uniform(2.0, 3.2))
    for make in (fittings.pallet, furniture.barrel, furniture.crates, small_things.shut_door) * 3:
        store.put_by_wall(make(materials))
    return [store, office]


def _hall(materials: Materials) -> list[Interior]:
    """An open floor with a grid of pillars, whose walls are mostly beyond a depth camera's range."""
    rng = materials.rng
    hall, lobby = _with_side_room(materials, rng.uniform((26, 18, 5), (40, 28, 10)), PASSAGE)
    pillar, side_m = Piece(), rng.uniform(0.4, 0.8)
    pillar.box(materials.wall(), (side_m, side_m, hall.height_m - 0.001))
    counts = np.round(hall.room.size / rng.uniform(6, 12)).astype(int)
    for cell in np.ndindex(*(counts - 1)):
        hall.put(pillar, pose_at((*(hall.room.low + hall.room.size * np.add(cell, 1) / counts), 0)))
    for piece in (fittings.bench(materials), furniture.floor_plant(materials)) * int(rng.integers(1, 5)):
        hall.put_anywhere(piece)
        hall.put_by_wall(piece)
    for _ in range(rng.integers(2, 8)):
        hall.put_by_wall(small_things.shut_door(materials))
        hall.put_by_wall(small_things.picture(materials), 1.3)
    return [hall, lobby]


def _corridors(materials: Materials) -> list[Interior]:
    """A ring of four bare corridors with identical shut doors, and one room that opens off it."""
    rng = materials.rng
    size_m, width_m, height_m = rng.uniform((26, 10), (44, 18)), rng.uniform(1.7, 2.7), rng.uniform(2.4, 3)
    south, rest = cut(Room(np.zeros(2), size_m), 1, width_m)
    middle, north = cut(rest, 1, rest.size[1] - width_m)
    west, rest = cut(middle, 0, width_m)
    core, east = cut(rest, 0, rest.size[0] - width_m)
    study, _ = cut(cut(core, 0, rng.uniform(3, core.size[0] - 9))[1], 0, 5)
    for along, across in itertools.product((south, north), (west, east)):
        connect(along, across, width_m - 0.3, 0.5)
    connect(south, study, 1.0, rng.random())
    finishes, door = materials.bare(), small_things.shut_door(materials)
    ring = [Interior(room, size_m, height_m, materials, finishes) for room in (south, east, north, west)]
    spacing_m = rng.uniform(3.5, 7)
    for corridor in ring:
        for wall in corridor.walls:
            for x in np.arange(spacing_m / 2, wall.length_m - 1.5, spacing_m):
                corridor.put(door, wall.world_T_wall @ pose_at((x, 0.02, 0)))
    room = Interior(study, size_m, height_m, materials)
    furnish(room, STUDY)
    return [*ring, room]


def _office(materials: Materials) -> list[Interior]:
    """Furnished rooms off a corridor, with glass for most inner walls."""
    rng = materials.rng
    size_m, height_m = rng.uniform((15, 11), (22, 14)), rng.uniform(2.6, 3.2)
    rooms = plan_rooms(rng, size_m, rng.uniform(6.5, 8), corridor=True)
    for a, b in itertools.combinations(rooms, 2):
        if a is rooms[0] or rng.random() < 0.5:
            glaze(a, b)
    interiors = [Interior(room, size_m, height_m, materials) for room in rooms]
    for interior in interiors:
        use = PASSAGE if interior.room.size.min() < CORRIDOR_M else materials.pick([STUDY, STUDY, LOUNGE])
        furnish(interior, use, fullness=0.7)
    return interiors


def _with_side_room(materials: Materials, size_m: Array, use: Furnishing) -> tuple[Interior, Interior]:
    """A large empty room, and a furnished one behind a glass wall at its end."""
    rng, plan_m = materials.rng, size_m[:2]
    side, main = cut(Room(np.zeros(2), plan_m), 0, rng.uniform(2.8, 4))
    connect(side, main, rng.uniform(1.6, 2.4), rng.random())
    glaze(side, main)
    furnished = Interior(side, plan_m, 3.0, materials)
    furnish(furnished, use)
    return Interior(main, plan_m, size_m[2], materials, materials.bare(), lanes=False), furnished


def _fill_with_rows(
    interior: Interior, bays: Sequence[Piece], bay_m: tuple[float, float], aisle_m: float
) -> None:
    """Bays back to back along x, with an aisle all round. Some rows are copies of the first."""
    materials, (width_m, depth_m) = interior.materials, np.add(bay_m, 0.002)
    free_m, centre = interior.high - interior.low - 2 * (aisle_m + 0.5), (interior.low + interior.high) / 2
    pitch_m = 2 * depth_m + aisle_m
    columns, rows = int(free_m[0] / width_m), int((free_m[1] + aisle_m) / pitch_m)
    xs = centre[0] + (np.arange(columns) - (columns - 1) / 2) * width_m
    if free_m[0] > 12:
        xs = xs[np.abs(xs - xs[columns // 2] + 0.1) > 1.05]  # a cross aisle
    first = [materials.pick(bays) for _ in xs]
    for y in centre[1] + (np.arange(rows) - (rows - 1) / 2) * pitch_m:
        for side, yaw in ((1, 0.0), (-1, math.pi)):
            stock = first if materials.rng.random() < 0.4 else [materials.pick(bays) for _ in xs]
            for x, bay in zip(xs, stock, strict=True):
                interior.put(bay, pose_at((x, y + side * depth_m / 2, 0), yaw))


def _glass(interiors: Sequence[Interior]) -> list[Mesh]:
    glass, materials = Piece(), interiors[0].materials
    openings = {id(doorway): doorway for interior in interiors for doorway in interior.room.doorways}
    for opening in openings.values():
        if opening.glazed:
            pose = pose_at((*opening.centre_m, 0), (1 - opening.axis) * math.pi / 2)
            glass.add(fittings.glazing(materials, opening.width_m, DOOR_HEIGHT_M), pose)
    return glass.meshes


def _light(interior: Interior) -> list[Mesh]:
    """Identical lamps in a regular grid."""
    rng, size_m, height_m = interior.rng, interior.high - interior.low, interior.height_m
    lamp = Piece()
    lamp.box(small_things.LAMPLIGHT, (*((1.2, 0.2) if size_m[0] > size_m[1] else (0.2, 1.2)), 0.05))
    spacing_m = max(1.4 * height_m, math.sqrt(size_m.prod() / _MOST_LIGHTS))
    counts = np.maximum(np.round(size_m / spacing_m), 1).astype(int)
    colour = (1 + np.array([1, 0, -1.6]) * rng.normal(0, 0.02)) * rng.uniform(0.3, 0.42)
    lights = list(interior.lights)
    for cell in np.ndindex(*counts):
        x, y = interior.low + size_m * np.add(cell, 0.5) / counts
        interior.contents.add(lamp, pose_at((x, y, height_m - 0.06)))
        lights.append(Light(np.array([x, y, height_m - 0.5]), colour, 0.7 * spacing_m))
    return bake(interior.contents.meshes, lights, np.full(3, rng.normal(0.62, 0.03)))


_LAYOUTS: dict[Building, Callable[[Materials], list[Interior]]] = {
    "shop": _shop,
    "warehouse": _warehouse,
    "corridors": _corridors,
    "office": _office,
    "hall": _hall,
}
