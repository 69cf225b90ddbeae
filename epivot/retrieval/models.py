"""The networks of re-identification, loaded together."""

import numpy as np
from numpy.typing import NDArray

from epivot.engines import EngineSettings, ModelFile, load_engine
from epivot.retrieval.backbone import SEARCH_FILE, VERIFIER_FILE, model_path, open_backbone
from epivot.retrieval.dense import DenseFeatures
from epivot.retrieval.describe import Description
from epivot.retrieval.gallery import NewView
from epivot.retrieval.rerank import Reranker
from epivot.retrieval.templates import TemplateMaker, Templates
from epivot.retrieval.verify import Verifier


class Models:
    def __init__(self, folder: str = "", settings: EngineSettings | None = None) -> None:
        """Files in `folder` replace the shipped ones."""
        self.reranker = Reranker(folder, settings)
        self.describer = self.reranker.describer
        self.verifier = open_verifier(self.reranker, folder, settings)
        self.features = DenseFeatures(load_engine(open_backbone(folder, file=SEARCH_FILE), settings))
        self.template_maker = TemplateMaker(self.features, self.describer.model_id)
        self.engines = (*self.reranker.engines, self.features.engine, self.verifier.engine)

    def templates(self, rgb: NDArray[np.uint8], description: Description) -> Templates:
        return self.template_maker.make(rgb, description.thumbnail[..., 3])

    def described(self, view: NewView) -> NewView:
        """With all that a gallery keeps beside the crop, so that no reader has to make it."""
        description = self.describer.describe(rgb := view.crop())
        return view._replace(
            descriptions=(
                (self.describer.model_id, *description.stored()),
                (self.template_maker.model_id, *self.templates(rgb, description).stored()),
            )
        )


def open_verifier(reranker: Reranker, folder: str = "", settings: EngineSettings | None = None) -> Verifier:
    return Verifier(reranker, load_engine(ModelFile.open(model_path(folder, VERIFIER_FILE)), settings))
