"""Finds a bag's colour, depth and camera info by the type and content of their messages."""

import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from epivot.errors import InputError
from epivot.recordings.decoding import encoding, frame_id, is_rectified, stamp_ns
from epivot.recordings.pairing import Stream
from epivot.recordings.storage import Storage

_INFO = "sensor_msgs/msg/CameraInfo"
_TRANSPORTS = ("compressedDepth", "compressed", "zstd")


class ImageTopic(NamedTuple):
    name: str
    encoding: str
    frame: str
    stamped: bool  # False for a driver that leaves every stamp at zero

    @property
    def base(self) -> str:
        """The name without its transport."""
        base, _, last = self.name.rpartition("/")
        return base if last in _TRANSPORTS else self.name

    @property
    def namespace(self) -> str:
        return self.base.rpartition("/")[0]

    @property
    def stream(self) -> Stream:
        words = set(re.split("[/_]", self.name))
        if self.encoding in ("16UC1", "32FC1", "64FC1") or "compressedDepth" in words:
            return Stream.DEPTH
        # By name too, so that depth in a useless encoding is refused, and not taken for colour.
        namespace = self.base.split("/")[-2:]
        by_name = "depth" in namespace or ("depth" in words and self.encoding in ("mono16", "png"))
        return Stream.DEPTH if by_name else Stream.COLOUR


def find_images(storage: Storage, wanted: dict[Stream, str | None]) -> dict[Stream, ImageTopic]:
    names = storage.named("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
    images = {topic.name: topic for name in names if (topic := _inspect(storage, name))}
    if not images:
        raise InputError(f"{storage.path} has no images; its topics: {', '.join(storage.topics) or 'none'}")
    found: dict[Stream, ImageTopic] = {}
    for stream in Stream:
        if name := wanted[stream]:
            if not (topic := images.get(name) or images.get(f"/{name}")):
                raise InputError(f"{storage.path} has no images on {name}; it has: {', '.join(images)}")
            found[stream] = topic
            continue
        candidates = [t for t in images.values() if t.stream is stream and t.name not in wanted.values()]
        candidates = _likeliest(storage, candidates, found.get(Stream.COLOUR))
        if len(candidates) > 1:
            listing = ", ".join(f"{topic.name} ({topic.encoding})" for topic in candidates)
            raise InputError(f"choose a {stream.value} topic with --{stream.value}-topic: {listing}")
        if candidates:
            found[stream] = candidates[0]
    return found


def find_info(storage: Storage, image: ImageTopic) -> str | None:
    """The topic beside the image's, as image_transport has it, or else one in the same frame."""
    if name := _info_beside(storage, image):
        return name
    for name in storage.named(_INFO):
        if any(frame_id(info) == image.frame for info in islice(storage.messages([name]), 1)):
            return name
    return None


def _info_beside(storage: Storage, image: ImageTopic) -> str | None:
    names = {name.lstrip("/"): name for name in storage.named(_INFO)}
    siblings = (f"{place}/camera_info".lstrip("/") for place in (image.namespace, image.base))
    return next(filter(None, map(names.get, siblings)), None)


def _inspect(storage: Storage, name: str) -> ImageTopic | None:
    first = list(islice(storage.messages([name]), 3))
    if not first:
        return None
    stamped = len(first) == 1 or any(map(stamp_ns, first))
    return ImageTopic(name, encoding(first[0]), frame_id(first[0]), stamped)


def _likeliest(storage: Storage, candidates: list[ImageTopic], colour: ImageTopic | None) -> list[ImageTopic]:
    """Settles only what has one sensible answer; two cameras stay two candidates."""
    names = {topic.name for topic in candidates}
    preferences: Sequence[Callable[[ImageTopic], bool]] = (
        lambda topic: topic.name == topic.base or topic.base not in names,  # raw before its compressed copy
        lambda topic: topic.name != f"{topic.base}/compressed" or f"{topic.name}Depth" not in names,
        lambda topic: topic.encoding not in ("mono8", "mono16", "8UC1") or topic.stream is Stream.DEPTH,
        lambda topic: topic.stream is Stream.COLOUR or topic.encoding[:2] in ("16", "32", "64"),
        lambda topic: topic.stream is Stream.COLOUR or "depth" in topic.name,  # not infrared or confidence
        lambda topic: colour is not None and topic.frame == colour.frame,  # already registered
        lambda topic: _info_beside(storage, topic) is not None,  # a camera's, not some node's drawing
        lambda topic: not topic.namespace.endswith("_to_depth"),  # colour that was warped, with holes
    )
    for preferred in preferences:
        candidates = list(filter(preferred, candidates)) or candidates
    if len({topic.namespace for topic in candidates}) == 1:  # one camera, before and after image_proc
        return [topic for topic in candidates if is_rectified(topic.name)] or candidates
    return candidates
