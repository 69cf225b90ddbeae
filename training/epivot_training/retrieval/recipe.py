"""From data sets to a trained reranker, and from that to its model file."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

import torch
from msgspec import Meta

from epivot.engines import load_engine
from epivot.engines.model_file import Tensors
from epivot.errors import InputError
from epivot.retrieval import describe
from epivot.retrieval.backbone import RERANKER_FILE, open_backbone
from epivot.retrieval.describe import Describer
from epivot.retrieval.rerank import BATCH, Reranker
from epivot.settings import Settings, updated
from epivot_training import loop as training_loop
from epivot_training import onnx_export, tensor_file
from epivot_training.checkpoint import Checkpoint
from epivot_training.retrieval.datasets import read_dataset
from epivot_training.retrieval.foreground_fit import fit_foreground
from epivot_training.retrieval.network import Batch, Network, NetworkSettings, Scorer
from epivot_training.retrieval.pairs import MATCHES, make_pairs

PAIRS_FILE = "pairs.safetensors"


class Recipe(Settings, frozen=True):
    network: NetworkSettings = NetworkSettings()
    transformer_queries: Annotated[int, Meta(ge=1, description="Of each batch; each gives two pairs.")] = 16
    loop: training_loop.LoopSettings = training_loop.LoopSettings(
        steps=1500, batch_size=128, optimiser="adamw", learning_rate=4e-3, mixed_precision=False
    )


def prepare(datasets: Sequence[Path], folder: Path) -> tuple[dict, Tensors]:
    """Describes and pairs the training photographs, unless `folder` holds that work already."""
    photos = [read_dataset(path, "train") for path in datasets]
    listing = [[(photo.path.resolve(), photo.instance) for photo in dataset] for dataset in photos]
    source = hashlib.sha256(repr((describe.VERSION, listing)).encode()).hexdigest()
    if not (folder / PAIRS_FILE).exists():
        backbone = load_engine(open_backbone())
        masked = [photo for dataset in photos for photo in dataset if photo.mask]
        foreground = (
            fit_foreground(backbone, masked) if masked else Reranker().engines[1].model.settings["foreground"]
        )
        header = {
            "source": source,
            "foreground": foreground,
            "patches": len(backbone.model.reference_outputs["patches"]),
        }
        tensor_file.write(
            folder / PAIRS_FILE, "pairs", header, make_pairs(Describer(backbone, foreground), photos)
        )
    header, pairs = tensor_file.read(folder / PAIRS_FILE, "pairs")
    if header["source"] != source:
        raise InputError(f"{folder} holds a run on other photographs: use a new folder")
    return header, pairs


def train(recipe: Recipe, header: dict, pairs: Tensors, folder: Path) -> Network:
    device = training_loop.start(recipe.loop)
    network = Network(pairs["patches"].shape[-1], recipe.network)
    evidence = torch.from_numpy(pairs["evidence"]).flatten(0, 1)
    network.weighing.mean.copy_(evidence.mean(0))
    network.weighing.deviation.copy_(evidence.std(0) + 1e-6)
    training_loop.train(
        network.to(device), _batches(recipe, header, pairs, device), recipe.loop, folder, recipe
    )
    return network.cpu().eval()


def load(folder: Path) -> Network:
    checkpoint = Checkpoint.read(folder)
    features = checkpoint.weights.get("transformer.features.weight", torch.empty(0, 0))
    network = Network(features.shape[1], updated(Recipe(), checkpoint.settings, str(folder)).network)
    checkpoint.load_weights(network)
    return network.eval()


def export_run(run: Path, folder: Path) -> Path:
    network, (header, pairs) = load(run), tensor_file.read(run / PAIRS_FILE, "pairs")
    inputs = {"evidence": pairs["evidence"].reshape(-1, pairs["evidence"].shape[-1])[:BATCH]}
    if network.transformer is not None:
        inputs |= {name: pairs[name][: BATCH + 1].astype("float32") for name in ("patches", "cells")}
    scorer = Scorer(network)
    onnx_export.export(
        scorer,
        inputs,
        folder / RERANKER_FILE,
        settings={"description_version": describe.VERSION, "foreground": header["foreground"]},
        tolerances={"fp32": 1e-3, "fp16": 1e-2},
        layers=[scorer.weighing.trust, *(scorer.transformer.layers if scorer.transformer else ())],
    )
    return folder / RERANKER_FILE


def _batches(recipe: Recipe, header: dict, pairs: Tensors, device: torch.device) -> Callable[[], Batch]:
    rows = {name: torch.from_numpy(array) for name, array in pairs.items()}
    with_a_match = rows["same"].any(1).nonzero()[:, 0]
    count = min(recipe.transformer_queries, recipe.loop.batch_size)
    first = torch.arange(count).repeat(2)

    def next_batch() -> Batch:
        queries = with_a_match[torch.randint(len(with_a_match), (recipe.loop.batch_size,))]
        same = rows["same"][queries]
        columns = torch.cat([same[:count], ~same[:count]]).float().multinomial(1)[:, 0]
        views = torch.stack([queries[first], rows["partners"][queries[first], columns]], 1)
        b_F_a = rows["partner_F_view"][queries[first], columns.clamp(max=MATCHES - 1)]
        batch = Batch(
            rows["evidence"][queries],
            same,
            torch.stack([first, columns], 1),
            rows["patches"][views],
            rows["cells"][views],
            b_F_a * same[first, columns, None, None],
            torch.full((2 * count, 2), header["patches"] ** -0.5),
        )
        return Batch(*(tensor.to(device) for tensor in batch))

    return next_batch
