"""Bakes lamps, soft shadows and the darkness of corners into vertex colours."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy import ndimage

from epivot.geometry import Array
from epivot.sim.scene import Mesh, join
from epivot.sim.voxels import voxelise


class Light(NamedTuple):
    position_m: Array
    colour: Array  # times its strength
    reach_m: float  # where it has fallen to half


def bake(meshes: Sequence[Mesh], lights: Sequence[Light], ambient: Array) -> list[Mesh]:
    vertices, faces = join(meshes)
    low, high = np.array([(axis.min(), axis.max()) for axis in vertices.T], float).T
    cell_m = max(0.07, float(np.prod(high - low) / 250_000) ** (1 / 3))
    low -= 3.5 * cell_m
    solid = voxelise(vertices, faces, low, cell_m, np.ceil((high - low) / cell_m).astype(int) + 4)
    points = (vertices - low) / cell_m - 0.5
    normals = _vertex_normals(points, faces)
    # Either side of a two-sided mesh may be the outside: take the one that faces the middle of the room.
    counts = [len(mesh.vertices) for mesh in meshes]
    two_sided = np.repeat([mesh.two_sided for mesh in meshes], counts)
    normals[two_sided & (np.einsum("ij,ij->i", normals, np.array(solid.shape) / 2 - points) < 0)] *= -1

    near, around = (
        ndimage.gaussian_filter(solid.astype(np.float32), sigma, truncate=2) for sigma in (0.8, 2.5)
    )
    crowding = ndimage.map_coordinates(around, (points + 3 * normals).T, order=1, mode="nearest")
    openness = np.clip(1.15 - 1.9 * crowding, 0.35, 1)
    light = np.outer(openness * (1 + normals @ (0.07, 0.04, 0.08)), ambient)
    for lamp in lights:
        source = (lamp.position_m - low) / cell_m - 0.5
        light += np.outer(_direct(points, normals, source, lamp.reach_m / cell_m, near), lamp.colour)
    light = 1.2 * np.tanh(light / 1.1)  # a camera rolls highlights off
    return [
        mesh if mesh.glows else replace(mesh, colours=mesh.colours * shading)
        for mesh, shading in zip(meshes, np.split(light, np.cumsum(counts)), strict=False)
    ]


@njit(cache=True, fastmath=True)
def _vertex_normals(points: NDArray, faces: NDArray) -> NDArray:
    normals = np.zeros_like(points)
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        for axis in range(3):
            i, j = (axis + 1) % 3, (axis + 2) % 3
            area = (points[b, i] - points[a, i]) * (points[c, j] - points[a, j])
            area -= (points[b, j] - points[a, j]) * (points[c, i] - points[a, i])
            for corner in (a, b, c):
                normals[corner, axis] += area
    return normals / (np.sqrt((normals**2).sum(axis=1)).reshape(-1, 1) + 1e-12)


@njit(cache=True, fastmath=True)
def _direct(points: NDArray, normals: NDArray, source: NDArray, reach: float, density: NDArray) -> NDArray:
    """The share of one light that reaches each point through a blurred grid of the room, in cell units."""
    shares, (nx, ny, nz) = np.zeros(len(points)), density.shape
    for i in range(len(points)):
        # Starting clear of the surface keeps it from shading itself.
        x, y, z = (
            points[i, 0] + 2 * normals[i, 0],
            points[i, 1] + 2 * normals[i, 1],
            points[i, 2] + 2 * normals[i, 2],
        )
        dx, dy, dz = source[0] - x, source[1] - y, source[2] - z
        distance = math.sqrt(dx * dx + dy * dy + dz * dz) + 1e-6
        facing = 0.2 + 0.8 * (dx * normals[i, 0] + dy * normals[i, 1] + dz * normals[i, 2]) / distance
        if facing > 0:
            blocked = 0.0
            for step in range(3, min(int(distance) - 4, 30)):
                t = step / distance
                cell = int(x + t * dx + 0.5), int(y + t * dy + 0.5), int(z + t * dz + 0.5)
                if min(cell) < 0 or cell[0] >= nx or cell[1] >= ny or cell[2] >= nz:
                    break
                blocked += density[cell]
            shares[i] = facing * math.exp(-0.6 * blocked) / (1 + (distance / reach) ** 2)
    return shares
