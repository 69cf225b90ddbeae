"""Photographs of look-alikes from the simulator, with changing side, light, background and framing."""

import csv
import math
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from epivot import geometry
from epivot.camera import Camera
from epivot.sim import Library, Mesh, Renderer, Scene
from epivot.sim.homes.lighting import Light, bake
from epivot.sim.homes.materials import Materials
from epivot_training.retrieval import look_alikes, staging
from epivot_training.retrieval.staging import SIDE_PX, Cutout
from epivot_training.workers import spread

_MEMBERS, _VIEWS = 4, 5
_FAMILIES_A_HOME = 10
_ON_A_TABLE = 0.3  # the share of families that are photographed in one sitting, against one plain background
_COLUMNS = ("path", "instance", "split", "family", "mask", "projection")
_library = cache(Library.load)


class _Shoot(NamedTuple):
    """How one family is photographed."""

    spread_rad: float  # of the sides that are seen
    margin: float  # around the object; 0 for a detector's box
    unsteadiness: float  # of the light and the hand
    gloss: float
    softness: float  # how much the object bends between views


def render_families(folder: Path, families: int, library: Path | None, seed: int, workers: int = 1) -> Path:
    """Writes photographs, masks and an index with each one's camera. Every tenth family is `test`."""
    homes = [
        range(families)[start : start + _FAMILIES_A_HOME] for start in range(0, families, _FAMILIES_A_HOME)
    ]
    done = spread(partial(_render_home, folder, library, seed), homes, workers, "rendering")
    rows = [row for home in done for row in home]
    with (index := folder / "index.csv").open("w", newline="") as file:
        csv.writer(file).writerows([_COLUMNS, *rows])
    return index


def _render_home(folder: Path, library_file: Path | None, seed: int, families: range) -> list[tuple]:
    rng, rows = np.random.default_rng([seed, families.start]), []
    library = _library(library_file) if library_file else None
    # Families that are photographed in one studio teach that a shared background proves nothing.
    rooms, studio = staging.rooms(rng, library, 3 * len(families)), staging.backdrop(Materials(rng, library))
    for number in families:
        materials, in_studio = Materials(rng, library, wildness=0.2), rng.random() < 0.35
        shoot = _Shoot(
            spread_rad=rng.choice([0.15, 0.5, 0.5, 1.0, 3.0, 3.0]),
            margin=rng.choice([0.0, 0.15, 0.3, 0.6]),
            unsteadiness=rng.choice([0.05, 0.15, 0.5]) if in_studio else rng.choice([0.6, 1.0, 1.4]),
            gloss=rng.choice([0.0, 0.0, 0.3, 0.7]),
            softness=rng.choice([0.0, 0.0, 0.0, 0.0, 0.3]),
        )
        backdrop, faults = studio, 1.0
        if rng.random() < _ON_A_TABLE:
            shoot = shoot._replace(margin=rng.choice([0.3, 0.6]), unsteadiness=rng.choice([0.05, 0.15]))
            in_studio, backdrop, faults = True, staging.table(rng), 0.15
        members = look_alikes.family(materials, _MEMBERS)
        views = [_view(meshes, rng, shoot) for meshes in members for _ in range(_VIEWS)]
        crowded = not in_studio and rng.random() < 0.4  # on a shelf, among its own kind
        for place, (thing, projection) in enumerate(views):
            background = materials.pick(rooms) if rng.random() < 0.6 else staging.backdrop(materials)
            clutter = [materials.pick(views)[0] for _ in range(rng.integers(6) if crowded else 0)]
            picture = staging.compose(thing, backdrop if in_studio else background, clutter, rng)
            if rng.random() < (0.5 if crowded else 0.05):
                picture = staging.held(picture, rng)
            name, view = f"{number:05}-{place // _VIEWS}", place % _VIEWS
            path, mask_path = f"{name}/{view}.jpg", f"{name}/.{view}.png"
            (folder / name).mkdir(parents=True, exist_ok=True)
            rgb = staging.through_a_camera(picture.rgb, rng, shoot.unsteadiness, faults)
            cv2.imwrite(
                str(folder / path), rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(70, 98))]
            )
            cv2.imwrite(str(folder / mask_path), np.rint(255 * picture.coverage).astype(np.uint8))
            numbers = "" if shoot.softness else " ".join(map(str, projection.ravel()))
            rows.append((path, name, "test" if number % 10 == 9 else "train", number, mask_path, numbers))
    return rows


def _view(meshes: list[Mesh], rng: Generator, shoot: _Shoot) -> tuple[Cutout, NDArray]:
    """With the 3×4 projection to where the cutout spans −1 to 1."""
    spread_rad, margin, unsteadiness = shoot[:3]
    meshes = look_alikes.bent(meshes, rng.normal(0, shoot.softness, (3, 3)))
    lamp_m = np.append(rng.normal(0, 1.5 * unsteadiness, 2) + 1, 2)
    lamp = Light(lamp_m, np.full(3, 0.6 + 0.2 * unsteadiness * rng.normal()), 5)
    lit = bake([replace(mesh, two_sided=False) for mesh in meshes], [lamp], np.full(3, 0.6))
    camera = Camera.from_fov(448, 448, rng.uniform(20, 60))
    facing = geometry.planar_pose(0, 0, -math.pi / 2 + rng.uniform(-spread_rad, spread_rad))
    pose = facing @ geometry.camera_mount(0, rng.uniform(-0.1, min(1.2, spread_rad)))
    pose = pose @ geometry.exp(
        [0, 0, -0.66 * camera.fx / camera.cx, 0, 0, rng.normal(0, 0.25 * unsteadiness)]
    )
    view = Renderer(Scene([replace(mesh, two_sided=True) for mesh in lit])).render(camera, pose)
    covered = (view.depth_m > 0).astype(np.uint8)
    x, y, *size = cv2.boundingRect(covered)
    zoom = 1 + margin * rng.uniform(0.4, 1.6) + rng.normal(0.03, 0.03, 2)
    sides = np.maximum(size, 32) * zoom * np.exp(rng.normal(0, 0.12 * unsteadiness))
    if margin > 0.1:  # a photograph; without a margin it is a detector's box, and will be squashed
        sides[:] = sides.max()
    centre = np.array([x, y]) + np.divide(size, 2) + rng.normal(0, 0.12 * margin + 0.01, 2) * sides
    scales = 2 * SIDE_PX / sides
    crop = np.column_stack([np.diag(scales), SIDE_PX - scales * centre])
    rgb = cv2.add(view.rgb, _highlights(view.depth_m, camera, shoot.gloss, rng)) if shoot.gloss else view.rgb
    layers = cv2.warpAffine(np.dstack([rgb * covered[..., None], 255 * covered]), crop, (2 * SIDE_PX,) * 2)
    layers = cv2.resize(layers, (SIDE_PX, SIDE_PX), interpolation=cv2.INTER_AREA).astype(np.float32) / 255
    to_photo = np.vstack([crop / SIDE_PX - [0, 0, 1], [0, 0, 1]])
    return Cutout(layers[..., :3], layers[..., 3]), to_photo @ camera.matrix @ geometry.invert(pose)[:3]


def _highlights(depth_m: NDArray, camera: Camera, gloss: float, rng: Generator) -> NDArray[np.uint8]:
    """White where the surface has the slope that mirrors one of two lamps."""
    smooth = cv2.blur(depth_m[::2, ::2], (7, 7))
    down, across = (slope * camera.fx / 2 / np.maximum(smooth, 0.1) for slope in np.gradient(smooth))
    lamps, sharpness = rng.normal(0, 0.4, (2, 2)).tolist(), rng.uniform(15, 150)
    shine = sum(1 / (1 + sharpness * ((across - x) ** 2 + (down - y) ** 2)) ** 2 for x, y in lamps)
    grey = cv2.resize(np.minimum(220 * gloss * shine, 255).astype(np.uint8), depth_m.shape[::-1])
    return np.dstack([grey] * 3)
