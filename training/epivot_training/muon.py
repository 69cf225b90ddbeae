"""Muon (Jordan et al., 2024): momentum, made orthogonal before it is applied.

PyTorch's own takes neither convolution kernels nor a learning rate on the device, which a CUDA graph needs.
"""

import itertools
from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], lr: Tensor, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        used = sorted((matrix for matrix in group["params"] if matrix.grad is not None), key=Tensor.size)
        # Matrices of one shape share each kernel launch.
        for _, members in itertools.groupby(used, Tensor.size):
            matrices = list(members)
            gradients = [matrix.grad for matrix in matrices]
            for matrix in matrices:
                if not self.state[matrix]:
                    self.state[matrix]["momentum"] = torch.zeros_like(matrix)
            momenta = [self.state[matrix]["momentum"] for matrix in matrices]
            torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
            ahead = torch.stack(gradients).lerp(torch.stack(momenta), _MOMENTUM)
            # Scaled to the size of an AdamW update, so that one learning rate serves both.
            update = _orthogonalised(ahead.flatten(2)) * (0.2 * max(ahead.flatten(2).shape[1:]) ** 0.5)
            update = group["lr"] * (
                update.reshape(ahead.shape) + group["weight_decay"] * torch.stack(matrices)
            )
            torch._foreach_sub_(matrices, update.unbind())


def _orthogonalised(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    first, second, third = _NEWTON_SCHULZ
    result = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    result = result.bfloat16() if result.is_cuda else result
    for _ in range(5):
        gram = result @ result.mT
        result = result.baddbmm(gram.baddbmm(gram, gram, beta=second, alpha=third), result, beta=first)
    return result.float()
