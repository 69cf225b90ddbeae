"""Meshes and photographs for the generator to mix in, so that training scenes vary more."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cv2
import msgspec
import numpy as np

from epivot.errors import InputError
from epivot.sim.scene import Image, Mesh

VERSION = 1
Place = Literal["floor", "surface", "wall"]


@dataclass(frozen=True, eq=False)
class Model:
    """At its real size, standing on the origin and facing +y."""

    place: Place
    meshes: Sequence[Mesh]


class _Part(msgspec.Struct, array_like=True):
    vertex_count: int
    face_count: int
    colour: tuple[float, float, float]
    image: int | None


class _Index(msgspec.Struct):
    models: list[tuple[Place, list[_Part]]]
    surfaces: list[int]
    pictures: list[int]
    image_bytes: list[int]
    credits: list[str]


@dataclass(frozen=True, eq=False)
class Library:
    models: Sequence[Model]  # whose meshes have one colour and under 65,536 vertices each
    surfaces: Sequence[Image]  # textures that repeat
    pictures: Sequence[Image]
    credits: Sequence[str]

    def save(self, path: Path) -> None:
        meshes = [mesh for model in self.models for mesh in model.meshes]
        textures = [mesh.texture for mesh in meshes if mesh.texture is not None]
        images = {id(image): image for image in (*self.surfaces, *self.pictures, *textures)}
        number = {key: position for position, key in enumerate(images)}
        jpegs = [cv2.imencode(".jpg", image[..., ::-1])[1].ravel() for image in images.values()]

        def part(mesh: Mesh) -> _Part:
            colour = tuple(mesh.colours[0].tolist())
            return _Part(len(mesh.vertices), len(mesh.faces), colour, number.get(id(mesh.texture)))

        index = _Index(
            [(model.place, [part(mesh) for mesh in model.meshes]) for model in self.models],
            [number[id(image)] for image in self.surfaces],
            [number[id(image)] for image in self.pictures],
            [len(jpeg) for jpeg in jpegs],
            list(self.credits),
        )
        with path.open("wb") as file:
            np.savez_compressed(
                file,
                version=VERSION,
                index=np.frombuffer(msgspec.json.encode(index), np.uint8),
                jpegs=np.concatenate(jpegs),
                vertices=np.concatenate([mesh.vertices for mesh in meshes]).astype(np.float16),
                uv=np.concatenate([mesh.uv for mesh in meshes]).astype(np.float16),
                faces=np.concatenate([mesh.faces for mesh in meshes]).astype(np.uint16),
            )

    @classmethod
    def load(cls, path: Path) -> "Library":
        try:
            with np.load(path) as file:
                if (version := int(file["version"])) > VERSION:
                    raise InputError(f"{path} is a version {version} library; this epivot reads {VERSION}")
                index = msgspec.json.decode(file["index"].tobytes(), type=_Index)
                jpegs, vertices, uv, faces = (file[name] for name in ("jpegs", "vertices", "uv", "faces"))
        except (OSError, KeyError, ValueError, zipfile.BadZipFile, msgspec.DecodeError) as error:
            raise InputError(f"cannot read {path} as a scene library: {error}") from error
        images = [
            np.ascontiguousarray(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))[..., ::-1])
            for jpeg in np.split(jpegs, np.cumsum(index.image_bytes)[:-1])
        ]
        parts = [part for _, model in index.models for part in model]
        vertex_ends = np.cumsum([part.vertex_count for part in parts])
        face_ends = np.cumsum([part.face_count for part in parts])
        meshes = (
            Mesh(
                points,
                triangles,
                coordinates,
                np.broadcast_to(part.colour, points.shape),
                None if part.image is None else images[part.image],
                two_sided=True,  # modellers are careless about winding
            )
            for part, points, coordinates, triangles in zip(
                parts,
                np.split(vertices.astype(np.float32), vertex_ends),
                np.split(uv.astype(np.float32), vertex_ends),
                np.split(faces, face_ends),
                strict=False,
            )
        )
        return cls(
            [Model(place, [next(meshes) for _ in model]) for place, model in index.models],
            [images[number] for number in index.surfaces],
            [images[number] for number in index.pictures],
            index.credits,
        )
