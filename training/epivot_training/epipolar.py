"""Epipolar guidance of cross-attention (Bhalgat, Henriques and Zisserman, CVPR 2023).

Logits and guides are (batch, cells of a, cells of b). A loss is for one direction and is given for
each pair, as the mean over the cells of a.
"""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus


def essential_matrix(b_T_a: Tensor) -> Tensor:
    """(B, 3, 3) matrices E with `ray_bᵀ E ray_a = 0`."""
    return torch.linalg.cross(b_T_a[:, :3, 3:].expand(-1, 3, 3), b_T_a[:, :3, :3], dim=1)


def guide(b_F_a: Tensor, cells_a: Tensor, cells_b: Tensor, half_cell_b: Tensor) -> Tensor:
    """Whether the epipolar line of each of a's cells crosses each of b's.

    Centres (B, N, 2) and half sizes (B, 2) are in the coordinates that the matrices (B, 3, 3) relate.
    """
    lines = torch.nn.functional.pad(cells_a, (0, 1), value=1.0) @ b_F_a.mT
    reach = lines[..., :2].abs() @ half_cell_b[..., None]
    return (lines[..., :2] @ cells_b.mT + lines[..., 2:]).abs() < reach


def epi_loss(logits: Tensor, on_line: Tensor) -> Tensor:
    """Attend to the whole line, and to nothing else."""
    return binary_cross_entropy_with_logits(logits, on_line.to(logits.dtype), reduction="none").sum(2).mean(1)


def max_epi_loss(logits: Tensor, on_line: Tensor) -> Tensor:
    """Attend to one cell of the line, and to nothing off it."""
    # Not amax: its gradient goes to the inputs that equal the result. A compiled backward pass may
    # recompute them with other rounding, and where none is equal the gradient is 0 / 0.
    best = logits.masked_fill(~on_line, -1e4).max(2).values
    return (softplus(-best) * on_line.any(2) + (softplus(logits) * ~on_line).sum(2)).mean(1)
