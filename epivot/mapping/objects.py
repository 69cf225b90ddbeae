"""Objects' places in a map file. Each hangs on a keyframe, and so moves with it when a loop closes.

In a file without keyframes, as under another localiser, places are in that localiser's map frame.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from epivot.frame import Frame
from epivot.geometry import Pose, invert
from epivot.mapping.map_file import MapFile, decode_jpeg, encode_jpeg, read_doubles
from epivot.retrieval.boxes import crop
from epivot.retrieval.memory import ObjectMemory, Remembered

_SAME_PLACE_M, _ANOTHER_VISIT_NS = 0.3, 5_000_000_000
_NEARBY_M = 1.5
_PICTURE_SIDE_PX = 160
_SAVE_EVERY_NS = 2_000_000_000  # an object that stays in view would otherwise be written at every frame
_EARLIEST_DATE_NS = 10**18  # in 2001
_COLUMNS = "id, name, keyframe, x, y, z, size_m, stamp_ns, score, sightings, extents_m, rotation, covariance"
_BOX_SHAPES = {"extents_m": (3,), "rotation": (3, 3), "covariance": (3, 3)}
_MARKS = ", ".join("?" * len(_COLUMNS.split()))


class _Place(NamedTuple):
    keyframe: int | None
    remembered: Remembered  # in that keyframe's frame

    @classmethod
    def read(cls, row: tuple) -> "_Place":
        id_, name, keyframe, x, y, z, size_m, stamp_ns, score, sightings, *arrays = row
        box: dict[str, Any] = {
            field: read_doubles(content, shape)
            for (field, shape), content in zip(_BOX_SHAPES.items(), arrays, strict=True)
            if content
        }
        position_m = np.array([x, y, z], float)
        return cls(keyframe, Remembered(id_, name, position_m, size_m, stamp_ns, score, sightings, **box))

    def row(self) -> tuple:
        one = self.remembered
        numbers = (
            *one.position_m.tolist(),
            float(one.size_m),
            int(one.stamp_ns),
            float(one.score),
            one.sightings,
        )
        arrays = [getattr(one, field) for field in _BOX_SHAPES]
        box = [None if array is None else np.asarray(array, "<f8").tobytes() for array in arrays]
        return one.id, one.name, self.keyframe, *numbers, *box


class ObjectPlaces:
    def __init__(self, file: MapFile) -> None:
        self.file = file
        self._revision, self._poses, self._joined = (-1, -1), np.zeros((0, 4, 4)), np.zeros(0, bool)
        self._pictures: dict[int, bytes | None] = {}  # of the objects that have changed since they were saved
        self._removed: set[int] = set()
        self._saved_ns = 0
        with file.explained():
            self._places = {row[0]: _Place.read(row) for row in file.read(f"SELECT {_COLUMNS} FROM objects")}
        self._next_id = 1 + max(
            (last for (last,) in file.read("SELECT seq FROM sqlite_sequence")), default=-1
        )

    def objects(self) -> list[Remembered]:
        """In the map's frame, as it is now. Two that a closed loop has brought together are one."""
        self._read_keyframes()
        kept: list[Remembered] = []
        for place in sorted(self._places.values(), key=lambda place: -place.remembered.stamp_ns):
            with self.file.explained():
                one = place.remembered.transformed(self._pose(place.keyframe))
            if any(self._is_earlier_sighting(one, other) for other in kept):
                self._remove(one.id)
            else:
                kept.append(one)
        return sorted(kept, key=lambda one: one.id)

    def recall(self, memory: ObjectMemory) -> None:
        """Call it before each look, and give the spotter poses in the map's frame."""
        memory.restore(self.objects(), self._next_id)

    def remember(self, objects: Sequence[Remembered], frame: Frame, map_T_camera: Pose) -> None:
        """Call it after each look, with all that is in the memory."""
        before, keyframe = set(self._places), self._keyframe_near(map_T_camera)
        for gone in before - {one.id for one in objects}:
            self._remove(gone)
        for one in objects:
            if one.stamp_ns == frame.stamp_ns or one.id not in before:
                self._places[one.id] = _Place(keyframe, one.transformed(invert(self._pose(keyframe))))
                self._pictures[one.id] = _picture(frame, one.transformed(invert(map_T_camera)))
                self._next_id = max(self._next_id, one.id + 1)
            else:
                place = self._places[one.id]
                self._places[one.id] = place._replace(
                    remembered=replace(place.remembered, absences=one.absences)
                )
        if before != set(self._places) or abs(frame.stamp_ns - self._saved_ns) > _SAVE_EVERY_NS:
            self.save()
            self._saved_ns = frame.stamp_ns

    def picture(self, id_: int) -> NDArray[np.uint8] | None:
        """Of the last sighting that was saved."""
        rows = self.file.read("SELECT picture_jpeg FROM objects WHERE id = ? AND picture_jpeg NOT NULL", id_)
        with self.file.explained():
            return decode_jpeg(rows[0][0]) if rows else None

    def clear(self) -> None:
        for id_ in list(self._places):
            self._remove(id_)
        self.save()

    def save(self) -> None:
        if self._pictures or self._removed:
            with self.file.writing() as db:
                db.executemany("DELETE FROM objects WHERE id = ?", ((id_,) for id_ in self._removed))
                db.executemany(
                    f"INSERT OR REPLACE INTO objects ({_COLUMNS}, picture_jpeg) VALUES ({_MARKS}, ?)",
                    ((*self._places[id_].row(), picture) for id_, picture in self._pictures.items()),
                )
            self._pictures, self._removed = {}, set()

    def _remove(self, id_: int) -> None:
        del self._places[id_]
        self._pictures.pop(id_, None)
        self._removed.add(id_)

    def _is_earlier_sighting(self, one: Remembered, later: Remembered) -> bool:
        return (
            one.name == later.name
            and self._places[one.id].keyframe != self._places[later.id].keyframe
            and later.stamp_ns - one.stamp_ns > _ANOTHER_VISIT_NS
            and math.dist(one.position_m, later.position_m) < max(_SAME_PLACE_M, one.size_m)
        )

    def _pose(self, keyframe: int | None) -> Pose:
        return np.eye(4) if keyframe is None else self._poses[keyframe]

    def _keyframe_near(self, map_T_camera: Pose) -> int | None:
        """The newest of those nearby: until a loop is closed, older ones may be near only by drift."""
        if not len(self._poses):
            return None
        distances_m = np.linalg.norm(self._poses[:, :3, 3] - map_T_camera[:3, 3], axis=1)
        distances_m[~self._joined] = np.inf
        return int(np.flatnonzero(distances_m <= max(_NEARBY_M, distances_m.min()))[-1])

    def _read_keyframes(self) -> None:
        with self.file.reading():
            if (revision := self.file.revision) == self._revision:
                return
            self._revision, self._poses = revision, self.file.poses()
            a, b = np.array(self.file.read("SELECT a, b FROM edges"), np.int32).reshape(-1, 2).T
            graph = sparse.csr_matrix((np.ones(len(a)), (a, b)), (len(self._poses),) * 2)
        components = csgraph.connected_components(graph, directed=False)[1]
        self._joined = components == components[:1]


def seen_at(one: Remembered) -> str:
    """The local date and time; or seconds, for a stamp that counts from the start of a simulation."""
    if one.stamp_ns < _EARLIEST_DATE_NS:
        return f"at {one.stamp_ns / 1e9:.1f} s"
    return datetime.fromtimestamp(one.stamp_ns // 10**9).isoformat(" ")


def _picture(frame: Frame, in_camera: Remembered) -> bytes | None:
    """The object with some of its surroundings, which help to find it."""
    if frame.rgb is None or in_camera.position_m[2] < 0.05:
        return None
    x, y = frame.camera.project(in_camera.position_m)[0]
    reach_px = (in_camera.size_m + 0.03) * frame.camera.fx / in_camera.position_m[2]
    if not (rgb := crop(frame.rgb, (x - reach_px, y - reach_px, x + reach_px, y + reach_px))).size:
        return None
    scale = min(1.0, _PICTURE_SIDE_PX / max(rgb.shape))
    size = max(1, round(rgb.shape[1] * scale)), max(1, round(rgb.shape[0] * scale))
    return encode_jpeg(np.asarray(cv2.resize(rgb, size, interpolation=cv2.INTER_AREA), np.uint8))
