"""What stands on furniture and hangs on walls."""

import math
from dataclasses import replace

import numpy as np

from epivot.sim.homes.library import Place
from epivot.sim.homes.materials import Material, Materials
from epivot.sim.homes.shapes import Piece, pose_at
from epivot.sim.scene import bounds

LAMPLIGHT = Material((1.0, 0.95, 0.8), glows=True)
WHITE_PAINT = Material((0.95, 0.95, 0.93))


def clutter(materials: Materials, width: float, depth: float, count: int) -> Piece:
    rng, piece = materials.rng, Piece()
    for slot in range(count):
        if materials.library and rng.random() < 0.2:
            thing = from_library(materials, "surface")
        else:
            thing = materials.pick([_vessel, _vessel, _packet, _packet, _pile, _pile, plant])(materials)
        x = ((slot + rng.random()) / count - 0.5) * (width - 0.2)
        piece.add(thing, pose_at((x, rng.uniform(-0.5, 0.5) * (depth - 0.2), 0), rng.uniform(0, math.tau)))
    return piece


def books(materials: Materials, width: float) -> Piece:
    rng, piece, x = materials.rng, Piece(), -width / 2
    covers = [materials.plastic() for _ in range(4)] + [materials.picture()]
    end = x + width * rng.uniform(0.5, 1) - 0.07
    while x < end:
        thickness, depth, height = rng.uniform((0.025, 0.16, 0.18), (0.07, 0.24, 0.28))
        piece.box(materials.pick(covers), (thickness, depth, height), (x + thickness / 2, 0.02, 0))
        x += thickness + 0.003
    return piece


def plant(materials: Materials, height: float = 0.3) -> Piece:
    rng, piece, leaf = materials.rng, Piece(), Piece()
    rim, pot = 0.04 + 0.1 * height, 0.28 * height
    piece.lathe(materials.plastic(), [(0, 0.9 * pot), (rim, pot), (rim, pot), (0.7 * rim, 0)])
    green = Material(rng.uniform((0.15, 0.38, 0.12), (0.35, 0.6, 0.25)))
    piece.cylinder(green, 0.008 * height, 0.7 * height, sides=4)
    leaf.blob(green, (rng.uniform(0.05, 0.13) * height, 0.01, 0.33 * height), rings=4)
    for turn in range(int(5 + 16 * height)):
        piece.add(leaf, pose_at((0, 0, rng.uniform(pot, 0.72 * height)), 2.4 * turn, rng.uniform(0.2, 1.1)))
    return piece


def table_lamp(materials: Materials, height: float = 0.45) -> Piece:
    piece, metal, radius = Piece(), materials.metal(), 0.1 + 0.06 * height
    piece.cylinder(metal, 0.7 * radius, 0.025)
    piece.cylinder(metal, 0.013, height - 0.1, sides=6)
    hem = height - 1.4 * radius
    piece.lathe(LAMPLIGHT, [(0, height), (0.65 * radius, height), (radius, hem), (0, hem)])
    return piece


def monitor(materials: Materials, width: float) -> Piece:
    piece, case = Piece(), Material((0.1, 0.1, 0.11))
    piece.box(case, (0.4 * width, 0.18, 0.015))
    piece.box(case, (0.06, 0.025, 0.12))
    piece.box(case, (width, 0.035, 0.6 * width), (0, 0, 0.1))
    screen = replace(materials.picture(), colour=np.full(3, materials.pick([0.06, 0.7, 0.9])), glows=True)
    piece.box(screen, (width - 0.03, 0.004, 0.6 * width - 0.03), (0, 0.018, 0.115))
    return piece


def picture(materials: Materials) -> Piece:
    piece, (width, height) = Piece(), materials.rng.uniform((0.3, 0.35), (1.1, 0.85))
    piece.box(materials.pick([materials.wood, materials.metal])(), (width, 0.03, height))
    piece.box(materials.picture(), (width - 0.06, 0.004, height - 0.06), (0, 0.016, 0.03))
    return piece


def wall_shelf(materials: Materials) -> Piece:
    piece, width = Piece(), materials.rng.uniform(0.5, 1.2)
    piece.box(materials.panel(), (width, 0.24, 0.03))
    piece.add(clutter(materials, width, 0.2, 3), pose_at((0, 0, 0.03)))
    return piece


def radiator(materials: Materials) -> Piece:
    piece, fins = Piece(), int(materials.rng.integers(7, 16))
    for x in (np.arange(fins) - (fins - 1) / 2) * 0.065:
        piece.box(WHITE_PAINT, (0.045, 0.09, 0.55), (x, 0, 0.14))
    return piece


def window(materials: Materials) -> Piece:
    rng, piece = materials.rng, Piece()
    width, height = rng.uniform((0.9, 1.0), (2.0, 1.35))
    piece.box(materials.daylight(), (width, 0.01, height))
    for x in np.linspace(-width / 2, width / 2, round(width / 0.6) + 1):
        piece.box(WHITE_PAINT, (0.05, 0.05, height), (x, 0.02, 0))
    for z, depth in ((-0.04, 0.14), (0.68 * height, 0.04), (height, 0.06)):
        piece.box(WHITE_PAINT, (width + 0.08, depth, 0.045), (0, depth / 2 - 0.005, z))
    if rng.random() < 0.6:
        cloth = materials.fabric()
        for x in np.outer((-1, 1), width / 2 + np.arange(4) * 0.07).ravel():
            piece.blob(cloth, (0.09, 0.08, height + 0.45), (x, 0.1, -0.3), 0.15, rings=4)
    return piece


def shut_door(materials: Materials) -> Piece:
    piece, leaf = Piece(), materials.panel()
    piece.box(WHITE_PAINT, (1.0, 0.03, 2.1))
    piece.box(leaf, (0.85, 0.03, 2.02), (0, 0.012, 0))
    for bottom, height in ((0.15, 0.7), (1.05, 0.82)):
        piece.box(leaf, (0.58, 0.02, height), (0, 0.03, bottom))
    piece.box(materials.metal(), (0.12, 0.06, 0.025), (0.33, 0.05, 0.98))
    return piece


def _vessel(materials: Materials) -> Piece:
    """A cup, bowl, bottle or vase."""
    piece, (radius, height) = Piece(), materials.rng.uniform((0.035, 0.07), (0.09, 0.28))
    radii = radius * materials.rng.uniform((0.2, 0.3, 0.9, 0.9, 0.5), 1.1)
    profile = [(0, 0.95 * height), *zip(radii, np.linspace(height, 0, 5), strict=True)]
    piece.lathe(materials.pick([materials.plastic, materials.stone, materials.picture])(), profile, sides=10)
    return piece


def _packet(materials: Materials) -> Piece:
    piece = Piece()
    piece.box(materials.picture(), tuple(materials.rng.uniform((0.08, 0.04, 0.04), (0.24, 0.15, 0.26))))
    return piece


def _pile(materials: Materials) -> Piece:
    """Books or papers."""
    rng, piece, z = materials.rng, Piece(), 0.0
    for thickness in rng.uniform(0.004, 0.04, rng.integers(1, 4)):
        cover = materials.pick([materials.picture, materials.plastic])()
        piece.box(cover, (rng.uniform(0.14, 0.21), rng.uniform(0.2, 0.28), thickness), (0, 0, z))
        z += thickness
    return piece


def from_library(materials: Materials, place: Place = "floor") -> Piece:
    assert materials.library is not None
    model = materials.pick([model for model in materials.library.models if model.place == place])
    scale, meshes = materials.rng.uniform(0.85, 1.15, 3), []
    low, high = bounds(model.meshes)
    for mesh in model.meshes:
        mesh = replace(mesh, vertices=mesh.vertices * scale)
        if mesh.texture is None and materials.rng.random() < 0.2 + materials.wildness:
            new = materials.pick([materials.anything, materials.fabric, materials.panel])()
            uv = mesh.vertices @ [[1, 0.2], [0.8, 0.6], [0.1, -1]] / min(new.repeat_m, max(high - low))
            mesh = replace(mesh, uv=uv, texture=new.texture, colours=np.full(mesh.vertices.shape, new.colour))
        meshes.append(mesh)
    return Piece(meshes)
