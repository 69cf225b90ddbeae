"""Objects' places in the `map` frame, whichever localiser publishes it, kept in a map file."""

import math

from rclpy.node import Node
from tf2_msgs.msg import TFMessage

from epivot.geometry import Pose, invert
from epivot.mapping.map_file import MapFile
from epivot.mapping.objects import ObjectPlaces
from epivot.recordings.decoding import frame_id, stamp_ns
from epivot.recordings.transforms import TransformTree
from epivot_ros import qos
from epivot_ros.pose_history import PoseHistory

_STALE_NS = 300_000_000  # localisers date map → odom ahead, and stop publishing it when they are lost


class MapPlaces(ObjectPlaces):
    def __init__(self, path: str, frame: str) -> None:
        super().__init__(MapFile(path, create=True))
        self.frame, self.located = frame, False

    def subscribe(self, node: Node) -> None:
        self._tree, self._valid_until_ns = TransformTree(), dict[str, float]()
        self._moving = qos.polled(node, TFMessage, "/tf", qos.streaming(1000, reliable=False))
        self._static = qos.polled(node, TFMessage, "/tf_static", qos.latched(100))

    def map_T_odom(self, odometry: PoseHistory, at_ns: int) -> Pose | None:
        """For the poses of those messages, whose frame need not be TF's. None while no localiser knows it."""
        self._read_tf()
        base = odometry.newest.child_frame_id if odometry.newest else ""
        above = self._tree.ancestors(base)
        odom = above[above.index(self.frame) - 1] if self.frame in above else ""
        self.located = at_ns <= self._valid_until_ns.get(odom, -1)
        if not self.located:
            return None
        at_ns -= self._tree.lag_ns(odom, base, at_ns)
        # The newest correction, since the file has the newest poses.
        map_T_tf_odom, tf_odom_T_base = (
            self._tree.lookup(self.frame, odom),
            self._tree.lookup(odom, base, at_ns),
        )
        if (odom_T_base := odometry.at(at_ns)) is None or map_T_tf_odom is None or tf_odom_T_base is None:
            return None
        return map_T_tf_odom @ tf_odom_T_base @ invert(odom_T_base)

    def _read_tf(self) -> None:
        for subscription in (self._static, self._moving):
            static = subscription is self._static
            for message in qos.queued(subscription):
                self._tree.add(message, static)
                self._valid_until_ns |= {
                    edge.child_frame_id.lstrip("/"): math.inf if static else stamp_ns(edge) + _STALE_NS
                    for edge in message.transforms
                    if frame_id(edge) == self.frame
                }
