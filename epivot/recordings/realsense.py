"""Bags of Intel's SDK and the RealSense Viewer, presented as a ROS driver would have published them."""

import re
import struct
from types import SimpleNamespace
from typing import Any

from epivot import geometry
from epivot.errors import InputError
from epivot.recordings.salvage import Record
from epivot.recordings.storage import TF_TYPES, Storage
from epivot.recordings.transforms import decode_pose

_STREAM = re.compile(r"(/device_\d+)/sensor_\d+/\w+(?=/(image/data|imu/data|info/camera_info|tf/\d+)$)")
_DEPTH_UNITS = re.compile(r"/option/Depth[ _]Units/value$")
_TRANSFORM = "geometry_msgs/msg/Transform"


class RealSenseStorage(Storage):
    """Such a bag has no frame names. Each stream gets one, from its topic."""

    @staticmethod
    def fits(storage: Storage) -> bool:
        return any(map(_STREAM.match, storage.topics))

    def __init__(self, storage: Storage) -> None:
        vars(self).update(vars(storage))
        self._opened = storage  # it closes the file when it goes
        self._appended_unit_m = 0.0

    @property
    def depth_unit_m(self) -> float | None:
        """From the sensor's option, or from the images that have been read, to which newer SDKs append it."""
        options = [name for name in self.named("std_msgs/msg/Float32") if _DEPTH_UNITS.search(name)]
        unit_m = next((message.data for message in self.messages(options)), self._appended_unit_m)
        return float(f"{unit_m:.6g}") if 0 < unit_m < 1 else None

    def named(self, *types: str) -> list[str]:
        return super().named(*types, *[_TRANSFORM] * (TF_TYPES[0] in types))

    def decode(self, record: Record) -> Any:
        if not (stream := _STREAM.match(record.topic)):
            return super().decode(record)
        try:
            message = super().decode(record)
        except InputError:
            message = super().decode(record._replace(data=record.data[:-4]))
            self._appended_unit_m = struct.unpack("<f", record.data[-4:])[0] or self._appended_unit_m
        frame = f"{stream[0]}_optical".lstrip("/")
        if record.type != _TRANSFORM:
            message.header.frame_id = frame
            return message
        return _as_tf(message, f"{stream[1]}/reference_{record.topic.rpartition('/')[2]}", frame)


def _as_tf(stream_T_reference: Any, reference: str, frame: str) -> Any:
    pose = decode_pose(stream_T_reference.translation, stream_T_reference.rotation)
    if pose is None:
        raise InputError(f"the transform of {frame} is damaged")
    inverse = geometry.invert(pose)
    parts = (inverse[:3, 3], geometry.quaternion(inverse))
    translation, rotation = (SimpleNamespace(**dict(zip("xyzw", part, strict=False))) for part in parts)
    edge = SimpleNamespace(
        header=SimpleNamespace(frame_id=reference, stamp=SimpleNamespace(sec=0, nanosec=0)),
        child_frame_id=frame,
        transform=SimpleNamespace(translation=translation, rotation=rotation),
    )
    return SimpleNamespace(transforms=[edge])
