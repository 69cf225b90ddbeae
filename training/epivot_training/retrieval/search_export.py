"""The network that searches whole images: DINOv2's first blocks, and a whitening fitted on rendered rooms."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from epivot.retrieval.backbone import SEARCH_FILE, preprocess
from epivot.retrieval.dense import FEATURES
from epivot.sim.homes.materials import Materials
from epivot_training.retrieval import staging
from epivot_training.retrieval.backbone import DINOV2, EARLY_BLOCKS, SIDE_PX, create, write_weightless

_HOMES, _ROOMS_A_HOME, _PICTURES = 4, 20, 40
_WHITENING = 0.25  # the power of each variance that is divided out; 0.5 would magnify noise


class _Cells(nn.Module):
    mean: Tensor
    projection: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("mean", torch.zeros(model.embed_dim))
        self.register_buffer("projection", torch.zeros(model.embed_dim, FEATURES))

    def early(self, image: Tensor) -> Tensor:
        tokens = self.model._pos_embed(self.model.patch_embed(image))
        return normalize(self.model.norm(self.model.blocks[:EARLY_BLOCKS](tokens))[0, 1:], dim=-1)

    def forward(self, image: Tensor) -> tuple[Tensor]:
        return (normalize((self.early(image) - self.mean) @ self.projection, dim=-1),)


@torch.no_grad()
def export_search(folder: Path) -> Path:
    model, settings = create(DINOV2, SIDE_PX)
    network, rng = _Cells(model), np.random.default_rng(0)
    images = [room for _ in range(_HOMES) for room in staging.rooms(rng, None, _ROOMS_A_HOME)]
    images += [staging.backdrop(Materials(rng, None)) for _ in range(_PICTURES)]
    patches = torch.cat([network.early(torch.from_numpy(preprocess(rgb, settings))) for rgb in images])
    variances, axes = torch.linalg.eigh(patches.T.cov())
    network.mean.copy_(patches.mean(0))
    network.projection.copy_(axes.flip(1)[:, :FEATURES] / variances.flip(0)[:FEATURES] ** _WHITENING)
    return write_weightless(folder / SEARCH_FILE, network, ["cells"], settings, ["blocks.0/mlp/fc2/MatMul"])
