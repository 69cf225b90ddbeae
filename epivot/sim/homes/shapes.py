"""Solids to build things from. A piece stands on its origin and faces +y."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from epivot.geometry import Pose, exp, make_pose, planar_pose
from epivot.sim.homes.materials import Material
from epivot.sim.scene import Mesh, merge

Triple = tuple[float, float, float]

# For each face of a unit box: its top left corner, and the directions right and down, seen from outside.
_BOX_FACES = (
    ((1, 1, 1), (-1, 0, 0), (0, 0, -1)),
    ((0, 0, 1), (1, 0, 0), (0, 0, -1)),
    ((1, 0, 1), (0, 1, 0), (0, 0, -1)),
    ((0, 1, 1), (0, -1, 0), (0, 0, -1)),
    ((0, 1, 1), (1, 0, 0), (0, -1, 0)),
    ((0, 0, 0), (1, 0, 0), (0, 1, 0)),
)


@dataclass
class Piece:
    meshes: list[Mesh] = field(default_factory=list)

    def add(self, other: "Piece", pose: Pose) -> None:
        self.meshes += [mesh.moved(pose) for mesh in other.meshes]

    def merged(self) -> "Piece":
        """With one mesh for each texture, which makes many copies of it cheap."""
        return Piece(merge(self.meshes))

    def sheet(
        self, material: Material, corner: ArrayLike, right: ArrayLike, down: ArrayLike, mesh_m: float = 0.25
    ) -> None:
        """A rectangle from its top left corner, cut fine enough to carry shadows."""
        sides = np.array([right, down], float)
        lengths = np.linalg.norm(sides, axis=1)
        uv, faces = _grid(*(math.ceil(length / mesh_m) for length in lengths))
        vertices = uv @ sides + corner
        # Measured from the origin, so that the pattern runs on across the sheets of one wall.
        uv = vertices @ sides.T / lengths / material.repeat_m if material.repeat_m else uv
        self._keep(material, vertices, faces, uv)

    def box(self, material: Material, size: Triple, at: Triple = (0, 0, 0)) -> None:
        """`at` is the middle of its underside."""
        vertices, faces, uv, axes = _box(*(math.ceil(side / 0.45) for side in size))
        sides = np.array(size)
        uv = uv * sides[axes] / material.repeat_m + sum(at) if material.repeat_m else uv
        self._keep(material, vertices * sides + at, faces, uv)

    def lathe(self, material: Material, profile: ArrayLike, at: Triple = (0, 0, 0), sides: int = 12) -> None:
        """A solid of revolution from (radius, height) points, top first. A repeated point makes a crease."""
        radius, height = np.asarray(profile, float).T.repeat(sides + 1, axis=1)
        uv, faces = _grid(sides, len(radius) // (sides + 1) - 1)
        angle = 2 * np.pi * uv[:, 0]
        vertices = np.column_stack([radius * np.cos(angle), radius * np.sin(angle), height]) + at
        uv = np.column_stack([uv[:, 0], (height.max() - height) / np.ptp(height)])
        self._keep(material, vertices, faces, uv)

    def cylinder(
        self, material: Material, radius: float, height: float, at: Triple = (0, 0, 0), sides: int = 12
    ) -> None:
        profile = [(0, height), *[(radius, height)] * 2, *[(radius, 0)] * 2, (0, 0)]
        self.lathe(material, profile, at, sides)

    def blob(
        self, material: Material, size: Triple, at: Triple = (0, 0, 0), roundness: float = 1.0, rings: int = 8
    ) -> None:
        """An ellipsoid, or with less `roundness` a cushion."""
        sphere, faces, uv = _sphere(rings)
        vertices = (np.sign(sphere) * np.abs(sphere) ** roundness + (0, 0, 1)) * size / 2
        if material.repeat_m:
            uv = (vertices[:, :2] + vertices[:, 2:] * (0.3, 1)) / material.repeat_m
        self._keep(material, vertices + at, faces, uv)

    def legs(self, material: Material, width: float, depth: float, height: float, thickness: float) -> None:
        for x, y in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
            at = x * (width - thickness) / 2, y * (depth - thickness) / 2, 0
            self.box(material, (thickness, thickness, height), at)

    def _keep(self, material: Material, vertices: NDArray, faces: NDArray, uv: NDArray) -> None:
        colours = np.full(vertices.shape, material.colour, np.float32)
        self.meshes.append(Mesh(vertices, faces, uv, colours, material.texture, glows=material.glows))


def pose_at(position: Sequence[float], yaw_rad: float = 0.0, tilt_rad: float = 0.0) -> Pose:
    """Tilted back about its x axis, then turned."""
    pose = make_pose(planar_pose(0, 0, yaw_rad)[:3, :3], position)
    return pose @ exp([0, 0, 0, tilt_rad, 0, 0]) if tilt_rad else pose


@lru_cache(maxsize=512)
def _grid(columns: int, rows: int) -> tuple[NDArray, NDArray]:
    """The unit square's (u, v) points and triangles."""
    v, u = np.mgrid[: rows + 1, : columns + 1]
    corners = (v * (columns + 1) + u)[:-1, :-1].reshape(-1, 1)
    faces = corners + np.array([0, columns + 1, 1, 1, columns + 1, columns + 2])
    return np.column_stack([u.ravel() / columns, v.ravel() / rows]), faces.reshape(-1, 3)


@lru_cache(maxsize=512)
def _box(*cuts: int) -> tuple[NDArray, ...]:
    """Vertices, faces, uv, and the axes along which each vertex's u and v run."""
    parts, count = [], 0
    for corner, *directions in _BOX_FACES:
        axes = np.abs(directions).argmax(axis=1)
        uv, faces = _grid(cuts[axes[0]], cuts[axes[1]])
        parts.append(
            (uv @ directions + corner - (0.5, 0.5, 0), faces + count, uv, np.tile(axes, (len(uv), 1)))
        )
        count += len(uv)
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


@lru_cache
def _sphere(rings: int) -> tuple[NDArray, NDArray, NDArray]:
    uv, faces = _grid(2 * rings, rings)
    around, down = (uv * (2 * np.pi, np.pi)).T
    points = np.column_stack([np.sin(down) * np.cos(around), np.sin(down) * np.sin(around), np.cos(down)])
    return points.round(12), faces, uv
