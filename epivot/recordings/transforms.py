"""TF without `tf2_ros`: each edge's recent values, and which frames are the robot's and the camera's."""

import math
import re
from bisect import bisect_left
from collections.abc import Collection
from typing import Any

import numpy as np

from epivot import geometry
from epivot.geometry import BODY_T_OPTICAL, Pose
from epivot.recordings.decoding import frame_id, stamp_ns

_HISTORY_NS = 10_000_000_000
_CLOCK_JUMP_NS = 1_000_000_000
_FIXED_FRAME = re.compile(r"(^|[/_])(odom|odometry|map|world|earth|utm)([/_\d]|$)", re.IGNORECASE)
_BASE_FRAME = re.compile(r"(^|/)(base(_link|_footprint)?|chassis(_link)?|body)$", re.IGNORECASE)


class _Edge:
    """`Transform` messages by ascending stamp. They are converted when asked for, as few ever are."""

    def __init__(self, parent: str) -> None:
        self.parent = parent
        self.stamps_ns: list[int] = []
        self.values: list[Any] = []

    def insert(self, at_ns: int, value: Any) -> None:
        index = bisect_left(self.stamps_ns, at_ns)
        end = index + (self.stamps_ns[index : index + 1] == [at_ns])
        self.stamps_ns[index:end], self.values[index:end] = [at_ns], [value]

    def forget(self, before_ns: int) -> None:
        old = bisect_left(self.stamps_ns, before_ns)
        del self.stamps_ns[:old], self.values[:old]

    def at(self, at_ns: int | None) -> Pose | None:
        """Interpolated. Beyond either end, the value there holds."""
        after = len(self.values) if at_ns is None else bisect_left(self.stamps_ns, at_ns)
        around = self.values[max(after - 1, 0) : after + 1]
        start, end = (decode_pose(one.translation, one.rotation) for one in (around[0], around[-1]))
        if at_ns is None or start is None or end is None or around[0] == around[-1]:
            return end
        start_ns, end_ns = self.stamps_ns[after - 1 : after + 1]
        return geometry.interpolate(start, end, (at_ns - start_ns) / (end_ns - start_ns))


class TransformTree:
    """A live tree keeps ten seconds of each edge, and starts afresh when the clock jumps back."""

    def __init__(self, live: bool = True) -> None:
        self._live = live
        self._edges: dict[str, _Edge] = {}  # by child

    def add(self, message: Any, static: bool = False) -> None:
        """Takes a `TFMessage`."""
        for stamped in message.transforms:
            child, parent, at_ns = stamped.child_frame_id.lstrip("/"), frame_id(stamped), stamp_ns(stamped)
            edge = None if static else self._edges.get(child)
            jumped = edge and self._live and at_ns < edge.stamps_ns[-1] - _CLOCK_JUMP_NS
            if edge is None or edge.parent != parent or jumped:
                edge = self._edges[child] = _Edge(parent)
            edge.insert(at_ns, stamped.transform)
            if self._live and at_ns - edge.stamps_ns[0] > 2 * _HISTORY_NS:
                edge.forget(at_ns - _HISTORY_NS)

    def lookup(self, target: str, source: str, at_ns: int | None = None) -> Pose | None:
        """`target_T_source` at that stamp, or else the newest. None while the frames are not connected."""
        if (path := self._path(target, source)) is None:
            return None
        poses = []
        for edges in path:
            ancestor_T_frame = np.eye(4)
            for edge in edges:
                if (parent_T_child := edge.at(at_ns)) is None:
                    return None
                ancestor_T_frame = parent_T_child @ ancestor_T_frame
            poses.append(ancestor_T_frame)
        return geometry.invert(poses[0]) @ poses[1]

    def ancestors(self, frame: str) -> list[str]:
        """The frame and those above it, nearest first."""
        names = [frame.lstrip("/")]
        while (edge := self._edges.get(names[-1])) and edge.parent not in names:
            names.append(edge.parent)
        return names

    def lag_ns(self, target: str, source: str, at_ns: int) -> int:
        """How long before `at_ns` a joint between the two frames was last heard of, while it was moving."""
        edges = [edge for side in self._path(target, source) or () for edge in side]
        moving = [edge for edge in edges if len(edge.values) > 1 and edge.values[-1] != edge.values[-2]]
        return max([0, *(at_ns - edge.stamps_ns[-1] for edge in moving)])

    def stamps_ns(self, target: str, source: str) -> list[int]:
        """Those of the edge that changes most: others, such as map → odom, are stamped ahead."""
        edges = [edge for side in self._path(target, source) or () for edge in side]
        changes = [sum(a != b for a, b in zip(e.values, e.values[1:], strict=False)) for e in edges]
        return edges[int(np.argmax(changes))].stamps_ns if any(changes) else []

    def robot_base(self, camera: str, fixed: Collection[str] = ()) -> str | None:
        """The highest frame that moves with the robot. `fixed` are frames known not to."""
        above = self.ancestors(camera)[1:]
        end = next((i for i, name in enumerate(above) if name in fixed or _FIXED_FRAME.search(name)), None)
        on_robot = above[:end]
        return next(reversed(list(filter(_BASE_FRAME.search, on_robot)) or on_robot), None)

    def is_robot(self, frame: str) -> bool:
        """Whether it is named as a robot's base is, or moves in a fixed frame."""
        return bool(_BASE_FRAME.search(frame)) or any(map(_FIXED_FRAME.search, self.ancestors(frame)[1:]))

    def has_body_axes(self, base: str, frame: str) -> bool:
        """Whether a camera's frame has x forward, as Gazebo labels its images, where z forward is due."""
        base_T_frame, own = self.lookup(base, frame), self._edges.get(frame)
        if base_T_frame is None or "optical" in frame.lower() or (own and _turns_to_optical(own)):
            return False
        if any(edge.parent == frame and _turns_to_optical(edge) for edge in self._edges.values()):
            return True
        # As an optical frame it would look at the ceiling, or upwards while lying on its side.
        return bool(base_T_frame[2, 2] > 0.3 > abs(base_T_frame[2, 1]))

    def _path(self, target: str, source: str) -> tuple[list[_Edge], list[_Edge]] | None:
        """The edges from each frame up to the nearest ancestor of both."""
        sides = self.ancestors(target), self.ancestors(source)
        if (shared := next((name for name in sides[1] if name in sides[0]), None)) is None:
            return None
        from_target, from_source = ([self._edges[n] for n in side[: side.index(shared)]] for side in sides)
        return from_target, from_source


def decode_pose(position: Any, rotation: Any) -> Pose | None:
    """None for the all-zero or NaN poses that some nodes publish when they are lost."""
    xyz, xyzw = (position.x, position.y, position.z), (rotation.x, rotation.y, rotation.z, rotation.w)
    valid = math.isfinite(sum(xyz)) and 0.5 < math.hypot(*xyzw) < 2
    return geometry.from_quaternion(xyz, xyzw) if valid else None


def _turns_to_optical(edge: _Edge) -> bool:
    pose = edge.at(None)
    return pose is not None and np.allclose(pose[:3, :3], BODY_T_OPTICAL[:3, :3], atol=0.01)
