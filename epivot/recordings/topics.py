"""Finds a bag's colour, depth, camera info, wheels and IMU by the type and content of their messages."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from epivot.errors import InputError
from epivot.recordings.decoding import DEPTH_ENCODINGS, encoding, frame_id, says_rectified, stamp_ns
from epivot.recordings.inertial import decode_imu
from epivot.recordings.pairing import Stream
from epivot.recordings.stereo import right_names
from epivot.recordings.storage import Storage
from epivot.tables import odd_period_s

ODOMETRY, IMU = "nav_msgs/msg/Odometry", "sensor_msgs/msg/Imu"
_INFO = "sensor_msgs/msg/CameraInfo"
_IMAGES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
_TRANSPORTS = ("compressedDepth", "compressed", "zstd")
_NOT_WHEELS = re.compile(
    "ground_?truth|visual|filtered|mocap|vicon|gps|camera|zed|slam|vio|laser|lidar", re.I
)


class ImageTopic(NamedTuple):
    name: str
    encoding: str
    frame: str
    stamp_fault: str  # why its stamps cannot be used, if so
    delay_ns: int  # from its first stamp to the time of recording

    @property
    def base(self) -> str:
        return _base(self.name)

    @property
    def namespace(self) -> str:
        return self.base.rpartition("/")[0]

    @property
    def stream(self) -> Stream:
        words = set(re.split("[/_]", self.name.lower()))
        if self.encoding in ("16UC1", "32FC1", "64FC1") or "compresseddepth" in words:
            return Stream.DEPTH
        # By name too, so that depth in a useless encoding is refused, and not taken for colour.
        *_, place, last = ["", *self.base.lower().split("/")]
        infrared = {"ir", "infra", "infrared", "amplitude", "intensity"} & set(last.split("_"))
        by_name = "depth" in (place, last) or ("depth" in words and self.encoding in ("mono16", "png"))
        return Stream.DEPTH if by_name and not infrared else Stream.COLOUR


class AmbiguousTopics(InputError):
    def __init__(self, stream: Stream, candidates: list[ImageTopic]) -> None:
        listing = ", ".join(f"{topic.name} ({topic.encoding})" for topic in candidates)
        super().__init__(f"choose a {stream.value} topic with --{stream.value}-topic: {listing}")
        self.stream, self.candidates = stream, candidates


def image_topics(storage: Storage) -> dict[str, ImageTopic]:
    return {topic.name: topic for name in storage.named(*_IMAGES) if (topic := _inspect(storage, name))}


def named_topic(storage: Storage, images: Mapping[str, ImageTopic], name: str) -> ImageTopic:
    if not (topic := images.get(name) or images.get(f"/{name}")):
        raise InputError(f"{storage.path} has no images on {name}; it has: {', '.join(images)}")
    return topic


def best_copy(storage: Storage, images: Mapping[str, ImageTopic], name: str) -> ImageTopic | None:
    """The images of that name, in whichever transport."""
    copies = [topic for topic in images.values() if topic.base.lstrip("/") == _base(name).lstrip("/")]
    return next(iter(likeliest(storage, copies, None)), None)


def find_right(storage: Storage, images: Mapping[str, ImageTopic], left: ImageTopic) -> ImageTopic | None:
    """The other side of a stereo pair, by its name."""
    return next(filter(None, (best_copy(storage, images, name) for name in right_names(left.base))), None)


def find_images(
    storage: Storage, images: Mapping[str, ImageTopic], wanted: Mapping[Stream, str | None]
) -> dict[Stream, ImageTopic]:
    if not images:
        raise InputError(f"{storage.path} has no images; its topics: {', '.join(storage.topics) or 'none'}")
    found: dict[Stream, ImageTopic] = {}
    for stream in Stream:
        if name := wanted[stream]:
            found[stream] = named_topic(storage, images, name)
            continue
        taken = {_base(name).lstrip("/") for name in wanted.values() if name}
        candidates = [t for t in images.values() if t.stream is stream and t.base.lstrip("/") not in taken]
        candidates = likeliest(storage, candidates, found.get(Stream.COLOUR))
        if len(candidates) > 1:
            raise AmbiguousTopics(stream, candidates)
        if candidates:
            found[stream] = candidates[0]
    return found


def other_images(storage: Storage, chosen: Iterable[ImageTopic]) -> dict[str, str]:
    """Each image topic that is not used, with the reason."""
    bases = {topic.base: topic.name for topic in chosen}
    return {
        name: f"a copy of {bases[_base(name)]}"
        if _base(name) in bases
        else "other images of the camera are read (--colour-topic, --depth-topic, --right-topic)"
        for name in storage.named(*_IMAGES)
        if name not in bases.values()
    }


def find_info(storage: Storage, image: ImageTopic) -> str | None:
    """The topic beside the image's, as image_transport has it, or else one in the same frame."""
    if name := _info_beside(storage, image):
        return name
    for name in storage.named(_INFO):
        if any(frame_id(info) == image.frame for info in islice(storage.messages([name]), 1)):
            return name
    return None


def find_wheels(storage: Storage) -> str | None:
    """The one odometry topic that can be the wheels'."""
    names = [name for name in storage.named(ODOMETRY) if not _NOT_WHEELS.search(name)]
    names = [name for name in names if re.search("wheel|diff_?drive|controller", name)] or names
    return names[0] if len(names) == 1 else None


def find_imu(storage: Storage) -> str | None:
    return next(iter(gyroscopes(storage)), None)


def gyroscopes(storage: Storage) -> list[str]:
    """The IMU topics that have one, first those with an accelerometer of their own or beside them."""
    found = {}
    for name in storage.named(IMU):
        _, gyro, accel = decode_imu(islice(storage.messages([name]), 1))
        if len(gyro) and not np.isnan(gyro).all() and not re.search(r"/accel(_\d+)?/", name, re.I):
            found[name] = np.isnan(accel).all() and not find_accelerometer(storage, name)
    return sorted(found, key=found.__getitem__)


def find_accelerometer(storage: Storage, gyroscope: str) -> str | None:
    """The topic beside a gyroscope's, as RealSense and Orbbec publish them."""
    name = gyroscope.replace("gyro", "accel").replace("Gyro", "Accel")
    return name if name != gyroscope and name in storage.named(IMU) else None


def kinship(first: ImageTopic, second: ImageTopic) -> int:
    """How many namespaces the two share."""
    return len(set(PurePosixPath(first.base).parents) & set(PurePosixPath(second.base).parents))


def _base(name: str) -> str:
    """Without its transport."""
    base, _, last = name.rpartition("/")
    return base if last in _TRANSPORTS else name


def _info_beside(storage: Storage, image: ImageTopic) -> str | None:
    names = {name.lstrip("/"): name for name in storage.named(_INFO)}
    siblings = (f"{place}/camera_info".lstrip("/") for place in (image.namespace, image.base))
    return next(filter(None, map(names.get, siblings)), None)


def _inspect(storage: Storage, name: str) -> ImageTopic | None:
    first = list(islice(storage.timed_messages([name]), 5))
    if not first:
        return None
    stamps_ns, fault = [stamp_ns(message) for _, message in first], ""
    if len(first) > 1 and len(set(stamps_ns)) == 1:
        fault = "one stamp for all" if any(stamps_ns) else "no stamps"
    elif (period_s := odd_period_s(stamps_ns)) and not odd_period_s([at_ns for at_ns, _ in first]):
        fault = f"stamps {period_s:g} s apart"
    received_ns, message = first[0]
    return ImageTopic(
        name, encoding(message), frame_id(message), fault, 0 if fault else received_ns - stamps_ns[0]
    )


def likeliest(storage: Storage, candidates: list[ImageTopic], colour: ImageTopic | None) -> list[ImageTopic]:
    """Settles only what has one sensible answer; two cameras stay two candidates."""
    names = {topic.name for topic in candidates}
    rights = {name for topic in candidates for name in right_names(topic.base)}

    def is_best_copy(topic: ImageTopic) -> bool:
        order = (
            ("compressedDepth", "zstd", "compressed")
            if topic.stream is Stream.DEPTH
            else ("zstd", "compressed")
        )
        copies = (name for name in (topic.base, *(f"{topic.base}/{last}" for last in order)) if name in names)
        return topic.name == next(copies, topic.name)

    preferences: Sequence[Callable[[ImageTopic], int]] = (
        is_best_copy,  # raw first, then lossless
        lambda topic: topic.encoding not in ("mono8", "mono16", "8UC1") or topic.stream is Stream.DEPTH,
        lambda topic: topic.stream is Stream.COLOUR or topic.encoding in DEPTH_ENCODINGS,
        lambda topic: topic.stream is Stream.COLOUR or "depth" in topic.name.lower(),  # not infrared
        lambda topic: colour is not None and topic.frame == colour.frame,  # already registered
        lambda topic: _info_beside(storage, topic) is not None,  # a camera's, not some node's drawing
        lambda topic: not topic.namespace.endswith("_to_depth"),  # colour that was warped, with holes
        lambda topic: topic.base not in rights,  # it goes with the left one
        lambda topic: kinship(topic, colour) if colour else 0,  # of the same camera as the colour
    )
    for score in preferences:
        best = max(map(score, candidates), default=0)
        candidates = [topic for topic in candidates if score(topic) == best]
    if len({topic.namespace for topic in candidates}) == 1:  # one camera, before and after image_proc
        return [topic for topic in candidates if says_rectified(topic.base)] or candidates
    return candidates
