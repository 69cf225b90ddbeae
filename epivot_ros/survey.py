"""Prints the launch line that fits each camera in the running ROS graph. `epivot doctor` runs it."""

import importlib
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import rclpy
from rclpy.node import Node
from rclpy.qos import QoSProfile

from epivot.calibration import Calibration
from epivot.errors import InputError
from epivot.recordings.decoding import frame_id
from epivot.recordings.pairing import Stream
from epivot.recordings.topics import (
    IMU,
    ODOMETRY,
    AmbiguousTopics,
    ImageTopic,
    find_accelerometer,
    find_images,
    find_imu,
    find_info,
    find_right,
    find_wheels,
    image_topics,
)
from epivot.recordings.transforms import TransformTree
from epivot_ros import qos
from epivot_ros.graph import published_topics

_DISCOVERY_S = 8.0  # on a busy machine it takes several
_LISTEN_S = 3.0
_ARGUMENTS = {
    Stream.COLOUR: ("rgb_topic", "camera_info_topic", "image_transport"),
    Stream.DEPTH: ("depth_topic", "depth_info_topic", "depth_transport"),
}
_CAMERA_TYPES = [f"sensor_msgs/msg/{name}" for name in ("Image", "CompressedImage", "CameraInfo")]
_TF, _CLOCK = "tf2_msgs/msg/TFMessage", "rosgraph_msgs/msg/Clock"


class Graph:
    """A message from each topic of a camera, offered as a bag offers its own."""

    path = "the ROS graph"

    def __init__(self, node: Node) -> None:
        self.topics: dict[str, str] = {}
        self.trees: dict[str, TransformTree] = {}  # by topic: a robot in a namespace may have its own /tf
        self._first: dict[str, Any] = {}
        self._node = node
        until_s = give_up_s = time.monotonic() + _DISCOVERY_S
        while time.monotonic() < (until_s if self.named(*_CAMERA_TYPES) else give_up_s):
            for kind in (*_CAMERA_TYPES, _TF, ODOMETRY, IMU):
                for topic in set(published_topics(node, kind)) - set(self.topics):
                    self.topics[topic], until_s = kind, time.monotonic() + _LISTEN_S
                    with suppress(ImportError):  # `doctor` names the package that is missing
                        self._subscribe(topic, kind)
            rclpy.spin_once(node, timeout_sec=0.1)
        self.has_clock = "/clock" in published_topics(node, _CLOCK)

    def named(self, *kinds: str) -> list[str]:
        return sorted(topic for topic, kind in self.topics.items() if kind in kinds)

    def messages(self, topics: Sequence[str]) -> Iterator[Any]:
        return (self._first[topic] for topic in topics if topic in self._first)

    def timed_messages(self, topics: Sequence[str]) -> Iterator[tuple[int, Any]]:
        return ((0, message) for message in self.messages(topics))

    def is_foreign(self, topic: str) -> bool:
        """Whether it has publishers, and vot_node is not among them."""
        names = {found.node_name for found in self._node.get_publishers_info_by_topic(topic)}
        return bool(names) and "vot_node" not in names

    def _subscribe(self, topic: str, kind: str) -> None:
        module, _, name = kind.replace("/", ".").rpartition(".")
        message_type = getattr(importlib.import_module(module), name)
        if kind != _TF:
            keep = partial(self._first.setdefault, topic)
            self._node.create_subscription(message_type, topic, keep, self._offer(topic))
            return
        static = topic.endswith("_static")
        tree = self.trees.setdefault(topic.removesuffix("_static"), TransformTree())
        profile = qos.latched(100) if static else qos.streaming(100, reliable=False)
        self._node.create_subscription(message_type, topic, lambda one: tree.add(one, static), profile)

    def _offer(self, topic: str) -> QoSProfile:
        """Whatever the publisher offers, so that neither a large image nor a latched one is missed."""
        for found in self._node.get_publishers_info_by_topic(topic):
            offered = found.qos_profile
            return QoSProfile(depth=1, reliability=offered.reliability, durability=offered.durability)
        return qos.streaming(1)


def cameras(graph: Any, wanted: Mapping[Stream, str | None]) -> Iterator[dict[Stream, ImageTopic]]:
    try:
        yield find_images(graph, image_topics(graph), wanted)
    except AmbiguousTopics as choice:
        for candidate in choice.candidates:
            yield from cameras(graph, {**wanted, choice.stream: candidate.name})


def launch_line(graph: Any, images: Mapping[Stream, ImageTopic]) -> str:
    arguments = {}
    if Stream.COLOUR not in images:
        arguments = {"sensors": "depth", "retrieval": "false"}
    elif Stream.DEPTH not in images:
        arguments = {"sensors": "rgb"}
    for stream, image in images.items():
        topic, info_topic, transport = _ARGUMENTS[stream]
        arguments[topic] = image.base
        if image.name != image.base:
            arguments[transport] = image.name.rpartition("/")[2]
        if info := find_info(graph, image):
            arguments[info_topic] = info
    stream, main = next(iter(images.items()))
    pair = _stereo_arguments(graph, main) if Stream.DEPTH not in images else {}
    if (info := arguments.get(_ARGUMENTS[stream][1])) is None:
        raise InputError(f"nothing publishes camera info for {main.name}")
    optical = main.frame
    for message in graph.messages([info]):
        Calibration.from_message(message).camera()
        optical = frame_id(message) or optical
    arguments |= _frame_arguments(graph, optical, main.name)
    if pair:
        arguments = pair | {
            k: v for k, v in arguments.items() if k not in ("sensors", *_ARGUMENTS[stream][:2])
        }
    if graph.has_clock:
        arguments["use_sim_time"] = "true"
    return f"ros2 launch epivot robot.launch.xml {_words(arguments)}"


def _words(arguments: Mapping[str, str]) -> str:
    return shlex.join(f"{name}:={value}" for name, value in arguments.items())


def _stereo_arguments(graph: Any, left: ImageTopic) -> dict[str, str]:
    """Empty unless those images are a pair's left side, and both sides have camera info."""
    arguments = {"stereo": "true"}
    for side, image in (("left", left), ("right", find_right(graph, image_topics(graph), left))):
        if image is None or (info := find_info(graph, image)) is None:
            return {}
        arguments |= {f"{side}_image_topic": image.base, f"{side}_camera_info_topic": info}
    return arguments


def _frame_arguments(graph: Any, optical: str, image_topic: str) -> dict[str, str]:
    fixed = {frame_id(message) for message in graph.messages(graph.named(ODOMETRY))}
    own_first = sorted(graph.trees, key=lambda name: (not image_topic.startswith(name[:-2]), -len(name)))
    for tf_topic in own_first:
        if base := graph.trees[tf_topic].robot_base(optical, fixed):
            break
    else:
        raise InputError(f"no TF leads to the camera's frame {optical!r}: publish its mount")
    arguments = {"frame_id": base} if base != "base_link" else {}
    if tf_topic != "/tf":
        arguments["tf_topic"] = tf_topic
    # A frame can have only one parent.
    taken = graph.trees[tf_topic].ancestors(base)[1:] and not _is_ours(graph, base)
    if taken:
        arguments["publish_tf"] = "false"
    if taken or graph.is_foreign("/odom"):
        arguments["odom_topic"] = "visual_odom"
    return arguments


def _is_ours(graph: Any, base: str) -> bool:
    """Whether vot_node is running already, and nothing else tracks that base."""
    tracking = [
        n for n in graph.named(ODOMETRY) if any(m.child_frame_id == base for m in graph.messages([n]))
    ]
    return bool(tracking) and not any(map(graph.is_foreign, tracking))


def other_sensors(graph: Any, found: Sequence[Mapping[Stream, ImageTopic]]) -> Iterator[str]:
    """The arguments that would add each to the launch line of the first camera that was found."""
    in_use = {images[Stream.COLOUR].base for images in found if Stream.DEPTH not in images}
    for left in {image.base: image for image in image_topics(graph).values()}.values():
        if (
            left.stream is Stream.COLOUR
            and left.base not in in_use
            and (pair := _stereo_arguments(graph, left))
        ):
            yield f"to use the stereo pair in place of colour and depth, add: {_words(pair)}"
    for images in found[1:]:
        if not {image.base for image in images.values()} & {image.base for image in found[0].values()}:
            yield f"to use two cameras, add to the first line: {_words(_second_camera(graph, images))}"
            break
    if (wheels := find_wheels(graph)) and graph.is_foreign(wheels):
        yield f"wheel odometry is not used unless you add: subscribe_wheels:=true wheel_odom_topic:={wheels}"
    if imu := find_imu(graph):
        accel = find_accelerometer(graph, imu)
        topics = {"gyro_topic": imu, "accel_topic": accel} if accel else {"imu_topic": imu}
        yield f"the IMU is not used unless you add: subscribe_imu:=true {_words(topics)}"


def _second_camera(graph: Any, images: Mapping[Stream, ImageTopic]) -> dict[str, str]:
    colour, depth = images.get(Stream.COLOUR), images.get(Stream.DEPTH)
    right = find_right(graph, image_topics(graph), colour) if colour and not depth else None
    arguments = {"cameras": "2"}
    for name, info_name, image in (
        ("rgb", "", colour),
        ("depth", "depth_", depth),
        ("right", "right_", right),
    ):
        if image:
            arguments[f"camera2_{name}_topic"] = image.base
        if image and (info := find_info(graph, image)):
            arguments[f"camera2_{info_name}info_topic"] = info
    return arguments


def main() -> int:
    """A line for each finding: `ok`, `note` or `fix`, and then the text."""
    rclpy.init()
    try:
        graph = Graph(Node("epivot_survey"))
        if not graph.named(*_CAMERA_TYPES):
            print("ok no camera is running")
            return 0
        found = list(cameras(graph, dict.fromkeys(Stream)))
        for images in found:
            try:
                print("ok", launch_line(graph, images))
            except InputError as error:
                print("fix", error)
        for remark in other_sensors(graph, found):
            print("note", remark)
    except InputError as error:
        print("fix", error)
    finally:
        rclpy.try_shutdown()
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
