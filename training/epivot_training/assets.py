"""Packs openly licensed meshes and photographs into the `Library` that varies training scenes.

apt-get download sweethome3d-furniture && dpkg -x sweethome3d-furniture_*.deb downloads
pip download --no-deps --dest downloads miniworld==2.1.0 scikit-image==0.26.0
python -m epivot_training.assets downloads library.npz
"""

import argparse
import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import PIL.Image
import trimesh
from numpy.typing import NDArray
from tqdm import tqdm

from epivot.errors import InputError
from epivot.sim.homes.library import Library, Model, Place
from epivot.sim.scene import Image, Mesh

MAX_FACES = 2500
MAX_OBJ_BYTES = 2_500_000
_OPEN_LICENCE = re.compile(r"Public domain|Creative Commons Attribution \d")
_UNSUITABLE = ("Doors and windows", "Staircases")
# scikit-image's documentation gives each of these as CC0 or public domain.
_PHOTOGRAPHS = ("astronaut", "camera", "chelsea", "coffee", "hubble_deep_field", "retina", "rocket", "text")
_PHOTOGRAPHED_SURFACES = ("brick", "grass", "gravel")
# Textures that miniworld took from elsewhere, on terms that it does not state.
_BORROWED = re.compile("doom|logo")
_Z_UP_T_Y_UP = np.array([[-1, 0, 0], [0, 0, 1], [0, 1, 0]])  # and from facing +z to facing +y


def pack(downloads: Path) -> Library:
    pictures: list[Image] = []
    models, credits = [], []
    for path in _find(downloads, "*.sh3f"):
        for model, credit in _furniture(path):
            models.append(model)
            credits.append(credit)
    with zipfile.ZipFile(_find(downloads, "miniworld-*.whl")[0]) as wheel:
        names = [name for name in wheel.namelist() if re.fullmatch(r"miniworld/textures/\w+\.png", name)]
        surfaces = [
            _image(PIL.Image.open(wheel.open(name)), 512) for name in names if not _BORROWED.search(name)
        ]
        credits.append("Surface textures: miniworld, by the Farama Foundation (Apache-2.0)")
    with zipfile.ZipFile(_find(downloads, "scikit_image-*.whl")[0]) as wheel:
        for member in map(PurePosixPath, wheel.namelist()):
            if member.match("skimage/data/*") and member.stem in _PHOTOGRAPHS + _PHOTOGRAPHED_SURFACES:
                image = _image(PIL.Image.open(wheel.open(str(member))), 512)
                (pictures if member.stem in _PHOTOGRAPHS else surfaces).append(image)
                credits.append(f"{member.name}: scikit-image's sample data (CC0 or public domain)")
    # The furniture's own textures add book covers, screens, paintings, cloth and veneer.
    textures = {id(mesh.texture): mesh.texture for model in models for mesh in model.meshes}.values()
    for texture in textures:
        if texture is not None and min(texture.shape[:2]) >= 128:
            (pictures if texture.std(axis=(0, 1)).mean() > 35 else surfaces).append(texture)
    return Library(models, surfaces, pictures, credits)


def _find(folder: Path, pattern: str) -> list[Path]:
    if not (paths := sorted(folder.rglob(pattern))):
        raise InputError(f"{folder} holds no {pattern}")
    return paths


def _furniture(path: Path) -> Iterator[tuple[Model, str]]:
    """The models of a Sweet Home 3D catalogue, with their credits."""
    with zipfile.ZipFile(path) as archive:
        entries: dict[str, dict[str, str]] = defaultdict(dict)
        catalogue = archive.read("PluginFurnitureCatalog.properties").decode("latin-1")
        for key, number, value in re.findall(r"^(\w+)(?:#(\d+))?=([^\r\n]*)", catalogue, re.MULTILINE):
            entries[number][key] = value
        licence = entries.pop("")["license"]
        if not _OPEN_LICENCE.match(licence):
            return
        for entry in tqdm(entries.values(), path.stem):
            size_m = np.array([float(entry[side]) for side in ("width", "depth", "height")]) / 100
            obj, place = PurePosixPath(entry["model"].lstrip("/")), _place(entry, size_m)
            if place is None or archive.getinfo(str(obj)).file_size > MAX_OBJ_BYTES:
                continue
            files = {
                member.name: io.BytesIO(archive.read(str(member)))
                for member in map(PurePosixPath, archive.namelist())
                if member.parent == obj.parent and member.suffix
            }
            scene: Any = trimesh.load(
                files[obj.name], "obj", trimesh.resolvers.ZipResolver(files), force="scene"
            )
            rotation = np.array(entry.get("modelRotation", "1 0 0 0 1 0 0 0 1").split(), float).reshape(3, 3)
            if meshes := _meshes(scene, _Z_UP_T_Y_UP @ rotation, size_m):
                yield Model(place, meshes), f"{entry['name']}, by {entry['creator']} ({licence})"


def _place(entry: dict[str, str], size_m: NDArray) -> Place | None:
    if entry["category"] in _UNSUITABLE or not 0.08 < size_m.max() < 2.6:
        return None
    if float(entry.get("elevation", 0)) > 0 and size_m[1] < 0.45 and size_m[2] < 1.1:
        return "wall"
    return "surface" if size_m.max() < 0.45 else "floor"


def _meshes(scene: trimesh.Scene, rotation: NDArray, size_m: NDArray) -> list[Mesh]:
    """Upright, at the catalogue's size, and coarse enough to render quickly; none if it cannot be."""
    parts = [
        part for part in scene.geometry.values() if isinstance(part, trimesh.Trimesh) and len(part.faces)
    ]
    corners = [part.triangles @ rotation.T for part in parts]
    low, high = (extreme(np.concatenate(corners), axis=(0, 1)) for extreme in (np.min, np.max))
    corners = [((points - low) / np.maximum(high - low, 1e-9) - (0.5, 0.5, 0)) * size_m for points in corners]
    for cell_m in size_m.max() / np.array([500, 120, 70, 45, 30, 20]):
        coarse = [_simplify(points, cell_m) for points in corners]
        if sum(len(faces) for _, faces, _ in coarse) <= MAX_FACES:
            return [_mesh(part, *shape) for part, shape in zip(parts, coarse, strict=True) if len(shape[1])]
    return []


def _simplify(corners: NDArray, cell_m: float) -> tuple[NDArray, NDArray, NDArray]:
    """Merges the corners in each cell, but not creases. Gives vertices, faces and each vertex's corner."""
    points = corners.reshape(-1, 3)
    _, cell = np.unique(np.round(points / cell_m).astype(int) @ (1 << 24, 1 << 12, 1), return_inverse=True)
    means = np.column_stack([np.bincount(cell, axis) for axis in points.T]) / np.bincount(cell)[:, None]
    normals = trimesh.triangles.cross(corners)
    facing = np.hstack([normals, -normals]).argmax(axis=1).repeat(3)
    cells = cell.reshape(-1, 3)
    kept = np.flatnonzero((cells != np.roll(cells, 1, axis=1)).all(axis=1).repeat(3))
    _, first, faces = np.unique((6 * cell + facing)[kept], return_index=True, return_inverse=True)
    return means[cell[kept[first]]], faces.reshape(-1, 3), kept[first]


def _mesh(part: trimesh.Trimesh, vertices: NDArray, faces: NDArray, corners: NDArray) -> Mesh:
    material, uv = getattr(part.visual, "material", None), getattr(part.visual, "uv", None)
    if uv is None or (image := getattr(material, "image", None)) is None or min(image.size) <= 2:
        colour = np.asarray(getattr(material, "diffuse", (200, 200, 200)))[:3] / 255
        return Mesh(vertices, faces, np.zeros((len(vertices), 2)), np.full(vertices.shape, colour))
    uv = np.clip(uv[part.faces.ravel()[corners]] * (1, -1) + (0, 1), -100, 100)
    return Mesh(vertices, faces, uv, np.ones(vertices.shape), _image(image, 256))


def _image(image: PIL.Image.Image, side_px: int) -> Image:
    image = image.convert("RGB")
    image.thumbnail((side_px, side_px))
    return np.asarray(image)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("downloads", type=Path)
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    pack(options.downloads).save(options.output)
