"""Estimates of the camera's motion as the robot's: REP 103 and REP 105."""

from collections import deque

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry, Path
from rclpy.node import Node
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header

from epivot import geometry
from epivot.frame import Frame
from epivot.geometry import Array, Pose
from epivot.odometry import Estimate
from epivot.sensors.stereo_depth import with_stereo_depth
from epivot_ros import messages, qos
from epivot_ros.odom_info import start_entry
from vot_node.base_motion import BaseMotion
from vot_node.settings import VotSettings

_VARIANCE_LIMITS = (1e-9, 1e6)  # filters take zero for total trust, and break on huge values
_STARTED_AFRESH = 9999 * np.eye(6).ravel()  # no velocity is known yet; RTAB-Map begins a new map at this
_PATH_STEP_M = 0.05
_PATH_POSES = 1000  # serialising more would delay a frame
_CLOUD_STRIDE_PX = 4


class Outputs:
    def __init__(self, node: Node, settings: VotSettings) -> None:
        self._settings = settings
        profile = qos.output(settings.lockstep)
        self._odometry = node.create_publisher(Odometry, "odom", profile)
        self._info = node.create_publisher(DiagnosticArray, "odom_info", profile)
        self._paths = node.create_publisher(Path, "odom_path", qos.streaming(1))
        if settings.publish_fast_odom:
            self._fast = node.create_publisher(Odometry, "odom_fast", qos.streaming(50))
        if settings.publish_cloud:
            self._make_cloud = messages.cloud_maker()
            self._clouds = node.create_publisher(PointCloud2, "keyframe_cloud", qos.streaming(2))
        self._path: deque[PoseStamped] = deque(maxlen=_PATH_POSES)
        self._reused = Odometry(
            header=messages.header(0, settings.odom_frame), child_frame_id=settings.base_frame
        )

    def publish(self, estimate: Estimate, motion: BaseMotion, spent_ms: float) -> None:
        odom_T_base = motion.odom_T_base
        message = self._message(estimate, odom_T_base, motion.twist, motion.base_T_camera)
        if not self._path:
            message.twist.covariance = _STARTED_AFRESH
        self._odometry.publish(message)
        if self._settings.lockstep or self._info.get_subscription_count():
            self._info.publish(_info(message.header, estimate, motion, spent_ms))
        end = messages.read_vector(self._path[-1].pose.position) if self._path else np.inf
        if np.linalg.norm(odom_T_base[:3, 3] - end) > _PATH_STEP_M:
            header = messages.header(estimate.stamp_ns, self._settings.odom_frame)
            self._path.append(PoseStamped(header=header, pose=messages.pose(odom_T_base)))

    def publish_fast(self, estimate: Estimate, odom_T_base: Pose, twist: Array, base_T_camera: Pose) -> None:
        if self._fast.get_subscription_count():
            self._fast.publish(self._message(estimate, odom_T_base, twist, base_T_camera))

    def publish_path(self) -> None:
        if self._path and self._paths.get_subscription_count():
            self._paths.publish(Path(header=self._path[-1].header, poses=list(self._path)))

    def publish_cloud(self, frame: Frame, odom_T_camera: Pose) -> None:
        if not self._clouds.get_subscription_count() or (frame := with_stereo_depth(frame)).depth_m is None:
            return
        rows, columns = np.nonzero(frame.depth_m[::_CLOUD_STRIDE_PX, ::_CLOUD_STRIDE_PX])
        pixels = np.column_stack([columns, rows]) * _CLOUD_STRIDE_PX
        camera = frame.camera.resized(frame.depth_m.shape[1], frame.depth_m.shape[0])
        if len(pixels):
            points = camera.rays(pixels) * frame.depth_m[pixels[:, 1], pixels[:, 0], None]
            header = messages.header(frame.stamp_ns, self._settings.odom_frame)
            in_odom = geometry.transform(odom_T_camera, points).astype(np.float32)
            self._clouds.publish(self._make_cloud(header, in_odom))

    def start_afresh(self) -> None:
        self._path.clear()

    def _message(self, estimate: Estimate, odom_T_base: Pose, twist: Array, base_T_camera: Pose) -> Odometry:
        """The same object each time."""
        message = self._reused
        message.header.stamp = messages.time(estimate.stamp_ns)
        messages.fill(message.pose.pose.position, odom_T_base[:3, 3])
        messages.fill(message.pose.pose.orientation, geometry.quaternion(odom_T_base))
        messages.fill(message.twist.twist.linear, twist[:3])
        messages.fill(message.twist.twist.angular, twist[3:])
        # ROS wants a pose's uncertainty along the fixed axes, but about the robot's own position.
        odom_axes_T_camera = geometry.rotation_only(odom_T_base) @ base_T_camera
        message.pose.covariance = _covariance(odom_axes_T_camera, estimate.covariance)
        message.twist.covariance = _covariance(base_T_camera, estimate.twist_covariance)
        return message


def _covariance(target_T_camera: Pose, covariance: Array) -> Array:
    least, most = _VARIANCE_LIMITS
    moved = geometry.transform_covariance(target_T_camera, covariance) + least * np.eye(6)
    shrink = np.sqrt(np.minimum(most / np.diag(moved), 1))  # rows and columns alike, so it stays valid
    return ((moved + moved.T) / 2 * np.outer(shrink, shrink)).ravel()


def _info(header: Header, estimate: Estimate, motion: BaseMotion, spent_ms: float) -> DiagnosticArray:
    values = {
        "sensors": estimate.sensors.value,
        "scale_measured": estimate.scale_measured,
        "reason": estimate.reason.value,
        "rejected": ", ".join(source.value for source in estimate.rejected),
        "masked": f"{estimate.masked:.2f}",
        "milliseconds": f"{spent_ms:.2f}",
        **({} if motion.odom_T_start is None else start_entry(motion.odom_T_start)),
    }
    return messages.info(header, "odometry", estimate.state.value, values)
