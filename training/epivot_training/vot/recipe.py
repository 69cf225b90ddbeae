"""Everything that decides a training run, and the run itself."""

from pathlib import Path
from typing import Annotated, Literal

import torch
from msgspec import Meta

from epivot.settings import Settings, updated
from epivot_training import loop
from epivot_training.checkpoint import Checkpoint
from epivot_training.loop import Fraction, LoopSettings
from epivot_training.vot.augment import AugmentSettings, augment
from epivot_training.vot.guided import GuidedSettings, GuidedVot
from epivot_training.vot.network import Network, Pairs
from epivot_training.vot.pool import Pool

SHIPPED_WEIGHTS = Path(__file__).parents[1] / "weights" / "vot.safetensors"


class Recipe(Settings):
    network: Annotated[Literal["guided"], Meta(description="Which network to train.")] = "guided"
    guided: GuidedSettings = GuidedSettings()
    augment: AugmentSettings = AugmentSettings()
    loop: LoopSettings = LoopSettings()
    gaps: Annotated[
        tuple[Fraction, ...], Meta(min_length=2, description="Share of pairs 0, 1, 2… steps apart.")
    ] = (0.02, 0.8, 0.14, 0.04)
    pool_views: Annotated[int, Meta(ge=2, description="Views held in memory, at 90 kB each.")] = 40_000


def build(recipe: Recipe) -> Network:
    return GuidedVot(recipe.guided)


def load(path: Path) -> Network:
    checkpoint = Checkpoint.read(path)
    network = build(updated(Recipe(), checkpoint.settings, str(path)))
    checkpoint.load_weights(network)
    return network.eval()


def train(recipe: Recipe, data: list[Path], folder: Path, initial: Path | None = None) -> Checkpoint:
    device = loop.start(recipe.loop)
    network = build(recipe).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if initial:
        Checkpoint.read(initial).load_weights(network)
    pool = Pool(data, network.view, recipe.pool_views, device, recipe.loop.seed + loop.rank())

    vary = torch.compile(augment, dynamic=False, disable=not recipe.loop.compile)

    def next_batch() -> Pairs:
        return vary(pool.draw(recipe.loop.batch_size, recipe.gaps), recipe.augment)

    return loop.train(network, next_batch, recipe.loop, folder, recipe)


def find_checkpoint(name: str) -> Path:
    return SHIPPED_WEIGHTS if name == "shipped" else Path(name)
