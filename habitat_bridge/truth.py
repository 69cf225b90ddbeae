"""What only a simulator knows: the true pose, collisions, and where the objects are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Odometry
from rclpy.node import Node
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2DArray, Detection3DArray

from epivot import geometry
from epivot.geometry import Pose
from epivot.sim import Observation, PlacedObject
from epivot_ros import messages, qos
from epivot_ros.camera_output import OPTICAL_FRAME
from epivot_ros.detections import detection_2d, detection_3d
from epivot_ros.frames import beside

WORLD_FRAME = "world"
COLLIDED = "collided"


class Moment(NamedTuple):
    observation: Observation
    world_T_base: Pose
    collided: bool = False
    is_start: bool = False


class Truth:
    def __init__(self, node: Node, objects: Sequence[PlacedObject], lockstep: bool, base: str) -> None:
        self._base, self._optical, self._odom = (beside(base, name) for name in (base, OPTICAL_FRAME, "odom"))
        profile = qos.output(lockstep)
        self._odometry = node.create_publisher(Odometry, "ground_truth", profile)
        self._info = node.create_publisher(DiagnosticArray, "ground_truth_info", profile)
        self._boxes = node.create_publisher(Detection2DArray, "true_boxes", profile)
        self._origin = node.create_publisher(TFMessage, "/tf_static", qos.latched())
        self._previous: Moment | None = None
        header = messages.header(0, WORLD_FRAME)
        placed = [
            detection_3d(header, one.name, one.position_m, one.size_m, [(one.name, 1)]) for one in objects
        ]
        publisher = node.create_publisher(Detection3DArray, "true_objects", qos.latched())
        publisher.publish(Detection3DArray(header=header, detections=placed))

    def publish(self, moment: Moment) -> None:
        stamp_ns = moment.observation.uncut.stamp_ns
        odometry = Odometry(header=messages.header(stamp_ns, WORLD_FRAME), child_frame_id=self._base)
        odometry.pose.pose = messages.pose(moment.world_T_base)
        odometry.twist.twist = messages.twist(self._velocity(moment))
        self._odometry.publish(odometry)
        self._info.publish(
            messages.info(odometry.header, "contact", COLLIDED if moment.collided else "free", {})
        )
        header = messages.header(stamp_ns, self._optical)
        boxes = [
            detection_2d(header, name, box, [(name, 1)]) for name, box in moment.observation.boxes.items()
        ]
        self._boxes.publish(Detection2DArray(header=header, detections=boxes))
        if moment.is_start:  # so that RViz can draw the truth and the odometry together
            origin = messages.transform(stamp_ns, WORLD_FRAME, self._odom, moment.world_T_base)
            self._origin.publish(TFMessage(transforms=[origin]))
        self._previous = moment

    def _velocity(self, moment: Moment) -> geometry.Array:
        if self._previous is None or moment.is_start:
            return np.zeros(6)
        elapsed_ns = moment.observation.uncut.stamp_ns - self._previous.observation.uncut.stamp_ns
        return geometry.between(self._previous.world_T_base, moment.world_T_base) * 1e9 / elapsed_ns
