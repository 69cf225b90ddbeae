"""Colour, depth and instance ids of a scene, on one CPU core."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot.camera import Camera
from epivot.errors import InputError
from epivot.geometry import Pose, invert
from epivot.sim import raster, shading
from epivot.sim.scene import Image, Mesh, Scene, area_vectors, join

MAX_TEXTURE_SIDE_PX = 4096
_WHITE = np.full((1, 1, 3), 255, np.uint8)


class View(NamedTuple):
    rgb: Image
    depth_m: NDArray[np.float32]  # along z; 0 where the pixel sees nothing
    instance: NDArray[np.int32]  # 0 for everything but placed objects


class Renderer:
    def __init__(self, scene: Scene) -> None:
        meshes, self._glass = [mesh for mesh in scene.meshes if not mesh.glass], Glass(scene.meshes)
        vertices, faces = join(meshes)
        order = _cluster_order(vertices[faces])
        mesh_of_face = np.repeat(np.arange(len(meshes)), [len(mesh.faces) for mesh in meshes])[order]
        self._faces = faces[order]
        self._triangles = vertices[self._faces]
        self._boxes = _cluster_boxes(self._triangles)
        self._two_sided = np.array([mesh.two_sided for mesh in meshes])[mesh_of_face]
        self._instances = np.array([mesh.instance for mesh in meshes], np.int32)[mesh_of_face]
        uv, colours = (np.concatenate([getattr(mesh, name) for mesh in meshes]) for name in ("uv", "colours"))
        self._attributes = np.concatenate([uv, colours], axis=1, dtype=np.float32)
        textures = [_WHITE if mesh.texture is None else mesh.texture for mesh in meshes]
        mipmaps, self._levels, self._texels = _pack_mipmaps(textures)
        self._mipmaps = mipmaps[mesh_of_face]

    def render(self, camera: Camera, world_T_camera: Pose) -> View:
        if camera.distortion:
            raise InputError("the simulator renders pinhole cameras only")
        if not np.isfinite(world_T_camera).all():
            raise InputError("the camera's pose is not finite")
        projection = camera.matrix @ invert(world_T_camera)[:3]
        inverse_depth, seen = raster.find_visible(
            projection, self._triangles, self._two_sided, self._boxes, camera.width, camera.height
        )
        surfaces = self._faces, self._attributes, self._mipmaps, self._levels, self._texels
        rgb = shading.shade(projection, seen, self._triangles, *surfaces)
        view = View(rgb, *shading.depth_and_instance(inverse_depth, seen, self._instances))
        return self._glass.over(view, camera, world_T_camera)


class Glass:
    """The panes among some meshes. Only the nearest one acts on a pixel, and it mirrors nothing."""

    _OBLIQUE_COS = 0.5  # at a flatter angle, too little of a depth camera's light comes back through
    _HAZY, _DIRTY = (
        60,
        100,
    )  # in the film's texture: from here depth is missing, and from here it is the pane's

    def __init__(self, meshes: Sequence[Mesh]) -> None:
        panes = [mesh for mesh in meshes if mesh.glass]
        self._tints = np.array([pane.colours[0] for pane in panes])
        areas = [area_vectors(pane.vertices, pane.faces[:1])[0] for pane in panes]
        self._normals = np.array([area / np.linalg.norm(area) for area in areas])
        films = [
            replace(pane, glass=False, instance=number, colours=np.ones_like(pane.colours))
            for number, pane in enumerate(panes)
        ]
        self._films = Renderer(Scene(films)) if films else None

    def over(self, view: View, camera: Camera, world_T_camera: Pose) -> View:
        """Changes `view` in place. Depth reads what is behind the glass, the pane, or nothing."""
        if self._films is None:
            return view
        film = self._films.render(camera, world_T_camera)
        covered = (film.depth_m > 0) & ((film.depth_m < view.depth_m) | (view.depth_m == 0))
        rows, columns = np.nonzero(covered)
        rays = np.column_stack([columns, rows, np.ones_like(rows)]) @ np.linalg.inv(camera.matrix).T
        pane, dirt = film.instance[covered], film.rgb[..., 0][covered]
        normals = (self._normals @ world_T_camera[:3, :3])[pane]
        facing = np.abs(np.einsum("ij,ij->i", normals, rays)) / np.linalg.norm(rays, axis=1)
        reflected = 0.08 + 0.92 * (1 - facing) ** 5  # Schlick's approximation, for two surfaces
        veil = np.minimum(reflected + dirt / 1000, 1)[:, None]
        view.rgb[covered] = (1 - veil) * self._tints[pane] * view.rgb[covered] + veil * 220
        behind_m = view.depth_m[covered] * ((facing > self._OBLIQUE_COS) & (dirt < self._HAZY))
        view.depth_m[covered] = np.where(dirt < self._DIRTY, behind_m, film.depth_m[covered])
        return view


def _cluster_order(triangles: NDArray) -> NDArray:
    """Along a Z-order curve, so that neighbours are close, and by size, since one large triangle would
    swell the box of many small ones."""
    a, b, c = triangles.transpose(1, 0, 2)
    centres = a + b + c
    centres -= centres.min()
    cells = (centres * (0xFFFF / max(centres.max(), 1e-6))).astype(np.int64)
    for shift, mask in ((16, 0xFF0000FF), (8, 0xF00F00F00F), (4, 0xC30C30C30C3), (2, 0x249249249249)):
        cells = (cells | cells << shift) & mask
    size_class = np.digitize((np.abs(b - a) + np.abs(c - a)) @ np.ones(3, np.float32), (0.2, 1.5, 5.0))
    return np.argsort(size_class << 48 | cells[:, 0] << 2 | cells[:, 1] << 1 | cells[:, 2])


def _cluster_boxes(triangles: NDArray) -> NDArray:
    """(N, 6): each cluster's centre and half size."""
    corners = triangles.reshape(-1, 3)
    starts = np.arange(0, len(corners), 3 * raster.CLUSTER_SIZE)
    low, high = np.minimum.reduceat(corners, starts), np.maximum.reduceat(corners, starts)
    return np.concatenate([(high + low) / 2, (high - low) / 2 + 1e-4], axis=1, dtype=np.float32)


def _pack_mipmaps(textures: list[Image]) -> tuple[NDArray, NDArray, NDArray]:
    """Each texture's first and last level; each level's start, width and height; and all their texels."""
    images: list[NDArray] = []
    ranges = {}
    for key, texture in {id(texture): texture for texture in textures}.items():
        first = len(images)
        height, width = (min(2 ** round(np.log2(side)), MAX_TEXTURE_SIDE_PX) for side in texture.shape[:2])
        images.append(cv2.resize(texture, (width, height), interpolation=cv2.INTER_AREA))
        while max(width, height) > 1:
            width, height = max(width // 2, 1), max(height // 2, 1)
            images.append(cv2.resize(images[-1], (width, height), interpolation=cv2.INTER_AREA))
        ranges[key] = first, len(images) - 1
    heights, widths = np.array([image.shape[:2] for image in images]).T
    counts = (widths + 2) * (heights + 2)
    levels = np.column_stack([np.cumsum(counts) - counts, widths, heights])
    texels = np.zeros((counts.sum(), 4), np.uint8)
    for image, start, count in zip(images, levels[:, 0], counts, strict=True):
        bordered = cv2.copyMakeBorder(image, 1, 1, 1, 1, cv2.BORDER_WRAP).reshape(-1, 3)
        for byte, channel in enumerate((0, 2, 1)):
            texels[start : start + count, byte] = bordered[:, channel]
    return (
        np.array([ranges[id(texture)] for texture in textures], np.uint32),
        levels,
        texels.view("<u4").ravel(),
    )
