"""The robot's place, the grid and the scan, as messages."""

import array

from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import OccupancyGrid
from rclpy.node import Node
from sensor_msgs.msg import LaserScan
from tf2_msgs.msg import TFMessage

from epivot import geometry
from epivot.geometry import Array, Pose
from epivot.mapping import Grid
from epivot.mapping.obstacles import Scan
from epivot_ros import messages, qos
from map_node.settings import MapSettings

_NEAREST_M = 0.05


class Outputs:
    def __init__(self, node: Node, settings: MapSettings) -> None:
        self._settings, profile = settings, qos.output(settings.lockstep)
        self._poses = node.create_publisher(PoseWithCovarianceStamped, "localization_pose", profile)
        self._grids = node.create_publisher(OccupancyGrid, "map", qos.latched())
        self._scans = node.create_publisher(LaserScan, "scan", qos.streaming(5))
        self._tf = node.create_publisher(TFMessage, "/tf", 100) if settings.publish_tf else None

    @property
    def wants_scan(self) -> bool:
        return bool(self._scans.get_subscription_count())

    def publish_pose(self, at_ns: int, map_T_base: Pose, covariance: Array) -> None:
        """The covariance is on the right. ROS wants it along the map's axes, about the robot's position."""
        message = PoseWithCovarianceStamped(header=messages.header(at_ns, self._settings.map_frame_id))
        message.pose.pose = messages.pose(map_T_base)
        turned = geometry.transform_covariance(geometry.rotation_only(map_T_base), covariance)
        message.pose.covariance = ((turned + turned.T) / 2).ravel()
        self._poses.publish(message)

    def publish_transform(self, at_ns: int, odom: str, map_T_odom: Pose) -> None:
        if self._tf is not None:
            until_ns = at_ns + round(self._settings.transform_tolerance * 1e9)
            edge = messages.transform(until_ns, self._settings.map_frame_id, odom, map_T_odom)
            self._tf.publish(TFMessage(transforms=[edge]))

    def publish_grid(self, at_ns: int, grid: Grid) -> None:
        message = OccupancyGrid(header=messages.header(at_ns, self._settings.map_frame_id))
        message.info.map_load_time, message.info.resolution = message.header.stamp, grid.resolution_m
        message.info.height, message.info.width = grid.cells.shape
        message.info.origin = messages.pose(geometry.planar_pose(*grid.origin_m, 0))
        message.data = array.array("b", grid.cells.tobytes())
        self._grids.publish(message)

    def publish_scan(self, at_ns: int, base: str, scan: Scan) -> None:
        self._scans.publish(
            LaserScan(
                header=messages.header(at_ns, base),
                angle_min=float(scan.first_rad),
                angle_max=float(scan.first_rad + scan.step_rad * (len(scan.ranges_m) - 1)),
                angle_increment=float(scan.step_rad),
                scan_time=1 / self._settings.scan_rate,
                range_min=_NEAREST_M,
                range_max=self._settings.grid.max_range_m,
                ranges=array.array("f", scan.ranges_m.tobytes()),
            )
        )
