"""Correlative scan matching (Olson, ICRA 2009), in layers: every pose on the floor is tried.

It needs no keyframe that looked the same way, and it finds every place of the same shape.
"""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot.geometry import Array, Pose, angle_rad, distance_m, invert, planar_pose
from epivot.mapping.voxels import CELL_M, Points, Voxels, extent
from epivot.odometry.kernels import kernel

_MOST_KEYFRAMES, _MOST_CELLS = 2000, 700_000  # time and memory grow with both
_OUTGROWN = 1.1
_HEADINGS, _CANDIDATES = 72, 24
_LOOK_ALIKE_HEADINGS, _LOOK_ALIKE_CANDIDATES = 4, 8  # what repeats in a building is parallel or square
_COARSE_POINTS, _FINE_POINTS = 160, 500
_NEAR_M, _COARSE_NEAR_M = 0.12, 0.2  # standard deviations of a surface's place
_SEARCH_CONFLICT, _CONFLICT = 2.0, 4.0  # in matching voxels: the cost of a surface in the other's free space
_SAME_PLACE_M, _SAME_PLACE_RAD = 0.4, 0.2
_CHANCE = 0.5  # the share of a scan that fits somewhere in any building
_COLOURED_CHANCE = 0.3  # and the share that fits in another building with the same colours too
_MARGIN, _COLOUR_MARGIN = 150, 200  # voxels by which a place must win; more, the more its colours differ
_OTHER_COLOUR, _UNKNOWN_COLOUR = 0.25, 0.3  # a log ratio of brightness; and the share, for a scan in the dark
_UNMAPPED = 0.3
_ALIKE, _ALIKE_COLOUR = 0.8, 0.12
_LEAST_VOXELS = 30
_UNIT = 32  # of the coarse scores, which are integers


class Placement(NamedTuple):
    building_T_scan: Pose
    score: float  # the voxels that match, less the cost of those that conflict
    unmapped: float  # the voxels that do neither
    other_colour: float  # the share of the matching ones whose colour differs
    colours_agree: bool  # whether both have colour, and most of it is the same

    @property
    def score_as_rival(self) -> float:
        """A place that is mapped only in part must not lose to a look-alike that is mapped whole."""
        return self.score + _UNMAPPED * self.unmapped


class Located(NamedTuple):
    """A lead is over any other place and over chance, and 1 is enough."""

    building_T_camera: Pose
    lead: float
    coloured_lead: float  # over what chance gives if the colours agree; 0 if they do not


class ScanMatcher:
    def __init__(self, map_T_building: Pose, map_T_cameras: Array, views: Iterable[Points]) -> None:
        self.map_T_building, self._map_T_cameras = map_T_building, map_T_cameras
        poses = invert(map_T_building) @ map_T_cameras
        self.usual_mount = np.median(poses[:, 2, :3], axis=0), float(np.median(poses[:, 2, 3]))  # up, height
        self._map = voxels = Voxels(poses, views)
        self._scores = _scores(voxels.distances_m, voxels.free, _NEAR_M)
        coarse = _scores(voxels.distances_m, voxels.free, _COARSE_NEAR_M)
        # The last layer is for the camera, which must be where there is room.
        coarse = np.concatenate([coarse, np.where(voxels.open_floor, 0, -_COARSE_POINTS)[None]], dtype="f")
        pooled = np.maximum(coarse[:, ::2], coarse[:, 1::2])
        self._coarse = np.rint(_UNIT * np.maximum(pooled[..., ::2], pooled[..., 1::2])).astype(np.int16)
        self._colours = np.full((*voxels.surface.shape, 3), np.nan, np.float16)
        self._colours[voxels.surface] = voxels.colours

    @staticmethod
    def can_hold(building_T_cameras: Array) -> bool:
        rows, columns = extent(building_T_cameras)[1]
        return len(building_T_cameras) <= _MOST_KEYFRAMES and rows * columns <= _MOST_CELLS

    def stands_for(self, map_T_cameras: Array) -> bool:
        """Whether its keyframes are still in their places, and the map has gained only a few since."""
        own = self._map_T_cameras
        few = len(own) <= len(map_T_cameras) <= _OUTGROWN * len(own)
        return few and bool(np.abs(map_T_cameras[: len(own)] - own).max() < CELL_M / 2)

    def locate(self, scan: Voxels, scan_T_camera: Pose) -> Located | None:
        size = len(scan.surface_centres)
        if size < _MARGIN:
            return None
        if not (found := self._search(scan, scan_T_camera, _HEADINGS, _CANDIDATES)):
            return None
        best = max(found, key=lambda one: one.score)
        # Along a bare corridor the scores form a ridge, which has no second peak.
        for angle in np.arange(8) * np.pi / 4:
            shift = _shift(1.01 * _SAME_PLACE_M * np.array([np.cos(angle), np.sin(angle)]))
            found.append(self._judge(scan, shift @ best.building_T_scan))
        rivals = [one.score_as_rival for one in found if _is_elsewhere(one, best, scan_T_camera)]
        lead, coloured_lead = (
            (best.score - max(chance * size, *rivals)) / (_MARGIN + _COLOUR_MARGIN * best.other_colour)
            for chance in (_CHANCE, _COLOURED_CHANCE)
        )
        return Located(best.building_T_scan @ scan_T_camera, lead, coloured_lead * best.colours_agree)

    def has_look_alike(self, scan: Voxels, building_T_camera: Pose) -> bool:
        """The scan is in the building's frame, at the place in question."""
        if len(scan.surface_centres) < _LEAST_VOXELS:
            return False
        here = self._judge(scan, np.eye(4))
        least = max(_ALIKE * here.score, _CHANCE * len(scan.surface_centres))
        return any(
            one.score_as_rival > least
            and one.other_colour < here.other_colour + _ALIKE_COLOUR
            and _is_elsewhere(one, here, building_T_camera)
            for one in self._search(scan, building_T_camera, _LOOK_ALIKE_HEADINGS, _LOOK_ALIKE_CANDIDATES)
        )

    def fits_better_elsewhere(self, scan: Voxels, building_T_camera: Pose) -> bool:
        """The scan is in the building's frame, at the place in question."""
        if len(scan.surface_centres) < _MARGIN:
            return False
        here = self._fitted(scan, building_T_camera)
        return any(
            one.score > here.score + _MARGIN / 2 and _is_elsewhere(one, here, building_T_camera)
            for one in self._search(scan, building_T_camera, _HEADINGS, _CANDIDATES)
        )

    def contradicts(self, scan: Voxels, building_T_camera: Pose) -> bool:
        return self._fitted(scan, building_T_camera).score < -_MARGIN

    def _fitted(self, scan: Voxels, building_T_camera: Pose) -> Placement:
        """The scan is in the building's frame. It may shift a little to fit."""
        here, best = (self._judge(scan, pose) for pose in (np.eye(4), self._refined(scan, np.eye(4))))
        return here if _is_elsewhere(best, here, building_T_camera) else best

    def _search(self, scan: Voxels, scan_T_camera: Pose, headings: int, most: int) -> list[Placement]:
        """The best peaks of the score in coarse cells, each refined."""
        centred = _shift(-scan.surface_centres[:, :2].mean(0))
        camera = [*scan_T_camera[:2, 3], len(self._scores)]
        points, peaks = np.vstack([_sampled(scan.surface_centres, _COARSE_POINTS), camera]), []
        for heading_rad in np.arange(headings) * 2 * np.pi / headings:
            offsets = _moved(points, planar_pose(0, 0, heading_rad) @ centred) / (2 * CELL_M, 2 * CELL_M, 1)
            totals = _correlate(self._coarse, np.rint(offsets).astype(np.int64))
            highest = cv2.dilate(totals, np.ones((5, 5), np.uint8))
            rows, columns = np.nonzero((totals > max(totals.max() // 2, 0)) & (totals == highest))
            peaks.append(np.column_stack([totals[rows, columns], columns, rows, 0 * rows + heading_rad]))
        left, found = np.vstack(peaks), list[Placement]()
        left[:, 1:3] = (left[:, 1:3] + 0.5) * 2 * CELL_M + self._map.origin_m
        while len(left) and len(found) < most:
            _, x_m, y_m, heading_rad = left[left[:, 0].argmax()]
            found.append(self._judge(scan, self._refined(scan, planar_pose(x_m, y_m, heading_rad) @ centred)))
            apart = np.hypot(left[:, 1] - x_m, left[:, 2] - y_m) > 1.5 * _SAME_PLACE_M
            left = left[apart | (np.cos(left[:, 3] - heading_rad) < np.cos(_SAME_PLACE_RAD))]
        return found

    def _refined(self, scan: Voxels, building_T_scan: Pose) -> Pose:
        if not len(moved := _moved(_sampled(scan.surface_centres, _FINE_POINTS), building_T_scan)):
            return building_T_scan
        centre_m = moved[:, :2].mean(0)
        moved[:, :2] = (moved[:, :2] - centre_m) / CELL_M
        start = (centre_m - self._map.origin_m) / CELL_M - 0.5
        x, y, turn_rad = _climb(self._scores, moved, *start)
        x_m, y_m = centre_m + (np.array([x, y]) - start) * CELL_M
        return planar_pose(x_m, y_m, turn_rad) @ _shift(-centre_m) @ building_T_scan

    def _judge(self, scan: Voxels, building_T_scan: Pose) -> Placement:
        at = self._map.index(_moved(scan.surface_centres, building_T_scan))
        scores = self._scores[at]
        seen_through = self._map.solid[self._map.index(_moved(scan.free_centres, building_T_scan))]
        score = scores.clip(0).sum() - _CONFLICT * (np.sum(scores < 0) + seen_through.sum())
        unmapped = np.sum(1 - scores[scores >= 0])
        # Dark colours are mostly noise, and the median takes out the exposure.
        ratios = np.log((self._colours[at] + 20) / (scan.colours + 20))
        ratios, other_colour = ratios[np.isfinite(ratios[:, 0])], _UNKNOWN_COLOUR
        if compared := len(ratios) >= _LEAST_VOXELS:
            other_colour = np.mean(np.abs(ratios - np.median(ratios)).max(1) > _OTHER_COLOUR)
        agree = bool(compared and other_colour < 1 / 2)
        return Placement(building_T_scan, float(score), float(unmapped), float(other_colour), agree)


def _is_elsewhere(one: Placement, other: Placement, scan_T_camera: Pose) -> bool:
    return are_apart(one.building_T_scan @ scan_T_camera, other.building_T_scan @ scan_T_camera)


def are_apart(one: Pose, other: Pose) -> bool:
    offset = invert(one) @ other
    return distance_m(offset) > _SAME_PLACE_M or angle_rad(offset) > _SAME_PLACE_RAD


def _scores(distances_m: NDArray[np.float32], free: NDArray[np.bool_], near_m: float) -> NDArray[np.float32]:
    """For a surface in each voxel: up to 1 near one of the map's, negative in free space, and else 0."""
    conflict = free & (distances_m > 2 * near_m)
    return np.where(conflict, np.float32(-_SEARCH_CONFLICT), np.exp(-0.5 * np.square(distances_m / near_m)))


def _shift(by_m: Array) -> Pose:
    return planar_pose(by_m[0], by_m[1], 0)


def _moved(points: Array, pose: Pose) -> Array:
    return np.column_stack([points[:, :2] @ pose[:2, :2].T + pose[:2, 3], points[:, 2]])


def _sampled(points: Array, most: int) -> Array:
    return points[np.random.default_rng(0).permutation(len(points))[:most]]


@kernel
def _correlate(scores: NDArray[np.int16], offsets: NDArray[np.int64]) -> NDArray[np.int16]:
    """For each cell, the sum of the scores at those offsets from it: column, row and layer."""
    _, height, width = scores.shape
    totals = np.zeros((height, width), np.int16)
    for row in range(height):
        for n in range(len(offsets)):
            across, up, layer = offsets[n, 0], offsets[n, 1], offsets[n, 2]
            if 0 <= row + up < height and abs(across) < width:
                target, source = totals[row, max(-across, 0) :], scores[layer, row + up, max(across, 0) :]
                for column in range(width - abs(across)):
                    target[column] += source[column]
    return totals


@kernel
def _climb(scores: NDArray[np.float32], points: Array, x: float, y: float) -> tuple[float, float, float]:
    """A pattern search for the best shift and turn of points that are given in cells."""
    pose, best, step = np.array([x, y, 0.0]), -np.inf, 1.0
    for _ in range(24):
        start, before = pose.copy(), best
        for move in range(7):
            tried = start.copy()
            if move:
                axis = (move - 1) // 2
                tried[axis] += step * (1 if move % 2 else -1) * (0.03 if axis == 2 else 1.0)
            cosine, sine, total = np.cos(tried[2]), np.sin(tried[2]), 0.0
            for n in range(len(points)):
                u = tried[0] + cosine * points[n, 0] - sine * points[n, 1]
                v = tried[1] + sine * points[n, 0] + cosine * points[n, 1]
                if 0 <= u < scores.shape[2] - 1 and 0 <= v < scores.shape[1] - 1:
                    layer, i, j = scores[int(points[n, 2])], int(v), int(u)
                    low = layer[i, j] + (u - j) * (layer[i, j + 1] - layer[i, j])
                    high = layer[i + 1, j] + (u - j) * (layer[i + 1, j + 1] - layer[i + 1, j])
                    total += low + (v - i) * (high - low)
            if total > best:
                pose, best = tried, total
        if best == before:
            step /= 2
            if step < 0.2:
                break
    return pose[0], pose[1], pose[2]
