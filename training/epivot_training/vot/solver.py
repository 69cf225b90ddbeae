"""A differentiable Gauss-Newton solver for the motion, written in operators that every engine has.

Points are rays of the keyframe with a nearness (inverse depth), so a point at infinity is nothing special.
Tensors are (batch, quantity, point). Everything here stays in single precision.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

MIN_NEARNESS, MAX_NEARNESS = 0.02, 10.0


class Solution(NamedTuple):
    new_T_key: Tensor  # (B, 3, 4)
    nearness: Tensor  # (B, 1, N), of the keyframe's points, in 1/m
    offset: Tensor  # (B, 6), the twist that has been applied to the prior motion


class Evidence(NamedTuple):
    """What the network believes. A weight is one over a standard deviation."""

    match: Tensor  # (B, 2, N): each point's ray in the new view
    match_weight: Tensor  # (B, 2, 2, N): a matrix, since a point on an edge is known only across it
    plane: Tensor  # (B, 3, N): the new view's surface there, as nearness = plane · (x, y, 1)
    plane_weight: Tensor  # (B, 1, N)
    nearness: Tensor  # (B, 1, N), measured or guessed
    nearness_weight: Tensor  # (B, 1, N)
    prior_weight: Tensor  # (B, 6)


def project(new_T_key: Tensor, rays: Tensor, nearness: Tensor) -> tuple[Tensor, Tensor]:
    """The points' rays (B, 2, N) in the new view, and the ratio (B, 1, N) of their old depth to their new."""
    points = new_T_key @ torch.cat([rays, torch.ones_like(nearness), nearness], 1)
    ratio = 1 / points[:, 2:].clamp(min=0.1)
    return (points[:, :2] * ratio).clamp(-4, 4), ratio


def move(twist: Tensor, pose: Tensor) -> Tensor:
    """Applies (B, 6) twists on the left of (B, 3, 4) poses, by the Cayley map: it needs no trigonometry."""
    half = twist[:, 3:] / 2
    x, y, z = half.split(1, 1)
    zero = torch.zeros_like(x)
    cross = torch.cat([zero, -z, y, z, zero, -x, -y, x, zero], 1).view(-1, 3, 3)
    turned = cross @ pose
    pose = pose + (turned + cross @ turned) * (2 / (1 + (half * half).sum(1)))[:, None, None]
    return pose + nn.functional.pad(twist[:, :3, None], (3, 0))


def invert_pose(pose: Tensor) -> Tensor:
    rotation = pose[:, :3, :3].mT
    return torch.cat([rotation, -rotation @ pose[:, :3, 3:]], 2)


def eliminate(system: Tensor) -> tuple[Tensor, Tensor]:
    """Gauss-Jordan on [A | B] for a positive definite A, since ONNX has no inverse: A⁻¹B and the pivots."""
    size = system.shape[1]
    is_row = torch.eye(size, device=system.device) > 0
    pivots = []
    for k in range(size):
        row, column = system[:, k : k + 1], system[:, :, k : k + 1]
        pivots.append(row[:, :, k : k + 1])
        row = row / pivots[-1]
        system = torch.where(is_row[:, k : k + 1], row, system - column * row)
    return system[:, :, size:], torch.cat(pivots, 1)[..., 0]


class Solver(nn.Module):
    def forward(self, solution: Solution, rays: Tensor, evidence: Evidence) -> tuple[Solution, Tensor]:
        """One robust step over the motion and every point's nearness. Also gives the information matrix."""
        rows = self._whitened_rows(solution, rays, evidence)
        by_nearness, rest = rows[:, :1], rows[:, 1:]

        # Schur complement: drop what each point's own nearness can explain.
        prior = evidence.nearness_weight[:, None]
        prior_row = nn.functional.pad(
            (solution.nearness - evidence.nearness)[:, None] * prior, (0, 0, 0, 0, 6, 0)
        )
        stiffness = (by_nearness * by_nearness).sum(2, keepdim=True) + prior * prior
        explained = ((by_nearness * rest).sum(2, keepdim=True) + prior * prior_row) / stiffness
        reduced = torch.cat([rest - by_nearness * explained, prior_row - prior * explained], 2).flatten(2)
        normal = reduced[:, :6] @ reduced.mT

        unit = torch.eye(6, device=rays.device)
        precision = (evidence.prior_weight * evidence.prior_weight)[:, :, None]
        normal = normal + precision * torch.cat(
            [unit.expand(len(rays), 6, 6), solution.offset[:, :, None]], 2
        )
        # A little relative damping keeps the pivots positive in single precision.
        normal = normal * (1 + 1e-5 * nn.functional.pad(unit, (0, 1)))
        twist = -eliminate(normal)[0][..., 0].clamp(-1, 1)

        change = explained[:, 6] + (explained[:, :6, 0] * twist[:, :, None]).sum(1, keepdim=True)
        nearness = (solution.nearness - change).clamp(MIN_NEARNESS, MAX_NEARNESS)
        return Solution(move(twist, solution.new_T_key), nearness, solution.offset + twist), normal[:, :, :6]

    @staticmethod
    def _whitened_rows(solution: Solution, rays: Tensor, evidence: Evidence) -> Tensor:
        """(B, 8, 3, N): derivatives by nearness and by the twist, then the value, of three residuals."""
        seen, ratio = project(solution.new_T_key, rays, solution.nearness)
        x, y = seen.split(1, 1)
        q = solution.nearness * ratio
        tx, ty, tz = solution.new_T_key[:, :, 3:].split(1, 1)
        dx, dy = (seen - evidence.match).split(1, 1)
        slope_x, slope_y, level = evidence.plane.split(1, 1)
        zero, qx, qy, xy = torch.zeros_like(x), q * x, q * y, x * y

        along_x = torch.cat([(tx - x * tz) * ratio, q, zero, -qx, -xy, 1 + x * x, -y], 1)
        along_y = torch.cat([(ty - y * tz) * ratio, zero, q, -qy, -1 - y * y, xy, x], 1)
        nearer = torch.cat([(1 - q * tz) * ratio, zero, zero, -q * q, -qy, qx, zero], 1)
        off_plane = torch.cat(
            [nearer - slope_x * along_x - slope_y * along_y, q - slope_x * x - slope_y * y - level], 1
        )
        match = (
            torch.cat([along_x, dx], 1)[:, :, None] * evidence.match_weight[:, None, 0]
            + torch.cat([along_y, dy], 1)[:, :, None] * evidence.match_weight[:, None, 1]
        )
        return torch.cat([_robust(match), _robust((off_plane * evidence.plane_weight)[:, :, None])], 2)


def _robust(rows: Tensor) -> Tensor:
    """Reweights so that a large residual counts by its length, not its square."""
    residual = rows[:, 7:]
    return rows / (1 + (residual * residual).sum(2, keepdim=True)).sqrt().sqrt()
