"""ROS bags as recordings."""

import copy
import logging
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from epivot.errors import InputError
from epivot.frame import Frame
from epivot.geometry import BODY_T_OPTICAL, Pose, invert
from epivot.recordings.decoding import decode_colour, decode_depth, frame_id, stamp_ns
from epivot.recordings.depth_scale import units_per_metre
from epivot.recordings.hints import Hints
from epivot.recordings.pairing import Stream
from epivot.recordings.realsense import RealSenseStorage
from epivot.recordings.recording import Recording, Shot
from epivot.recordings.rig import Rig
from epivot.recordings.storage import TF_TYPES, Storage
from epivot.recordings.topics import (
    IMU,
    ODOMETRY,
    find_images,
    find_imu,
    find_info,
    find_wheels,
    other_images,
)
from epivot.recordings.transforms import TransformTree, decode_pose
from epivot.sensors.imu import Imu
from epivot.trajectory import Trajectory

log = logging.getLogger(__name__)

_POSE_TYPES = (
    ODOMETRY,
    *(f"geometry_msgs/msg/{name}Stamped" for name in ("Pose", "PoseWithCovariance", "Transform")),
)
_SAME_CLOCK_NS = 5_000_000_000


class Bag(Recording):
    def __init__(self, path: Path, hints: Hints) -> None:
        super().__init__(path, hints)
        hints.refuse(f"{path} is a bag, with stamps of its own", "time_unit", "rate_hz")
        storage = Storage(path)
        self._storage = storage = RealSenseStorage(storage) if RealSenseStorage.fits(storage) else storage
        self._images = find_images(
            storage, {Stream.COLOUR: hints.colour_topic, Stream.DEPTH: hints.depth_topic}
        )
        self._infos = {s: name for s, topic in self._images.items() if (name := find_info(storage, topic))}
        self._rig = Rig(TransformTree(live=False), distortion=hints.distortion)
        self._offsets_ns = dict.fromkeys(self._images, 0)
        for stream, topic in self._images.items():
            self.image_counts[stream] = storage.topics[topic.name].messages
            remark = f"; {topic.stamp_fault}, so the times of recording are used" if topic.stamp_fault else ""
            self.facts[stream.value.capitalize()] = f"{topic.name} ({topic.encoding}{remark})"
            self._rig.set_image_frame(stream, topic.frame)
        self._calibrate()
        self._set_depth_scale()
        self._base = self._find_base()
        if len(self._images) == 2:
            self._find_transform(*(topic.frame for topic in self._images.values()))
            self._match_clocks()
        self.unused |= other_images(storage, self._images)
        self._imu_frame = ""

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

    def base_T_camera(self, stamp_ns: int) -> Pose | None:
        if self._hints.mount is not None or self._base is None:
            return self._hints.mount
        return self._rig.mount(self._base, stamp_ns)

    @property
    def mount_moves(self) -> bool:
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
        stamped = []
        for message in self._storage.messages([topic]):
            child = message.child_frame_id
            child_T_base = self._find_transform(child, self._base) if child and self._base else np.eye(4)
            if child_T_base is not None and (pose := _pose_in(message)) is not None:
                stamped.append((stamp_ns(message), pose @ child_T_base))
        if not stamped:
            self.unused[topic] = f"it has no valid pose of a frame with TF to {self._base!r}"
            return None
        self.facts["Wheel odometry"] = topic
        return Trajectory.from_poses(stamped)

    @cached_property
    def imu(self) -> Imu | None:
        topic = find_imu(self._storage)
        others = [name for name in self._storage.named(IMU) if name != topic]
        self.unused |= dict.fromkeys(others, "only one gyroscope is used, and no accelerometer")
        if topic is None:
            return None
        samples = sorted(self._storage.messages([topic]), key=stamp_ns)
        self._imu_frame = frame_id(samples[0]) or self._base or ""
        if (imu_T_camera := self._camera_in(self._imu_frame)) is None:
            self.unused[topic] = f"there is no TF from {self._imu_frame!r} to the camera"
            return None
        self.facts["IMU"] = topic
        gyro, accel = (
            np.array([(vector.x, vector.y, vector.z) for vector in vectors])
            for vectors in zip(
                *((one.angular_velocity, one.linear_acceleration) for one in samples), strict=True
            )
        )
        return Imu(np.array(list(map(stamp_ns, samples)), np.int64), gyro, accel, invert(imu_T_camera))

    def imu_T_camera(self, stamp_ns: int) -> Pose | None:
        return self.imu and self._camera_in(self._imu_frame, stamp_ns)

    def _shots(self, streams: Collection[Stream]) -> Iterator[Shot]:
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

    def _calibrate(self) -> None:
        """Takes the first usable camera info, so that the images before it are not lost."""
        main, topic = next(iter(self._images.items()))
        given = self._hints.calibration or self._hints.fov_deg
        if given and (calibration := self._hints.given_calibration(*self._image_size(main))):
            self._rig.set_calibration(main, calibration, "", topic.name)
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

    def _take_first_info(self, stream: Stream, name: str) -> str | None:
        """What is wrong, if none can be used."""
        cause = "it is damaged"
        for info in self._storage.messages([name]):
            try:
                self._rig.set_info(stream, info, self._images[stream].name)
                return None
            except InputError as error:
                cause = str(error)
        return f"only unusable camera info on {name} ({cause})"

    def _image_size(self, stream: Stream) -> tuple[int, int]:
        decode = decode_colour if stream is Stream.COLOUR else decode_depth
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

    @cached_property
    def _unread_tf(self) -> set[str]:
        return set(self._storage.named(*TF_TYPES))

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


def _pose_in(message: Any) -> Pose | None:
    if hasattr(message, "transform"):
        return decode_pose(message.transform.translation, message.transform.rotation)
    pose = getattr(message.pose, "pose", message.pose)
    return decode_pose(pose.position, pose.orientation)


def _frame(rig: Rig, stream: Stream, topic: str, stamp: int, message: Any) -> Frame:
    try:
        frame = rig.frame(message, None) if stream is Stream.COLOUR else rig.frame(None, message)
    except InputError as error:
        raise InputError(f"{topic}: {error}") from error
    return replace(frame, stamp_ns=stamp)
