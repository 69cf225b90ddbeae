"""The robot's recent poses, and when their origin moves, after which remembered places mean nothing."""

from collections.abc import Callable
from functools import partial

from nav_msgs.msg import Odometry
from rclpy.node import Node
from rclpy.qos import QoSProfile

from epivot.geometry import distance_m, yaw_rad
from epivot_ros import messages, qos
from epivot_ros.diagnostics import steady_timer
from epivot_ros.pose_history import PoseHistory


class OdometryFeed(PoseHistory):
    def __init__(self, on_new_origin: Callable[[], None]) -> None:
        super().__init__()
        self._on_new_origin = on_new_origin
        self._publishers: set[bytes] = set()

    def subscribe(self, node: Node, profile: QoSProfile, on_pose: Callable[[], None]) -> None:
        self.subscription = node.create_subscription(
            Odometry, "odom", lambda first: self._receive(first, on_pose), profile
        )
        steady_timer(node, 0.5, partial(self._notice_restart, node))

    def _receive(self, first: Odometry, on_pose: Callable[[], None]) -> None:
        for message in (first, *qos.queued(self.subscription)):
            if self.newest is not None and _at_origin(message) and not _at_origin(self.newest):
                self.clear()
                self._on_new_origin()
            self.add(message)
        on_pose()

    def _notice_restart(self, node: Node) -> None:
        """A restarted node's pose at its origin may be sent before anyone has discovered it."""
        found = node.get_publishers_info_by_topic(self.subscription.topic_name)
        publishers = {bytes(one.endpoint_gid) for one in found}
        if self._publishers and publishers - self._publishers:
            self._on_new_origin()
        self._publishers = publishers or self._publishers


def _at_origin(odometry: Odometry) -> bool:
    """In a level frame the base may start tilted."""
    pose = messages.read_pose(odometry.pose.pose)
    return pose is not None and distance_m(pose) < 1e-9 and abs(yaw_rad(pose)) < 1e-9
