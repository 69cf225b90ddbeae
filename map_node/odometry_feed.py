"""`odom` and `odom_info`, read back into the odometry's estimates."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Odometry
from rclpy.node import Node
from rclpy.subscription import Subscription

from epivot import geometry
from epivot.frame import Sensors
from epivot.geometry import Pose, invert
from epivot.odometry import Estimate, State
from epivot.recordings.decoding import stamp_ns
from epivot_ros import messages, qos
from epivot_ros.odom_info import read_start

_PATIENCE_NS = 300_000_000
_KEPT = 256


class OdometryFeed:
    def __init__(self, node: Node, lockstep: bool, on_message: Callable[[], None]) -> None:
        self.waiting: deque[Odometry] = deque(maxlen=_KEPT)
        self.newest: Odometry | None = None
        # An IMU turns `odom` as it finds the level. The mapper's frame stays as it was at the first pose.
        self.steady_T_odom: Pose = np.eye(4)
        self._steady_T_start: Pose | None = None
        self._info_ns = 0
        self._infos: deque[DiagnosticArray] = deque(maxlen=_KEPT)
        self._on_message, profile = (
            on_message,
            qos.latched() if lockstep else qos.streaming(100, reliable=False),
        )
        self.subscription = node.create_subscription(Odometry, "odom", self._on_odometry, profile)
        self._info: Subscription = node.create_subscription(
            DiagnosticArray, "odom_info", self._on_info, profile
        )

    def has(self, at_ns: int) -> bool:
        """Whether both messages of that frame have come."""
        return all(at_ns in map(stamp_ns, some) for some in (self.waiting, self._infos))

    def take(self, images_until_ns: int) -> Iterator[Odometry]:
        """The poses whose image and info have come, or are too late to be waited for."""
        until_ns = min(images_until_ns, self._info_ns or images_until_ns)  # another odometry has no info
        while (
            self.waiting
            and not until_ns < stamp_ns(self.waiting[0]) > stamp_ns(self.waiting[-1]) - _PATIENCE_NS
        ):
            yield self.waiting.popleft()

    def estimate(self, message: Odometry, base_T_camera: Pose) -> Estimate | None:
        """Call it for each message, in their order. None for one that holds no pose."""
        at_ns, odom_T_base = stamp_ns(message), messages.read_pose(message.pose.pose)
        infos = [info for info in self._infos if stamp_ns(info) <= at_ns]
        statuses = [status for info in infos for status in info.status]
        if starts_afresh(message):
            self._steady_T_start, self.steady_T_odom = None, np.eye(4)
        if infos:
            odom_T_start = read_start(infos[-1])
            if self._steady_T_start is None:
                self._steady_T_start = odom_T_start
            self.steady_T_odom = self._steady_T_start @ invert(odom_T_start)
        self._infos = deque((info for info in self._infos if stamp_ns(info) > at_ns), _KEPT)
        twist, covariance = (
            messages.read_twist(message.twist.twist),
            np.reshape(message.pose.covariance, (6, 6)),
        )
        if odom_T_base is None or not np.isfinite(twist.sum() + covariance.sum()):
            return None
        camera_T_base, camera_T_axes = (
            invert(base_T_camera),
            invert(geometry.rotation_only(odom_T_base) @ base_T_camera),
        )
        states = {status.message for status in statuses}
        sensors = {pair.value for status in statuses[-1:] for pair in status.values if pair.key == "sensors"}
        return Estimate(
            stamp_ns=at_ns,
            odom_T_camera=self.steady_T_odom @ odom_T_base @ base_T_camera,
            covariance=geometry.transform_covariance(camera_T_axes, covariance),
            twist=geometry.adjoint(camera_T_base) @ twist,
            twist_covariance=geometry.transform_covariance(
                camera_T_base, np.reshape(message.twist.covariance, (6, 6))
            ),
            state=next(
                (state for state in (State.LOST, State.COASTING) if state.value in states), State.TRACKING
            ),
            sensors=next((one for one in Sensors if one.value in sensors), Sensors.RGBD),
            scale_measured=True,
            keyframe=False,
        )

    def _on_odometry(self, first: Odometry) -> None:
        self.waiting.extend((first, *qos.queued(self.subscription)))
        self.newest = self.waiting[-1]
        self._on_message()

    def _on_info(self, first: DiagnosticArray) -> None:
        self._infos.extend((first, *qos.queued(self._info)))
        self._info_ns = stamp_ns(self._infos[-1])
        self._on_message()


def starts_afresh(message: Odometry) -> bool:
    """vot_node marks its first pose after a start or a reset as RTAB-Map does."""
    return bool(message.twist.covariance[0] >= 9999)
