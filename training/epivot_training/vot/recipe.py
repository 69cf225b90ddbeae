"""Everything that decides a training run, and the run itself."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import torch
from msgspec import Meta

from epivot import settings
from epivot.settings import Settings, updated
from epivot_training import loop
from epivot_training.checkpoint import Checkpoint
from epivot_training.loop import Fraction, LoopSettings
from epivot_training.vot.augment import AugmentSettings, augment
from epivot_training.vot.guided import GuidedSettings, GuidedVot
from epivot_training.vot.network import Network, Pairs
from epivot_training.vot.paper import PAPER_RECIPE, PaperSettings, PaperVot
from epivot_training.vot.pool import Pool

SHIPPED_WEIGHTS = Path(__file__).parents[1] / "weights" / "vot.safetensors"


class Recipe(Settings, frozen=True):
    network: Annotated[Literal["guided", "paper"], Meta(description="Which network to train.")] = "guided"
    guided: GuidedSettings = GuidedSettings()
    paper: PaperSettings = PaperSettings()
    augment: AugmentSettings = AugmentSettings()
    loop: LoopSettings = LoopSettings()
    gaps: Annotated[
        tuple[Fraction, ...], Meta(min_length=2, description="Share of pairs 0, 1, 2… steps apart.")
    ] = (0.02, 0.8, 0.14, 0.04)
    pool_views: Annotated[int, Meta(ge=2, description="Views held in memory, at 90 kB each.")] = 40_000


def configured(config: Path | None, overrides: Mapping[str, str]) -> Recipe:
    """The chosen network's own defaults, then the file, then the overrides."""
    recipe = settings.layered(Recipe(), config, overrides)
    if recipe.network == "paper":
        return settings.layered(updated(Recipe(), PAPER_RECIPE), config, overrides)
    return recipe


def build(recipe: Recipe) -> Network:
    return PaperVot(recipe.paper) if recipe.network == "paper" else GuidedVot(recipe.guided)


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
    elif isinstance(network, PaperVot):
        network.load_pretrained()
    pool = Pool(data, network.view, recipe.pool_views, device, recipe.loop.seed + loop.rank())

    vary = torch.compile(augment, dynamic=False, disable=not recipe.loop.compile)

    def next_batch() -> Pairs:
        return vary(pool.draw(recipe.loop.batch_size, recipe.gaps), recipe.augment)

    return loop.train(network, next_batch, recipe.loop, folder, recipe)


def find_checkpoint(name: str) -> Path:
    return SHIPPED_WEIGHTS if name == "shipped" else Path(name)
