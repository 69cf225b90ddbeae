"""The odometry on /tf. A frame can have only one parent, so it gives way to whoever else publishes one."""

import time
from collections import deque

import numpy as np
from geometry_msgs.msg import TransformStamped
from rclpy.node import Node
from tf2_msgs.msg import TFMessage

from epivot.geometry import Pose, invert, quaternion
from epivot.recordings.decoding import frame_id, stamp_ns
from epivot_ros import messages, qos
from epivot_ros.mounts import Mounts
from vot_node.settings import VotSettings

_SAMPLED = 10  # messages of /tf a second: reading all of it would cost more than the odometry
_RIVAL_REMEMBERED_S = 10.0


class TfOutput:
    def __init__(self, node: Node, settings: VotSettings, mounts: Mounts) -> None:
        self._mounts, self._inverted = mounts, settings.invert_tf
        frames = settings.odom_frame, settings.base_frame
        self._parent, self._child = frames[::-1] if self._inverted else frames
        self._message = TFMessage(transforms=[messages.transform(0, self._parent, self._child, np.eye(4))])
        self._publisher = node.create_publisher(TFMessage, "/tf", 100)
        self._others = qos.polled(node, TFMessage, "/tf", qos.streaming(_SAMPLED, reliable=False))
        self._own: deque[tuple[int, float]] = deque(maxlen=4 * _SAMPLED)
        self._rival, self._rival_until_s = "", 0.0

    def publish(self, at_ns: int, odom_T_base: Pose) -> None:
        if not self._own:
            self._look_for_a_rival()
        if not self._other_parent():
            parent_T_child = invert(odom_T_base) if self._inverted else odom_T_base
            (edge,) = self._message.transforms
            edge.header.stamp = messages.time(at_ns)
            messages.fill(edge.transform.translation, parent_T_child[:3, 3])
            messages.fill(edge.transform.rotation, quaternion(parent_T_child))
            self._own.append(_signature(edge))
            self._publisher.publish(self._message)

    def problems(self) -> list[str]:
        """Call once a second."""
        self._look_for_a_rival()
        if not (other := self._other_parent()):
            return []
        cure = "publish_tf:=false" if other == self._rival or self._inverted else f"frame_id:={other}"
        return [f"{self._child!r} already has the parent {other!r}, so nothing is sent on /tf: set {cure}"]

    def _other_parent(self) -> str:
        rival = self._rival if time.monotonic() < self._rival_until_s else ""
        return self._mounts.static_parents.get(self._child, rival)

    def _look_for_a_rival(self) -> None:
        for message in qos.queued(self._others):
            for edge in message.transforms:
                if edge.child_frame_id.lstrip("/") == self._child and _signature(edge) not in self._own:
                    self._rival, self._rival_until_s = frame_id(edge), time.monotonic() + _RIVAL_REMEMBERED_S


def _signature(edge: TransformStamped) -> tuple[int, float]:
    """rclpy does not say who sent a message."""
    return stamp_ns(edge), edge.transform.translation.x
