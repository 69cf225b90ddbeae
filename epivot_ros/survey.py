"""Prints the launch line that fits the camera in the running ROS graph. `epivot doctor` runs it."""

import re
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import rclpy
from rclpy.node import Node
from rclpy.qos import QoSProfile
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from tf2_msgs.msg import TFMessage

from epivot.errors import InputError
from epivot.recordings.decoding import frame_id
from epivot.recordings.pairing import Stream
from epivot.recordings.topics import find_images, find_info
from epivot.recordings.transforms import TransformTree
from epivot_ros import qos
from epivot_ros.graph import published_topics

_LISTEN_S = 3.0
_ARGUMENTS = {
    Stream.COLOUR: ("rgb_topic", "camera_info_topic", "image_transport"),
    Stream.DEPTH: ("depth_topic", "depth_info_topic", "depth_transport"),
}
_TYPES = {f"sensor_msgs/msg/{kind.__name__}": kind for kind in (Image, CompressedImage, CameraInfo)}


class Graph:
    """A message from each topic of a camera, offered as a bag offers its own."""

    path = "the ROS graph"

    def __init__(self, node: Node) -> None:
        self.topics: dict[str, str] = {}
        self.transforms = TransformTree()
        self._first: dict[str, Any] = {}
        node.create_subscription(TFMessage, "/tf_static", self.transforms.add, qos.latched(100))
        node.create_subscription(TFMessage, "/tf", self.transforms.add, qos.streaming(100, reliable=False))
        until_s = time.monotonic() + _LISTEN_S
        while time.monotonic() < until_s:
            for kind, message_type in _TYPES.items():
                for topic in set(published_topics(node, kind)) - set(self.topics):
                    self.topics[topic], until_s = kind, time.monotonic() + _LISTEN_S
                    node.create_subscription(
                        message_type, topic, partial(self._first.setdefault, topic), _offer(node, topic)
                    )
            rclpy.spin_once(node, timeout_sec=0.1)
        self.tf_publishers = {found.node_name for found in node.get_publishers_info_by_topic("/tf")}

    def named(self, *kinds: str) -> list[str]:
        return sorted(topic for topic, kind in self.topics.items() if kind in kinds)

    def messages(self, topics: Sequence[str]) -> Iterator[Any]:
        return (self._first[topic] for topic in topics if topic in self._first)


def _offer(node: Node, topic: str) -> QoSProfile:
    """Whatever the publisher offers, so that neither a large image nor a latched one is missed."""
    offered = [found.qos_profile for found in node.get_publishers_info_by_topic(topic)]
    return (
        QoSProfile(depth=1, reliability=offered[0].reliability, durability=offered[0].durability)
        if offered
        else qos.streaming(1)
    )


def launch_line(graph: Any) -> str:
    images = find_images(graph, dict.fromkeys(Stream))
    arguments = {}
    if Stream.COLOUR not in images:
        arguments = {"sensors": "depth", "retrieval": "false"}
    elif Stream.DEPTH not in images:
        arguments = {"sensors": "rgb"}
    optical = None
    for stream, image in images.items():
        topic, info_topic, transport = _ARGUMENTS[stream]
        arguments[topic] = image.base
        if image.name != image.base:
            arguments[transport] = image.name.rpartition("/")[2]
        if info := find_info(graph, image):
            arguments[info_topic] = info
            optical = optical or next(map(frame_id, graph.messages([info])), image.frame)
    if optical is None:
        raise InputError(f"nothing publishes camera info for {image.name}")
    above = list(graph.transforms.ancestors(optical))[1:]
    on_robot = [frame for frame in above if frame.rpartition("/")[2] not in ("odom", "map")]
    if not on_robot:
        raise InputError(f"no TF leads to the camera's frame {optical!r}: publish its mount")
    if on_robot[-1] != "base_link":
        arguments["frame_id"] = on_robot[-1]
    if on_robot != above and "vot_node" not in graph.tf_publishers:  # a frame can have only one parent
        arguments |= {"publish_tf": "false", "odom_topic": "visual_odom"}
    return "ros2 launch epivot robot.launch.xml " + " ".join(f"{k}:={v}" for k, v in arguments.items())


def main() -> int:
    rclpy.init()
    try:
        graph = Graph(Node("epivot_survey"))
        print(launch_line(graph) if graph.topics else "no camera is running")
    except InputError as error:
        print(
            re.sub(r"--(colour|depth)-topic", lambda flag: f"{_ARGUMENTS[Stream(flag[1])][0]}:=", str(error))
        )
        return 1
    finally:
        rclpy.try_shutdown()
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
