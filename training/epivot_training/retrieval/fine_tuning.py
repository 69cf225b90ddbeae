"""Chooses the backbone, and teaches it to bring the views of an object together and keep others apart."""

import collections
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from msgspec import Meta
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from epivot.retrieval.backbone import BackboneSettings, preprocess
from epivot.retrieval.photos import read_photo
from epivot.settings import Settings
from epivot_training import loop as training_loop
from epivot_training.retrieval import backbone
from epivot_training.retrieval.augment import Framing, relight_bytes
from epivot_training.retrieval.datasets import Photo

_TEMPERATURE = 0.07
_NEIGHBOURS = 4  # objects that follow each other in a data set are of one kind, and so hard to tell apart


class BackboneRecipe(Settings, frozen=True):
    name: Annotated[str, Meta(description="Of a pretrained network in timm.")] = backbone.DINOV2
    side_px: Annotated[int, Meta(ge=64, le=1024, description="Of the image that it sees.")] = backbone.SIDE_PX
    fine_tune: Annotated[bool, Meta(description="Train it too, before the reranker.")] = False
    loop: training_loop.LoopSettings = training_loop.LoopSettings(
        steps=1000, optimiser="adamw", learning_rate=1e-5, weight_decay=4e-4, warm_up=0.1
    )


class _Batch(NamedTuple):
    images: Tensor  # (objects, 2, 3, side, side)


class _Contrast(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: _Batch) -> dict[str, Tensor]:
        self.model.eval()  # batches of look-alikes would spoil a batch norm's statistics
        tokens = normalize(self.model(batch.images.flatten(0, 1)).float())
        own = torch.eye(len(tokens), dtype=torch.bool, device=tokens.device)
        logits = (tokens @ tokens.T / _TEMPERATURE).masked_fill(own, -1e4)
        return {"contrast": cross_entropy(logits, torch.arange(len(tokens), device=tokens.device) ^ 1)}


def make_backbone(recipe: BackboneRecipe, datasets: Sequence[Sequence[Photo]], folder: Path) -> None:
    """Writes its graph and weights into `folder`, unless it is the shipped one."""
    if (recipe.name, recipe.side_px, recipe.fine_tune) == (backbone.DINOV2, backbone.SIDE_PX, False):
        return
    model, settings = backbone.create(recipe.name, recipe.side_px)
    if recipe.fine_tune:
        device = training_loop.start(recipe.loop)
        with ThreadPoolExecutor() as readers:
            batches = _batches(datasets, settings, recipe.loop.batch_size, readers, device)
            training_loop.train(
                _Contrast(model).to(device), batches, recipe.loop, folder / "backbone", recipe
            )
    backbone.export_with_weights(folder, model, settings)


def _batches(
    datasets: Sequence[Sequence[Photo]],
    settings: BackboneSettings,
    size: int,
    readers: ThreadPoolExecutor,
    device: torch.device,
) -> Callable[[], _Batch]:
    paths: dict[str, dict[Path, None]] = collections.defaultdict(dict)
    for photos in datasets:
        for photo in photos:
            paths[photo.instance][photo.path] = None
    objects = [list(views) for views in paths.values() if len(views) > 1]

    def two_views(number: int, seed: int) -> NDArray:
        rng, images = np.random.default_rng(seed), []
        mirrored = rng.random() < 0.5  # mirrored print is other print: both or neither
        for view in rng.permutation(len(objects[number]))[:2]:
            rgb = read_photo(objects[number][view])
            images.append(
                preprocess(relight_bytes(Framing.draw(rng, rgb, mirrored).apply(rgb), rng), settings)
            )
        return np.concatenate(images)

    def next_batch() -> _Batch:
        runs = torch.arange(len(objects)).split(_NEIGHBOURS)
        numbers = torch.cat([runs[run] for run in torch.randperm(len(runs))[:size]])[:size].tolist()
        images = readers.map(two_views, numbers, torch.randint(2**31, (size,)).tolist())
        return _Batch(torch.from_numpy(np.stack(list(images))).to(device))

    return next_batch
