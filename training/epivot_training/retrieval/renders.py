"""Photographs of look-alikes from the simulator, with changing side, light, background and framing."""

import csv
import math
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from tqdm import trange

from epivot import geometry
from epivot.camera import Camera
from epivot.sim import FloorMap, Library, Mesh, Renderer, Scene, generate_home
from epivot.sim.homes import textures
from epivot.sim.homes.lighting import Light, bake
from epivot.sim.homes.materials import Materials
from epivot_training.retrieval.augment import relight
from epivot_training.retrieval.look_alikes import family

_MEMBERS, _VIEWS = 4, 5
_SIDE_PX = 288


def render_families(folder: Path, families: int, library: Library | None, seed: int) -> Path:
    """Writes photographs, masks and an index with each one's camera. Every tenth family is `test`."""
    rng = np.random.default_rng(seed)
    rooms, rows = _rooms(rng, library, homes=1 + families // 15), []
    for number in trange(families, unit="family", mininterval=2):
        materials = Materials(rng, library, wildness=0.2)
        # A family photographed in one studio teaches that a shared background proves nothing.
        studio = _backdrop(materials) if rng.random() < 0.4 else None
        unsteadiness = 1.0 if studio is None else rng.choice([0.1, 0.3, 1.0])  # of the light
        spread_rad, framing = rng.choice([0.5, 1.0, 3.0, 3.0]), rng.choice([0.0, 0.15, 0.3, 0.6])
        for member, meshes in enumerate(family(materials, _MEMBERS)):
            name = f"{number:05}-{member}"
            (folder / name).mkdir(parents=True, exist_ok=True)
            for view in range(_VIEWS):
                rgb, mask, projection = _view(meshes, rng, spread_rad, framing, unsteadiness)
                background = studio
                if background is None:
                    background = materials.pick(rooms) if rng.random() < 0.75 else _backdrop(materials)
                rgb, mask = _compose(rgb, mask, background, rng)
                path, mask_path = f"{name}/{view}.jpg", f"{name}/.{view}.png"
                quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(70, 98))]
                cv2.imwrite(str(folder / path), _through_a_camera(rgb, rng, unsteadiness)[..., ::-1], quality)
                cv2.imwrite(str(folder / mask_path), np.rint(255 * mask).astype(np.uint8))
                split = "test" if number % 10 == 9 else "train"
                rows.append((path, name, split, number, mask_path, " ".join(map(str, projection.ravel()))))
    with (index := folder / "index.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "instance", "split", "family", "mask", "projection"), *rows])
    return index


def _view(
    meshes: list[Mesh], rng: Generator, spread_rad: float, margin: float, unsteadiness: float
) -> tuple[NDArray, NDArray, NDArray]:
    """Colour times coverage, coverage, and the 3×4 projection to where they span −1 to 1."""
    lamp = Light(
        np.append(rng.normal(0, 1.5 * unsteadiness, 2) + 1, 2),
        np.full(3, 0.5 + 0.2 * unsteadiness * rng.normal()),
        5,
    )
    lit = bake([replace(mesh, two_sided=False) for mesh in meshes], [lamp], np.full(3, 0.7))
    camera = Camera.from_fov(448, 448, rng.uniform(20, 55))
    facing = geometry.planar_pose(0, 0, -math.pi / 2 + rng.uniform(-spread_rad, spread_rad))
    pose = facing @ geometry.camera_mount(0, rng.uniform(0, min(1.2, spread_rad)))
    pose = pose @ geometry.exp([0, 0, -0.62 * camera.fx / camera.cx, 0, 0, rng.normal(0, 0.2 * unsteadiness)])
    view = Renderer(Scene([replace(mesh, two_sided=True) for mesh in lit])).render(camera, pose)
    covered = (view.instance > 0).astype(np.uint8)
    x, y, *size = cv2.boundingRect(covered)
    sides = np.maximum(size, 32) * (1 + margin * rng.uniform(0.4, 1.6) + rng.normal(0.03, 0.03, 2))
    if margin > 0.1:  # a photograph; without a margin it is a detector's box, and will be squashed
        sides[:] = sides.max()
    centre = np.array([x, y]) + np.divide(size, 2) + rng.normal(0, 0.12 * margin + 0.01, 2) * sides
    scales = 2 * _SIDE_PX / sides
    crop = np.column_stack([np.diag(scales), _SIDE_PX - scales * centre])
    layers = np.dstack([view.rgb * covered[..., None], 255 * covered])
    layers = cv2.warpAffine(layers, crop, (2 * _SIDE_PX, 2 * _SIDE_PX))
    layers = cv2.resize(layers, (_SIDE_PX, _SIDE_PX), interpolation=cv2.INTER_AREA).astype(np.float32) / 255
    to_photo = np.vstack([crop / _SIDE_PX - [0, 0, 1], [0, 0, 1]])
    return layers[..., :3], layers[..., 3], to_photo @ camera.matrix @ geometry.invert(pose)[:3]


def _compose(rgb: NDArray, mask: NDArray, background: NDArray, rng: Generator) -> tuple[NDArray, NDArray]:
    side = int(min(background.shape[:2]) * rng.uniform(0.5, 1))
    top, left = (rng.integers(length - side + 1) for length in background.shape[:2])
    behind = cv2.resize(background[top : top + side, left : left + side], mask.shape).astype(np.float32) / 255
    shadow = cv2.blur(np.roll(mask, 10, axis=0), (31, 31))
    rgb = rgb + behind * ((1 - mask) * (1 - rng.uniform(0, 0.4) * shadow))[..., None]
    if rng.random() < 0.15:  # something reaches in from the edge, as a hand does
        angle, hidden = rng.uniform(0, math.tau), np.zeros(mask.shape, np.uint8)
        centre = _SIDE_PX * (0.5 + 0.5 * np.array([math.cos(angle), math.sin(angle)]))
        axes = _SIDE_PX * rng.uniform((0.5, 0.15), (0.85, 0.4))
        cv2.ellipse(hidden, (centre.tolist(), axes.tolist(), math.degrees(angle)), 1, -1)
        rgb[hidden > 0], mask = textures.colour(rng) * (0.7 + 0.3 * behind[hidden > 0]), mask * (1 - hidden)
    return rgb, mask


def _through_a_camera(rgb: NDArray, rng: Generator, unsteadiness: float) -> NDArray[np.uint8]:
    if rng.random() < 0.25:  # far from a robot's camera
        small = int(rng.integers(32, 128))
        rgb = cv2.resize(cv2.resize(rgb, (small, small), interpolation=cv2.INTER_AREA), rgb.shape[:2])
    rgb = relight(rgb, rng, unsteadiness)
    noise = rng.standard_normal(rgb.shape, np.float32) * rng.uniform(0, 4)
    return np.clip(255 * rgb + noise, 0, 255).astype(np.uint8)


def _backdrop(materials: Materials) -> NDArray[np.uint8]:
    """A wall over a table, or a picture."""
    rng = materials.rng
    if rng.random() < 0.5:
        material = materials.anything()
        assert material.texture is not None
        return (material.texture * np.clip(material.colour, 0, 1)).astype(np.uint8)
    image = 255 * textures.colour(rng, (0, 0.8)) * (1 + 0.03 * textures.noise(rng, 1.5))[..., None]
    image[: rng.integers(len(image))] *= rng.uniform(0.6, 1)
    return np.clip(image, 0, 255).astype(np.uint8)


def _rooms(rng: Generator, library: Library | None, homes: int) -> list[NDArray[np.uint8]]:
    camera, views = Camera.from_fov(512, 512, 60), []
    for _ in range(homes):
        scene = generate_home(int(rng.integers(10**6, 10**9)), library)
        renderer, floor = Renderer(scene), FloorMap(scene, radius_m=0.3, height_m=1.5)
        for _ in range(40):
            x, y, _ = floor.random_point(rng)
            mount = geometry.camera_mount(rng.uniform(0.6, 1.5), rng.uniform(0, 0.7))
            views.append(
                renderer.render(camera, geometry.planar_pose(x, y, rng.uniform(0, math.tau)) @ mount).rgb
            )
    return views
