"""Makes a photograph of a rendered object: what is behind it, what hides it, and the camera's faults."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from epivot import geometry
from epivot.camera import Camera
from epivot.sim import FloorMap, Library, Renderer, generate_home
from epivot.sim.homes import textures
from epivot.sim.homes.materials import Materials
from epivot_training.retrieval.augment import relight

SIDE_PX = 288


class Cutout(NamedTuple):
    rgb: NDArray  # colour times coverage
    coverage: NDArray


def rooms(rng: Generator, library: Library | None, count: int) -> list[NDArray[np.uint8]]:
    scene, camera = generate_home(int(rng.integers(10**6, 10**9)), library), Camera.from_fov(448, 448, 60)
    renderer, floor, views = Renderer(scene), FloorMap(scene, radius_m=0.3, height_m=1.5), []
    for _ in range(count):
        x, y, _ = floor.random_point(rng)
        mount = geometry.camera_mount(rng.uniform(0.6, 1.5), rng.uniform(0, 0.7))
        views.append(
            renderer.render(camera, geometry.planar_pose(x, y, rng.uniform(0, math.tau)) @ mount).rgb
        )
    return views


def backdrop(materials: Materials) -> NDArray[np.uint8]:
    """A wall over a table, or a picture."""
    rng = materials.rng
    if rng.random() < 0.5:
        material = materials.anything()
        assert material.texture is not None
        return (material.texture * np.clip(material.colour, 0, 1)).astype(np.uint8)
    return table(rng)


def table(rng: Generator) -> NDArray[np.uint8]:
    """Plain, with a darker wall behind it."""
    image = 255 * textures.colour(rng, (0, 0.8)) * (1 + 0.03 * textures.noise(rng, 1.5))[..., None]
    image[: rng.integers(len(image))] *= rng.uniform(0.6, 1)
    return np.clip(image, 0, 255).astype(np.uint8)


def compose(thing: Cutout, background: NDArray, clutter: Sequence[Cutout], rng: Generator) -> Cutout:
    """The whole picture, and how much of each pixel shows `thing`."""
    side = int(min(background.shape[:2]) * rng.uniform(0.5, 1))
    top, left = (rng.integers(length - side + 1) for length in background.shape[:2])
    behind: NDArray = cv2.resize(
        background[top : top + side, left : left + side], (SIDE_PX, SIDE_PX)
    ) / np.float32(255)
    for other in clutter:
        scale, angle = rng.uniform(0.3, 0.7), rng.uniform(0, math.tau)
        corner = SIDE_PX * ((1 - scale) / 2 + rng.uniform(0.3, 0.55) * _direction(angle))
        moving = np.column_stack([scale * np.eye(2), corner])
        rgb, coverage = (cv2.warpAffine(layer, moving, (SIDE_PX, SIDE_PX)) for layer in other)
        behind = rgb * rng.uniform(0.5, 1) + behind * (1 - coverage[..., None])
    if rng.random() < 0.25:
        behind = cv2.GaussianBlur(behind, (0, 0), rng.uniform(0.7, 3))
    rgb, mask = thing
    shadow = cv2.blur(np.roll(mask, 10, axis=0), (31, 31))
    return Cutout(rgb + behind * ((1 - mask) * (1 - rng.uniform(0, 0.4) * shadow))[..., None], mask)


def held(picture: Cutout, rng: Generator) -> Cutout:
    """An arm and its fingers reach in from the edge."""
    hand, outwards = np.zeros((SIDE_PX, SIDE_PX), np.uint8), _direction(angle := rng.uniform(0, math.tau))
    palm, width = SIDE_PX * (0.5 + rng.uniform(0.25, 0.4) * outwards), int(rng.integers(14, 30))
    strokes = [(palm + SIDE_PX * outwards, 3 * width)]
    strokes += [(palm - 3 * width * _direction(angle + turn), width) for turn in rng.uniform(-1.3, 1.3, 3)]
    for end, thickness in strokes:
        cv2.line(hand, palm.astype(int).tolist(), end.astype(int).tolist(), (255,), thickness, cv2.LINE_AA)
    covered = hand / np.float32(255)
    skin = np.array([0.9, 0.66, 0.55]) ** rng.uniform(0.7, 1.5) * rng.uniform(0.4, 1)
    colour = (skin if rng.random() < 0.7 else textures.colour(rng)).astype(np.float32)
    shaded = colour * cv2.blur(covered, (width, width))[..., None]
    return Cutout(picture.rgb + covered[..., None] * (shaded - picture.rgb), picture.coverage * (1 - covered))


def through_a_camera(
    rgb: NDArray, rng: Generator, unsteadiness: float, faults: float = 1.0
) -> NDArray[np.uint8]:
    """With `unsteadiness` 0 the light is that of every other photograph. `faults` scales the exceptions."""
    uneven = np.exp(
        rng.normal(0, 0.1 * unsteadiness, (3, 3, 1)) + rng.normal(0, 0.015 * unsteadiness, (3, 3, 3))
    )
    rgb = rgb * cv2.resize(uneven.astype(np.float32), rgb.shape[:2], interpolation=cv2.INTER_CUBIC)
    if rng.random() < 0.2 * faults:  # far from a robot's camera
        small = int(rng.integers(36, 160))
        rgb = cv2.resize(cv2.resize(rgb, (small, small), interpolation=cv2.INTER_AREA), rgb.shape[:2])
    # Even in a studio, a camera may be set otherwise.
    rgb = relight(np.maximum(rgb, 0), rng, unsteadiness if rng.random() < 1 - 0.3 * faults else 1.2)
    noise = rng.standard_normal(rgb.shape, np.float32) * rng.uniform(0, 3)
    return np.clip(255 * rgb + noise, 0, 255).astype(np.uint8)


def _direction(angle: float) -> NDArray:
    return np.array([math.cos(angle), math.sin(angle)])
