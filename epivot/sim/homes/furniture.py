"""Furniture at real sizes. Each function draws one piece, with its back to −y."""

import math

import numpy as np

from epivot.sim.homes import textures
from epivot.sim.homes.materials import Material, Materials
from epivot.sim.homes.shapes import Piece, pose_at
from epivot.sim.homes.small_things import books, clutter, monitor, plant, table_lamp


def table(materials: Materials, width: float, depth: float, height: float, things: int) -> Piece:
    piece, top = Piece(), materials.panel()
    piece.box(top, (width, depth, 0.04), (0, 0, height - 0.04))
    frame = materials.pick([top, materials.metal()])
    piece.legs(frame, width - 0.08, depth - 0.08, height - 0.04, materials.rng.uniform(0.03, 0.07))
    piece.add(clutter(materials, width, depth, things), pose_at((0, 0, height)))
    return piece


def coffee_table(materials: Materials) -> Piece:
    width, depth, height = materials.rng.uniform((0.7, 0.45, 0.35), (1.2, 0.7, 0.48))
    return table(materials, width, depth, height, 3)


def bedside_table(materials: Materials) -> Piece:
    piece = table(materials, 0.45, 0.42, 0.55, 0)
    piece.add(table_lamp(materials), pose_at((0, 0, 0.55)))
    return piece


def chair(materials: Materials) -> Piece:
    piece, frame, back_m = Piece(), materials.panel(), materials.rng.uniform(0.35, 0.52)
    piece.legs(frame, 0.42, 0.42, 0.43, 0.035)
    piece.blob(materials.fabric(), (0.45, 0.45, 0.07), (0, 0, 0.41), 0.3, rings=6)
    for x in np.linspace(-0.19, 0.19, materials.rng.integers(2, 6)):
        piece.box(frame, (0.035, 0.025, back_m), (x, -0.195, 0.43))
    rail_m = materials.rng.uniform(0.06, 0.25)
    piece.box(frame, (0.43, 0.035, rail_m), (0, -0.195, 0.44 + back_m - rail_m))
    return piece


def office_chair(materials: Materials) -> Piece:
    piece, cloth, metal = Piece(), materials.fabric(), materials.metal()
    spoke = Piece()
    spoke.box(metal, (0.04, 0.3, 0.05), (0, 0.15, 0.02))
    for turn in range(5):
        piece.add(spoke, pose_at((0, 0, 0), turn * math.tau / 5))
    piece.cylinder(metal, 0.03, 0.42, sides=6)
    piece.blob(cloth, (0.5, 0.48, 0.09), (0, 0, 0.42), 0.5, rings=6)
    piece.blob(cloth, (0.46, 0.08, materials.rng.uniform(0.4, 0.65)), (0, -0.24, 0.5), 0.5, rings=6)
    return piece


def dining_set(materials: Materials) -> Piece:
    rng, seat = materials.rng, chair(materials)
    width, depth = rng.uniform(1.0, 1.9), rng.uniform(0.75, 1.0)
    piece = table(materials, width, depth, 0.75, int(rng.integers(2, 7)))
    for side, yaw in ((-1, 0.0), (1, math.pi)):
        for x in (-width / 4, width / 4):
            piece.add(
                seat, pose_at((x, side * (depth / 2 + rng.uniform(-0.1, 0.1)), 0), rng.normal(yaw, 0.15))
            )
    return piece


def desk(materials: Materials) -> Piece:
    rng = materials.rng
    width, depth = rng.uniform(1.1, 1.9), rng.uniform(0.6, 0.85)
    piece = table(materials, width, depth, 0.74, int(rng.integers(4, 11)))
    piece.add(monitor(materials, rng.uniform(0.4, 0.65)), pose_at((0, -0.15, 0.74), rng.normal(0, 0.2)))
    piece.box(materials.metal(), (0.2, 0.45, 0.42), (width / 2 - 0.25, 0, 0))
    seat = materials.pick([chair, office_chair, office_chair])(materials)
    piece.add(seat, pose_at((rng.normal(0, 0.15), depth / 2 + 0.1, 0), rng.normal(math.pi, 0.5)))
    return piece


def sofa(materials: Materials, seats: int = 0) -> Piece:
    rng, piece, cloth = materials.rng, Piece(), materials.fabric()
    seats, seat_m = seats or int(rng.integers(2, 4)), rng.uniform(0.55, 0.7)
    width = seats * seat_m
    piece.legs(materials.wood(), width + 0.2, 0.75, 0.12, 0.05)
    piece.blob(cloth, (width + 0.2, 0.85, 0.24), (0, 0, 0.09), 0.15)
    piece.blob(cloth, (width + 0.2, 0.2, 0.7), (0, -0.34, 0.1), 0.2)
    for side in (-1, 1):
        piece.blob(cloth, (0.2, 0.88, 0.52), (side * (width / 2 + 0.09), 0, 0.09), 0.3)
    for x in (np.arange(seats) - (seats - 1) / 2) * seat_m:
        piece.blob(cloth, (seat_m, 0.68, 0.17), (x, 0.11, 0.3), 0.3)
        piece.blob(cloth, (seat_m, 0.2, 0.45), (x, -0.2, 0.43), 0.4)
        if rng.random() < 0.6:
            cushion = Piece()
            cushion.blob(materials.fabric(), (0.4, 0.13, 0.38), roundness=0.55)
            piece.add(cushion, pose_at((x, 0.05, 0.45), rng.normal(0, 0.25), 0.35))
    return piece


def armchair(materials: Materials) -> Piece:
    return sofa(materials, seats=1)


def bed(materials: Materials) -> Piece:
    piece, frame, width = Piece(), materials.panel(), materials.pick([0.95, 1.4, 1.65])
    linen = Material((0.95, 0.94, 0.92))
    piece.legs(frame, width, 2.0, 0.15, 0.07)
    piece.box(frame, (width + 0.04, 2.04, 0.18), (0, 0, 0.15))
    piece.box(frame, (width + 0.08, 0.06, materials.rng.uniform(0.8, 1.2)), (0, -1.02, 0))
    piece.blob(linen, (width, 2.0, 0.24), (0, 0, 0.3), 0.2)
    piece.blob(materials.fabric(), (width + 0.1, 1.5, 0.33), (0, 0.29, 0.26), 0.22)
    for x in (0,) if width < 1 else (-width / 4, width / 4):
        piece.blob(linen, (0.6, 0.4, 0.16), (x, -0.75, 0.52), 0.6)
    return piece


def bookcase(materials: Materials) -> Piece:
    rng, piece, board = materials.rng, Piece(), materials.panel()
    width, shelves, gap = rng.uniform(0.6, 1.5), int(rng.integers(2, 7)), rng.uniform(0.32, 0.38)
    height = 0.09 + shelves * gap
    piece.box(board, (width, 0.02, height), (0, -0.15, 0))
    for side in (-1, 1):
        piece.box(board, (0.025, 0.33, height), (side * width / 2, 0, 0))
    for shelf in range(shelves + 1):
        piece.box(board, (width, 0.31, 0.025), (0, 0, 0.06 + shelf * gap))
        full = shelf < shelves and rng.random() < 0.7
        things = books(materials, width - 0.05) if full else clutter(materials, width, 0.25, 2)
        piece.add(things, pose_at((0, 0, 0.085 + shelf * gap)))
    return piece


def cabinet(materials: Materials, width: float, depth: float, height: float, drawers: int = 1) -> Piece:
    piece, body, handle = Piece(), materials.panel(), materials.metal()
    front, doors = materials.pick([body, body, materials.panel()]), max(round(width / 0.5), 1)
    piece.box(handle, (width - 0.06, depth - 0.06, 0.07))
    piece.box(body, (width, depth, height - 0.07), (0, 0, 0.07))
    piece.box(Material((0.15, 0.13, 0.12)), (width - 0.04, 0.004, height - 0.11), (0, depth / 2, 0.09))
    door_m, drawer_m = (width - 0.02) / doors, (height - 0.09) / drawers
    for x in (np.arange(doors) - (doors - 1) / 2) * door_m:
        for z in 0.085 + np.arange(drawers) * drawer_m:
            piece.box(front, (door_m - 0.012, 0.02, drawer_m - 0.012), (x, depth / 2 + 0.01, z))
            piece.box(handle, (0.12, 0.025, 0.018), (x, depth / 2 + 0.03, z + min(0.7 * drawer_m, 1.0)))
    return piece


def sideboard(materials: Materials) -> Piece:
    width, height = materials.rng.uniform((0.7, 0.65), (1.8, 1.1))
    piece = cabinet(materials, width, 0.45, height, materials.pick([1, 3, 4]))
    piece.add(clutter(materials, width, 0.4, 4), pose_at((0, 0, height)))
    return piece


def wardrobe(materials: Materials) -> Piece:
    return cabinet(materials, materials.rng.uniform(0.6, 1.8), 0.58, materials.rng.uniform(1.7, 2.15))


def television(materials: Materials) -> Piece:
    width = materials.rng.uniform(1.1, 1.7)
    piece = cabinet(materials, width, 0.4, 0.48)
    piece.add(monitor(materials, 0.75 * width), pose_at((0, 0, 0.48)))
    return piece


def counter(materials: Materials) -> Piece:
    width = materials.rng.uniform(1.2, 2.8)
    piece = cabinet(materials, width, 0.58, 0.87, materials.pick([1, 1, 3]))
    piece.box(materials.stone(), (width + 0.03, 0.63, 0.04), (0, 0.02, 0.87))
    piece.add(clutter(materials, width, 0.5, 7), pose_at((0, 0, 0.91)))
    piece.add(cabinet(materials, width, 0.32, 0.72), pose_at((0, -0.13, 1.45)))
    return piece


def fridge(materials: Materials) -> Piece:
    piece, enamel = Piece(), Material(textures.colour(materials.rng, (0, 0.05), (0.65, 0.97)))
    piece.box(enamel, (0.62, 0.58, 1.8))
    for bottom, height in ((0.05, 0.65), (0.72, 1.07)):
        piece.box(enamel, (0.61, 0.05, height), (0, 0.32, bottom))
        piece.box(materials.metal(), (0.025, 0.04, 0.35), (0.24, 0.36, bottom + 0.2))
    piece.box(materials.picture(), (0.2, 0.004, 0.28), (-0.08, 0.347, 1.25))
    return piece


def floor_lamp(materials: Materials) -> Piece:
    return table_lamp(materials, materials.rng.uniform(1.3, 1.7))


def floor_plant(materials: Materials) -> Piece:
    return plant(materials, materials.rng.uniform(0.7, 1.5))


def crates(materials: Materials, height_m: float = 1.6) -> Piece:
    rng, piece, z = materials.rng, Piece(), 0.0
    width, depth = rng.uniform(0.35, 0.9, 2)
    for height in rng.uniform(0.2, 0.6, rng.integers(1, 5)):
        if z + height <= height_m:
            crate = Piece()
            crate.box(materials.cardboard(), (width, depth, height))
            piece.add(crate, pose_at((*rng.normal(0, 0.02, 2), z), rng.normal(0, 0.1)))
            z, width, depth = z + height, width * rng.uniform(0.7, 1), depth * rng.uniform(0.7, 1)
    return piece


def rack(materials: Materials) -> Piece:
    rng, piece, steel = materials.rng, Piece(), materials.plastic()
    bays, levels, gap = int(rng.integers(2, 6)), int(rng.integers(2, 4)), rng.uniform(0.7, 1.0)
    piece.legs(steel, bays, 0.95, levels * gap + 0.2, 0.07)
    for z in 0.15 + np.arange(levels) * gap:
        piece.box(steel, (bays - 0.02, 0.93, 0.07), (0, 0, z))
        for x in np.arange(bays)[rng.random(bays) < 0.75] - (bays - 1) / 2:
            piece.add(crates(materials, gap - 0.1), pose_at((x, 0, z + 0.07)))
    return piece


def barrel(materials: Materials) -> Piece:
    piece, (radius, height) = Piece(), materials.rng.uniform((0.13, 0.3), (0.32, 1.0))
    piece.cylinder(materials.pick([materials.plastic, materials.picture])(), radius, height, sides=16)
    return piece


def partition(materials: Materials) -> Piece:
    piece, (width, height) = Piece(), materials.rng.uniform((0.8, 1.1), (2.5, 2.2))
    piece.box(materials.pick([materials.wall, materials.fabric, materials.picture])(), (width, 0.08, height))
    return piece
