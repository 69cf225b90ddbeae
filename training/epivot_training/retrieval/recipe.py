"""From data sets to a trained reranker, and from that to its model files."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import torch
from msgspec import Meta

from epivot.engines import EngineSettings, ModelFile, load_engine
from epivot.engines.cache import write_atomically
from epivot.engines.model_file import Tensors
from epivot.errors import InputError
from epivot.retrieval import describe
from epivot.retrieval.backbone import GRAPH_FILE, RERANKER_FILE, WEIGHTS_FILE, model_path, open_backbone
from epivot.retrieval.evidence import FEATURE_NAMES
from epivot.retrieval.foreground import mask_feature_count
from epivot.retrieval.rerank import BATCH
from epivot.settings import Settings, updated
from epivot_training import loop as training_loop
from epivot_training import onnx_export, tensor_file
from epivot_training.checkpoint import CHECKPOINT_FILE, Checkpoint
from epivot_training.retrieval.backbone import DINOV2
from epivot_training.retrieval.datasets import Photo, read_dataset
from epivot_training.retrieval.fine_tuning import BackboneRecipe, make_backbone
from epivot_training.retrieval.foreground_fit import fit_foreground
from epivot_training.retrieval.loftr import MatcherSettings, open_loftr
from epivot_training.retrieval.network import Batch, Network, Scorer
from epivot_training.retrieval.pairs import MATCHES, make_pairs
from epivot_training.retrieval.transformer import NetworkSettings

PAIRS_FILE = "pairs.safetensors"
_BACKBONE_FILES = (WEIGHTS_FILE, GRAPH_FILE)
_UNSTATED_VERSION = 2  # of the descriptions, in a run that does not say


class Recipe(Settings, frozen=True):
    backbone: BackboneRecipe = BackboneRecipe()
    matcher: MatcherSettings = MatcherSettings()
    network: NetworkSettings = NetworkSettings()
    transformer_queries: Annotated[int, Meta(ge=1, description="Of each batch; each gives two pairs.")] = 32
    loop: training_loop.LoopSettings = training_loop.LoopSettings(
        steps=1500, batch_size=128, learning_rate=4e-3, mixed_precision=False
    )


def recipe_of(folder: Path) -> Recipe:
    """That of the run in `folder`, or else the default."""
    return _recipe_in(Checkpoint.read(folder), folder) if (folder / CHECKPOINT_FILE).exists() else Recipe()


def _recipe_in(checkpoint: Checkpoint, source: Path) -> Recipe:
    unstated = updated(Recipe(), {"network.reads": "features"})
    return updated(unstated, checkpoint.settings, str(source))


def prepare(recipe: Recipe, datasets: Sequence[Path], folder: Path, workers: int = 1) -> tuple[dict, Tensors]:
    """Describes and pairs the training photographs, unless `folder` holds that work already."""
    photos = [read_dataset(path, "train") for path in datasets]
    listing = [[(photo.path.resolve(), photo.instance) for photo in dataset] for dataset in photos]
    made_with = {
        "backbone": msgspec.to_builtins(recipe.backbone),
        "matcher": msgspec.to_builtins(recipe.matcher),
    }

    def source(version: int) -> str:
        return hashlib.sha256(repr((version, listing)).encode()).hexdigest()

    if not (folder / PAIRS_FILE).exists():
        header, pairs = _make_pairs(recipe, photos, folder, workers)
        header |= {"source": source(describe.VERSION), "made_with": made_with}
        tensor_file.write(folder / PAIRS_FILE, "pairs", header, pairs)
        return header, pairs
    header, pairs = read_pairs(folder)
    if header["source"] != source(header["description_version"]):
        raise InputError(f"{folder} holds a run on other photographs: use a new folder")
    if header.get("made_with", made_with) != made_with:
        raise InputError(f"{folder} holds a run with another backbone or matcher: use a new folder")
    return header, pairs


def read_pairs(folder: Path) -> tuple[dict, Tensors]:
    header, pairs = tensor_file.read(folder / PAIRS_FILE, "pairs")
    pairs = {
        "colour_ranges" if name == "paint" else name: rows for name, rows in pairs.items()
    }  # older files
    return {"description_version": _UNSTATED_VERSION} | header, pairs


def train(recipe: Recipe, header: dict, pairs: Tensors, folder: Path) -> Network:
    device = training_loop.start(recipe.loop)
    network = Network(pairs["patches"].shape[-1], recipe.network, header["description_version"])
    evidence = torch.from_numpy(pairs["evidence"]).flatten(0, 1)
    network.weighing.mean.copy_(evidence.mean(0))
    network.weighing.deviation.copy_(evidence.std(0).clamp(min=0.01))
    training_loop.train(
        network.to(device), _batches(recipe, header, pairs, device), recipe.loop, folder, recipe
    )
    return network.cpu().eval()


def load(run: Path) -> Network:
    checkpoint = Checkpoint.read(run)
    features = checkpoint.weights.get("transformer.features.weight", torch.empty(0, 0))
    version = {sum(map(len, kinds)): version for version, kinds in FEATURE_NAMES.items()}[
        len(checkpoint.weights["weighing.mean"])
    ]
    network = Network(features.shape[1], _recipe_in(checkpoint, run).network, version)
    checkpoint.load_weights(network)
    return network.eval()


def export_run(run: Path, folder: Path) -> Path:
    scorer, (header, pairs) = Scorer(load(run)), read_pairs(run)
    rows = np.concatenate([[0], np.resize(pairs["partners"][0], BATCH)])
    inputs = {name: pairs[name][rows].astype(np.float32) for name in scorer.inputs if name in pairs}
    inputs["evidence"] = np.resize(pairs["evidence"][0], (BATCH, pairs["evidence"].shape[-1]))
    if "cosines" in scorer.inputs:
        patches = (
            np.stack([pairs["early_patches"][rows], pairs["patches"][rows]], axis=1) / describe.PATCH_SCALE
        )
        inputs["cosines"] = (patches[0] @ patches[1:].swapaxes(2, 3)).astype(np.float32)
    for name in _BACKBONE_FILES:
        if (run / name).exists() and run.resolve() != folder.resolve():
            write_atomically(folder / name, (run / name).read_bytes())
    onnx_export.export(
        scorer,
        inputs,
        folder / RERANKER_FILE,
        settings={
            name: header[name] for name in ("description_version", "foreground", "head") if name in header
        },
        tolerances={"fp32": 1e-3, "fp16": 1e-2},
        layers=[scorer.weighing.trust, *(scorer.transformer.layers if scorer.transformer else ())],
    )
    return folder / RERANKER_FILE


def _make_pairs(
    recipe: Recipe, photos: list[list[Photo]], folder: Path, workers: int
) -> tuple[dict, Tensors]:
    everything = [photo for dataset in photos for photo in dataset]
    loftr = open_loftr(recipe.matcher) if any(photo.projection is None for photo in everything) else None
    make_backbone(recipe.backbone, photos, folder)
    backbone_folder = str(folder) if any((folder / name).exists() for name in _BACKBONE_FILES) else ""
    backbone = load_engine(open_backbone(backbone_folder), EngineSettings(backend="onnxruntime"))
    patches, channels = backbone.model.reference_outputs["patches"].shape
    if masked := [photo for photo in everything if photo.mask]:
        foreground = fit_foreground(backbone, masked, workers)
    elif recipe.backbone.name == DINOV2:
        foreground = ModelFile.open(model_path("", RERANKER_FILE)).settings["foreground"]
    else:
        foreground = [0.0] * mask_feature_count(channels)  # every patch counts alike
    head, pairs = make_pairs(photos, backbone_folder, foreground, loftr.match if loftr else None, workers)
    header = {"description_version": describe.VERSION, "foreground": foreground, "head": head.to_text()}
    return header | {"patches": patches}, pairs


def _batches(recipe: Recipe, header: dict, pairs: Tensors, device: torch.device) -> Callable[[], Batch]:
    size = sum(array.nbytes for array in pairs.values())
    store = device if device.type == "cuda" and size < torch.cuda.mem_get_info(device)[0] / 2 else "cpu"
    rows = {name: torch.from_numpy(array).to(store) for name, array in pairs.items()}
    with_a_match = rows["same"].any(1).nonzero()[:, 0]
    count = min(recipe.transformer_queries, recipe.loop.batch_size)
    first = torch.arange(count, device=store).repeat(2)
    half_cell = torch.full((2 * count, 2), header["patches"] ** -0.5, device=device)

    def next_batch() -> Batch:
        queries = with_a_match[torch.randint(len(with_a_match), (recipe.loop.batch_size,), device=store)]
        same = rows["same"][queries]
        allowed = torch.cat([same[:count], ~same[:count]])
        columns = (allowed + torch.rand(allowed.shape, device=store)).argmax(1)
        views = torch.stack([queries[first], rows["partners"][queries[first], columns]], 1)
        batch = Batch(
            rows["evidence"][queries],
            same,
            torch.stack([first, columns], 1),
            rows["partner_F_view"][queries[first], columns.clamp(max=MATCHES - 1)],
            half_cell,
            *(rows[name][views] if name in rows else views for name in Batch._fields[5:]),
        )
        return Batch(*(tensor.to(device) for tensor in batch))

    return next_batch
