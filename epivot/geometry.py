"""Rigid motion in three dimensions.

A pose `a_T_b` is a 4×4 matrix that maps points from frame b to frame a. A twist, like a ROS covariance, is
ordered (x, y, z, roll, pitch, yaw). Uncertainty sits on the right: the true pose is `a_T_b @ exp(error)`.
Bodies have x forward, y left, z up; optical frames have z forward, x right, y down (REP 103).

The odometry calls some of these dozens of times a frame. They work on plain floats, since one NumPy call
takes longer than all their arithmetic.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[np.float64]
Pose: TypeAlias = Array
_Triple: TypeAlias = Sequence[float]

BODY_T_OPTICAL: Pose = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
BODY_T_OPTICAL.flags.writeable = False
_LAST_ROW = 0.0, 0.0, 0.0, 1.0
_TINY_RAD = 1e-9  # stands in for smaller angles, which cannot be divided by


def skew(vector: Array) -> Array:
    x, y, z = vector
    return np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])


def make_pose(rotation: ArrayLike, position: ArrayLike) -> Pose:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation, position
    return pose


def rotation_only(a_T_b: Pose) -> Pose:
    """From b to a frame with a's axes and b's origin, in which ROS states the covariance of a pose."""
    return make_pose(a_T_b[:3, :3], np.zeros(3))


def invert(a_T_b: Pose) -> Pose:
    (a, b, c, x), (d, e, f, y), (g, h, i, z), _ = a_T_b.tolist()
    u, v, w = a * x + d * y + g * z, b * x + e * y + h * z, c * x + f * y + i * z
    return np.array(((a, d, g, -u), (b, e, h, -v), (c, f, i, -w), _LAST_ROW))


def transform(a_T_b: Pose, points_in_b: ArrayLike) -> Array:
    """(..., 3) points in frame b, as seen from frame a."""
    return np.asarray(points_in_b) @ a_T_b[:3, :3].T + a_T_b[:3, 3]


def exp(twist: ArrayLike) -> Pose:
    velocity, spin = np.asarray(twist, float).reshape(2, 3).tolist()
    angle = max(math.hypot(*spin), _TINY_RAD)
    sine = math.sin(angle / 2) / angle
    position = _swept(velocity, spin, 2 * sine**2, (angle - math.sin(angle)) / angle**3)
    return _from_unit_quaternion(
        position, sine * spin[0], sine * spin[1], sine * spin[2], math.cos(angle / 2)
    )


def log(pose: Pose) -> Array:
    spin = _rotation_vector(pose)
    angle = max(math.hypot(*spin), _TINY_RAD)
    twice_around = (1 - angle / 2 / math.tan(angle / 2)) / angle**2
    return np.array((*_swept(pose[:3, 3].tolist(), spin, -0.5, twice_around), *spin))


def adjoint(a_T_b: Pose) -> Array:
    """The 6×6 matrix that carries a twist from frame b to frame a."""
    *axes, position = a_T_b[:3].T.tolist()
    moves = [(*axis, 0.0, 0.0, 0.0) for axis in axes]
    return np.array(moves + [(*_cross(position, axis), *axis) for axis in axes]).T


def transform_covariance(a_T_b: Pose, covariance_in_b: Array) -> Array:
    matrix = adjoint(a_T_b)
    return matrix.dot(covariance_in_b).dot(matrix.T)


def between(start: Pose, end: Pose) -> Array:
    """The twist that leads from one pose to the other."""
    return log(invert(start).dot(end))


def interpolate(start: Pose, end: Pose, fraction: float) -> Pose:
    return start @ exp(fraction * between(start, end))


def from_quaternion(position: ArrayLike, xyzw: ArrayLike) -> Pose:
    unit = np.asarray(xyzw, float) / np.linalg.norm(xyzw)
    return _from_unit_quaternion(np.asarray(position, float).tolist(), *unit.tolist())


def quaternion(pose: Pose) -> Array:
    """The rotation as (x, y, z, w), with w ≥ 0."""
    xyzw = _quaternion_multiple(pose)
    return np.array(xyzw) / math.copysign(math.hypot(*xyzw), xyzw[3])


def distance_m(pose: Pose) -> float:
    return math.hypot(*pose[:3, 3].tolist())


def angle_rad(pose: Pose) -> float:
    return math.hypot(*_rotation_vector(pose))


def planar_pose(x_m: float, y_m: float, yaw_rad: float) -> Pose:
    """A body on the floor."""
    cos, sin = math.cos(yaw_rad), math.sin(yaw_rad)
    return make_pose([[cos, -sin, 0.0], [sin, cos, 0.0], [0.0, 0.0, 1.0]], [x_m, y_m, 0])


def yaw_rad(pose: Pose) -> float:
    """The heading of a body."""
    return math.atan2(pose[1, 0], pose[0, 0])


def camera_mount(height_m: float, pitch_down_rad: float = 0.0) -> Pose:
    """`base_T_camera` for an optical frame that looks ahead from above the base."""
    return make_pose(np.eye(3), [0, 0, height_m]) @ exp([0, 0, 0, 0, pitch_down_rad, 0]) @ BODY_T_OPTICAL


def _cross(a: _Triple, b: _Triple) -> _Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def _swept(vector: _Triple, spin: _Triple, once: float, twice: float) -> _Triple:
    """The vector, plus these shares of crossing `spin` with it once and twice."""
    first = _cross(spin, vector)
    return [a + once * b + twice * c for a, b, c in zip(vector, first, _cross(spin, first), strict=True)]


def _from_unit_quaternion(position: _Triple, x: float, y: float, z: float, w: float) -> Pose:
    return np.array(
        (
            (1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w), position[0]),
            (2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w), position[1]),
            (2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y), position[2]),
            _LAST_ROW,
        )
    )


def _quaternion_multiple(pose: Pose) -> tuple[float, float, float, float]:
    (a, b, c), (d, e, f), (g, h, i) = pose[:3, :3].tolist()
    # Each row is a multiple of the quaternion; the one with the largest diagonal entry loses no digits.
    rows = [
        (1 + a - e - i, b + d, c + g, h - f),
        (b + d, 1 - a + e - i, f + h, c - g),
        (c + g, f + h, 1 - a - e + i, d - b),
        (h - f, c - g, d - b, 1 + a + e + i),
    ]
    return rows[max(range(4), key=lambda k: rows[k][k])]


def _rotation_vector(pose: Pose) -> _Triple:
    x, y, z, w = _quaternion_multiple(pose)
    sine = math.hypot(x, y, z)
    scale = math.copysign(2 * math.atan2(sine, abs(w)) / sine, w) if sine else 0.0
    return x * scale, y * scale, z * scale
