"""From data sets to a trained verifier: the change detector first, and then the weights of the decision."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from epivot.engines import ModelFile, write_model
from epivot.retrieval.backbone import VERIFIER_FILE
from epivot.settings import Settings
from epivot_training import loop as training_loop
from epivot_training import onnx_export
from epivot_training.retrieval.aligned_pairs import align_pairs, batches
from epivot_training.retrieval.change_detector import ChangeDetector, Exported, exported_detector
from epivot_training.retrieval.datasets import Photo
from epivot_training.retrieval.trials import make_trials
from epivot_training.retrieval.verifier_fit import fit_weights


class VerifierRecipe(Settings, frozen=True):
    loop: training_loop.LoopSettings = training_loop.LoopSettings(
        steps=6000, batch_size=32, learning_rate=6e-3
    )


def train_verifier(
    recipe: VerifierRecipe,
    datasets: Sequence[Sequence[Photo]],
    model_folder: str,
    folder: Path,
    workers: int,
    initial: Path | None = None,
) -> Path:
    """Writes the verifier into `folder`, for the reranker in `model_folder`. `initial` is a verifier."""
    run, device = folder / "change_detector", training_loop.start(recipe.loop)
    detector = (exported_detector(ModelFile.open(initial)) if initial else ChangeDetector()).to(device)
    pairs = [align_pairs(photos, model_folder, workers) for photos in datasets]
    training_loop.train(detector, batches(pairs, recipe.loop.batch_size, device), recipe.loop, run, recipe)
    export_detector(detector.cpu().eval(), next(one.same[0] for one in pairs if len(one.same)), run)
    trials = [make_trials(photos, model_folder, str(run), workers) for photos in datasets]
    return write_verifier(run / VERIFIER_FILE, fit_weights(trials), folder)


def export_detector(detector: ChangeDetector, example: NDArray[np.uint8], folder: Path) -> None:
    """Without the weights of the decision, which are fitted on what this file finds."""
    inputs = {"images": np.ascontiguousarray(example.transpose(0, 3, 1, 2), np.float32)}
    onnx_export.export(
        Exported(detector), inputs, folder / VERIFIER_FILE, settings={}, tolerances={"fp32": 1e-3}, layers=[]
    )


def write_verifier(detector: Path, weights: dict[str, float], folder: Path) -> Path:
    model = ModelFile.open(detector)
    write_model(
        folder / VERIFIER_FILE,
        model.graph(),
        settings={"weights": weights},
        reference_inputs=model.reference_inputs,
        reference_outputs=model.reference_outputs,
        tolerances=model.tolerances,
    )
    return folder / VERIFIER_FILE
