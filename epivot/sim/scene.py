"""A static world of textured triangles. The world frame is Z up, in metres."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from epivot.geometry import Array, Pose, transform

Image: TypeAlias = NDArray[np.uint8]  # (H, W, 3) RGB


@dataclass(frozen=True, eq=False)
class Mesh:
    """Triangles that share a texture. Lighting is baked in: a pixel is its texel times its colour."""

    vertices: NDArray  # (V, 3)
    faces: NDArray  # (F, 3), anticlockwise from the front
    uv: NDArray  # (V, 2), from the texture's top left corner; repeats outside 0 to 1
    colours: NDArray  # (V, 3), where 1 leaves the texel as it is
    texture: Image | None = None
    instance: int = 0  # 0 for everything but placed objects
    two_sided: bool = False
    glows: bool = False  # a lamp or a window, which baking leaves unshaded
    glass: bool = False  # a flat pane of its colour, whose texture is the dirt on it

    def moved(self, world_T_mesh: Pose) -> "Mesh":
        return replace(self, vertices=transform(world_T_mesh, self.vertices))


@dataclass(frozen=True, eq=False)
class PlacedObject:
    name: str
    instance: int
    position_m: Array  # the centre of its bounds
    size_m: Array  # along the world's axes


@dataclass(frozen=True, eq=False)
class Scene:
    meshes: Sequence[Mesh]
    objects: Sequence[PlacedObject] = ()
    floor_z_m: float = 0.0


def join(meshes: Sequence[Mesh]) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    """The vertices and faces of all `meshes`, in their order."""
    starts = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes[:-1]])
    faces = np.concatenate([mesh.faces for mesh in meshes], dtype=np.int32)
    faces += np.repeat(starts, [len(mesh.faces) for mesh in meshes])[:, None]
    return np.concatenate([mesh.vertices for mesh in meshes], dtype=np.float32), faces


def merge(meshes: Sequence[Mesh]) -> list[Mesh]:
    """Meshes that differ only in their vertices become one."""
    groups: dict[tuple, list[Mesh]] = {}
    for mesh in meshes:
        kind = id(mesh.texture), mesh.instance, mesh.two_sided, mesh.glows, mesh.glass
        groups.setdefault(kind, []).append(mesh)
    merged = []
    for group in groups.values():
        vertices, faces = join(group)
        uv, colours = (np.concatenate([getattr(mesh, name) for mesh in group]) for name in ("uv", "colours"))
        merged.append(replace(group[0], vertices=vertices, faces=faces, uv=uv, colours=colours))
    return merged


def bounds(meshes: Sequence[Mesh]) -> tuple[Array, Array]:
    """The lowest and the highest corner."""
    vertices = np.concatenate([mesh.vertices for mesh in meshes], dtype=float)
    return vertices.min(axis=0), vertices.max(axis=0)


def area_vectors(vertices: NDArray, faces: NDArray) -> NDArray:
    """Each face's normal times its area."""
    a, b, c = vertices[faces.T]
    return np.cross(b - a, c - a) / 2
