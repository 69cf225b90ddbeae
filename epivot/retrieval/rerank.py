"""The learned score of a pair of views: the backbone's cosine, corrected by all the other evidence."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from epivot.engines import EngineSettings, ModelFile, load_engine
from epivot.engines.model_file import Tensors
from epivot.errors import ModelError
from epivot.retrieval import describe
from epivot.retrieval.backbone import RERANKER_FILE, model_path, open_backbone
from epivot.retrieval.describe import Describer, Description
from epivot.retrieval.evidence import evidence

BATCH = 20


class Reranker:
    """It comes with the describer that it was trained with."""

    def __init__(self, folder: str = "", settings: EngineSettings | None = None) -> None:
        model = ModelFile.open(model_path(folder, RERANKER_FILE))
        if model.settings.get("description_version") != describe.VERSION:
            raise ModelError(f"{model.path} is not a reranker for this version of epivot: train it again")
        self.engines = (load_engine(open_backbone(folder), settings), load_engine(model, settings))
        self.describer = Describer(self.engines[0], model.settings["foreground"])

    def logits(self, query: Description, views: Sequence[Description]) -> NDArray[np.float32]:
        """The log odds that each view shows the query's object."""
        logits = np.empty(len(views), np.float32)
        for start in range(0, len(views), BATCH):
            some = views[start : start + BATCH]
            logits[start : start + BATCH] = self.engines[1].run(batch(query, some))["logits"][: len(some)]
        return logits


def batch(query: Description, views: Sequence[Description]) -> Tensors:
    """Padded to `BATCH` pairs. Only a transformer reads the patches and cells; row 0 is the query's."""
    rows = [row % len(views) for row in range(BATCH)]
    padded = [query, *(views[row] for row in rows)]
    return {
        "evidence": np.stack([evidence(query, view) for view in views])[rows],
        "patches": np.stack([view.patches[1] for view in padded]),
        "cells": np.stack([view.cells for view in padded]),
    }
