"""ROS bags as recordings."""

import copy
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from epivot.camera import Camera
from epivot.errors import InputError
from epivot.frame import Frame
from epivot.geometry import Pose
from epivot.recordings.decoding import is_rectified, stamp_ns
from epivot.recordings.depth_scale import units_per_metre
from epivot.recordings.pairing import Stream
from epivot.recordings.recording import Recording, Shot
from epivot.recordings.rig import Rig
from epivot.recordings.storage import TF_TYPES, Storage
from epivot.recordings.topics import find_images, find_info
from epivot.recordings.transforms import TransformTree, decode_pose
from epivot.trajectory import Trajectory

_ODOMETRY = "nav_msgs/msg/Odometry"


class Bag(Recording):
    def __init__(
        self,
        path: Path,
        calibration: Path | None,
        depth_scale: float | None,
        topics: dict[Stream, str | None],
    ) -> None:
        super().__init__(path)
        self._storage = storage = Storage(path)
        self._images = find_images(storage, topics)
        self._infos = {s: name for s, topic in self._images.items() if (name := find_info(storage, topic))}
        self._rig = Rig(depth_scale=0.0 if depth_scale is None else units_per_metre(depth_scale))
        self._calibrate(calibration)
        if len(self._images) == 2:
            self._find_transform(*(topic.frame for topic in self._images.values()))
        for stream, topic in self._images.items():
            self.image_counts[stream] = storage.topics[topic.name].messages
            remark = "" if topic.stamped else "; no stamps, so the times of recording are used"
            self.facts[stream.value.capitalize()] = f"{topic.name} ({topic.encoding}{remark})"
        if self._rig.depth_scale:
            self.facts["Depth scale"] = f"{self._rig.depth_scale:g} a metre (as given)"

    @cached_property
    def ground_truth(self) -> Trajectory | None:
        names = [name for name in self._storage.named(_ODOMETRY) if "groundtruth" in name.replace("_", "")]
        return self.poses(names[0]) if len(names) == 1 else None

    def poses(self, source: str) -> Trajectory:
        """From a TUM file, a `nav_msgs/Odometry` topic, or TF with `source` as the fixed frame."""
        if Path(source).is_file():
            return super().poses(source)
        from_topic = source in self._storage.named(_ODOMETRY)
        stamped = self._odometry_poses(source) if from_topic else self._tf_poses(source)
        if trajectory := Trajectory.from_poses(stamped):
            return trajectory
        topics = ", ".join(self._storage.named(_ODOMETRY)) or "there is none"
        raise InputError(
            f"{source} is not a file, an odometry topic ({topics}) or a TF frame in which "
            f"{self._rig.optical_frame!r} moves"
        )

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
                stamp = stamp_ns(message) if self._images[stream].stamped else record.received_ns
                yield Shot(
                    stream, stamp, partial(_frame, copy.copy(rig), stream, record.topic, stamp, message)
                )
            for stream in (stream for stream, name in self._infos.items() if name == record.topic):
                with suppress(InputError):  # an empty one leaves the last good one in use
                    rig.set_info(stream, message, is_rectified(self._images[stream].name))
        if self._storage.damage:
            self.facts["Damage"] = f"{self._storage.damage}; every whole message was read"

    def _calibrate(self, calibration: Path | None) -> None:
        """Takes the first usable camera info, so that the images before it are not lost."""
        main = next(iter(self._images))
        if calibration:
            self._rig.set_camera(main, Camera.from_yaml(calibration), self._images[main].frame)
            self._infos.pop(main, None)
        calibrated = {main} if calibration else set()
        for stream, name in self._infos.items():
            for info in self._storage.messages([name]):
                with suppress(InputError):
                    self._rig.set_info(stream, info, is_rectified(self._images[stream].name))
                    calibrated.add(stream)
                    break
        if main not in calibrated:
            problem = (
                f"only empty camera info on {self._infos[main]}" if main in self._infos else "no camera info"
            )
            raise InputError(
                f"{self.path} has {problem} for {self._images[main].name}: pass a ROS calibration file "
                "with --camera FILE"
            )

    def _find_transform(self, target: str, source: str) -> Pose | None:
        """Reads TF only as far as it takes: the frames in question are bolted together."""
        tree = self._rig.transforms
        for name in sorted(self._storage.named(*TF_TYPES), key=lambda name: "static" not in name):
            for message in self._storage.messages([name]):
                if tree.lookup(target, source) is not None:
                    break
                tree.add(message)
        return tree.lookup(target, source)

    def _odometry_poses(self, topic: str) -> Iterator[tuple[int, Pose]]:
        optical = self._rig.optical_frame or ""
        body = next((message.child_frame_id for message in self._storage.messages([topic])), optical)
        body_T_optical = self._find_transform(body, optical)
        if body_T_optical is None:
            raise InputError(f"{topic} follows {body!r}, which has no TF to {optical!r}")
        for message in self._storage.messages([topic]):
            if (pose := decode_pose(message.pose.pose.position, message.pose.pose.orientation)) is not None:
                yield stamp_ns(message), pose @ body_T_optical

    def _tf_poses(self, fixed: str) -> Iterator[tuple[int, Pose]]:
        """At the stamps of the edge that changes most: others, such as map → odom, are stamped ahead."""
        optical, tree = self._rig.optical_frame or "", TransformTree()
        names = self._storage.named(*TF_TYPES)
        for message in self._storage.messages([name for name in names if "static" in name]):
            tree.add(message)
        edges: dict[str, dict[int, tuple[Any, Pose]]] = {}  # child → stamp → its own pose, and the camera's
        for message in self._storage.messages([name for name in names if "static" not in name]):
            tree.add(message)
            if (pose := tree.lookup(fixed, optical)) is not None:
                between = tree.ancestors(fixed).keys() ^ tree.ancestors(optical).keys()
                for edge in message.transforms:
                    if edge.child_frame_id.lstrip("/") in between:
                        edges.setdefault(edge.child_frame_id, {})[stamp_ns(edge)] = (edge.transform, pose)
        liveliest = max(
            edges.values(), key=lambda seen: len({repr(own) for own, _ in seen.values()}), default={}
        )
        for stamp, (_, pose) in liveliest.items():
            yield stamp, pose


def _frame(rig: Rig, stream: Stream, topic: str, stamp: int, message: Any) -> Frame:
    try:
        frame = rig.frame(message, None) if stream is Stream.COLOUR else rig.frame(None, message)
    except InputError as error:
        raise InputError(f"{topic}: {error}") from error
    return replace(frame, stamp_ns=stamp)
