"""Procedural textures. Surfaces repeat without a seam, and most are nearly white, for a colour to tint."""

import colorsys
import string

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from epivot.geometry import Array
from epivot.sim.scene import Image

SIDE = 256
_RAMP = np.arange(SIDE, dtype=np.float32) / SIDE


def colour(rng: Generator, saturation: tuple = (0.2, 0.8), value: tuple = (0.3, 0.95)) -> Array:
    return np.array(colorsys.hsv_to_rgb(rng.random(), rng.uniform(*saturation), rng.uniform(*value)))


def noise(rng: Generator, smoothness: float = 1.0, stretch: float = 1.0) -> NDArray:
    """Fractal noise of unit variance, drawn out along the rows by `stretch`."""
    frequency = np.hypot(np.fft.fftfreq(SIDE)[:, None], stretch * np.fft.rfftfreq(SIDE)).astype(np.float32)
    spectrum = rng.standard_normal((*frequency.shape, 2), np.float32).view(np.complex64)[..., 0]
    spectrum[0, 0] = 0
    field = np.fft.irfft2(spectrum * (frequency + 2 / SIDE) ** -smoothness).astype(np.float32)
    return field / field.std()


def plaster(rng: Generator) -> Image:
    return _grey(0.94 + rng.uniform(0.003, 0.022) * noise(rng, rng.uniform(0.6, 1.4)))


def stone(rng: Generator) -> Image:
    """Concrete, carpet or granite."""
    return _grey(0.8 + rng.uniform(0.03, 0.1) * noise(rng, rng.uniform(0.3, 1.3)))


def marble(rng: Generator) -> Image:
    return _grey(0.95 - rng.uniform(0.1, 0.4) * np.exp(-5 * np.abs(noise(rng, 1.8, 2))))


def wood(rng: Generator) -> Image:
    return _grey(_grain(rng))


def planks(rng: Generator) -> Image:
    shades, joints = _blocks(rng, int(rng.integers(8, 17)), int(rng.integers(1, 4)), rng.random(17), 1)
    return _grey(_grain(rng) * (1 - rng.uniform(0.1, 0.3) * shades) * (1 - 0.3 * joints) * 1.1)


def tiles(rng: Generator) -> Image:
    count = rng.choice([2, 4, 8])
    shades, joints = _blocks(rng, count, count, np.zeros(count), int(rng.integers(1, 3)))
    field = 0.95 - rng.uniform(0, 0.18) * shades + rng.uniform(0.005, 0.03) * noise(rng, 1.3)
    if rng.random() < 0.2:
        field *= 1 - rng.uniform(0.2, 0.8) * (np.add.outer(*[(_RAMP * count).astype(int)] * 2) % 2)
    return _grey(np.where(joints, rng.uniform(0.4, 0.75), field))


def bricks(rng: Generator) -> Image:
    shades, joints = _blocks(rng, 16, int(rng.integers(3, 7)), np.arange(16) / 2, 2)
    return _grey(np.where(joints, rng.uniform(0.5, 1), 0.85 - 0.25 * shades) + 0.04 * noise(rng, 0.7))


def fabric(rng: Generator) -> Image:
    return _grey(0.86 + rng.uniform(0.01, 0.04) * (noise(rng, 0.5, 8) + noise(rng, 0.5, 1 / 8)))


def stripes(rng: Generator) -> Image:
    """Stripes, slats or a tartan."""
    bands = np.resize(1 - rng.uniform(0.08, 0.4) * rng.random(rng.choice([2, 4, 8])), 32).repeat(SIDE // 32)
    return _grey(np.outer(bands if rng.random() < 0.3 else np.ones(SIDE), bands) + 0.012 * noise(rng))


def motif(rng: Generator) -> Image:
    """Wallpaper: a small drawing, mirrored and repeated."""
    cell = cv2.cvtColor(_shapes(rng, SIDE // 8, 5), cv2.COLOR_RGB2GRAY) / 255
    cell = np.pad(cell, (0, SIDE - len(cell)), "symmetric")
    return _grey(1 - rng.uniform(0.15, 0.5) * cell)


def film(rng: Generator) -> Image:
    """The dirt on glass: black where it is clean."""
    return _grey(rng.uniform(0.1, 0.25) * (noise(rng, 1.6) + rng.uniform(-0.5, 1)))


def rug(rng: Generator) -> Image:
    image = np.pad(_shapes(rng, SIDE // 4, 24), ((0, SIDE * 3 // 4),) * 2 + ((0, 0),), "symmetric")
    image = 0.45 * image + 140 * colour(rng, (0.1, 0.6), (0.5, 1))
    for width in (40, 24, 12):
        cv2.rectangle(image, (0, 0), (SIDE, SIDE), tuple(255 * colour(rng, (0.1, 0.5))), width)
    return _bytes(image / 255 + 0.03 * noise(rng, 0.3)[..., None])


def collage(rng: Generator) -> Image:
    """Overlapping shapes of all sizes, whose statistics are close to a photograph's."""
    return _shapes(rng, SIDE, int(10 ** rng.uniform(0.9, 2.3)))


def landscape(rng: Generator) -> Image:
    """Hills under a sky, for a painting or a window."""
    sky = 0.5 * colour(rng, (0, 0.5), (0.9, 1)) + (0.25, 0.36, 0.5)
    image = sky + (1 - sky) * (1.4 * _RAMP[:, None] + 0.15 * noise(rng, 1.6, 3))[..., None]
    ground, leaves = 0.3 * colour(rng) + (0.12, 0.3, 0.08), noise(rng, 0.9)
    for haze, ridge in zip((0.6, 0.3, 0.0), noise(rng, 1.9)[::80], strict=False):
        below = _RAMP[:, None] > 0.78 - 0.5 * haze + 0.06 * ridge
        image[below] = (haze * sky + (1 - haze) * ground) * (1 + (0.2 - 0.3 * haze) * leaves[below, None])
    return _bytes(image)


def poster(rng: Generator) -> Image:
    """A page, a label or a screen: a heading, lines of text and perhaps a picture."""
    paper = 255 * colour(rng, (0, 0.5), (0.8, 1)) * (0.25 if rng.random() < 0.2 else 1)
    image, ink = np.full((SIDE, SIDE, 3), paper, np.uint8), tuple(255 - paper * 0.9)
    letters, size = list(string.ascii_lowercase + " " * 6), rng.uniform(0.35, 0.8)
    write(image, "".join(rng.choice(letters, 7)).upper(), 34, 1.2, tuple(200 * colour(rng)))
    for row in range(75, SIDE - 10, int(32 * size)):
        write(image, "".join(rng.choice(letters, int(rng.uniform(7, 13) / size))), row, size, ink)
    if rng.random() < 0.6:
        top, left = rng.integers(60, 120), rng.integers(8, 120)
        image[top : top + 128, left : left + 128] = _shapes(rng, 128, 20)
    return image


def write(image: Image, text: str, row: int, size: float, ink: tuple) -> None:
    """Centred on `row`."""
    font, weight = cv2.FONT_HERSHEY_DUPLEX, max(round(2 * size), 1)
    (width, height), _ = cv2.getTextSize(text, font, size, weight)
    origin = (image.shape[1] - width) // 2, row + height // 2
    cv2.putText(image, text, origin, font, size, ink, weight, cv2.LINE_AA)


def _shapes(rng: Generator, side: int, count: int) -> Image:
    palette = [tuple(255 * colour(rng, (0, 0.8), (0.1, 1))) for _ in range(6)]
    image = np.full((side, side, 3), palette[0], np.uint8)
    for radius in np.sort(0.02 * side * 22 ** rng.random(count) ** 1.5)[::-1]:
        centre, ink = rng.uniform(0, side, 2), palette[rng.integers(6)]
        if rng.random() < 0.4:
            cv2.circle(image, centre.astype(int).tolist(), int(radius), ink, -1, cv2.LINE_AA)
        else:
            corners = (centre + rng.normal(0, radius, (4, 2))).astype(np.int32)
            cv2.fillPoly(image, [corners], ink, cv2.LINE_AA)
    return image


def _grain(rng: Generator) -> NDArray:
    rings = np.sin(rng.uniform(3, 9) * noise(rng, 1.9, 7))
    return 0.85 + rng.uniform(0.015, 0.05) * rings + 0.035 * noise(rng, 0.7, 14)


def _blocks(
    rng: Generator, rows: int, columns: int, shifts: NDArray, joint_px: int
) -> tuple[NDArray, NDArray]:
    """For courses of blocks: a random shade from 0 to 1 for each, and a mask of the joints."""
    down = _RAMP[:, None] * rows
    across = _RAMP * columns + shifts[down.astype(int)]
    joints = (down % 1 < joint_px * rows / SIDE) | (across % 1 < joint_px * columns / SIDE)
    return rng.random((rows, columns))[down.astype(int), across.astype(int) % columns], joints


def _grey(field: NDArray) -> Image:
    return cv2.cvtColor(_bytes(field), cv2.COLOR_GRAY2RGB).astype(np.uint8, copy=False)


def _bytes(field: NDArray) -> Image:
    return np.clip(field * 255, 0, 255).astype(np.uint8)
