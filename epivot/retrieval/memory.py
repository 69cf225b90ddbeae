"""Where objects were last seen, in the frame of the odometry."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from epivot.frame import Frame
from epivot.geometry import Array, Pose, invert, transform
from epivot.retrieval.boxes import Box, crop
from epivot.retrieval.placement import Placement

_SAME_PLACE_M = 0.3
_ABSENCES = 3  # frames in a row that must see through an object before it is forgotten


@dataclass(frozen=True, eq=False)
class Remembered:
    id: int  # tells apart objects of one name, and is never used again
    name: str
    position_m: Array  # in the frame of the odometry
    size_m: float  # its longest side
    stamp_ns: int  # when it was last seen
    score: float
    sightings: int = 1
    absences: int = 0
    # Its oriented box, as last seen.
    rotation: Array = field(default_factory=lambda: np.eye(3))
    extents_m: Array | None = None  # along the rotation's axes; None for a cube of `size_m`
    covariance: Array = field(default_factory=lambda: 0.1**2 * np.eye(3))  # of the position

    @property
    def placement(self) -> Placement:
        extents_m = np.full(3, self.size_m) if self.extents_m is None else self.extents_m
        return Placement(self.position_m, self.rotation, extents_m, self.covariance)

    def transformed(self, new_T_old: Pose) -> "Remembered":
        box = self.placement.transformed(new_T_old)
        return replace(self, position_m=box.position_m, rotation=box.rotation, covariance=box.covariance)


class ObjectMemory:
    """Two objects of one name in two places stay two; one whose place is seen empty is forgotten."""

    def __init__(self) -> None:
        self._objects: dict[int, Remembered] = {}
        self._next_id = 0

    @property
    def objects(self) -> list[Remembered]:
        return list(self._objects.values())

    def clear(self) -> None:
        """For when the odometry starts again from a new origin."""
        self._objects.clear()

    def restore(self, objects: Iterable[Remembered], next_id: int = 0) -> None:
        """Replaces the content, as from a map. New objects' ids begin no lower than `next_id`."""
        self._objects = {one.id: one for one in objects}
        self._next_id = max(self._next_id, next_id, *(id_ + 1 for id_ in self._objects))

    def observe(
        self, name: str, position_m: Array, stamp_ns: int, score: float = 1.0, size_m: float = 0.1
    ) -> Remembered:
        def distance_m(other: Remembered) -> float:
            return math.dist(other.position_m, position_m)

        def could_be(other: Remembered) -> bool:
            """Two sightings in one frame are two objects, unless one is a smaller piece of the other."""
            smaller_m, larger_m = sorted((size_m, other.size_m))
            is_piece = 1.3 * smaller_m < larger_m and distance_m(other) < 0.6 * larger_m
            return other.name == name and (other.stamp_ns != stamp_ns or is_piece)

        namesakes = filter(could_be, self.objects)
        old = min(namesakes, key=distance_m, default=None)
        if old is None or distance_m(old) > max(_SAME_PLACE_M, size_m):
            new = Remembered(self._next_id, name, np.array(position_m, float), size_m, stamp_ns, score)
            self._next_id += 1
        else:
            weight = max(1 / (old.sightings + 1), 0.3)  # recent sightings count most, because odometry drifts
            position_m = old.position_m + weight * (position_m - old.position_m)
            size_m = old.size_m + weight * (size_m - old.size_m)
            new = Remembered(old.id, name, position_m, size_m, stamp_ns, score, old.sightings + 1)
        self._objects[new.id] = new
        return new

    def observe_box(
        self, name: str, box: Placement, stamp_ns: int, score: float, size_m: float
    ) -> Remembered:
        """Sightings share most of their error, so the covariance is that of the last one."""
        new = self.observe(name, box.position_m, stamp_ns, score, size_m)
        new = replace(new, rotation=box.rotation, extents_m=box.extents_m, covariance=box.covariance)
        self._objects[new.id] = new
        return new

    def is_in_front(self, name: str, frame: Frame, odom_T_camera: Pose, box: Box, depth_m: float) -> bool:
        """Whether the box shows a remembered object of that name, well before the depth that it gave.

        That depth is then the background's, as for a thin object in a loose box.
        """
        for known in self.objects:
            centre = transform(invert(odom_T_camera), known.position_m)
            is_nearer = 0.3 < centre[2] < depth_m - _SAME_PLACE_M
            if known.name == name and known.stamp_ns != frame.stamp_ns and is_nearer:
                x, y = frame.camera.project(centre)[0]
                if box[0] < x < box[2] and box[1] < y < box[3]:
                    return True
        return False

    def forget_absent(self, frame: Frame, odom_T_camera: Pose) -> None:
        """Call it after the frame's sightings. What is hidden, far off or out of view is kept."""
        for known in self.objects:
            centre = transform(invert(odom_T_camera), known.position_m)
            if known.stamp_ns != frame.stamp_ns and _sees_through(frame, centre, known.size_m):
                self._objects[known.id] = replace(known, absences=known.absences + 1)
                if known.absences + 1 >= _ABSENCES:
                    del self._objects[known.id]
            else:
                self._objects[known.id] = replace(known, absences=0)


def _sees_through(frame: Frame, centre: Array, size_m: float) -> bool:
    """Whether the upper half of the object's place is empty; what it stood on fills the lower half."""
    if frame.depth_m is None or not 0.3 < centre[2] < 3.0:
        return False
    camera = frame.camera.resized(*frame.depth_m.shape[::-1])
    x, y = camera.project(centre)[0] if np.abs(centre[:2]).max() < 2 * centre[2] else (-1, -1)
    reach_px = (size_m / 2 + 0.05) * camera.fx / centre[2]
    if not (reach_px <= x < camera.width - reach_px and reach_px <= y < camera.height):
        return False
    depth_m = crop(frame.depth_m, (x - reach_px, y - reach_px, x + reach_px, y))
    return depth_m.size > 0 and np.mean(depth_m > centre[2] + 0.03) > 0.95
