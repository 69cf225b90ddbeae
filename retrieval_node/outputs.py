"""What is in view, and what is remembered, as messages."""

import re
from collections.abc import Sequence

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import Image, PointCloud2
from std_msgs.msg import ColorRGBA, Header
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2DArray, Detection3DArray
from visualization_msgs.msg import Marker, MarkerArray

from epivot.frame import Frame
from epivot.geometry import make_pose
from epivot.recordings.decoding import nanoseconds
from epivot.retrieval import Candidate
from epivot.retrieval.annotation import NAMED_COLOUR, annotated
from epivot.retrieval.memory import Remembered
from epivot.retrieval.spotter import Spotted
from epivot_ros import messages, qos
from epivot_ros.detections import detection_2d, placed_detection
from retrieval_node.settings import SpotterSettings

_HYPOTHESES = 5


class Outputs:
    def __init__(self, node: Node, settings: SpotterSettings) -> None:
        profile = qos.output(settings.lockstep)
        self._boxes = node.create_publisher(Detection2DArray, "detections", profile)
        self._places = node.create_publisher(Detection3DArray, "detections_3d", profile)
        self._objects = node.create_publisher(Detection3DArray, "objects", qos.latched())
        self._markers = node.create_publisher(MarkerArray, "object_markers", qos.latched())
        self._images = node.create_publisher(Image, "annotated_image", qos.streaming(1))
        self._tf = node.create_publisher(TFMessage, "/tf", 100) if settings.publish_tf else None
        self._clouds = None
        if settings.publish_cloud:
            self._make_cloud = messages.cloud_maker()
            self._clouds = node.create_publisher(PointCloud2, "object_cloud", qos.streaming(2))

    def publish_view(self, header: Header, frame: Frame, spotted: Sequence[Spotted]) -> None:
        boxes = [detection_2d(header, str(one.track), one.box, _hypotheses(one)) for one in spotted]
        self._boxes.publish(Detection2DArray(header=header, detections=boxes))
        if frame.depth_m is not None:
            places = [
                placed_detection(header, str(one.track), one.placement, _hypotheses(one))
                for one in spotted
                if one.placement is not None
            ]
            self._places.publish(Detection3DArray(header=header, detections=places))
        if self._clouds is not None and self._clouds.get_subscription_count():
            named = [one.points for one in spotted if one.identification.object is not None]
            points = np.concatenate([np.empty((0, 3)), *named], dtype=np.float32)
            if len(points):
                self._clouds.publish(self._make_cloud(header, points))
        if frame.rgb is not None and self._images.get_subscription_count():
            self._images.publish(messages.image(header, annotated(frame.rgb, spotted)))

    def publish_memory(self, header: Header, objects: Sequence[Remembered]) -> None:
        """Each object's own header says when it was last seen."""
        remembered = [
            placed_detection(
                messages.header(one.stamp_ns, header.frame_id),
                str(one.id),
                one.placement,
                [(one.name, one.score)],
            )
            for one in objects
        ]
        self._objects.publish(Detection3DArray(header=header, detections=remembered))
        markers = [marker for one in objects for marker in _markers(header.frame_id, one)]
        self._markers.publish(MarkerArray(markers=[Marker(action=Marker.DELETEALL), *markers]))
        if self._tf is not None and objects:
            stamp_ns, upright = nanoseconds(header.stamp), np.eye(3)
            frames = [
                messages.transform(stamp_ns, header.frame_id, _frame(one), make_pose(upright, one.position_m))
                for one in objects
            ]
            self._tf.publish(TFMessage(transforms=frames))


def _hypotheses(spotted: Spotted) -> Sequence[Candidate]:
    """None for an unknown object, since readers take the first result for the answer."""
    answer = spotted.identification
    return () if answer.object is None else answer.candidates[:_HYPOTHESES]


def _frame(remembered: Remembered) -> str:
    """TF's tools break on spaces, slashes and quotes."""
    return f"object_{re.sub(r'[^A-Za-z0-9]+', '_', remembered.name).strip('_')}_{remembered.id}"


def _markers(frame: str, remembered: Remembered) -> list[Marker]:
    red, green, blue = (channel / 255 for channel in NAMED_COLOUR)
    header = Header(frame_id=frame)  # without a stamp, RViz shows it however old it is
    box = Marker(header=header, ns="objects", id=remembered.id, type=Marker.CUBE)
    box.pose, box.scale = (
        messages.pose(remembered.placement.pose),
        messages.vector(remembered.placement.extents_m),
    )
    box.color = ColorRGBA(r=red, g=green, b=blue, a=0.6)
    label = Marker(header=header, ns="names", id=remembered.id, type=Marker.TEXT_VIEW_FACING)
    label.pose.position = messages.point(np.add(remembered.position_m, (0, 0, remembered.size_m / 2 + 0.1)))
    label.text, label.scale.z, label.color = remembered.name, 0.12, ColorRGBA(r=1.0, g=1.0, b=1.0, a=1.0)
    return [box, label]
