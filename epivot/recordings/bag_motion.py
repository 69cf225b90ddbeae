"""What a bag says about the robot's motion: true poses, wheel odometry and an IMU's samples."""

import logging
from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from epivot.geometry import Array, Pose, invert, transform_covariance
from epivot.recordings.bag_transforms import BagTransforms
from epivot.recordings.decoding import frame_id, stamp_ns
from epivot.recordings.inertial import decode_imu, resampled
from epivot.recordings.storage import Storage
from epivot.recordings.topics import ODOMETRY, find_accelerometer
from epivot.recordings.transforms import decode_pose
from epivot.sensors.imu import Imu
from epivot.trajectory import MAX_GAP_NS, Trajectory

log = logging.getLogger(__name__)

POSE_TYPES = (
    ODOMETRY,
    *(f"geometry_msgs/msg/{name}Stamped" for name in ("Pose", "PoseWithCovariance", "Transform")),
)
CameraIn: TypeAlias = Callable[[str, int | None], Pose | None]  # the camera's pose in a frame, at a stamp


class Wheels(NamedTuple):
    poses: Trajectory  # of the base
    stamps_ns: list[int]  # of the covariances
    covariances: list[Array]  # of the twist, along the base's axes

    def covariance_at(self, at_ns: int) -> Array | None:
        """That of the last message up to that time."""
        last = bisect_right(self.stamps_ns, at_ns) - 1
        return self.covariances[last] if last >= 0 and at_ns - self.stamps_ns[last] <= MAX_GAP_NS else None


def read_wheels(storage: Storage, topic: str, transforms: BagTransforms, base: str | None) -> Wheels | None:
    stamped, covariances = [], {}
    for message in storage.messages([topic]):
        child = message.child_frame_id
        child_T_base = transforms.find(child, base) if child and base else np.eye(4)
        if child_T_base is not None and (pose := _pose_in(message)) is not None:
            stamped.append((stamp_ns(message), pose @ child_T_base))
            if (covariance := np.reshape(message.twist.covariance, (6, 6))).any():
                covariances[stamp_ns(message)] = transform_covariance(invert(child_T_base), covariance)
    stamps_ns = sorted(covariances)
    if not stamped:
        return None
    return Wheels(Trajectory.from_poses(stamped), stamps_ns, [covariances[one] for one in stamps_ns])


def read_imu(
    storage: Storage, topic: str, transforms: BagTransforms, camera_T_imu: Pose
) -> tuple[Imu, list[str]]:
    """The samples and their topics: that one, and the accelerometer's if it has one of its own."""
    (stamps_ns, gyro, accel), topics = decode_imu(storage.messages([topic])), [topic]
    if np.isnan(accel).all() and (partner := find_accelerometer(storage, topic)):
        own_ns, _, values = decode_imu(storage.messages([partner]))
        if (
            gyro_T_accel := transforms.find(frame_of(storage, topic), frame_of(storage, partner))
        ) is not None:
            values = values @ gyro_T_accel[:3, :3].T
        accel, topics = resampled(own_ns, values, stamps_ns), [topic, partner]
    measured = np.isfinite(gyro).all(axis=1)
    return Imu(stamps_ns[measured], gyro[measured], accel[measured], camera_T_imu), topics


def camera_poses(storage: Storage, topic: str, camera_in: CameraIn) -> Iterator[tuple[int, Pose]]:
    """From a topic of poses, which may be those of any frame on the robot."""
    messages = list(storage.messages([topic]))
    body = getattr(messages[0], "child_frame_id", "") if messages else ""
    connected = bool(body) and camera_in(body, None) is not None
    if not connected:
        cause = f"follows {body!r}, which has no TF to the camera" if body else "names no moving frame"
        log.warning("%s %s, so it is taken for the camera's own pose", topic, cause)
    for message in messages:
        body_T_camera = camera_in(body, stamp_ns(message)) if connected else np.eye(4)
        if body_T_camera is not None and (pose := _pose_in(message)) is not None:
            yield stamp_ns(message), pose @ body_T_camera


def frame_of(storage: Storage, topic: str) -> str:
    return next(map(frame_id, storage.messages([topic])), "")


def _pose_in(message: Any) -> Pose | None:
    if hasattr(message, "transform"):
        return decode_pose(message.transform.translation, message.transform.rotation)
    pose = getattr(message.pose, "pose", message.pose)
    return decode_pose(pose.position, pose.orientation)
