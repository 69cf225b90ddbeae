"""The newest value of each TF edge: enough for mounts and extrinsics, without `tf2_ros`."""

import math
from typing import Any

import numpy as np

from epivot import geometry
from epivot.geometry import Pose
from epivot.recordings.decoding import frame_id


class TransformTree:
    def __init__(self) -> None:
        self._edges: dict[str, tuple[str, Any]] = {}  # child → parent and `Transform`, converted when asked

    def add(self, message: Any) -> None:
        """Takes a `TFMessage`."""
        for edge in message.transforms:
            self._edges[edge.child_frame_id.lstrip("/")] = (frame_id(edge), edge.transform)

    def lookup(self, target: str, source: str) -> Pose | None:
        """`target_T_source`, or None while the two frames are not connected."""
        above_target = self.ancestors(target)
        for name, ancestor_T_source in self.ancestors(source).items():
            if name in above_target:
                return geometry.invert(above_target[name]) @ ancestor_T_source
        return None

    def ancestors(self, frame: str) -> dict[str, Pose]:
        """The frame's pose in itself and in each frame above it, nearest first."""
        name, pose = frame.lstrip("/"), np.eye(4)
        found = {name: pose}
        while name in self._edges:
            name, edge = self._edges[name]
            parent_T_child = decode_pose(edge.translation, edge.rotation)
            if name in found or parent_T_child is None:
                break
            found[name] = pose = parent_T_child @ pose
        return found


def decode_pose(position: Any, rotation: Any) -> Pose | None:
    """None for the all-zero or NaN poses that some nodes publish when they are lost."""
    xyz, xyzw = (position.x, position.y, position.z), (rotation.x, rotation.y, rotation.z, rotation.w)
    valid = math.isfinite(sum(xyz)) and 0.5 < math.hypot(*xyzw) < 2
    return geometry.from_quaternion(xyz, xyzw) if valid else None
