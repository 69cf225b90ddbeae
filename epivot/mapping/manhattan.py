"""The Manhattan-world prior: most floors are level, and most walls meet at right angles.

The building's axes and its floor are estimated from the planes that keyframes see. A plane that nearly fits
them gives a weak, robust edge between the building and its keyframe. These edges bound the drift in tilt,
height and heading.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from epivot.geometry import Array, Pose, invert, make_pose, planar_pose
from epivot.mapping.pose_graph import Edge, inverted

_GATE_RAD, _GATE_M = np.radians(3), 0.08
_NORMAL_ERROR_RAD, _HEIGHT_ERROR_M = np.radians(2), 0.025
_LEAST_SUPPORT, _LEAST_PLANES = 0.6, 8  # the share of walls that must fit the axes, and their number
_HIGHEST_FLOOR_M = 0.2  # above the map's origin
_MOST_SAMPLES = 200


class Planes(NamedTuple):
    """Of all keyframes, each in its own keyframe's frame."""

    keyframes: NDArray[np.int64]
    normals: Array  # towards the camera
    distances_m: Array

    @classmethod
    def from_rows(cls, rows: Array) -> "Planes":
        """(N, 5): the keyframe, the normal and the distance."""
        return cls(rows[:, 0].astype(int), rows[:, 1:4], rows[:, 4])

    def of(self, chosen: NDArray[np.bool_]) -> "Planes":
        kept = chosen[self.keyframes]
        return Planes(self.keyframes[kept], self.normals[kept], self.distances_m[kept])

    def normals_in(self, poses: Array) -> Array:
        return np.einsum("nij,nj->ni", poses[self.keyframes, :3, :3], self.normals)


def find_building(poses: Array, planes: Planes, up: Array | None = None) -> Pose:
    """`map_T_building`: z is up, the origin is on the floor, and x and y run along the walls.

    Without `up`, the map's z is roughly up and its origin is not below the floor.
    """
    normals = planes.normals_in(poses)
    z = _dominant(normals, np.array([0.0, 0, 1]) if up is None else up)
    rotation = Rotation.align_vectors([z], [[0, 0, 1]])[0].as_matrix()
    x, y, rise = (normals @ rotation).T
    # Four times the heading is the same for all four walls of a room.
    turns = np.exp(4j * np.arctan2(y, x))[np.abs(rise) < np.sin(2 * _GATE_RAD)]
    if len(turns):
        fits = np.abs(np.angle(turns / _sampled(turns)[:, None])) < 4 * _GATE_RAD
        rotation = rotation @ planar_pose(0, 0, np.angle(turns[fits[fits.sum(1).argmax()]].sum()) / 4)[:3, :3]
    heights_m = (poses[planes.keyframes, :3, 3] @ z - planes.distances_m)[rise > np.cos(2 * _GATE_RAD)]
    return make_pose(
        rotation, z * _floor_m(heights_m if up is not None else heights_m[heights_m < _HIGHEST_FLOOR_M])
    )


def levelling(poses: Array, planes: Planes) -> Pose:
    """For a camera whose mount is not known: `new_T_map`. The new origin is on the floor below the first
    keyframe, with z up and x where that looks."""
    building_T_map = invert(find_building(poses, planes, _guess_up(poses, planes)))
    first = building_T_map @ poses[0]
    heading_rad = np.arctan2(first[0, 0], -first[1, 0])  # of its x axis, which stays level when it looks down
    return invert(planar_pose(first[0, 3], first[1, 3], heading_rad)) @ building_T_map


def _guess_up(poses: Array, planes: Planes) -> Array:
    """A camera may look down steeply, but it is seldom rolled."""
    seeing = poses[np.append(0, planes.keyframes)]
    tops, rights = -seeing[:, :3, 1].mean(0), _sampled(seeing[:, :3, 0])
    normals = _sampled(planes.normals_in(poses))
    first, second = np.nonzero((np.abs(normals @ normals.T) < 0.1)[::5, ::5])
    candidates = np.vstack([normals, _sampled(np.cross(normals[::5][first], normals[::5][second]))])
    support = np.abs(candidates @ normals.T)
    fitting = (
        ((support > np.cos(2 * _GATE_RAD)) | (support < np.sin(2 * _GATE_RAD))).mean(1) if len(normals) else 0
    )
    scores = candidates @ tops - 2 * np.abs(candidates @ rights.T).mean(1) + fitting
    up = candidates[scores.argmax()] if len(candidates) and scores.max() > 0.5 else tops
    return up / np.linalg.norm(up)


def building_edges(poses: Array, planes: Planes, map_T_building: Pose, building: int) -> list[Edge]:
    """From the building, which has that number in the graph, to each keyframe that sees a plane of it."""
    poses = inverted(map_T_building[None]) @ poses
    normals = planes.normals_in(poses)
    axes, fits = np.rint(normals), np.abs(normals).max(1, initial=0) > np.cos(_GATE_RAD)
    walls = np.abs(normals[:, 2]) < np.sin(2 * _GATE_RAD)
    if np.sum(fits & walls) < max(_LEAST_PLANES, _LEAST_SUPPORT * walls.sum()):
        fits &= ~walls
    rises_m = planes.distances_m - poses[planes.keyframes, 2, 3]
    on_floor = (axes[:, 2] > 0) & (np.abs(rises_m) < _GATE_M)

    # Each edge measures the keyframe's pose as it would be if the plane fitted exactly.
    measured = poses[planes.keyframes[fits]]
    if not len(measured):
        return []
    turns = Rotation.from_rotvec(np.cross(normals, axes)[fits]).as_matrix()
    measured[:, :3, :3] = turns @ measured[:, :3, :3]
    measured[:, 2, 3] += (rises_m * on_floor)[fits]
    along = planes.normals[fits, :, None] * planes.normals[fits, None]
    information = np.zeros((len(measured), 6, 6))
    information[:, :3, :3] = along * on_floor[fits, None, None] / _HEIGHT_ERROR_M**2
    information[:, 3:, 3:] = (np.eye(3) - along) / _NORMAL_ERROR_RAD**2
    rows = zip(planes.keyframes[fits].tolist(), measured, information, strict=True)
    return [Edge(building, *row, robust=True) for row in rows]


def _dominant(normals: Array, near: Array) -> Array:
    """The direction near that one which most planes are square or parallel to."""
    for gate_rad in (5 * _GATE_RAD, 2 * _GATE_RAD, _GATE_RAD):
        cosines = np.abs(normals @ near)
        level, upright = normals[cosines > np.cos(gate_rad)], normals[cosines < np.sin(gate_rad)]
        cost = upright.T @ upright - level.T @ level - 0.1 * np.outer(near, near)
        best = np.linalg.eigh(cost)[1][:, 0]
        near = best * np.sign(best @ near)
    return near


def _floor_m(heights_m: Array) -> float:
    """The lowest height at which a fair share of the level planes lie; 0 if there are none."""
    if not len(heights_m):
        return 0.0
    candidates = np.sort(_sampled(heights_m))
    support = (np.abs(heights_m - candidates[:, None]) < _GATE_M).sum(1)
    lowest_m = candidates[np.argmax(support >= 0.15 * support.max())]
    return float(np.median(heights_m[np.abs(heights_m - lowest_m - _GATE_M) < 2 * _GATE_M]))


def _sampled(values: NDArray) -> NDArray:
    return values[:: 1 + len(values) // _MOST_SAMPLES]
