"""Library values as standard messages. `epivot.recordings.decoding` goes the other way, for bags too."""

import array
import struct
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from geometry_msgs.msg import Point, Quaternion, Transform, TransformStamped, Twist, Vector3
from geometry_msgs.msg import Pose as PoseMessage
from numpy.typing import ArrayLike, NDArray
from sensor_msgs.msg import CameraInfo, Image, PointCloud2, RegionOfInterest
from std_msgs.msg import Header

from epivot import geometry
from epivot.camera import Camera
from epivot.errors import SetupError
from epivot.geometry import Array, Pose
from epivot.recordings.transforms import decode_pose


def time(stamp_ns: int) -> Time:
    seconds, nanoseconds = divmod(int(stamp_ns), 1_000_000_000)
    return Time(sec=seconds, nanosec=nanoseconds)


def header(stamp_ns: int, frame: str) -> Header:
    return Header(stamp=time(stamp_ns), frame_id=frame)


def split_stamp(serialised: bytes) -> tuple[int, bytes]:
    """The stamp of a message in CDR that starts with a header, and all that follows the stamp."""
    seconds, nanoseconds = struct.unpack_from("<iI" if serialised[1] & 1 else ">iI", serialised, 4)
    return seconds * 1_000_000_000 + nanoseconds, serialised[12:]


def point(xyz: ArrayLike) -> Point:
    return Point(**_fields(xyz))


def vector(xyz: ArrayLike) -> Vector3:
    return Vector3(**_fields(xyz))


def twist(velocity: ArrayLike) -> Twist:
    linear, angular = np.reshape(velocity, (2, 3))
    return Twist(linear=vector(linear), angular=vector(angular))


def pose(a_T_b: Pose) -> PoseMessage:
    return PoseMessage(position=point(a_T_b[:3, 3]), orientation=_rotation(a_T_b))


def fill(message: Point | Vector3 | Quaternion, values: ArrayLike) -> None:
    """For a message that is sent with every frame: making its parts anew takes longer than sending it."""
    for name, value in _fields(values).items():
        setattr(message, name, value)


def read_pose(message: PoseMessage) -> Pose | None:
    return decode_pose(message.position, message.orientation)


def read_vector(message: Vector3 | Point) -> Array:
    return np.array([message.x, message.y, message.z])


def read_twist(message: Twist) -> Array:
    return np.concatenate([read_vector(message.linear), read_vector(message.angular)])


def transform(stamp_ns: int, parent: str, child: str, parent_T_child: Pose) -> TransformStamped:
    edge = Transform(translation=vector(parent_T_child[:3, 3]), rotation=_rotation(parent_T_child))
    return TransformStamped(header=header(stamp_ns, parent), child_frame_id=child, transform=edge)


def image(head: Header, pixels: NDArray) -> Image:
    """From uint8 RGB or grey, or from float32 depth in metres, where 0 becomes NaN (REP 117)."""
    encoding = "rgb8" if pixels.ndim == 3 else "mono8" if pixels.dtype == np.uint8 else "32FC1"
    # Any other container is checked byte by byte, which takes longer than a frame.
    data = array.array("B")
    data.frombytes(np.ascontiguousarray(pixels, "<f4" if encoding == "32FC1" else np.uint8).data.cast("B"))
    if encoding == "32FC1":
        depth_m = np.frombuffer(data, "<f4")
        with np.errstate(invalid="ignore"):
            depth_m /= depth_m > 0  # 0 / 0 is NaN, and quicker than indexing
    height, width = pixels.shape[:2]
    return Image(
        header=head, height=height, width=width, encoding=encoding, step=len(data) // height, data=data
    )


def camera_info(head: Header, camera: Camera) -> CameraInfo:
    # A principal point far from the middle is believed only of a crop, so the crop is stated.
    size, roi = np.array([camera.width, camera.height]), RegionOfInterest()
    margins = np.rint(size - 1 - 2 * np.array([camera.cx, camera.cy])).astype(int)
    if (np.abs(margins) > 0.2 * size).any():
        (x, y), (width, height) = np.maximum(margins, 0).tolist(), (size + np.abs(margins)).tolist()
        roi = RegionOfInterest(x_offset=x, y_offset=y, width=camera.width, height=camera.height)
        camera = replace(camera, width=width, height=height, cx=camera.cx + x, cy=camera.cy + y)
    radial = "plumb_bob" if len(camera.distortion) <= 5 else "rational_polynomial"
    lens = (
        camera.distortion if camera.fisheye else (*camera.distortion, *[0.0] * (5 - len(camera.distortion)))
    )
    return CameraInfo(
        header=head,
        height=camera.height,
        width=camera.width,
        distortion_model="equidistant" if camera.fisheye else radial,
        d=list(lens),
        k=camera.matrix.ravel(),
        r=np.eye(3).ravel(),
        p=np.hstack([camera.matrix, np.zeros((3, 1))]).ravel(),
        roi=roi,
    )


def key_values(values: Mapping[str, object]) -> list[KeyValue]:
    return [KeyValue(key=key, value=str(value)) for key, value in values.items()]


def info(head: Header, name: str, summary: str, values: Mapping[str, object]) -> DiagnosticArray:
    """Facts about one frame, for which there is no message of their own."""
    status = DiagnosticStatus(name=name, message=summary, values=key_values(values))
    return DiagnosticArray(header=head, status=[status])


def cloud_maker() -> Callable[[Header, Any], PointCloud2]:
    """Makes a cloud from a header and (N, 3) points. Only those who ask for clouds need its package."""
    try:
        from sensor_msgs_py.point_cloud2 import create_cloud_xyz32
    except ImportError as error:
        raise SetupError(
            "point clouds need sensor_msgs_py: install ros-$ROS_DISTRO-sensor-msgs-py"
        ) from error
    return create_cloud_xyz32


def _rotation(a_T_b: Pose) -> Quaternion:
    return Quaternion(**_fields(geometry.quaternion(a_T_b)))


def _fields(values: ArrayLike) -> dict[str, float]:
    return dict(zip("xyzw", np.asarray(values, float).tolist(), strict=False))
