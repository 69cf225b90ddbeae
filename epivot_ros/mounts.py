"""Where the sensors sit on the robot, from TF. `tf2_ros` would cost more than the odometry it serves."""

from collections.abc import Callable

from rclpy.node import Node
from rclpy.subscription import Subscription
from tf2_msgs.msg import TFMessage

from epivot.geometry import Pose
from epivot.recordings.decoding import frame_id
from epivot.recordings.transforms import TransformTree
from epivot_ros import qos

_QUEUE = 500  # /tf must reach back to an image's stamp, on a robot that sends it at a kilohertz


class Mounts(TransformTree):
    def __init__(self, node: Node) -> None:
        super().__init__()
        self._node = node
        self.listeners: list[Callable[[], None]] = []  # called when /tf_static changes
        self.static_parents: dict[str, str] = {}
        self._moving: Subscription | None = None
        self._fixed: dict[tuple[str, str], Pose | None] = {}  # lookups, while all edges are static
        node.create_subscription(TFMessage, "/tf_static", self._receive_static, qos.latched(100))

    def follow_tf(self) -> None:
        """Also read /tf. It is busy on most robots, so ask only when /tf_static has not been enough."""
        if self._moving is None:
            self._moving = qos.polled(self._node, TFMessage, "/tf", qos.streaming(_QUEUE, reliable=False))

    def lookup(self, target: str, source: str, at_ns: int | None = None) -> Pose | None:
        if self._moving is None:
            if (target, source) not in self._fixed:
                self._fixed[target, source] = super().lookup(target, source)
            return self._fixed[target, source]
        self._collect()
        return super().lookup(target, source, at_ns)

    def lag_ns(self, target: str, source: str, at_ns: int) -> int:
        self._collect()
        return super().lag_ns(target, source, at_ns) if self._moving else 0

    def _collect(self) -> None:
        for message in qos.queued(self._moving) if self._moving else ():
            self.add(message)

    def _receive_static(self, message: TFMessage) -> None:
        self.add(message, static=True)
        self._fixed.clear()
        self.static_parents |= {
            edge.child_frame_id.lstrip("/"): frame_id(edge) for edge in message.transforms
        }
        for listener in self.listeners:
            listener()
