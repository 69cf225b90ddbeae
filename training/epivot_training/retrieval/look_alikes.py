"""Families of objects that differ only a little, as the products on a shelf do."""

import string
from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from epivot.geometry import Array
from epivot.sim.homes import small_things, textures
from epivot.sim.homes.materials import Material, Materials
from epivot.sim.homes.shapes import Piece, pose_at
from epivot.sim.scene import Image, Mesh, bounds


def family(materials: Materials, size: int) -> list[list[Mesh]]:
    """Each member is centred on the origin and about 1 m across."""
    rng = materials.rng
    coats = [_mottled(rng), materials.pick([materials.fabric, materials.plastic])()]
    label = materials.pick([Material(texture=textures.poster(rng)), materials.picture()])
    makers = [lambda: _package(rng, label, coats[1]), lambda: _lump(rng, coats), lambda: _figure(rng, coats)]
    if materials.library:
        makers += [lambda: small_things.from_library(materials, materials.pick(["surface", "floor"]))] * 4
    make = materials.pick(makers)
    if rng.random() < 0.5:  # one design in several colours
        meshes = _solid(make)
        return [_variant(meshes, rng, rng.choice([0.05, 0.12, 0.3])) for _ in range(size)]
    # Several designs in one colour, without which colour would seem to be all that matters.
    colour = textures.colour(rng, (0, 0.7), (0.3, 1))
    designs = [
        [_painted(mesh, colour) if make in makers[3:] else mesh for mesh in _solid(make)] for _ in range(size)
    ]
    return [_variant(meshes, rng, 0.04) for meshes in designs]


def _solid(make: Callable[[], Piece]) -> list[Mesh]:
    while True:
        meshes = make().meshes
        low, high = bounds(meshes)
        if np.min(high - low) > 0.15 * np.max(high - low):  # a flat thing vanishes from the side
            across = np.linalg.norm(high - low)
            return [replace(mesh, vertices=(mesh.vertices - (low + high) / 2) / across) for mesh in meshes]


def _painted(mesh: Mesh, colour: Array) -> Mesh:
    """Its pattern stays, in shades of the paint."""
    texture = mesh.texture
    if texture is not None:
        grey = texture.mean(axis=2, keepdims=True).repeat(3, axis=2)
        texture = np.clip(grey * 220 / (grey.mean() + 1), 0, 255).astype(np.uint8)
    return replace(
        mesh, texture=texture, colours=colour * (0.7 + 0.3 * mesh.colours.mean(axis=1, keepdims=True))
    )


def _package(rng: Generator, label: Material, lid: Material) -> Piece:
    piece, (width, depth, height) = Piece(), rng.uniform((0.3, 0.25, 0.5), (0.7, 0.4, 1))
    if rng.random() < 0.6:
        piece.box(label, (width, depth, height))
    else:
        piece.cylinder(label, width / 2, height, sides=24)
    piece.cylinder(lid, 0.3 * depth, rng.uniform(0.01, 0.15), (0, 0, height))
    return piece


def _lump(rng: Generator, coats: list[Material]) -> Piece:
    """A fruit or a pot: a plain, round thing with little to tell its sides apart."""
    piece, angles = Piece(), np.linspace(0, 3.14, 20)
    radii = np.sin(angles) ** rng.uniform(0.3, 1) * (1 + rng.uniform(-0.5, 0.5) * np.cos(angles)) / 2
    heights = (1 + np.cos(angles)) * rng.uniform(0.3, 0.8)
    piece.lathe(coats[0], np.column_stack([radii, heights]), sides=28)
    piece.cylinder(coats[1], rng.uniform(0.01, 0.15), heights[0] + rng.uniform(0, 0.3))
    return piece


def _figure(rng: Generator, coats: list[Material]) -> Piece:
    """A soft toy or an animal: limbs on a body."""
    piece = Piece()
    piece.blob(coats[0], tuple(rng.uniform(0.3, 0.9, 3)), roundness=rng.uniform(0.5, 1), rings=12)
    for _ in range(rng.integers(3, 9)):
        limb = Piece()
        limb.blob(coats[int(rng.random() < 0.3)], tuple(rng.uniform((0.08, 0.08, 0.3), (0.3, 0.3, 0.7))))
        piece.add(
            limb, pose_at(rng.uniform((-0.1, -0.1, 0.2), (0.1, 0.1, 0.4)).tolist(), *rng.uniform(-3, 3, 2))
        )
    return piece


def _mottled(rng: Generator) -> Material:
    first, second = (textures.colour(rng, (0, 0.9), (0.15, 1)) for _ in range(2))
    share = np.clip(
        rng.uniform(0.2, 3) * (textures.noise(rng, rng.uniform(1, 2.2)) - rng.uniform(0, 2)), 0, 1
    )
    grain = 1 + rng.uniform(0, 0.08) * textures.noise(rng, 0.6)
    image = (first + share[..., None] * (second - first)) * grain[..., None]
    return Material(texture=np.clip(255 * image, 0, 255).astype(np.uint8))


def _variant(meshes: list[Mesh], rng: Generator, strength: float) -> list[Mesh]:
    """Slightly out of shape, perhaps reprinted, and tinted by about `strength`."""
    stretch = np.exp(rng.normal(0, rng.choice([0.02, 0.08, 0.18]), 3))
    bend = rng.normal(0, rng.choice([0.0, 0.2, 0.5]), (3, 3))
    shared_tint, reprinted, varied = _tint(rng, strength), {}, []
    for mesh in meshes:
        if mesh.texture is not None and id(mesh.texture) not in reprinted:
            reprinted[id(mesh.texture)] = _reprint(mesh.texture, rng, strength)
        tint = shared_tint if rng.random() < 0.7 else _tint(rng, 2 * strength)
        varied.append(
            replace(
                mesh,
                vertices=mesh.vertices * stretch * (1 + mesh.vertices @ bend),
                colours=np.clip((mesh.colours + 0.03) * tint, 0, 1.05),
                texture=reprinted.get(id(mesh.texture)),
                instance=1,
            )
        )
    return varied


def _tint(rng: Generator, strength: float) -> np.ndarray:
    return np.exp(strength * (rng.normal(-0.2, 0.6) + rng.normal(0, 0.7, 3)))


def _reprint(texture: Image, rng: Generator, strength: float) -> Image:
    side = textures.SIDE
    image = np.asarray(cv2.resize(texture, (side, side), interpolation=cv2.INTER_AREA), np.uint8)
    if rng.random() < strength:
        image = np.ascontiguousarray(image[..., rng.permutation(3)])
    if rng.random() < 0.4:
        (top, left), (height, width) = rng.integers(0, side - 80, 2), rng.integers(50, 130, 2)
        patch = (
            textures.collage(rng) if rng.random() < 0.5 else np.full_like(image, 255 * textures.colour(rng))
        )
        image[top : top + height, left : left + width] = patch[top:side, left:side][:height, :width]
    if rng.random() < 0.25:
        word = "".join(rng.choice(list(string.ascii_uppercase), 6))
        textures.write(image, word, int(rng.integers(40, 216)), 1.3, tuple(255 * textures.colour(rng)))
    return image
