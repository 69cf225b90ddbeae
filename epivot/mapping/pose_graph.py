"""Robust Gauss-Newton over relative poses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial.transform import Rotation

from epivot.geometry import Array, Pose

INLIER_CHI_SQUARE = 16.8  # 99 % in six dimensions
_DAMPING = 1e-4  # keeps a pose where it is in the directions that no edge constrains
_CONVERGED = 1e-3  # metres or radians


class Edge(NamedTuple):
    a: int
    b: int
    a_T_b: Pose
    information: Array  # 6×6, on the right; it may be singular
    robust: bool = False  # whether it may be an outlier


def optimise(poses: Array, edges: Sequence[Edge], free: NDArray[np.bool_], iterations: int = 15) -> Array:
    """(N, 4, 4) poses that fit the edges best. Those that are not `free` stay.

    Robust edges are weighed by dynamic covariance scaling (Agarwal et al., ICRA 2013), so one that is far off
    at the start has almost no effect. To close a loop, optimise once with its edge not robust.
    """
    edges = [edge for edge in edges if free[edge.a] or free[edge.b]]
    if not edges:
        return poses
    a, b, measured, information, robust = map(np.array, zip(*edges, strict=True))
    poses, b_T_a = poses.copy(), inverted(measured)
    columns = np.where(free, np.cumsum(free) - 1, -1)[np.column_stack([a, b])]
    for _ in range(iterations):
        relative = inverted(poses[a]) @ poses[b]
        errors = _log(b_T_a @ relative)
        chi_square = np.einsum("ni,nij,nj->n", errors, information, errors)
        scale = np.where(robust, np.minimum(1, 2 * INLIER_CHI_SQUARE / (INLIER_CHI_SQUARE + chi_square)), 1)
        by_b = np.eye(6) + _bracket(errors) / 2
        jacobians = np.stack([-by_b @ _adjoint(inverted(relative)), by_b], 1)
        weighted = jacobians.swapaxes(2, 3) @ (information * scale[:, None, None] ** 2)[:, None]
        blocks, gradients = weighted[:, :, None] @ jacobians[:, None], weighted @ errors[:, None, :, None]
        step = -_solve(columns, blocks, gradients[..., 0], int(free.sum()))
        poses[free] = poses[free] @ _retraction(step)
        if np.abs(step).max() < _CONVERGED:
            break
    poses[free, :3, :3] = Rotation.from_matrix(poses[free, :3, :3]).as_matrix()  # removes rounding errors
    return poses


def cost(poses: Array, edges: Sequence[Edge]) -> float:
    """The sum of the edges' chi-squares. A robust edge adds no more than an outlier's."""
    limits = [INLIER_CHI_SQUARE if edge.robust else np.inf for edge in edges]
    return float(np.minimum(chi_squares(poses, edges), limits).sum()) if edges else 0.0


def chi_squares(poses: Array, edges: Sequence[Edge]) -> Array:
    a, b, measured, information, _ = map(np.array, zip(*edges, strict=True))
    errors = _log(inverted(poses[a] @ measured) @ poses[b])
    return np.einsum("ni,nij,nj->n", errors, information, errors)


def inverted(poses: Array) -> Array:
    """(N, 4, 4) inverses."""
    result = poses.copy()
    result[:, :3, :3] = poses[:, :3, :3].swapaxes(1, 2)
    result[:, :3, 3:] = -result[:, :3, :3] @ poses[:, :3, 3:]
    return result


def _solve(columns: NDArray, blocks: Array, gradients: Array, count: int) -> Array:
    """The normal equations, from each edge's 2×2 blocks and two gradients. A fixed pose has column -1."""
    rows, cols = np.broadcast_arrays(columns[:, :, None], columns[:, None, :])
    used, within = (rows >= 0) & (cols >= 0), np.arange(6)
    at = np.broadcast_arrays(
        6 * rows[used, None, None] + within[:, None], 6 * cols[used, None, None] + within
    )
    hessian = sparse.csc_matrix((blocks[used].ravel(), (at[0].ravel(), at[1].ravel())), (6 * count,) * 2)
    gradient = np.zeros((count, 6))
    np.add.at(gradient, columns[columns >= 0], gradients[columns >= 0])
    # The matrix is positive definite, so it needs no pivoting, which would fill it in.
    damped = hessian + _DAMPING * sparse.identity(6 * count, format="csc")
    factors = splu(damped, "COLAMD", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return factors.solve(gradient.ravel()).reshape(count, 6)


def _skew(vectors: Array) -> Array:
    return np.cross(np.eye(3), vectors[:, None])


def _log(poses: Array) -> Array:
    spin = Rotation.from_matrix(poses[:, :3, :3]).as_rotvec()
    angle = np.maximum(np.linalg.norm(spin, axis=1, keepdims=True), 1e-4)
    once = np.cross(spin, poses[:, :3, 3])
    twice = (1 - angle / 2 / np.tan(angle / 2)) / angle**2 * np.cross(spin, once)
    return np.hstack([poses[:, :3, 3] - once / 2 + twice, spin])


def _retraction(twists: Array) -> Array:
    poses = np.tile(np.eye(4), (len(twists), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = Rotation.from_rotvec(twists[:, 3:]).as_matrix(), twists[:, :3]
    return poses


def _adjoint(poses: Array) -> Array:
    return _triangular(poses[:, :3, :3], _skew(poses[:, :3, 3]) @ poses[:, :3, :3])


def _bracket(twists: Array) -> Array:
    return _triangular(_skew(twists[:, 3:]), _skew(twists[:, :3]))


def _triangular(diagonal: Array, corner: Array) -> Array:
    return np.block([[diagonal, corner], [np.zeros_like(corner), diagonal]])
