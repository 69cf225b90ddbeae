"""Families of objects that differ only a little, as the products on a shelf do."""

import colorsys
import string
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from epivot.geometry import Array
from epivot.sim.homes import small_things, textures
from epivot.sim.homes.materials import Material, Materials
from epivot.sim.homes.shapes import Piece
from epivot.sim.scene import Image, Mesh, bounds
from epivot_training.retrieval import designs

_SHAPES = (designs.lump, designs.cup, designs.figure, designs.animal, designs.vehicle)


def family(materials: Materials, size: int) -> list[list[Mesh]]:
    """Each member is centred on the origin and about 1 m across."""
    chance = materials.rng.random()
    if chance < 0.3:
        return _brand(materials, size)
    if chance < 0.7 or not materials.library:
        return _species(materials, size)
    return _furnishings(materials, size)


def _brand(materials: Materials, size: int) -> list[list[Mesh]]:
    shape, lid = materials.rng.integers(2**32), materials.plastic()
    return [
        _solid(partial(designs.package, np.random.default_rng(shape), Material(texture=label), lid))
        for label in designs.labels(materials, size)
    ]


def _species(materials: Materials, size: int) -> list[list[Mesh]]:
    """Things of one kind, whose shapes, colours and markings each differ a little, a lot or not at all."""
    rng, make = materials.rng, materials.pick(_SHAPES)
    colours, style, shape = (
        np.array([_coat_colour(rng) for _ in range(3)]),
        rng.random(4),
        rng.integers(2**32),
    )
    strength, one_mould, members = rng.choice([0.04, 0.1, 0.2, 0.4]), rng.random() < 0.5, []
    for _ in range(size):
        own = np.clip([colour * _tint(rng, strength) for colour in colours], 0, 1)
        coat = designs.mottled(rng, own, np.clip(style + rng.normal(0, 0.15, 4), 0, 1))
        if rng.random() < 0.15:
            coat = materials.pick([materials.fabric, materials.picture])()
        mould = np.random.default_rng(shape) if one_mould else rng
        members.append(_reshaped(_solid(partial(make, mould, coat, Material(own[2]))), rng))
    return members


def _furnishings(materials: Materials, size: int) -> list[list[Mesh]]:
    rng = materials.rng
    make = partial(small_things.from_library, materials, materials.pick(["surface", "surface", "floor"]))
    if rng.random() < 0.6:  # one design in several colours
        meshes = _solid(make)
        return [_variant(meshes, rng, rng.choice([0.05, 0.12, 0.3])) for _ in range(size)]
    # Several designs in one colour, without which colour would seem to be all that matters.
    colour = _coat_colour(rng)
    return [_variant([_painted(mesh, colour) for mesh in _solid(make)], rng, 0.04) for _ in range(size)]


def _coat_colour(rng: Generator) -> Array:
    """Half of them are nature's: from red through brown to green, and down to black or up to white."""
    if rng.random() < 0.5:
        return textures.colour(rng, (0, 0.9), (0.15, 1))
    return np.array(colorsys.hsv_to_rgb(*rng.uniform((0, 0, 0.12), (0.22, 0.95, 1))))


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


def bent(meshes: list[Mesh], bend: Array, stretch: Array | float = 1.0) -> list[Mesh]:
    return [replace(mesh, vertices=mesh.vertices * stretch * (1 + mesh.vertices @ bend)) for mesh in meshes]


def _reshaped(meshes: list[Mesh], rng: Generator) -> list[Mesh]:
    stretch = np.exp(rng.normal(0, rng.choice([0.02, 0.06, 0.12]), 3))
    return bent(meshes, rng.normal(0, rng.choice([0.0, 0.15, 0.3]), (3, 3)), stretch)


def _variant(meshes: list[Mesh], rng: Generator, strength: float) -> list[Mesh]:
    """Slightly out of shape, perhaps reprinted, and tinted by about `strength`."""
    shared_tint, reprinted, varied = _tint(rng, strength), {}, []
    for mesh in _reshaped(meshes, rng):
        if mesh.texture is not None and id(mesh.texture) not in reprinted:
            reprinted[id(mesh.texture)] = _reprint(mesh.texture, rng, strength)
        tint = shared_tint if rng.random() < 0.7 else _tint(rng, 2 * strength)
        colours = np.clip((mesh.colours + 0.03) * tint, 0, 1.05)
        varied.append(replace(mesh, colours=colours, texture=reprinted.get(id(mesh.texture))))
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
