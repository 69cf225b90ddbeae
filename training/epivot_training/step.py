"""One step of training, plainly or replayed as a CUDA graph."""

from typing import Any, TypeAlias

import torch
from torch import Tensor, distributed, nn

from epivot_training.muon import Muon

Batch: TypeAlias = Any  # a named tuple of tensors, of the same shapes at every step
_MAX_GRADIENT_NORM = 1.0


class Step:
    def __init__(
        self, network: nn.Module, optimiser: str, weight_decay: float, mixed_precision: bool
    ) -> None:
        self.network = network
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.device = self._parameters[0].device
        self._mixed_precision = mixed_precision and _has_bfloat16(self.device)
        self.spoilt = torch.zeros((), device=self.device)  # how many steps had gradients that were not finite
        self._shared: nn.Module = network
        if distributed.is_initialized():
            self._shared = nn.parallel.DistributedDataParallel(network, find_unused_parameters=True)

        layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        # A layer with few outputs is a head, whose outputs must be free to learn at different speeds.
        matrices = [
            layer.weight for layer in layers if layer.weight.requires_grad and len(layer.weight) >= 16
        ]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self._parameters if not any(p is matrix for matrix in matrices)]}
        ]
        rate = torch.zeros((), device=self.device)
        self.optimisers: list[torch.optim.Optimizer] = []
        if optimiser == "muon":
            self.optimisers.append(Muon(matrices, rate, weight_decay))
        else:
            groups.append({"params": matrices, "weight_decay": weight_decay})
        on_gpu = self.device.type == "cuda"
        self.optimisers.append(
            torch.optim.AdamW(groups, rate, weight_decay=0, fused=on_gpu, capturable=on_gpu)
        )

    def set_learning_rate(self, rate: float) -> None:
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"].fill_(rate)

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        self.network.zero_grad()
        with torch.autocast(self.device.type, torch.bfloat16, self._mixed_precision, cache_enabled=False):
            losses = self._shared(batch)
        torch.stack(list(losses.values())).sum().backward()
        # One degenerate sample must not end a long run.
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        self.spoilt += ~nn.utils.get_total_norm(gradients).isfinite()
        for gradient in gradients:
            gradient.nan_to_num_(0, 0, 0)
        nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM)
        for optimiser in self.optimisers:
            optimiser.step()
        return {name: loss.detach() for name, loss in losses.items()}


def _has_bfloat16(device: torch.device) -> bool:
    """Where it is only emulated, it is many times slower than single precision."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.ops.mkldnn._is_mkldnn_bf16_supported()


class GraphedStep:
    """A small network's step is thousands of short kernels, which run faster than Python launches them."""

    _WARM_UP_STEPS = 3  # compiling, tuning and the optimisers' first allocations cannot be recorded

    def __init__(self, step: Step) -> None:
        self._step, self._calls = step, 0
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        self._calls += 1
        if self._calls <= self._WARM_UP_STEPS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                losses = self._step(batch)
            torch.cuda.synchronize()
            return losses
        if self._calls == self._WARM_UP_STEPS + 1:
            self._batch = batch
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._losses = self._step(batch)
        for recorded, fresh in zip(self._batch, batch, strict=True):
            recorded.copy_(fresh)
        self._graph.replay()
        return self._losses
