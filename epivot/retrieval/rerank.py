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
from epivot.retrieval.evidence import FEATURE_NAMES, Evidence, columns, evidence, patch_cosines, stacked
from epivot.retrieval.foreground import mask_feature_count

BATCH = 20


class Reranker:
    """It comes with the describer that it was trained with."""

    def __init__(self, folder: str = "", settings: EngineSettings | None = None) -> None:
        model = ModelFile.open(model_path(folder, RERANKER_FILE))
        self._version = model.settings.get("description_version", 0)
        if self._version not in FEATURE_NAMES:
            raise ModelError(f"{model.path} is not a reranker for this version of epivot: train it again")
        backbone = open_backbone(folder)
        if len(model.settings["foreground"]) != mask_feature_count(
            backbone.reference_outputs["patches"].shape[1]
        ):
            raise ModelError(f"{model.path} was trained on another backbone than {backbone.path}")
        self.engines = (load_engine(backbone, settings), load_engine(model, settings))
        self.describer = Describer(
            self.engines[0], model.settings["foreground"], model.settings.get("head", "")
        )

    def logits(self, query: Description, views: Sequence[Description]) -> NDArray[np.float32]:
        """They rank the views. Whether the best one is the query's object is the verifier's question."""
        return np.array([pair["logit"] for pair in self.compare(query, views)], np.float32)

    def compare(self, query: Description, views: Sequence[Description]) -> list[dict[str, float]]:
        """For each view, its pair features with the query, and the network's `logit`."""
        engine, pairs = self.engines[1], []
        for start in range(0, len(views), BATCH):
            some = views[start : start + BATCH]
            inputs, found = _inputs(query, some, engine.model.reference_inputs, self._version)
            found["logit"] = engine.run(inputs)["logits"][: len(some)]
            pairs += [
                dict(zip(found, row, strict=True)) for row in np.column_stack([*found.values()]).tolist()
            ]
        return pairs


def batch(
    query: Description, views: Sequence[Description], names: Collection[str], version: int = describe.VERSION
) -> Tensors:
    """The named inputs, padded to `BATCH` pairs. Those that are of single views begin with the query's."""
    return _inputs(query, views, names, version)[0]


def _inputs(
    query: Description, views: Sequence[Description], names: Collection[str], version: int
) -> tuple[Tensors, Evidence]:
    rows, cosines = np.arange(BATCH) % len(views), patch_cosines(query, views)
    padded, found = [query, *(views[row] for row in rows.tolist())], evidence(query, views, cosines)
    inputs = {"evidence": columns(found, version)[rows], "cosines": cosines[rows]}
    inputs |= {name: stacked(padded, name) for name in ("cells", "weights", "colour_ranges")}
    inputs["paint"] = inputs["colour_ranges"]  # its name in older model files
    if "patches" in names:
        inputs["patches"] = np.stack([view.patches[1] for view in padded])
    return {name: inputs[name] for name in names}, found
