"""Motion that a view cannot show, such as a slide along a bare wall.

A depth camera's fixed pattern moves with it, so in such a view alignment can be sure of a wrong motion. A
match's uncertainty is raised in those directions.
"""

import cv2
import numpy as np

from epivot.geometry import Array
from epivot.mapping.planes import BLOCK_PX
from epivot.mapping.verification import Appearance

_FACING = 0.02  # the share of the view that must face a direction for depth to constrain it
_STEEP = 0.25  # a textured block's least mean squared gradient
_TEXTURED = 0.06  # the share of textured blocks that leaves a third of a direction open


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
