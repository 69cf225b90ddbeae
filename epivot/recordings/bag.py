"""ROS bags as recordings."""

import copy
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from epivot.camchain import ChainCamera
from epivot.errors import InputError
from epivot.frame import Frame
from epivot.geometry import BODY_T_OPTICAL, Array, Pose, invert
from epivot.recordings.bag_calibration import BagCalibration
from epivot.recordings.bag_motion import POSE_TYPES, Wheels, camera_poses, frame_of, read_imu, read_wheels
from epivot.recordings.bag_transforms import BagTransforms
from epivot.recordings.cameras import first_camera, further_cameras, own_images
from epivot.recordings.decoding import stamp_ns
from epivot.recordings.depth_scale import units_per_metre
from epivot.recordings.hints import Hints
from epivot.recordings.pairing import AnyStream, Side, Stream
from epivot.recordings.realsense import RealSenseStorage
from epivot.recordings.recording import Recording, Shot
from epivot.recordings.rig import Rig
from epivot.recordings.storage import Storage
from epivot.recordings.topics import (
    IMU,
    AmbiguousTopics,
    ImageTopic,
    best_copy,
    find_images,
    find_info,
    find_right,
    find_wheels,
    gyroscopes,
    image_topics,
    named_topic,
    other_images,
)
from epivot.sensors.imu import Imu
from epivot.trajectory import Trajectory

_SAME_CLOCK_NS = 5_000_000_000


class Bag(Recording):
    def __init__(self, path: Path, hints: Hints, first: "Bag | None" = None) -> None:
        """With `first`, it is another camera of that bag: the one on the hints' colour topic."""
        super().__init__(path, hints)
        hints.refuse(f"{path} is a bag, with stamps of its own", "time_unit", "rate_hz")
        self._first = self._first_bag = first
        self._storage = storage = _open(path)  # one for each camera, since they are read side by side
        self._tf: BagTransforms = first._tf if first else BagTransforms(storage)
        self._rig: Rig = Rig(self._tf, distortion=hints.distortion)
        self._topics: dict[str, ImageTopic] = first._topics if first else image_topics(storage)
        self._images: dict[AnyStream, ImageTopic] = {}
        self._images.update(self._find_images().items())
        self._offsets_ns = dict.fromkeys((*Stream, Side.RIGHT), 0)
        for stream, topic in self._images.items():
            self._note(stream, topic)
        self._calibration = BagCalibration(storage, hints, self._rig)
        self.unused |= self._calibration.set_main(
            self._images, self._chained(next(iter(self._images.values())))
        )
        for doubt in self._rig.doubts:
            self._question(doubt)
        self._set_depth_scale()
        self._base: str | None = first._base if first else self._find_base()
        if first and self._base:
            self._rig.mount(self._base, 0)
        if len(self._images) == 2:
            self._tf.find(self._images[Stream.COLOUR].frame, self._images[Stream.DEPTH].frame)
            self._match_clocks()
        self._find_right()
        self._others = {} if first else self._find_others()
        used = [topic for bag in (self, *self._others.values()) for topic in bag._images.values()]
        self.unused = ({} if first else other_images(storage, used)) | self.unused
        self._imu_frame: str | None = None  # unless a camchain gives its place

    @property
    def other_cameras(self) -> dict[str, Recording]:
        return dict(self._others)

    @cached_property
    def ground_truth(self) -> Trajectory | None:
        names = [n for n in self._storage.named(*POSE_TYPES) if "groundtruth" in n.lower().replace("_", "")]
        if len(names) > 1:
            raise InputError(f"choose one with --truth: {', '.join(names)}")
        return self.poses(names[0]) if names else None

    def poses(self, source: str) -> Trajectory:
        """From a TUM file, a topic of poses, or TF with `source` as the fixed frame."""
        if Path(source).is_file():
            return super().poses(source)
        topics = self._storage.named(*POSE_TYPES)
        topic = next((name for name in topics if name.lstrip("/") == source.lstrip("/")), None)
        poses = camera_poses(self._storage, topic, self._camera_in) if topic else self._tf_poses(source)
        if trajectory := Trajectory.from_poses(poses):
            return trajectory
        raise InputError(
            f"{source} is not a file, a topic of poses ({', '.join(topics) or 'there is none'}) or a TF "
            f"frame in which {self._rig.optical_frame!r} moves"
        )

    def _mount(self, stamp_ns: int) -> Pose | None:
        if self._hints.mount is not None or self._base is None:
            return self._hints.mount
        return self._rig.mount(self._base, stamp_ns)

    @property
    def mount_moves(self) -> bool:
        if first := self._first_bag:
            frames = first._rig.optical_frame or "", self._rig.optical_frame or ""
            return first.mount_moves or bool(self._tf.stamps_ns(*frames))
        if self._hints.mount is not None or self._base is None:
            return False
        return bool(self._tf.stamps_ns(self._base, self._rig.optical_frame or ""))

    @property
    def wheels(self) -> Trajectory | None:
        return self._wheels.poses if self._wheels else None

    def wheel_covariance(self, stamp_ns: int) -> Array | None:
        return self._wheels.covariance_at(stamp_ns) if self._wheels else None

    @cached_property
    def _wheels(self) -> Wheels | None:
        if (topic := find_wheels(self._storage)) is None:
            return None
        if self.base_T_camera(0) is None:
            self.unused[topic] = "the camera's place on the robot is unknown: pass --mount or --base-frame"
            return None
        if wheels := read_wheels(self._storage, topic, self._tf, self._base):
            self.facts["Wheel odometry"] = topic
        else:
            self.unused[topic] = f"it has no valid pose of a frame with TF to {self._base!r}"
        return wheels

    @cached_property
    def imu(self) -> Imu | None:
        chained, names = self._chained(next(iter(self._images.values()))), gyroscopes(self._storage)
        if wanted := self._hints.imu and self._hints.imu.topic:
            names.sort(key=lambda name: name.lstrip("/") != wanted.lstrip("/"))
        self.unused |= dict.fromkeys(
            self._storage.named(IMU), "only one IMU is used" if names else "no gyroscope"
        )
        for topic in names:
            frame = frame_of(self._storage, topic) or self._base or ""
            if chained and chained.camera_T_imu is not None:
                camera_T_imu, ahead_ns = chained.camera_T_imu, round(1e9 * chained.imu_ahead_s)
            elif (imu_T_camera := self._camera_in(frame)) is not None:
                camera_T_imu, ahead_ns, self._imu_frame = invert(imu_T_camera), 0, frame
            else:
                self.unused[topic] = f"there is no TF from {frame!r} to the camera"
                continue
            imu, topics = read_imu(self._storage, topic, self._tf, camera_T_imu)
            self.facts["IMU"] = " and ".join(topics)
            self.unused = {name: why for name, why in self.unused.items() if name not in topics}
            return imu._replace(stamps_ns=imu.stamps_ns - ahead_ns)
        return None

    def imu_T_camera(self, stamp_ns: int) -> Pose | None:
        if self.imu and self._imu_frame is not None:
            return self._camera_in(self._imu_frame, stamp_ns)
        return super().imu_T_camera(stamp_ns)

    def _first_T_camera(self, stamp_ns: int) -> Pose:
        first = self._first_bag
        assert first
        if (chained := self._chained(self._images[Stream.COLOUR])) is not None:
            own = first._chained(first._images[Stream.COLOUR])
            return (invert(own.first_T_camera) if own else np.eye(4)) @ chained.first_T_camera
        pose = self._camera_in(first._rig.optical_frame or "", stamp_ns)
        assert pose is not None  # or else it would not have been found
        return invert(BODY_T_OPTICAL) @ pose if first._rig.body_axes else pose

    def _shots(self, streams: Collection[AnyStream]) -> Iterator[Shot]:
        rig = copy.copy(self._rig)
        images = {self._images[stream].name: stream for stream in streams}
        for record in self._storage.records({*images, *self._calibration.topics.values()}):
            try:
                message = self._storage.decode(record)
            except InputError as error:
                self._unreadable("damaged message", error)
                continue
            if stream := images.get(record.topic):
                stamp = record.received_ns if self._images[stream].stamp_fault else stamp_ns(message)
                stamp += self._offsets_ns[stream]
                yield Shot(
                    stream, stamp, partial(_frame, copy.copy(rig), stream, record.topic, stamp, message)
                )
            for stream in (
                stream for stream, name in self._calibration.topics.items() if name == record.topic
            ):
                with suppress(InputError):  # an empty one leaves the last good one in use
                    rig.set_info(stream, message, self._images[stream].name)
        if self._storage.damage:
            self.facts["Damage"] = f"{self._storage.damage}; every whole message was read"

    def _find_images(self) -> Mapping[Stream, ImageTopic]:
        hints, storage, chain = self._hints, self._storage, self._hints.camchain
        listed = best_copy(storage, self._topics, chain[0].topic) if chain and chain[0].topic else None
        wanted = {
            Stream.COLOUR: hints.colour_topic or (listed and listed.name),
            Stream.DEPTH: hints.depth_topic,
        }
        if first_bag := self._first_bag:
            free = [topic for topic in self._topics.values() if topic != first_bag._images.get(Stream.DEPTH)]
            return own_images(storage, free, self._topics[hints.colour_topic or ""])
        try:
            return find_images(storage, self._topics, wanted)
        except AmbiguousTopics as choice:
            if choice.stream is Stream.DEPTH or not (first := first_camera(choice.candidates, self._place)):
                raise
            if hints.depth_topic:
                return find_images(storage, self._topics, wanted | {Stream.COLOUR: first.name})
            return own_images(storage, self._topics.values(), first)

    def _note(self, stream: AnyStream, topic: ImageTopic) -> None:
        self.image_counts[stream] = self._storage.topics[topic.name].messages
        remark = f"; {topic.stamp_fault}, so the times of recording are used" if topic.stamp_fault else ""
        self.facts[stream.value.capitalize()] = f"{topic.name} ({topic.encoding}{remark})"
        self._rig.set_image_frame(stream, topic.frame)

    def _find_right(self) -> None:
        hints, left = self._hints, self._images.get(Stream.COLOUR)
        asked, chained = hints.right_topic or hints.right_calibration, left and self._chained(left)
        partner = next(iter(hints.camchain[hints.camchain.index(chained) + 1 :]), None) if chained else None
        if hints.right_topic:
            topic: ImageTopic | None = named_topic(self._storage, self._topics, hints.right_topic)
        elif partner and partner.topic and (listed := best_copy(self._storage, self._topics, partner.topic)):
            topic = listed
        else:
            topic = left and find_right(self._storage, self._topics, left)
        if topic is None or left is None or topic == left:
            if asked:
                raise InputError(f"{self.path} has no stereo pair: name its --colour-topic and --right-topic")
            return
        before = copy.copy(self._rig)
        try:
            if not hints.stereo:
                raise InputError("stereo is turned off")
            self._images[Side.RIGHT] = topic
            self._calibration.set_right(topic, chained, self._chained(topic) or partner)
            self._tf.find(self._rig.optical_frame or "", topic.frame)
            baseline_m = self._rig.stereo().baseline_m
        except InputError as error:
            if asked:
                raise InputError(f"{topic.name}: {error}") from error
            self._rig, self.unused[topic.name] = before, str(error)
            self._images.pop(Side.RIGHT, None)
            self._calibration.topics.pop(Side.RIGHT, None)
            return
        self._note(Side.RIGHT, topic)
        self.facts["Stereo baseline"] = f"{100 * baseline_m:.1f} cm"

    def _find_others(self) -> dict[str, "Bag"]:
        if (first := self._images.get(Stream.COLOUR)) is None:
            return {}
        candidates = [
            topic
            for topic in self._topics.values()
            if topic.stream is Stream.COLOUR
            and topic.base not in {one.base for one in self._images.values()}
            and (self._chained(topic) or find_info(self._storage, topic))
        ]
        others: dict[str, Bag] = {}
        for topic in further_cameras(self._storage, first, candidates, self._place) if candidates else ():
            if any(topic in other._images.values() for other in others.values()):
                continue  # the right side of a wide pair
            hints = Hints(
                calibration=self._hints.calibration if self._chained(topic) else None,
                distortion=self._hints.distortion,
                depth_scale=self._hints.depth_scale,
                colour_topic=topic.name,
                stereo=self._hints.stereo,
            )
            try:
                if not self._hints.other_cameras:
                    raise InputError("other cameras are turned off")
                other = others[topic.namespace or topic.base] = Bag(self.path, hints, self)
            except InputError as error:
                self.unused[topic.name] = str(error)
                continue
            other.source, self.unused = topic.namespace or topic.base, self.unused | other.unused
            self.facts[f"Camera {other.source}"] = ", ".join(one.name for one in other._images.values())
        for topic in candidates:
            if self._place(topic) is None or self._place(first) is None:
                self.unused.setdefault(
                    topic.name, "neither TF nor a camchain places it beside the first camera"
                )
        return others

    def _chained(self, topic: ImageTopic) -> ChainCamera | None:
        """Its entry in Kalibr's camchain. The first stands for the first camera, whatever topic it names."""
        chain = self._hints.camchain
        if named := [
            one for one in chain if one.topic.lstrip("/") in (topic.base.lstrip("/"), topic.name.lstrip("/"))
        ]:
            return named[0]
        return chain[0] if chain and topic == next(iter(self._images.values()), None) else None

    def _place(self, topic: ImageTopic) -> Pose | None:
        """Of its optical frame, in the camchain or else on the robot."""
        if self._hints.camchain:
            chained = self._chained(topic)
            return None if chained is None else chained.first_T_camera
        cameras = [one.frame for one in (*self._images.values(), *self._topics.values())]
        return self._tf.place_camera(topic.frame, cameras, self._hints.base_frame)

    def _set_depth_scale(self) -> None:
        scale, source = self._hints.depth_scale, "as given"
        if scale is None and isinstance(self._storage, RealSenseStorage):
            scale, source = self._storage.depth_unit_m, "the camera's depth units"
        if scale is not None:
            self._rig.depth_scale = units_per_metre(scale)
            self.facts["Depth scale"] = f"{self._rig.depth_scale:g} a metre ({source})"

    def _match_clocks(self) -> None:
        """Some drivers stamp one stream by the camera's clock and the other by the computer's."""
        colour, depth = self._images.values()
        skew_ns = depth.delay_ns - colour.delay_ns
        if abs(skew_ns) > _SAME_CLOCK_NS:
            self._offsets_ns[Stream.DEPTH] = skew_ns
            self._question(
                f"depth is stamped by another clock, so its stamps are moved by {skew_ns / 1e9:+.3f} s"
            )

    def _find_base(self) -> str | None:
        optical = self._rig.optical_frame or ""
        if (base := self._tf.find_base(optical, self._hints.base_frame)) is None:
            return None
        self._rig.mount(base, 0)
        remark = f"; {optical!r} has x forward, and is turned into an optical frame" * bool(
            self._rig.body_axes
        )
        if self._hints.mount is None:
            self.facts["Mount"] = f"by TF from {base!r}{remark}"
        return base

    def _camera_in(self, frame: str, at_ns: int | None = None) -> Pose | None:
        pose = self._tf.find(frame, self._rig.optical_frame or "", at_ns)
        return pose @ BODY_T_OPTICAL if pose is not None and self._rig.body_axes else pose

    def _tf_poses(self, fixed: str) -> Iterator[tuple[int, Pose]]:
        self._tf.read(static=False)
        for stamp in self._tf.stamps_ns(fixed, self._rig.optical_frame or ""):
            if (pose := self._camera_in(fixed, stamp)) is not None:
                yield stamp, pose


def _open(path: Path) -> Storage:
    storage = Storage(path)
    return RealSenseStorage(storage) if RealSenseStorage.fits(storage) else storage


def _frame(rig: Rig, stream: AnyStream, topic: str, stamp: int, message: Any) -> Frame:
    try:
        frame = rig.frame(*(message if stream is one else None for one in (*Stream, Side.RIGHT)))
    except InputError as error:
        raise InputError(f"{topic}: {error}") from error
    return replace(frame, stamp_ns=stamp)
