"""ROS bags as recordings."""

import copy
import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from epivot.calibration import Calibration
from epivot.camchain import ChainCamera
from epivot.errors import InputError
from epivot.frame import Frame
from epivot.geometry import BODY_T_OPTICAL, Array, Pose, invert, transform_covariance
from epivot.recordings.cameras import first_camera, further_cameras, own_images
from epivot.recordings.decoding import decode_colour, decode_depth, frame_id, stamp_ns
from epivot.recordings.depth_scale import units_per_metre
from epivot.recordings.hints import Hints
from epivot.recordings.inertial import decode_imu, resampled
from epivot.recordings.pairing import AnyStream, Side, Stream
from epivot.recordings.realsense import RealSenseStorage
from epivot.recordings.recording import Recording, Shot
from epivot.recordings.rig import Rig
from epivot.recordings.storage import TF_TYPES, Storage
from epivot.recordings.topics import (
    IMU,
    ODOMETRY,
    AmbiguousTopics,
    ImageTopic,
    best_copy,
    find_accelerometer,
    find_images,
    find_info,
    find_right,
    find_wheels,
    gyroscopes,
    image_topics,
    named_topic,
    other_images,
)
from epivot.recordings.transforms import TransformTree, decode_pose
from epivot.sensors.imu import Imu
from epivot.trajectory import MAX_GAP_NS, Trajectory

log = logging.getLogger(__name__)

_POSE_TYPES = (
    ODOMETRY,
    *(f"geometry_msgs/msg/{name}Stamped" for name in ("Pose", "PoseWithCovariance", "Transform")),
)
_SAME_CLOCK_NS = 5_000_000_000


class Bag(Recording):
    def __init__(self, path: Path, hints: Hints, first: "Bag | None" = None) -> None:
        """With `first`, it is another camera of that bag: the one on the hints' colour topic."""
        super().__init__(path, hints)
        hints.refuse(f"{path} is a bag, with stamps of its own", "time_unit", "rate_hz")
        self._first = self._first_bag = first
        self._storage = storage = _open(path)  # one for each camera, since they are read side by side
        self._unread_tf: set[str] = first._unread_tf if first else set(storage.named(*TF_TYPES))
        tree = first._rig.transforms if first else TransformTree(live=False)
        self._rig: Rig = Rig(tree, distortion=hints.distortion)
        self._topics: dict[str, ImageTopic] = first._topics if first else image_topics(storage)
        self._images: dict[AnyStream, ImageTopic] = {}
        self._images.update(self._find_images().items())
        self._infos = {s: name for s, topic in self._images.items() if (name := find_info(storage, topic))}
        self._offsets_ns = dict.fromkeys((*Stream, Side.RIGHT), 0)
        for stream, topic in self._images.items():
            self._note(stream, topic)
        self._calibrate()
        self._set_depth_scale()
        self._base: str | None = first._base if first else self._find_base()
        if first and self._base:
            self._rig.mount(self._base, 0)
        if len(self._images) == 2:
            self._find_transform(*(topic.frame for topic in self._images.values()))
            self._match_clocks()
        self._find_right()
        self._others = {} if first else self._find_others()
        used = [topic for bag in (self, *self._others.values()) for topic in bag._images.values()]
        self.unused = ({} if first else other_images(storage, used)) | self.unused
        self._imu_frame: str | None = None  # unless a camchain gives its place
        self._twists: tuple[Array, Array] = np.zeros(0), np.zeros(0)  # the wheels' stamps and covariances

    @property
    def other_cameras(self) -> dict[str, Recording]:
        return dict(self._others)

    @cached_property
    def ground_truth(self) -> Trajectory | None:
        names = [n for n in self._storage.named(*_POSE_TYPES) if "groundtruth" in n.lower().replace("_", "")]
        if len(names) > 1:
            raise InputError(f"choose one with --truth: {', '.join(names)}")
        return self.poses(names[0]) if names else None

    def poses(self, source: str) -> Trajectory:
        """From a TUM file, a topic of poses, or TF with `source` as the fixed frame."""
        if Path(source).is_file():
            return super().poses(source)
        topics = self._storage.named(*_POSE_TYPES)
        topic = next((name for name in topics if name.lstrip("/") == source.lstrip("/")), None)
        if trajectory := Trajectory.from_poses(self._topic_poses(topic) if topic else self._tf_poses(source)):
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
            return first.mount_moves or bool(self._rig.transforms.stamps_ns(*frames))
        if self._hints.mount is not None or self._base is None:
            return False
        return bool(self._rig.transforms.stamps_ns(self._base, self._rig.optical_frame or ""))

    @cached_property
    def wheels(self) -> Trajectory | None:
        if (topic := find_wheels(self._storage)) is None:
            return None
        if self.base_T_camera(0) is None:
            self.unused[topic] = "the camera's place on the robot is unknown: pass --mount or --base-frame"
            return None
        stamped, covariances = [], {}
        for message in self._storage.messages([topic]):
            child = message.child_frame_id
            child_T_base = self._find_transform(child, self._base) if child and self._base else np.eye(4)
            if child_T_base is not None and (pose := _pose_in(message)) is not None:
                stamped.append((stamp_ns(message), pose @ child_T_base))
                if (covariance := np.reshape(message.twist.covariance, (6, 6))).any():
                    covariances[stamp_ns(message)] = transform_covariance(invert(child_T_base), covariance)
        if not stamped:
            self.unused[topic] = f"it has no valid pose of a frame with TF to {self._base!r}"
            return None
        self.facts["Wheel odometry"] = topic
        stamps_ns = sorted(covariances)
        self._twists = np.array(stamps_ns), np.array([covariances[one] for one in stamps_ns])
        return Trajectory.from_poses(stamped)

    def wheel_covariance(self, stamp_ns: int) -> Array | None:
        """That of the last message up to that time, along the base's axes."""
        if self.wheels is None:
            return None
        stamps_ns, covariances = self._twists
        last = np.searchsorted(stamps_ns, stamp_ns, side="right") - 1
        return covariances[last] if last >= 0 and stamp_ns - stamps_ns[last] <= MAX_GAP_NS else None

    @cached_property
    def imu(self) -> Imu | None:
        chained, names = self._chained(next(iter(self._images.values()))), gyroscopes(self._storage)
        if wanted := self._hints.imu and self._hints.imu.topic:
            names.sort(key=lambda name: name.lstrip("/") != wanted.lstrip("/"))
        self.unused |= dict.fromkeys(
            self._storage.named(IMU), "only one IMU is used" if names else "no gyroscope"
        )
        for topic in names:
            frame = self._frame_of(topic)
            if chained and chained.camera_T_imu is not None:
                camera_T_imu, ahead_ns = chained.camera_T_imu, round(1e9 * chained.imu_ahead_s)
            elif (imu_T_camera := self._camera_in(frame)) is not None:
                camera_T_imu, ahead_ns, self._imu_frame = invert(imu_T_camera), 0, frame
            else:
                self.unused[topic] = f"there is no TF from {frame!r} to the camera"
                continue
            stamps_ns, gyro, accel = decode_imu(self._storage.messages([topic]))
            self.facts["IMU"] = topic
            del self.unused[topic]
            if np.isnan(accel).all() and (partner := find_accelerometer(self._storage, topic)):
                own_ns, _, values = decode_imu(self._storage.messages([partner]))
                gyro_T_accel = self._find_transform(frame, self._frame_of(partner))
                accel = resampled(
                    own_ns, values if gyro_T_accel is None else values @ gyro_T_accel[:3, :3].T, stamps_ns
                )
                self.facts["IMU"] += f" and {partner}"
                del self.unused[partner]
            measured = np.isfinite(gyro).all(axis=1)
            return Imu(stamps_ns[measured] - ahead_ns, gyro[measured], accel[measured], camera_T_imu)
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
        for record in self._storage.records({*images, *self._infos.values()}):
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
            for stream in (stream for stream, name in self._infos.items() if name == record.topic):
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
            return find_images(storage, wanted)
        except AmbiguousTopics as choice:
            if choice.stream is Stream.DEPTH or not (first := first_camera(choice.candidates, self._place)):
                raise
            if hints.depth_topic:
                return find_images(storage, wanted | {Stream.COLOUR: first.name})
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
            self._calibrate_right(topic, chained, self._chained(topic) or partner)
            baseline_m = self._rig.stereo().baseline_m
        except InputError as error:
            if asked:
                raise InputError(f"{topic.name}: {error}") from error
            self._rig, self.unused[topic.name] = before, str(error)
            self._images.pop(Side.RIGHT, None)
            self._infos.pop(Side.RIGHT, None)
            return
        self._note(Side.RIGHT, topic)
        self.facts["Stereo baseline"] = f"{100 * baseline_m:.1f} cm"

    def _calibrate_right(
        self, topic: ImageTopic, left: ChainCamera | None, right: ChainCamera | None
    ) -> None:
        self._rig.set_image_frame(Side.RIGHT, topic.frame)
        if self._hints.right_calibration:
            given = Calibration.read(Path(self._hints.right_calibration)).sized(*self._image_size(Side.RIGHT))
            self._rig.set_calibration(Side.RIGHT, given, "", topic.name)
        elif left and right:
            self._rig.set_calibration(Side.RIGHT, right.calibration, "", topic.name)
            self._rig.left_T_right = invert(left.first_T_camera) @ right.first_T_camera
        elif info := find_info(self._storage, topic):
            self._infos[Side.RIGHT] = info
            if refusal := self._take_first_info(Side.RIGHT, info):
                raise InputError(f"it has {refusal}")
        else:
            raise InputError(
                "it has no camera info: pass --right-camera FILE, or Kalibr's camchain as --camera"
            )
        self._find_transform(self._rig.optical_frame or "", topic.frame)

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
        tree, frames = (
            self._rig.transforms,
            [one.frame for one in (*self._images.values(), *self._topics.values())],
        )
        for static in True, False:
            self._read_tf(static)
            base = self._hints.base_frame or next(filter(None, map(tree.robot_base, frames)), None)
            if base is not None and (pose := tree.lookup(base, topic.frame)) is not None:
                return pose @ BODY_T_OPTICAL if tree.has_body_axes(base, topic.frame) else pose
        return None

    def _frame_of(self, topic: str) -> str:
        return next(map(frame_id, self._storage.messages([topic])), "") or self._base or ""

    def _calibrate(self) -> None:
        """Takes the first usable camera info, so that the images before it are not lost."""
        main, topic = next(iter(self._images.items()))
        given = self._hints.calibration or self._hints.fov_deg
        if given and (calibration := self._hints.given_calibration(*self._image_size(main))):
            chained = self._chained(topic)
            own = chained.calibration if chained and chained.calibration.width else calibration
            self._rig.set_calibration(main, own, "", topic.name)
            # Depth that is aligned with colour repeats its camera info, and so shares the replacement.
            matrices = {stream: self._first_matrix(name) for stream, name in self._infos.items()}
            self._infos = {s: name for s, name in self._infos.items() if matrices[s] != matrices.get(main)}
        refusals = {stream: self._take_first_info(stream, name) for stream, name in self._infos.items()}
        if not given and (refusal := refusals.get(main, "no camera info")):
            raise InputError(f"{self.path} has {refusal} for {topic.name}: pass --camera FILE, or --fov")
        if refusal := refusals.get(Stream.DEPTH):
            self.unused[self._infos[Stream.DEPTH]] = f"it has {refusal}"
        for doubt in self._rig.doubts:
            self._question(doubt)

    def _first_matrix(self, name: str) -> list[float]:
        info = next(self._storage.messages([name]), None)
        return list(getattr(info, "k", getattr(info, "K", ())))

    def _take_first_info(self, stream: AnyStream, name: str) -> str | None:
        """What is wrong, if none can be used."""
        cause = "it is damaged"
        for info in self._storage.messages([name]):
            try:
                self._rig.set_info(stream, info, self._images[stream].name)
                return None
            except InputError as error:
                cause = str(error)
        return f"only unusable camera info on {name} ({cause})"

    def _image_size(self, stream: AnyStream) -> tuple[int, int]:
        decode = decode_depth if stream is Stream.DEPTH else decode_colour
        failure = InputError("it is damaged")
        for message in self._storage.messages([self._images[stream].name]):
            try:
                height, width = decode(message).shape[:2]
                return width, height
            except InputError as error:
                failure = error
        raise InputError(f"no image on {self._images[stream].name} could be read: {failure}")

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
        optical, given, tree = self._rig.optical_frame or "", self._hints.base_frame, self._rig.transforms
        self._read_tf(static=True)
        base = given or tree.robot_base(optical)
        if base is None or base.rpartition("/")[2] not in ("base_link", "base_footprint"):
            self._read_tf(static=False)  # the camera may be on a head that moves
            base = given or tree.robot_base(optical)
            # The top of a camera's own frames is no robot, and says nothing about the floor.
            if not given and (base is None or not tree.is_robot(base)):
                return None
        if base is None or self._find_transform(base, optical) is None:
            if given:
                raise InputError(f"{self.path} has no TF from {given!r} to {optical!r}")
            return None
        self._rig.mount(base, 0)
        remark = f"; {optical!r} has x forward, and is turned into an optical frame" * bool(
            self._rig.body_axes
        )
        if self._hints.mount is None:
            self.facts["Mount"] = f"by TF from {base!r}{remark}"
        return base

    def _find_transform(self, target: str, source: str) -> Pose | None:
        """/tf is read only if /tf_static is not enough: it is most of a robot's messages."""
        if self._rig.transforms.lookup(target, source) is None:
            self._read_tf(static=False)
        return self._rig.transforms.lookup(target, source)

    def _read_tf(self, static: bool) -> None:
        names = [name for name in self._unread_tf if ("static" in name) == static]
        self._unread_tf -= set(names)
        for message in self._storage.messages(names):
            self._rig.transforms.add(message, static)

    def _camera_in(self, frame: str, at_ns: int | None = None) -> Pose | None:
        optical = self._rig.optical_frame or ""
        self._find_transform(frame, optical)
        pose = self._rig.transforms.lookup(frame, optical, at_ns)
        return pose @ BODY_T_OPTICAL if pose is not None and self._rig.body_axes else pose

    def _topic_poses(self, topic: str) -> Iterator[tuple[int, Pose]]:
        messages = list(self._storage.messages([topic]))
        body = getattr(messages[0], "child_frame_id", "") if messages else ""
        connected = bool(body) and self._camera_in(body) is not None
        if not connected:
            cause = f"follows {body!r}, which has no TF to the camera" if body else "names no moving frame"
            log.warning("%s %s, so it is taken for the camera's own pose", topic, cause)
        for message in messages:
            body_T_camera = self._camera_in(body, stamp_ns(message)) if connected else np.eye(4)
            if body_T_camera is not None and (pose := _pose_in(message)) is not None:
                yield stamp_ns(message), pose @ body_T_camera

    def _tf_poses(self, fixed: str) -> Iterator[tuple[int, Pose]]:
        self._read_tf(static=False)
        for stamp in self._rig.transforms.stamps_ns(fixed, self._rig.optical_frame or ""):
            if (pose := self._camera_in(fixed, stamp)) is not None:
                yield stamp, pose


def _open(path: Path) -> Storage:
    storage = Storage(path)
    return RealSenseStorage(storage) if RealSenseStorage.fits(storage) else storage


def _pose_in(message: Any) -> Pose | None:
    if hasattr(message, "transform"):
        return decode_pose(message.transform.translation, message.transform.rotation)
    pose = getattr(message.pose, "pose", message.pose)
    return decode_pose(pose.position, pose.orientation)


def _frame(rig: Rig, stream: AnyStream, topic: str, stamp: int, message: Any) -> Frame:
    try:
        frame = rig.frame(*(message if stream is one else None for one in (*Stream, Side.RIGHT)))
    except InputError as error:
        raise InputError(f"{topic}: {error}") from error
    return replace(frame, stamp_ns=stamp)
