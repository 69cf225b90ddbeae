"""The depth camera's own error, learnt while tracking.

Such cameras bend flat walls: each pixel's inverse depth is off by a fixed amount, some per cent at a few
metres. Turning carries a wall across that pattern, which reads as a sideways slide, and reveals the pattern.
"""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from epivot.geometry import Array
from epivot.odometry.kernels import Image, Lens, dot, inlined, kernel, move, project, rotate
from epivot.odometry.residuals import RESIDUAL, SAMPLE, SCALE
from epivot.odometry.samples import GRADIENT, POINT, vector

COLUMNS, ROWS = 12, 6  # of the grid that holds the pattern
NODES = COLUMNS * ROWS
_BROAD, _FINE = 0.004, 0.001  # its expected size in 1/m: across the image, and from node to node
_KEPT = 0.98  # of the old evidence at each lesson


@cache
def _prior_information() -> Array:
    nodes = np.mgrid[0 : 1 : ROWS * 1j, 0 : 1 : COLUMNS * 1j].reshape(2, -1, 1)
    apart = np.square(nodes - nodes.swapaxes(1, 2)).sum(0)
    return np.asarray(
        np.linalg.inv(_BROAD**2 * np.exp(-apart / (2 * 0.3**2)) + _FINE**2 * np.eye(NODES)), float
    )


@dataclass(frozen=True, eq=False)
class Warp:
    offsets: Array  # to add to the inverse depth at each node
    information: Array

    @classmethod
    def unknown(cls) -> "Warp":
        return cls(np.zeros(NODES), _prior_information())

    def correction(self, shape: tuple[int, ...]) -> Image:
        return cv2.resize(self.offsets.reshape(ROWS, COLUMNS).astype(np.float32), shape[::-1])

    def discounted(self, equations: Array) -> Array:
        """The 7×7 normal equations of a pose, from those of pose, residual and offsets."""
        gain = np.linalg.solve(equations[7:, 7:] + self.information, equations[7:, :7])
        return equations[:7, :7] - equations[:7, 7:] @ gain

    def taught(self, equations: Array, pose_information: Array, pose_pull: Array) -> "Warp":
        """After one alignment, given what else is known about its pose."""
        gain = np.linalg.solve(equations[:6, :6] + pose_information, equations[:6, 7:]).T
        information = _KEPT * self.information + (1 - _KEPT) * _prior_information()
        information += equations[7:, 7:] - gain @ equations[:6, 7:]
        gradient = equations[7:, RESIDUAL] - gain @ (equations[:6, RESIDUAL] - pose_pull)
        return Warp(self.offsets - np.linalg.solve(information, gradient), information)


@inlined
def _spread(
    nodes: np.ndarray,
    values: Array,
    first: int,
    shape: tuple[int, int],
    pixel: tuple[float, float],
    value: float,
) -> None:
    """Share a derivative among the four nodes around a pixel."""
    x = min(max((pixel[0] + 0.5) * COLUMNS / shape[1] - 0.5, 0.0), COLUMNS - 1.001)
    y = min(max((pixel[1] + 0.5) * ROWS / shape[0] - 0.5, 0.0), ROWS - 1.001)
    for k in range(4):
        column, row = int(x) + k % 2, int(y) + k // 2
        nodes[first + k] = 7 + row * COLUMNS + column
        values[first + k] = value * (1 - abs(x - column)) * (1 - abs(y - row))


@kernel
def warp_equations(
    samples: Image,
    terms: Image,
    weights: Image,
    lens: Lens,
    shape: tuple[int, int],
    new_T_key: Array,
    since_key: Array,
) -> Array:
    """The normal equations of surface terms, over the pose, the residual and the offsets.

    `since_key` is how the offsets have changed since the keyframe's depth was corrected.
    """
    equations, nodes, values = np.zeros((7 + NODES, 7 + NODES)), np.arange(15), np.empty(15)
    for n in range(len(weights)):
        in_key, normal = (
            vector(samples, int(terms[SAMPLE, n]), POINT),
            vector(samples, int(terms[SAMPLE, n]), GRADIENT),
        )
        in_new, scale = move(new_T_key, in_key, 1.0), terms[SCALE, n]
        _spread(nodes, values, 7, shape, project(lens, in_key), -scale * in_key[2] * dot(normal, in_key))
        _spread(
            nodes,
            values,
            11,
            shape,
            project(lens, in_new),
            scale * in_new[2] * dot(rotate(new_T_key, normal), in_new),
        )
        for i in range(7):
            values[i] = terms[i, n]
        for i in range(7, 11):
            values[RESIDUAL] += values[i] * since_key[nodes[i] - 7]
        for i in range(15):
            weighted, row = weights[n] * values[i], equations[np.uint32(nodes[i])]
            for j in range(15):
                row[np.uint32(nodes[j])] += weighted * values[j]
    return equations
