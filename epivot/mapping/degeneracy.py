"""Motion that a view cannot show, such as a slide along a bare wall.

A depth camera's fixed pattern moves with it, so in such a view alignment can be sure of a wrong motion. Its
uncertainty is raised in those directions, and the way the robot has moved so far fills in.
"""

import cv2
import numpy as np

from epivot import geometry
from epivot.geometry import Array, Pose
from epivot.mapping.planes import BLOCK_PX
from epivot.mapping.verification import Appearance
from epivot.odometry.gaussian import UncertainPose

LEVER_M = np.array([1, 1, 1, 2.0, 2.0, 2.0])  # makes a twist's radians comparable with its metres

_FACING = 0.02  # the share of the view that must face a direction for depth to constrain it
_STEEP = 0.25  # a textured block's least mean squared gradient
_TEXTURED = 0.06  # the share of textured blocks that leaves a third of a direction open
_LEAST_STEPS, _MEMORY_STEPS = 10, 200
_UNUSED = 0.01  # a direction's share of the motion so far
_USUAL_VIOLATION = 0.05  # of a step's size
_KEPT = 0.005  # of the covariance, however sure the motion prior is


def open_directions(view: Appearance) -> Array:
    """3×3: the covariance of the translation that the view leaves open, for a motion of one metre."""
    if not view.inverse_depth.size:
        return np.zeros((3, 3))
    planes = view.planes
    normals = planes.normals[planes.flat]
    facing, directions = np.linalg.eigh(normals.T @ normals / len(planes.flat))
    openness = np.clip(2 - (facing + planes.curved.mean() / 3) / _FACING, 0, 1)
    if view.texture.size and openness.any():
        openness *= np.exp(-_textured_shares(view, directions) / _TEXTURED)
    return (directions * openness**2) @ directions.T


def _textured_shares(view: Appearance, directions: Array) -> Array:
    """For each of three directions, the share of blocks whose brightness changes with a move along it."""
    (rows, columns), (fx, fy, cx, cy) = view.planes.shape, view.intrinsics
    texture = view.texture[: rows * BLOCK_PX, : columns * BLOCK_PX]
    du, dv = (cv2.Sobel(texture, -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
    uu, uv, vv = (
        cv2.resize(a * b, (columns, rows), interpolation=cv2.INTER_AREA)
        for a, b in ((du, du), (du, dv), (dv, dv))
    )
    x, y = (
        ((np.arange(columns) + 0.5) * BLOCK_PX - cx) / fx,
        ((np.arange(rows)[:, None] + 0.5) * BLOCK_PX - cy) / fy,
    )
    right, down, ahead = directions[:, :, None, None]
    a, b = right - x * ahead, down - y * ahead  # the optical flow
    return np.mean(a * a * uu + 2 * a * b * uv + b * b * vv > _STEEP * (a * a + b * b), axis=(1, 2))


class MotionPrior:
    """The directions in which the camera moves. On wheels they are two of the six; in a hand, all of them."""

    def __init__(self) -> None:
        self._moments, self._steps = np.zeros((6, 6)), 0

    def learn(self, step: Pose) -> None:
        twist = geometry.log(step)
        direction = twist / np.linalg.norm(twist * LEVER_M)
        self._steps += 1
        self._moments += (np.outer(direction, direction) - self._moments) / min(self._steps, _MEMORY_STEPS)

    def corrected(self, step: UncertainPose, openness: Array) -> UncertainPose:
        """Less sure in the open directions, and without motion in those that the camera never takes."""
        twist = geometry.log(step.pose)
        size_m, covariance = np.linalg.norm(twist * LEVER_M), step.covariance.copy()
        covariance[:3, :3] += openness * size_m**2
        shares, axes = np.linalg.eigh(self._moments * np.outer(LEVER_M, LEVER_M))
        if self._steps < _LEAST_STEPS or shares[0] >= _UNUSED:
            return UncertainPose(step.pose, covariance)
        unused, noise = (
            axes[:, shares < _UNUSED].T * LEVER_M,
            np.diag(4 * shares[shares < _UNUSED] * size_m**2),
        )
        gain = covariance @ unused.T @ np.linalg.inv(unused @ covariance @ unused.T + noise) @ unused
        # A shorter step explains any small violation, so correcting those would shorten the whole path.
        share = max(0.0, 1 - (_USUAL_VIOLATION * size_m) ** 2 / (np.sum((unused @ twist) ** 2) + 1e-12))
        return UncertainPose(
            geometry.exp(twist - share * gain @ twist), covariance - (1 - _KEPT) * gain @ covariance
        )
