"""The score of a pair of views: the backbone's cosine, corrected by the evidence and by a transformer."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from epivot.engines import EngineSettings, ModelFile, load_engine
from epivot.engines.model_file import Tensors
from epivot.errors import ModelError
from epivot.retrieval import describe
from epivot.retrieval.backbone import RERANKER_FILE, model_path, open_backbone
from epivot.retrieval.describe import Describer, Description
from epivot.retrieval.evidence import KINDS, columns, evidence, patch_cosines, stacked
from epivot.retrieval.foreground import clue_count

BATCH = 20


class Reranker:
    """It comes with the describer that it was trained with."""

    def __init__(self, folder: str = "", settings: EngineSettings | None = None) -> None:
        model = ModelFile.open(model_path(folder, RERANKER_FILE))
        self._version = model.settings.get("description_version", 0)
        if self._version not in KINDS:
            raise ModelError(f"{model.path} is not a reranker for this version of epivot: train it again")
        backbone = open_backbone(folder)
        if len(model.settings["foreground"]) != clue_count(backbone.reference_outputs["patches"].shape[1]):
            raise ModelError(f"{model.path} was trained on another backbone than {backbone.path}")
        self.engines = (load_engine(backbone, settings), load_engine(model, settings))
        self.describer = Describer(
            self.engines[0], model.settings["foreground"], model.settings.get("head", "")
        )

    def logits(self, query: Description, views: Sequence[Description]) -> NDArray[np.float32]:
        """The log odds that each view shows the query's object.

        The network's logits order the views, and its confidence in the best one sets their level.
        """
        engine, scores = self.engines[1], np.empty((2, len(views)), np.float32)
        for start in range(0, len(views), BATCH):
            some = views[start : start + BATCH]
            found = engine.run(batch(query, some, engine.model.reference_inputs, self._version))
            both = np.stack([found["logits"], found.get("confidences", found["logits"])])
            scores[:, start : start + BATCH] = both[:, : len(some)]
        logits, confidences = scores
        return logits - logits.max() + confidences[logits.argmax()] if views else logits


def batch(
    query: Description, views: Sequence[Description], names: Collection[str], version: int = describe.VERSION
) -> Tensors:
    """The named inputs, padded to `BATCH` pairs. Those that are of single views begin with the query's."""
    rows, cosines = np.arange(BATCH) % len(views), patch_cosines(query, views)
    padded = [query, *(views[row] for row in rows.tolist())]
    inputs = {"evidence": columns(evidence(query, views, cosines), version)[rows], "cosines": cosines[rows]}
    inputs |= {name: stacked(padded, name) for name in ("cells", "weights", "paint")}
    if "patches" in names:
        inputs["patches"] = np.stack([view.patches[1] for view in padded])
    return {name: inputs[name] for name in names}
