"""Scenes from and to mesh files. trimesh is imported late: it is slow, and generated homes need none."""

import math
import struct
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import PIL.Image

from epivot.errors import InputError, one_line
from epivot.geometry import make_pose
from epivot.sim.floor import storeys_m
from epivot.sim.scene import Image, Mesh, Scene, area_vectors, join
from epivot.sim.settings import Up

_Z_UP_T_Y_UP = make_pose([[1, 0, 0], [0, 0, -1], [0, 1, 0]], [0, 0, 0])
_COMPRESSIONS = {
    "KHR_draco_mesh_compression",
    "EXT_meshopt_compression",
    "KHR_texture_basisu",
    "GOOGLE_texture_basis",
}


class _Header(msgspec.Struct, rename="camel"):
    extensions_used: list[str] = msgspec.field(default_factory=list)


def load_scene(path: Path, up: Up = "auto") -> Scene:
    """A `.glb`, `.gltf`, `.obj` or `.ply` in metres, turned to Z up. Its floor is the lowest storey."""
    meshes = _read(path)
    if (_stated_up(path, up) or _likely_up(path, meshes)) == "y":
        meshes = [mesh.moved(_Z_UP_T_Y_UP) for mesh in meshes]
    if not (storeys := storeys_m(meshes)):
        raise InputError(f"{path} has no floor: is it a building, in metres, with the right axis up?")
    return Scene(meshes, floor_z_m=storeys[0])


def up_axis(path: Path, up: Up) -> str:
    """Also refuses a missing or cut-off file, which would make habitat-sim end the process."""
    _extensions(path)
    return _stated_up(path, up) or _likely_up(path, _read(path))


def navmesh_beside(path: Path) -> Path | None:
    """Where Gibson, HM3D and Replica keep the navigation mesh of a scene."""
    places = path.with_suffix(".navmesh"), path.parent / "habitat" / "mesh_semantic.navmesh"
    return next((place for place in places if place.is_file()), None)


def save_glb(meshes: Sequence[Mesh], path: Path) -> None:
    """With Z up, as habitat-sim expects. Glass is left out."""
    import trimesh

    groups: dict[tuple[int, bool], list[Mesh]] = {}
    for mesh in (mesh for mesh in meshes if not mesh.glass):
        groups.setdefault((id(mesh.texture), mesh.two_sided), []).append(mesh)
    scene = trimesh.Scene()
    for group in groups.values():
        texture = np.full((4, 4, 3), 255, np.uint8) if group[0].texture is None else group[0].texture
        material = trimesh.visual.material.PBRMaterial(
            baseColorTexture=PIL.Image.fromarray(texture), doubleSided=group[0].two_sided, metallicFactor=0
        )
        uv = np.concatenate([mesh.uv for mesh in group]) * (1, -1) + (0, 1)
        visual = trimesh.visual.TextureVisuals(uv, material)
        colours = np.concatenate([mesh.colours for mesh in group]).clip(0, 1)
        visual.vertex_attributes["color"] = trimesh.visual.color.to_rgba(colours)
        scene.add_geometry(trimesh.Trimesh(*join(group), visual=visual, process=False))
    path.write_bytes(
        trimesh.exchange.gltf.export_glb(scene, include_normals=False, tree_postprocessor=_mark_unlit)
    )


def _mark_unlit(gltf: dict[str, Any]) -> None:
    gltf["extensionsUsed"] = ["KHR_materials_unlit"]
    for material in gltf["materials"]:
        material["extensions"] = {"KHR_materials_unlit": {}}


def _extensions(path: Path) -> list[str]:
    """Those that a `.glb` uses."""
    if not path.is_file():
        raise InputError(f"there is no scene file at {path}")
    if path.suffix.lower() != ".glb":
        return []
    with path.open("rb") as file:
        magic, _, length, header_length, _ = struct.unpack("<4s4I", file.read(20).ljust(20))
        if magic != b"glTF" or max(length, header_length) > path.stat().st_size:
            raise InputError(f"{path} is {'cut off' if magic == b'glTF' else 'not a binary glTF file'}")
        try:
            return msgspec.json.decode(file.read(header_length), type=_Header).extensions_used
        except msgspec.DecodeError as error:
            raise InputError(f"{path} is damaged: {error}") from error


def _read(path: Path) -> list[Mesh]:
    import trimesh

    if packed := _COMPRESSIONS.intersection(_extensions(path)):
        raise InputError(
            f"{path} is compressed with {min(packed)}, which the built-in simulator cannot decode"
        )
    try:
        scene: Any = trimesh.load(path, force="scene", process=False)
    except Exception as error:  # each of trimesh's parsers fails in its own way
        raise InputError(f"cannot read {path} as a scene: {one_line(error)}") from error
    images: dict[int, Image] = {}
    meshes = []
    for node in scene.graph.nodes_geometry:
        placement, name = scene.graph[node]
        if isinstance(part := scene.geometry[name], trimesh.Trimesh) and len(part.faces):
            mesh = _convert(part, images).moved(placement)
            mirrored = np.linalg.det(placement) < 0
            meshes.append(replace(mesh, faces=mesh.faces[:, ::-1]) if mirrored else mesh)
    if not meshes:
        raise InputError(f"{path} holds no triangles")
    for mesh in meshes:
        if not (
            np.isfinite(mesh.vertices).all() and 0 <= mesh.faces.min() <= mesh.faces.max() < len(mesh.uv)
        ):
            raise InputError(f"{path} is damaged: a triangle's corner is missing or not finite")
    return meshes


def _convert(part: Any, images: dict[int, Image]) -> Mesh:
    vertices, visual = np.asarray(part.vertices), part.visual
    plain = Mesh(vertices, np.asarray(part.faces), np.zeros((len(vertices), 2)), np.ones(vertices.shape))
    if visual.kind != "texture":
        return replace(plain, colours=visual.vertex_colors[:, :3] / 255, two_sided=True)
    material = visual.material.to_pbr() if hasattr(visual.material, "to_pbr") else visual.material
    colours = visual.vertex_attributes.get("color", plain.colours)[:, :3]
    colours = colours / (np.iinfo(colours.dtype).max if colours.dtype.kind == "u" else 1)
    if material.baseColorFactor is not None:
        colours *= material.baseColorFactor[:3] / 255
    plain = replace(plain, colours=colours, two_sided=bool(material.doubleSided))
    if (image := material.baseColorTexture) is None or visual.uv is None:
        return plain
    if id(image) not in images:
        images[id(image)] = np.asarray(image.convert("RGB"))
    return replace(plain, uv=np.nan_to_num(visual.uv) * (1, -1) + (0, 1), texture=images[id(image)])


def _stated_up(path: Path, up: Up) -> str | None:
    """Scenes made for habitat-sim, with a navigation mesh or Basis textures, have Z up."""
    return up if up != "auto" else "z" if navmesh_beside(path) or ".basis" in path.suffixes else None


def _likely_up(path: Path, meshes: Sequence[Mesh]) -> str:
    """glTF says Y, but scans and robotics tools write Z, so the building's shape decides."""
    vertices, faces = join(meshes)
    low, size = vertices.min(axis=0), np.ptp(vertices, axis=0) + 1e-3
    signs = (
        0.5 * np.log(np.abs(area_vectors(vertices, faces)).sum(axis=0) + 1e-3)  # floors outweigh walls
        - np.log(size)  # it is wider than tall
        + 0.7 * (np.abs(low) < 0.15)  # it stands on the origin
        - 2 * (np.median(vertices, axis=0) - low) / size  # and its detail is near the floor
    )
    if math.isclose(signs[1], signs[2], abs_tol=0.3):
        raise InputError(f"cannot tell which axis of {path} points up: set `up` to y or z")
    return "y" if signs[1] > signs[2] else "z"
