"""Where an object is in one frame, from depth: its points, its centre and its oriented box."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from epivot.frame import Frame
from epivot.geometry import Array, Pose, make_pose, transform
from epivot.retrieval.boxes import Box, crop, scaled

_LEAST_EXTENT_M = 0.01
_TILT_RAD = 0.1  # the standard deviation of an upright thing's roll and pitch


@dataclass(frozen=True, eq=False)
class Placement:
    """An oriented box. Its z axis points up, and its x axis along its longer side."""

    position_m: Array
    rotation: Array
    extents_m: Array
    covariance: Array  # 3×3, of the position

    @property
    def pose(self) -> Pose:
        return make_pose(self.rotation, self.position_m)

    @property
    def pose_covariance(self) -> Array:
        """6×6, about the axes of the frame that the box is in, as ROS has it."""
        # A round or square footprint has no longer side.
        yaw_rad = _TILT_RAD + math.pi / 4 * (self.extents_m[:2].min() / self.extents_m[:2].max()) ** 4
        whole = np.zeros((6, 6))
        whole[:3, :3] = self.covariance
        whole[3:, 3:] = self.rotation * np.square([_TILT_RAD, _TILT_RAD, yaw_rad]) @ self.rotation.T
        return whole

    def transformed(self, new_T_old: Pose) -> "Placement":
        turn = new_T_old[:3, :3]
        position_m = transform(new_T_old, self.position_m)
        return Placement(position_m, turn @ self.rotation, self.extents_m, turn @ self.covariance @ turn.T)


def object_points(frame: Frame, box: Box) -> Array:
    """(N, 3) points of the box's object in the camera's frame, without what is behind or in front of it."""
    if frame.depth_m is None:
        return np.empty((0, 3))
    camera = frame.camera.resized(*frame.depth_m.shape[::-1])
    box = scaled(box, camera.width / frame.camera.width, camera.height / frame.camera.height)
    depth_m = crop(frame.depth_m, box)
    height, width = depth_m.shape
    middle = depth_m[height // 4 : height - height // 4, width // 4 : width - width // 4]
    if np.count_nonzero(middle > 0) <= middle.size / 5:
        return np.empty((0, 3))
    front_m = np.quantile(middle[middle > 0], 0.35)  # a mug's handle leaves background even in the middle
    reach_m = 0.6 * front_m * max(width / camera.fx, height / camera.fy)
    stride = 1 + max(height, width) // 100
    sampled_m = depth_m[::stride, ::stride]
    rows, columns = np.nonzero((sampled_m > 0) & (np.abs(sampled_m - front_m) <= reach_m))
    if not len(rows):
        return np.empty((0, 3))
    pixels = np.column_stack([columns, rows]) * stride + np.maximum(np.round(box[:2]), 0)
    return camera.rays(pixels) * sampled_m[rows, columns, None]


def locate(frame: Frame, box: Box) -> Array | None:
    """The centre of the box's object in the camera's frame, or None if it has no depth."""
    return centre_of(object_points(frame, box))


def centre_of(points: Array) -> Array | None:
    """Only the near side shows, so the centre is taken to lie a quarter of the object's width behind it."""
    if not len(points):
        return None
    low, surface, high = np.quantile(points, [0.03, 0.5, 0.97], axis=0)
    middle = np.append((low + high)[:2] / 2, surface[2])
    return middle * (1 + (high - low)[:2].min() / 4 / np.linalg.norm(middle))


def size_of(points: Array) -> float:
    """The longer side, as the camera sees it."""
    return float(np.ptp(points[:, :2], axis=0).max())


def place(points: Array, up: Array | None = None) -> Placement | None:
    """In the camera's frame. Without the direction `up`, the camera is taken to be level."""
    if (centre_m := centre_of(points)) is None:
        return None
    up = np.array([0.0, -1, 0]) if up is None else up
    first = np.cross(up, np.eye(3)[np.abs(up).argmin()])
    level = np.stack([first, np.cross(up, first)]) / np.linalg.norm(first)
    heights_m = points @ up
    low_m, high_m = np.quantile(heights_m, [0.02, 0.98])
    # The lowest points are those of the table, unless the object is as flat as that.
    raised = heights_m > low_m + max(0.01, 0.15 * (high_m - low_m))
    footprint = points[raised if raised.mean() > 0.2 else slice(None)] @ level.T
    distances_m = np.linalg.norm(footprint - np.median(footprint, axis=0), axis=1)
    footprint = footprint[distances_m <= np.quantile(distances_m, 0.98)]
    corners = cv2.boxPoints(cv2.minAreaRect(footprint.astype(np.float32))).astype(float)
    short, long = sorted(np.diff(corners[:3], axis=0), key=lambda side: math.hypot(*side))
    heading = math.atan2(long[1], long[0])
    x_axis = np.array([math.cos(heading), math.sin(heading)]) @ level
    extents_m = np.maximum([math.hypot(*long), math.hypot(*short), high_m - low_m], _LEAST_EXTENT_M)
    # The far side is hidden: a lone face is taken to belong to something with depth.
    extents_m[1] = max(extents_m[1], min(extents_m[0], extents_m[2]) / 2)

    range_m = float(np.linalg.norm(centre_m))
    across_m = 0.15 * extents_m.max() + 0.005 * range_m  # the box is loose, and a few pixels off
    along_m = math.hypot(
        across_m, extents_m[:2].mean() / 4, 0.003 * range_m**2
    )  # the hidden side; the sensor
    ray = np.outer(centre_m, centre_m) / range_m**2
    covariance = along_m**2 * ray + across_m**2 * (np.eye(3) - ray)
    return Placement(centre_m, np.column_stack([x_axis, np.cross(up, x_axis), up]), extents_m, covariance)
