"""Everyday kinds of thing, each drawn anew: packages, fruit, cups, toys, animals and vehicles."""

import string

import cv2
import numpy as np
from numpy.random import Generator

from epivot.geometry import Array
from epivot.sim.homes import textures
from epivot.sim.homes.materials import Material, Materials
from epivot.sim.homes.shapes import Piece, pose_at
from epivot.sim.scene import Image

_FONTS = (cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_TRIPLEX, cv2.FONT_HERSHEY_SCRIPT_COMPLEX)
_ONE_WORD = 0.2  # the share of brands whose flavours differ in nothing else


def package(rng: Generator, label: Material, lid: Material) -> Piece:
    piece, (width, depth, height) = Piece(), rng.uniform((0.3, 0.25, 0.5), (0.6, 0.4, 1))
    if rng.random() < 0.7:
        piece.box(label, (width, depth, height))
    else:
        piece.cylinder(label, width / 2, height, sides=24)
    piece.cylinder(lid, 0.25 * depth, rng.uniform(0.01, 0.1), (0, 0, height))
    return piece


def lump(rng: Generator, coat: Material, trim: Material) -> Piece:
    """A fruit or a pot: a plain, round thing with little to tell its sides apart."""
    piece, angles = Piece(), np.linspace(0, 3.14, 20)
    radii = np.sin(angles) ** rng.uniform(0.5, 1) * (1 + rng.uniform(-0.5, 0.3) * np.cos(angles)) / 2
    heights = (1 + np.cos(angles)) * rng.uniform(0.35, 0.7)
    piece.lathe(coat, np.column_stack([radii, heights]), sides=28)
    piece.cylinder(trim, rng.uniform(0.01, 0.06), heights[0] + rng.uniform(0, 0.25))
    return piece


def cup(rng: Generator, coat: Material, trim: Material) -> Piece:
    piece, height = Piece(), rng.uniform(0.4, 1.1)
    along = np.linspace(1, 0, 8)
    radii = 0.4 - rng.uniform(0, 0.2) * (1 - along) ** rng.uniform(1, 4)
    outside = np.column_stack([radii, height * along])
    piece.lathe(coat, outside, sides=28)
    piece.lathe(trim, [(0, 0.05), *(outside[::-1] * (0.93, 0.95) + (0, 0.05 * height)), outside[0]], sides=28)
    reach, thickness = rng.uniform((0.15, 0.05), (0.3, 0.1))
    for angle in np.linspace(-1.8, 1.8, 16):
        at = 0.36 + reach * np.cos(angle), 0, height * (0.5 + 0.28 * np.sin(angle))
        piece.blob(coat, (thickness + 0.02, thickness, thickness), at, rings=4)
    return piece


def figure(rng: Generator, coat: Material, trim: Material) -> Piece:
    """A soft toy or a bag: limbs on a body."""
    piece = Piece()
    piece.blob(coat, tuple(rng.uniform(0.3, 0.9, 3)), roundness=rng.uniform(0.5, 1), rings=12)
    for _ in range(rng.integers(3, 9)):
        size, at = (
            rng.uniform((0.08, 0.08, 0.3), (0.3, 0.3, 0.7)),
            rng.uniform((-0.1, -0.1, 0.2), (0.1, 0.1, 0.4)),
        )
        _limb(piece, trim if rng.random() < 0.3 else coat, size, at, *rng.uniform(-3, 3, 2))
    return piece


def animal(rng: Generator, coat: Material, trim: Material) -> Piece:
    piece, (girth, legs, neck, head) = Piece(), rng.uniform((0.25, 0.15, 0.1, 0.16), (0.42, 0.5, 0.45, 0.32))
    piece.blob(coat, (0.85 * girth, 0.9, girth), (0, 0, legs - girth / 3), roundness=0.8, rings=12)
    for x, y in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
        hip = (x * girth / 4, 0.28 * y, legs + 0.1)
        _limb(piece, coat, (girth / 3, girth / 2.4, legs + 0.15), hip, 0, np.pi + rng.normal(0, 0.2))
    lean, turn = rng.uniform(0.3, 1.2), rng.normal(0, 0.5)
    _limb(piece, coat, (girth / 2, girth / 1.6, neck + 0.2), (0, 0.27, legs + girth / 6), 0, -lean)
    skull = np.array([0, 0.27 + (neck + 0.1) * np.sin(lean), legs + girth / 6 + (neck + 0.1) * np.cos(lean)])
    piece.blob(coat, (head, head, head), tuple(skull - (0, 0, head / 2)))
    _limb(piece, trim, (head / 1.7, head / 1.7, head * rng.uniform(0.7, 1.3)), skull, turn, -1.9)
    ear = rng.uniform((0.04, 0.02, 0.15), (0.12, 0.05, 0.28))
    for side in (-1, 1):
        _limb(piece, trim, ear, skull, turn + side * 1.5, 0.6)
        eye = skull + head * np.array([0.22 * side, 0.4, 0.1])
        piece.blob(Material((0.05, 0.05, 0.05)), (0.04, 0.04, 0.04), tuple(eye), rings=4)
    _limb(piece, trim, (0.06, 0.06, rng.uniform(0.1, 0.45)), (0, -0.4, legs + 0.05), 0, rng.uniform(0.3, 2.8))
    return piece


def vehicle(rng: Generator, coat: Material, trim: Material) -> Piece:
    piece, (width, height, wheel) = Piece(), rng.uniform((0.36, 0.14, 0.15), (0.5, 0.28, 0.24))
    piece.blob(coat, (width, 1, height), (0, 0, 0.05), rng.uniform(0.2, 0.6), rings=12)
    cabin, at = (0.85 * width, rng.uniform(0.3, 0.7), 0.28), (0, rng.uniform(-0.15, 0.1), height - 0.08)
    piece.blob(trim, cabin, at, rng.uniform(0.3, 0.8), rings=10)
    for x, y in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
        piece.blob(Material((0.1, 0.1, 0.1)), (0.08, wheel, wheel), (x * width / 2.2, 0.3 * y, 0))
        piece.blob(trim, (0.1, wheel / 2, wheel / 2), (x * width / 2.1, 0.3 * y, wheel / 4), rings=4)
    return piece


def _limb(piece: Piece, material: Material, size: Array | tuple, at: Array | tuple, *angles: float) -> None:
    limb = Piece()
    limb.blob(material, tuple(size))
    piece.add(limb, pose_at(tuple(at), *angles))


def mottled(rng: Generator, colours: Array, style: Array) -> Material:
    """Skin, peel or glaze in two `colours`. `style` is four numbers from 0 to 1; the blotches are new."""
    blotches = textures.noise(rng, 1 + 1.2 * style[0], 1 + 4 * style[0] * (style[3] > 0.7))
    share = np.clip((0.2 + 3 * style[1] ** 2) * (blotches - 2 * style[2]), 0, 1)
    grain = 1 + 0.1 * style[3] ** 2 * textures.noise(rng, 0.6)
    image = (colours[0] + share[..., None] * (colours[1] - colours[0])) * grain[..., None]
    return Material(texture=np.clip(255 * image, 0, 255).astype(np.uint8))


def labels(materials: Materials, count: int) -> list[Image]:
    """One brand's layout, in `count` flavours that differ in a colour, a word or a picture."""
    rng, side, layout = materials.rng, textures.SIDE, int(materials.rng.integers(2**32))
    paper = 255 * textures.colour(rng, (0, 0.15) if rng.random() < 0.6 else (0.3, 0.9), (0.7, 1))
    ink, accent, picture = 220 * textures.colour(rng, (0.3, 1), (0.1, 0.9)), _accent(rng), materials.picture()
    flavours, panel, one_word = [], rng.random(), rng.random() < _ONE_WORD
    word_row = rng.integers(60, side - 60)
    for _ in range(count):
        brand = np.random.default_rng(layout)
        if not one_word:
            accent = _accent(rng) if rng.random() < 0.75 else accent
            picture = materials.picture() if rng.random() < 0.6 else picture
        image = np.full((side, side, 3), paper, np.uint8)
        top, height = brand.integers(0, side - 30), int(20 + 130 * panel**2)
        image[top : top + height] = accent
        (left, top), size = brand.integers((10, 90), (110, 170)), brand.integers((70, 40), (140, 85))
        assert picture.texture is not None
        image[top : top + size[1], left : left + size[0]] = cv2.resize(picture.texture, size.tolist())
        rows = range(int(brand.integers(15, 40)), side, int(brand.integers(24, 50)))
        for row in rows:
            scale, coloured, shared = brand.choice([0.35, 0.5, 0.8, 1.1]), *(brand.random(2) < (0.5, 0.7))
            if one_word:
                shared = not 0 <= row - word_row < rows.step
                scale = scale if shared else 0.8
            letters = list(string.ascii_uppercase if scale > 0.6 else string.ascii_lowercase + "    ")
            words = ["".join(source.choice(letters, int(6 / scale))) for source in (rng, brand)]
            font, left = _FONTS[brand.integers(len(_FONTS))], int(brand.integers(2, 20))
            # Letters are drawn narrow, because the label is stretched over a tall face.
            strip = np.zeros((48, side // 2 + 24), np.uint8)
            cv2.putText(strip, words[int(shared)], (left, 34), font, scale, (255,), round(0.7 + 2 * scale))
            band = image[max(row - 24, 0) : row + 24]
            share = cv2.resize(strip, (side, len(band)))[..., None] / 255
            band[:] = band + share * ((0.8 * accent if coloured else ink) - band)
        flavours.append(image)
    return flavours


def _accent(rng: Generator) -> Array:
    return 255 * textures.colour(rng, (0.4, 1), (0.4, 1))
