"""A map in memory: keyframes' poses, the graph between them and the place index. Images stay in the file."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph
from tqdm import tqdm

from epivot import geometry
from epivot.camera import Camera
from epivot.errors import InputError
from epivot.frame import Frame, Sensors
from epivot.geometry import Array, Pose
from epivot.mapping import manhattan
from epivot.mapping.features import Description, Features, descriptors_of, model_id
from epivot.mapping.keyframe import Keyframe
from epivot.mapping.map_file import EdgeKind, MapFile, StoredKeyframe
from epivot.mapping.place_index import PlaceIndex
from epivot.mapping.pose_graph import Edge, cost, inverted, optimise
from epivot.mapping.scan_matching import ScanMatcher
from epivot.mapping.self_calibration import NO_CALIBRATION, SelfCalibration
from epivot.mapping.settings import MappingSettings
from epivot.mapping.voxels import Points
from epivot.odometry.gaussian import diagonal
from epivot.odometry.propose import Vot

log = logging.getLogger(__name__)

_DEFAULTS = MappingSettings()
_CACHED_KEYFRAMES = 48
_ITERATIONS = 4  # it starts near the optimum
_LOOP_CHI_SQUARE = 60.0  # generous, since the odometry is sometimes surer than it should be
_DRIFT_PER_M, _DRIFT_M_PER_RAD = 0.02, 0.02  # beyond what an edge's own covariance admits
_UNCONSTRAINED = np.linalg.inv(diagonal(10.0, 3.0))
_PROBES = np.mgrid[0.1:0.9:5j, 0.125:0.875:4j].reshape(2, -1).T  # as shares of the image


@dataclass
class _Changes:
    keyframes: dict[int, StoredKeyframe] = field(default_factory=dict)
    edges: list[tuple[EdgeKind, Edge]] = field(default_factory=list)
    revised: set[int] = field(default_factory=set)
    calibrations: dict[Camera, SelfCalibration] = field(default_factory=dict)


class Map:
    """Keyframes are numbered from 0.

    Those that no chain of edges joins to the first were made while the robot did not know its place. They are
    kept, and count as part of the map once a loop joins them to it.
    """

    poses: Array  # (N, 4, 4): each keyframe's `map_T_camera`
    components: NDArray[np.int32]  # keyframes that edges join have the same number
    calibrations: dict[Camera, SelfCalibration]  # keyframes with the same intrinsics are of one camera
    _saved_poses: Array

    def __init__(
        self, path: Path | str, settings: MappingSettings = _DEFAULTS, *, growing: bool = False
    ) -> None:
        """A map that is `growing` is made if it is missing. No other changes in its keyframes or poses."""
        self.file, self.settings, self.growing = MapFile(path, create=growing), settings, growing
        self.index, self.features = PlaceIndex(), lru_cache(_CACHED_KEYFRAMES)(self._features)
        self.edges: list[tuple[EdgeKind, Edge]] = []
        self.revision = 0  # it rises whenever a keyframe is added or moved
        self._drifts_m: dict[tuple[int, int], float] = {}  # how far off the best edge between two may be
        self._descriptions: list[Description] = []
        self._unsaved = _Changes()
        self._matcher: ScanMatcher | None = None
        self._matcher_revision = -1
        self._newest: Features | None = None
        self.has_colour, self.typical_depths_m, self._fields_of_view = (
            np.zeros(0, bool),
            np.zeros(0),
            np.zeros((0, 4)),
        )
        self._planes = np.zeros((0, 5))  # the keyframe, the normal and the distance
        try:
            if growing:
                self.file.lock_for_mapping()
            self.network = Vot(Path(settings.model) if settings.model else None, settings.engine)
            self._load()
        except BaseException:
            self.file.close()
            raise

    def __len__(self) -> int:
        return len(self.poses)

    def __enter__(self) -> "Map":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        try:
            self.save()
        finally:
            self.file.close()

    def save(self) -> None:
        """Writes what has changed. After a failure, such as a full disk, the next call tries it again."""
        saved, new = len(self._saved_poses), self._unsaved
        moved = np.flatnonzero((self.poses[:saved] != self._saved_poses).any((1, 2))).tolist()
        poses = {number: self.poses[number] for number in (*moved, *new.keyframes)}
        if poses or new.edges or new.revised or new.calibrations:
            descriptions = [
                (number, model_id(self.network), msgspec.msgpack.encode(self._descriptions[number]))
                for number in {*new.keyframes, *new.revised}
            ]
            self.file.write(
                new.keyframes.values(), poses, new.edges, descriptions, new.revised, new.calibrations
            )
            self._saved_poses, self._unsaved = self.poses.copy(), _Changes()

    def keyframe(self, number: int) -> Keyframe:
        """With its depth corrected."""
        return self._features_of(self._raw(number)).keyframe

    def view(self, frame: Frame, twist: Array | None = None) -> Features:
        """A frame made ready for comparing with the keyframes, or for becoming one."""
        return self._features_of(Keyframe.of(frame, twist))

    @property
    def joined(self) -> NDArray[np.bool_]:
        """For each keyframe, whether it is joined to the first, so that its pose is in the map's frame."""
        return self.components == self.components[:1]

    @property
    def loops(self) -> list[Edge]:
        return [edge for kind, edge in self.edges if kind == "loop"]

    @property
    def planes(self) -> manhattan.Planes:
        return manhattan.Planes.from_rows(self._planes)

    def building(self) -> Pose:
        """`map_T_building`, whose origin is on the floor and whose z is up."""
        return manhattan.find_building(self.poses, self.planes.of(self.joined))

    def scan_matcher(self) -> ScanMatcher | None:
        """Of the joined keyframes. None for a map that is too large for it."""
        if self._matcher_revision != self.revision:
            numbers, building = np.flatnonzero(self.joined), self.building()
            poses = self.poses[numbers]
            if not ScanMatcher.can_hold(geometry.invert(building) @ poses):
                if self._matcher or self._matcher_revision < 0:
                    log.warning("%s is too large for scan matching: only keyframes locate", self.file.path)
                self._matcher = None
            elif not (self._matcher and self._matcher.stands_for(poses)):
                views = (Points.of(self.keyframe(number)) for number in numbers.tolist())
                self._matcher = ScanMatcher(building, poses, views)
            self._matcher_revision = self.revision
        return self._matcher

    def add_keyframe(self, features: Features, map_T_camera: Pose, edges: list[tuple[EdgeKind, Edge]]) -> int:
        """The edges lead to the new keyframe, whose number is the map's length before."""
        number, raw = len(self), features.raw
        usable = features.usable and raw.only(features.usable.frame.sensors)
        self._unsaved.keyframes[number] = StoredKeyframe.of(number, usable or raw)
        self.poses, self._newest = np.concatenate([self.poses, map_T_camera[None]]), features
        self._describe([features.description()])
        self.add_edges(edges)
        self.features(number)
        self.revision += 1
        return number

    def revise_keyframe(self, number: int, features: Features, edges: list[tuple[EdgeKind, Edge]]) -> None:
        """Replaces its planes, and its edges from earlier neighbours."""
        self._descriptions[number].planes = planes = features.planes()
        others = self._planes[self._planes[:, 0] != number]
        self._planes = np.vstack([others, np.reshape([(number, *plane) for plane in planes], (-1, 5))])
        for some in self.edges, self._unsaved.edges:
            some[:] = [(kind, edge) for kind, edge in some if kind != "neighbour" or edge.b != number]
        self._unsaved.revised.add(number)
        self.add_edges(edges)

    def calibration(self, camera: Camera) -> SelfCalibration:
        return self.calibrations.get(camera, NO_CALIBRATION)

    def recalibrate(self, camera: Camera, calibration: SelfCalibration) -> None:
        """A map that does not grow uses it too, but does not save it."""
        self.revision += calibration.distortion is not self.calibration(camera).distortion
        self.calibrations[camera] = calibration
        self.features.cache_clear()
        if self.growing:
            self._unsaved.calibrations[camera] = calibration

    def add_edges(self, edges: list[tuple[EdgeKind, Edge]]) -> None:
        self.edges += edges
        self._unsaved.edges += edges
        for _, edge in edges:
            self._drifts_m[edge.a, edge.b] = min(_drift_m(edge), self._drifts_m.get((edge.a, edge.b), np.inf))
        ends = np.array(list(self._drifts_m), np.int32).reshape(-1, 2).T
        one_way = sparse.csr_matrix((list(self._drifts_m.values()), (ends[0], ends[1])), (len(self),) * 2)
        graph = one_way + one_way.T
        self.components = csgraph.connected_components(graph, directed=False)[1]
        self._shortest_paths = lru_cache(4)(lambda number: csgraph.dijkstra(graph, indices=number))

    def move(self, chosen: NDArray[np.bool_], new_T_old: Pose) -> None:
        self.poses[chosen] = new_T_old @ self.poses[chosen]
        self.revision += 1

    def close_loop(self, loop: Edge) -> bool:
        """False, and nothing changes, if the rest of the graph would have to bend too far for it."""
        edges = [edge for _, edge in self.edges]
        free = np.ones(len(self), bool)
        free[np.unique(self.components, return_index=True)[1]] = False
        # A robust edge would give way at once, so here it counts in full.
        poses = optimise(self.poses, [*edges, loop._replace(robust=False)], free)
        if cost(poses, [*edges, loop]) - cost(self.poses, edges) > _LOOP_CHI_SQUARE:
            return False
        self.poses = poses
        self.add_edges([("loop", loop)])
        self.revision += 1
        return True

    def optimise(self, since: int = 0) -> None:
        """Moves the keyframes from that number on."""
        free = np.arange(len(self) + 1) >= since
        free[np.unique(self.components, return_index=True)[1]] = False
        free[-1] = since == 0  # the building
        building, planes = self.building(), self.planes.of(self.joined & (np.arange(len(self)) >= since))
        edges = [edge for _, edge in self.edges] + manhattan.building_edges(
            self.poses, planes, building, len(self)
        )
        self.poses = optimise(np.concatenate([self.poses, building[None]]), edges, free, _ITERATIONS)[:-1]
        self.revision += 1

    def drift_m(self, number: int) -> Array:
        """A generous bound on each keyframe's misplacement relative to that one; infinite if not joined.

        It is zero in a map that does not grow, where no loop is left to close.
        """
        if not self.growing:
            return np.where(self.components == self.components[number], 0.0, np.inf)
        return self._shortest_paths(number)

    def covisibility(self, map_T_camera: Pose, keyframe: Keyframe) -> Array:
        """From 0 to 1 for each keyframe: how much a camera there shares with it, and from how near.

        The scene is taken to be a wall at the keyframe's typical depth.
        """
        shares = np.zeros(len(self))
        baselines = np.linalg.norm(self.poses[:, :3, 3] - map_T_camera[:3, 3], axis=1) / self.typical_depths_m
        near = np.flatnonzero((baselines < 0.8) & (self.poses[:, :3, 2] @ map_T_camera[:3, 2] > 0.3))
        new_T_keys, depths_m = geometry.invert(map_T_camera) @ self.poses[near], self.typical_depths_m[near]
        keys, new = self._fields_of_view[near], np.array([keyframe.field_of_view])
        # A narrow view inside a wide one is covered by it, whichever of the two is the key.
        areas = [np.prod(view[:, 2:] - view[:, :2], axis=1) for view in (keys, new)]
        smaller = np.minimum(*areas)
        forward = _share_in_view(keys, depths_m, new_T_keys, new) * areas[0] / smaller
        back = _share_in_view(new, depths_m, inverted(new_T_keys), keys) * areas[1] / smaller
        shares[near] = np.minimum(forward, back).clip(max=1) / (1 + 3 * baselines[near] ** 2)
        return shares

    def _features(self, number: int) -> Features:
        newest, self._newest = self._newest, None
        return newest or self._features_of(self._raw(number))

    def _features_of(self, raw: Keyframe) -> Features:
        return Features(raw, self.network, self.calibration(raw.frame.camera))

    def _raw(self, number: int) -> Keyframe:
        unsaved = self._unsaved.keyframes.get(number)
        return unsaved.decoded() if unsaved else self.file.keyframe(number)

    def _load(self) -> None:
        model = model_id(self.network)
        with self.file.reading():
            self.poses, edges, stored = self.file.poses(), self.file.edges(), self.file.descriptions(model)
            self.calibrations = self.file.calibrations()
        if not (len(self) or self.growing):
            raise InputError(f"the map {self.file.path} has no keyframes yet")
        if missing := [number for number in range(len(self)) if number not in stored]:
            log.info("Describing %d keyframes of %s with this model", len(missing), self.file.path)
            for number in tqdm(missing, unit="keyframe", leave=False, disable=None):
                stored[number] = msgspec.msgpack.encode(self._features(number).description())
            with suppress(InputError):  # a read-only map is described again each time
                self.file.write(descriptions=[(number, model, stored[number]) for number in missing])
        with self.file.explained():
            decoder = msgspec.msgpack.Decoder(Description)
            self._describe([decoder.decode(stored[number]) for number in range(len(self))])
            self.add_edges(edges)
        self._saved_poses, self._unsaved = self.poses.copy(), _Changes()

    def _describe(self, descriptions: list[Description]) -> None:
        numbered = enumerate(descriptions, len(self._descriptions))
        self._descriptions += descriptions
        planes = [(number, *plane) for number, one in numbered for plane in one.planes]
        self._planes = np.vstack([self._planes, np.reshape(planes, (-1, 5))])
        views = np.reshape([one.field_of_view for one in descriptions], (-1, 4))
        self._fields_of_view = np.vstack([self._fields_of_view, views])
        self.typical_depths_m = np.append(
            self.typical_depths_m, [one.typical_depth_m for one in descriptions]
        )
        colours = np.array([Sensors.RGB in one.descriptors for one in descriptions], bool)
        self.has_colour = np.append(self.has_colour, colours)
        for one in descriptions:
            self.index.add(descriptors_of(one))


def _drift_m(edge: Edge) -> float:
    deviation = np.sqrt(np.trace(np.linalg.inv(edge.information + _UNCONSTRAINED)))
    motion = _DRIFT_PER_M * geometry.distance_m(edge.a_T_b) + _DRIFT_M_PER_RAD * geometry.angle_rad(
        edge.a_T_b
    )
    return float(deviation + motion)


def _share_in_view(fields: Array, depths_m: Array, other_T_own: Array, other_fields: Array) -> Array:
    rays = fields[:, None, :2] + _PROBES * (fields[:, None, 2:] - fields[:, None, :2])
    points = np.dstack([rays, np.ones(rays.shape[:2])]) * depths_m[:, None, None]
    points = points @ other_T_own[:, :3, :3].swapaxes(1, 2) + other_T_own[:, None, :3, 3]
    seen = points[..., :2] / np.maximum(points[..., 2:], 1e-6)
    # A probe counts in part near the edge, so that the share changes smoothly.
    margins = np.minimum(seen - other_fields[:, None, :2], other_fields[:, None, 2:] - seen)
    spacing = (other_fields[:, None, 2:] - other_fields[:, None, :2]) / (5, 4)
    return np.clip(0.5 + margins / spacing, 0, 1).prod(2).mean(1)
