"""What shops and workplaces are fitted with. Each function draws one piece, with its back to −y."""

import math
from dataclasses import replace

import numpy as np

from epivot.sim.homes import textures
from epivot.sim.homes.materials import Material, Materials
from epivot.sim.homes.shapes import Piece, pose_at

SHOP_BAY_M = (1.0, 0.45)  # width and depth
PALLET_BAY_M = (2.7, 1.1)
_KICK_RAIL_M = 0.15


def shop_bay(materials: Materials, steel: Material, shelves: int) -> Piece:
    """Each shelf holds two runs of identical goods."""
    piece, (width, depth), gap = Piece(), SHOP_BAY_M, 0.36
    piece.box(steel, (width, 0.03, 0.2 + shelves * gap), (0, (0.03 - depth) / 2, 0))
    piece.box(Material((0.2, 0.2, 0.22)), (width, depth - 0.05, 0.12))
    for z in 0.12 + np.arange(shelves) * gap:
        piece.box(steel, (width - 0.01, depth, 0.035), (0, 0, z))
        split = materials.rng.uniform(0.3, 0.7) * width
        for left, run in ((-width / 2, split), (split - width / 2, width - split)):
            piece.add(_goods(materials, run), pose_at((left, 0.04, z + 0.035)))
    return piece.merged()


def pallet_bay(materials: Materials, frame: Material, beams: Material, levels: int) -> Piece:
    piece, (width, depth), gap = Piece(), PALLET_BAY_M, 1.5
    piece.legs(frame, width, depth, levels * gap, 0.07)
    for level in range(levels):
        z = level * gap
        for y in (-depth / 2 + 0.03, depth / 2 - 0.03) if level else ():
            piece.box(beams, (width - 0.1, 0.05, 0.11), (0, y, z - 0.11))
        for x in (-0.65, 0.65):
            if materials.rng.random() < 0.85:
                piece.add(pallet(materials), pose_at((x, 0, z)))
    return piece.merged()


def pallet(materials: Materials) -> Piece:
    """Loaded with identical cartons."""
    rng, piece, wood, carton = materials.rng, Piece(), materials.wood(), materials.cardboard()
    for x in (-0.52, 0, 0.52):
        piece.box(wood, (0.1, 0.9, 0.1), (x, 0, 0))
    piece.box(wood, (1.15, 0.9, 0.03), (0, 0, 0.1))
    across, height = int(rng.integers(2, 4)), rng.uniform(0.3, 0.42)
    for column, layer in np.ndindex(across, int(rng.integers(1, 4))):
        x = (column - (across - 1) / 2) * 1.12 / across
        piece.box(carton, (1.12 / across - 0.03, 0.88, height - 0.015), (x, 0, 0.13 + layer * height))
    return piece


def bench(materials: Materials) -> Piece:
    piece, width = Piece(), materials.rng.uniform(1.4, 2.4)
    piece.legs(materials.metal(), width - 0.2, 0.4, 0.4, 0.06)
    piece.box(materials.wood(), (width, 0.48, 0.06), (0, 0, 0.4))
    return piece


def glazing(materials: Materials, width: float, height: float) -> Piece:
    """Panes of glass between posts, on a low rail."""
    rng, piece, frame = materials.rng, Piece(), materials.metal()
    piece.box(frame, (width, 0.06, _KICK_RAIL_M))
    for x in np.linspace(-width / 2, width / 2, math.ceil(width / rng.uniform(1.2, 2.6)) + 1):
        piece.box(frame, (0.04, 0.05, height), (x, 0, 0))
    pane, film = Piece(), textures.film(rng)
    glass = Material(textures.colour(rng, (0, 0.15), (0.75, 0.95)), film, repeat_m=3.0)
    pane.sheet(glass, (-width / 2, 0, height), (width, 0, 0), (0, 0, _KICK_RAIL_M - height), mesh_m=2.0)
    piece.meshes += [replace(mesh, two_sided=True, glows=True, glass=True) for mesh in pane.meshes]
    return piece


def _goods(materials: Materials, run_m: float) -> Piece:
    """Packets or bottles side by side, from the origin along x."""
    rng, piece, label = materials.rng, Piece(), materials.picture()
    if rng.random() < 0.06:
        return piece
    count, height = max(round(run_m / rng.uniform(0.1, 0.24)), 1), rng.uniform(0.14, 0.3)
    width, bottles = run_m / count - 0.015, rng.random() < 0.3
    for x in (np.arange(count) + 0.5) * run_m / count:
        if bottles:
            profile = [(0, height), (width / 2, 0.7 * height), (width / 2, 0)]
            piece.lathe(label, profile, (x, 0.15 - width / 2, 0), sides=7)
        else:
            piece.box(label, (width, 0.3, height), (x, 0, 0))
    return piece
