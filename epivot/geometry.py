"""Rigid motion in three dimensions.

A pose `a_T_b` is a 4×4 matrix that maps points from frame b to frame a. A twist, like a ROS covariance, is
ordered (x, y, z, roll, pitch, yaw). Uncertainty sits on the right: the true pose is `a_T_b @ exp(error)`.
Bodies have x forward, y left, z up; optical frames have z forward, x right, y down (REP 103).
"""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[np.float64]
Pose: TypeAlias = Array

BODY_T_OPTICAL: Pose = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
BODY_T_OPTICAL.flags.writeable = False


def skew(vector: Array) -> Array:
    x, y, z = vector
    return np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])


def make_pose(rotation: ArrayLike, position: ArrayLike) -> Pose:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation, position
    return pose


def invert(a_T_b: Pose) -> Pose:
    b_R_a = a_T_b[:3, :3].T
    return make_pose(b_R_a, -b_R_a @ a_T_b[:3, 3])


def transform(a_T_b: Pose, points_in_b: ArrayLike) -> Array:
    """(..., 3) points in frame b, as seen from frame a."""
    return np.asarray(points_in_b) @ a_T_b[:3, :3].T + a_T_b[:3, 3]


def exp(twist: ArrayLike) -> Pose:
    velocity, spin = np.asarray(twist, float).reshape(2, 3)
    rotation, jacobian = _rotation_and_jacobian(spin)
    return make_pose(rotation, jacobian @ velocity)


def log(pose: Pose) -> Array:
    spin = rotation_vector(pose)
    return np.concatenate([np.linalg.solve(_rotation_and_jacobian(spin)[1], pose[:3, 3]), spin])


def adjoint(a_T_b: Pose) -> Array:
    """The 6×6 matrix that carries a twist from frame b to frame a."""
    matrix = np.zeros((6, 6))
    matrix[:3, :3] = matrix[3:, 3:] = a_T_b[:3, :3]
    matrix[:3, 3:] = skew(a_T_b[:3, 3]) @ a_T_b[:3, :3]
    return matrix


def transform_covariance(a_T_b: Pose, covariance_in_b: Array) -> Array:
    matrix = adjoint(a_T_b)
    return matrix @ covariance_in_b @ matrix.T


def interpolate(start: Pose, end: Pose, fraction: float) -> Pose:
    return start @ exp(fraction * log(invert(start) @ end))


def from_quaternion(position: ArrayLike, xyzw: ArrayLike) -> Pose:
    quaternion = np.asarray(xyzw, float) / np.linalg.norm(xyzw)
    cross = skew(quaternion[:3])
    return make_pose(np.eye(3) + 2 * quaternion[3] * cross + 2 * cross @ cross, position)


def quaternion(pose: Pose) -> Array:
    """The rotation as (x, y, z, w), with w ≥ 0."""
    (a, b, c), (d, e, f), (g, h, i) = pose[:3, :3].tolist()
    # Each row is a multiple of the quaternion; the one with the largest diagonal entry loses no digits.
    rows = [
        (1 + a - e - i, b + d, c + g, h - f),
        (b + d, 1 - a + e - i, f + h, c - g),
        (c + g, f + h, 1 - a - e + i, d - b),
        (h - f, c - g, d - b, 1 + a + e + i),
    ]
    best = rows[max(range(4), key=lambda k: rows[k][k])]
    return np.array(best) / math.copysign(math.hypot(*best), best[3])


def rotation_vector(pose: Pose) -> Array:
    xyzw = quaternion(pose)
    sine = math.hypot(*xyzw[:3])
    return xyzw[:3] * (2 * math.atan2(sine, xyzw[3]) / sine if sine > 1e-12 else 2.0)


def distance_m(pose: Pose) -> float:
    return math.hypot(*pose[:3, 3])


def angle_rad(pose: Pose) -> float:
    return math.hypot(*rotation_vector(pose))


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


def _rotation_and_jacobian(spin: Array) -> tuple[Array, Array]:
    angle = math.hypot(*spin)
    if angle < 1e-4:
        first, second, third = 1 - angle**2 / 6, 0.5, 1 / 6
    else:
        first = math.sin(angle) / angle
        second, third = 2 * (math.sin(angle / 2) / angle) ** 2, (1 - first) / angle**2
    cross = skew(spin)
    square = cross @ cross
    return np.eye(3) + first * cross + second * square, np.eye(3) + second * cross + third * square
