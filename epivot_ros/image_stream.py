"""One stream of a camera: its images, its camera info, and why either is missing."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message
from rclpy.subscription import Subscription
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from epivot.errors import InputError
from epivot.recordings.decoding import frame_id, stamp_ns
from epivot.recordings.pairing import AnyStream, Side, Stream
from epivot.recordings.rig import Rig
from epivot.tables import odd_period_s
from epivot_ros import messages, qos
from epivot_ros.graph import why_silent
from epivot_ros.settings import NodeSettings

log = logging.getLogger(__name__)

_FOLDERS: dict[AnyStream, str] = {Stream.COLOUR: "rgb", Stream.DEPTH: "depth", Side.RIGHT: "right"}
_SILENCE_S = 2.0
_LOCKSTEP_SILENCE_S = 60.0  # the source also waits for the other nodes, which may be compiling
_HURRIED_QUEUE = 2  # the newest image's partner may be still on its way
_LOSS_CURE = (
    "start the camera with FASTRTPS_DEFAULT_PROFILES_FILE set to epivot's fastdds.xml, or use compressed "
    "transport across a network"
)


def camera_name(index: int) -> str:
    """Users count cameras from one, and the first needs no number."""
    return f"camera{index + 1}" if index else "camera"


def topic_folder(stream: AnyStream, camera: int = 0) -> str:
    return f"{camera_name(camera)}/{_FOLDERS[stream]}" if camera else _FOLDERS[stream]


class ImageStream:
    """`on_message` is called whenever something has come; `take` gives the images."""

    def __init__(
        self,
        node: Node,
        stream: AnyStream,
        settings: NodeSettings,
        rig: Rig,
        on_message: Callable[[], None],
        camera: int = 0,
    ) -> None:
        self._folder = topic_folder(stream, camera)
        self._node, self._settings, self._rig, self._on_message = node, settings, rig, on_message
        self.stream, self.rate_hz = stream, 0.0
        self.info_ns: int | None = None  # the stamp of the newest usable camera info
        self._info = b""  # that camera info, serialised, after its stamp
        self._info_error, self._stamped = "", False
        self._hurried = False
        self._received: list[Any] = []
        self._stamps_ns: deque[int] = deque(maxlen=8)
        self._counts: Counter[str] = Counter()
        self._history = deque([(time.monotonic(), self._counts.copy())], maxlen=4)
        self._last_image_s = time.monotonic()

        # A transport's suffix goes on the remapped name, as in image_transport.
        topic = node.resolve_topic_name(f"{self._folder}/image")
        transport = settings.depth_transport if stream is Stream.DEPTH else settings.image_transport
        self._full_name = topic
        self._type = Image if transport == "raw" else CompressedImage
        self._topic = f"{self._folder}/image" if transport == "raw" else f"{topic}/{transport}"
        self._images = self._subscribe(reliable=settings.qos == 1)
        self._infos = self._subscribe_info(self._qos(reliable=False))
        self._asked_for_latched_info = False

    @property
    def silent(self) -> bool:
        limit_s = _LOCKSTEP_SILENCE_S if self._settings.lockstep else _SILENCE_S
        return time.monotonic() - self._last_image_s > limit_s

    @property
    def exists(self) -> bool:
        """Whether its topic is remapped, has a publisher or has had one."""
        remapped = self._full_name != self._node.resolve_topic_name(f"{self._folder}/image", only_expand=True)
        return remapped or bool(self._counts["images"] or self._offers(self._images))

    @property
    def _is_reliable(self) -> bool:
        return self._images.qos_profile.reliability == ReliabilityPolicy.RELIABLE

    @property
    def _lacks_stamps(self) -> bool:
        """A simulator's first image may rightly be stamped zero."""
        return not self._stamped and self._counts["images"] > 2

    def take(self) -> list[Any]:
        self._collect()
        images, self._received = self._received, []
        return images

    def hurry(self, hurried: bool) -> None:
        """Lets DDS drop old images: just unpacking them all could take an overloaded node's whole time."""
        if hurried != self._hurried:
            self._hurried = hurried
            self._resubscribe(self._is_reliable)
            self._history.clear()
            self._history.append((time.monotonic(), self._counts.copy()))

    def check(self, needs_info: bool) -> list[str]:
        """Call once a second, and `take` soon after. It mends what it can, and names the rest."""
        if self.silent:  # or was the node too busy to look?
            self._collect()
        self._history.append((time.monotonic(), self._counts.copy()))
        (start_s, start), (end_s, end) = self._history[0], self._history[-1]
        images, infos = end["images"] - start["images"], end["infos"] - start["infos"]
        self.rate_hz = images / (end_s - start_s)
        # Drivers send camera info with every image, and it is too small to get lost.
        losing = infos >= 8 and images < 0.8 * infos and not (self._settings.lockstep or self._hurried)
        problems = []
        if self.silent:
            problems.append(why_silent(self._node, self._images, _LOSS_CURE if losing else ""))
        elif losing:
            problems.append(f"{self._images.topic_name} loses images in transport: {_LOSS_CURE}")
        if self._lacks_stamps:
            problems.append(f"{self._images.topic_name} has no stamps, so its images get the time of arrival")
        if images > 4 and not self._settings.lockstep and (period_s := odd_period_s(self._stamps_ns)):
            problems.append(
                f"{self._images.topic_name} has stamps about {period_s:.0e} s apart: their unit is wrong"
            )
        if self._info_error:
            problems.append(self._info_error)
        elif self.info_ns is None:
            self._ask_for_latched_info()
            if needs_info and self._counts["images"]:
                problems.append(f"no camera info: {why_silent(self._node, self._infos)}")
        if self._settings.qos == 0 and not self._settings.lockstep and (losing or self.silent):
            self._adapt_reliability(losing)
        return problems

    def _adapt_reliability(self, losing: bool) -> None:
        offered = {profile.reliability for profile in self._offers(self._images)}
        reliable = ReliabilityPolicy.BEST_EFFORT not in offered and (self._is_reliable or losing)
        if offered and reliable != self._is_reliable:
            log.info("Switching to %s delivery on %s", "reliable" if reliable else "best-effort", self._topic)
            self._resubscribe(reliable)

    def _resubscribe(self, reliable: bool) -> None:
        self._node.destroy_subscription(self._images)
        self._images = self._subscribe(reliable)

    def _ask_for_latched_info(self) -> None:
        """Some drivers publish it once. Asking every driver that way would make most of them complain."""
        offered = {profile.durability for profile in self._offers(self._infos)}
        if DurabilityPolicy.TRANSIENT_LOCAL in offered and not self._asked_for_latched_info:
            self._asked_for_latched_info = True
            self._subscribe_info(qos.latched())

    def _offers(self, subscription: Subscription) -> list[QoSProfile]:
        return [
            found.qos_profile for found in self._node.get_publishers_info_by_topic(subscription.topic_name)
        ]

    def _qos(self, reliable: bool) -> QoSProfile:
        if self._settings.lockstep:
            return qos.latched()
        return qos.streaming(
            _HURRIED_QUEUE if self._hurried else self._settings.topic_queue_size, reliable=reliable
        )

    def _subscribe(self, reliable: bool) -> Subscription:
        return self._node.create_subscription(self._type, self._topic, self._on_image, self._qos(reliable))

    def _subscribe_info(self, profile: QoSProfile) -> Subscription:
        topic = f"{self._folder}/camera_info"
        if profile.durability == DurabilityPolicy.TRANSIENT_LOCAL:
            return self._node.create_subscription(CameraInfo, topic, self._on_info, profile, raw=True)
        return qos.polled(self._node, CameraInfo, topic, profile, raw=True)

    def _on_image(self, message: Any) -> None:
        self._read_image(message)
        self._on_message()

    def _on_info(self, serialised: bytes) -> None:
        self._read_info(serialised)
        self._on_message()

    def _collect(self) -> None:
        """Images and camera info together, so that their counts are of the same moment."""
        for image in qos.queued(self._images):
            self._read_image(image)
        for info in qos.queued(self._infos):
            self._read_info(info)

    def _read_image(self, message: Any) -> None:
        self._counts["images"] += 1
        self._last_image_s = time.monotonic()
        self._stamped = self._stamped or stamp_ns(message) != 0
        if self._lacks_stamps:
            message.header.stamp = self._node.get_clock().now().to_msg()
        self._stamps_ns.append(stamp_ns(message))
        self._rig.set_image_frame(self.stream, frame_id(message))
        self._received.append(message)

    def _read_info(self, serialised: bytes) -> None:
        """Drivers repeat it with every image, so it is unpacked only when more than its stamp changes."""
        self._counts["infos"] += 1
        at_ns, rest = messages.split_stamp(serialised)
        try:
            if rest != self._info:
                self._rig.set_info(self.stream, deserialize_message(serialised, CameraInfo), self._full_name)
            self.info_ns, self._info, self._info_error = at_ns, rest, ""
        except InputError as error:
            self._info_error = f"{self._infos.topic_name}: {error}"
