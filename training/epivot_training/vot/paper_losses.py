"""The paper's losses. A step is (x, y, yaw): the later base in the earlier one's frame."""

import torch
from torch import Tensor

from epivot_training.vot.network import Tensors


def losses(steps: Tensor, truth: Tensor, reversed_steps: Tensor, turns: Tensor) -> Tensors:
    """`reversed_steps` are predicted for the pairs that the mask `turns` picks, with their frames swapped."""
    turn_steps = steps[turns]
    round_trip = reversed_steps[:, :2] + rotated(turn_steps[:, :2], reversed_steps[:, 2])
    return {
        "regression": _mean((steps - truth).square().sum(1)),
        "reversed_regression": _mean((reversed_steps - inverted(truth[turns])).square().sum(1)),
        "rotation_invariance": _mean((turn_steps[:, 2] + reversed_steps[:, 2]).square()),
        "translation_invariance": _mean(round_trip.square()),
    }


def inverted(steps: Tensor) -> Tensor:
    return -torch.cat([rotated(steps[:, :2], -steps[:, 2]), steps[:, 2:]], 1)


def rotated(points: Tensor, yaw: Tensor) -> Tensor:
    x, y = points.unbind(1)
    return torch.stack([x * yaw.cos() - y * yaw.sin(), x * yaw.sin() + y * yaw.cos()], 1)


def _mean(values: Tensor) -> Tensor:
    """Zero for a batch without turns."""
    return values.sum() / max(values.numel(), 1)
