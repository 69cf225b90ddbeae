"""Names the object in an image: describe it, shortlist enrolled views, and score each pair."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from epivot.engines import EngineSettings
from epivot.errors import InputError
from epivot.retrieval.boxes import Box, crop
from epivot.retrieval.catalogue import Catalogue
from epivot.retrieval.gallery import MIN_SIDE_PX, Gallery
from epivot.retrieval.rerank import Reranker
from epivot.settings import Settings


class RetrievalSettings(Settings, frozen=True):
    model: Annotated[
        str, Meta(description="A folder whose model files replace the shipped and downloaded ones")
    ] = ""
    threshold: Annotated[float, Meta(ge=0, le=1, description="An object that scores less is unknown")] = 0.58
    shortlist: Annotated[int, Meta(ge=1, le=200, description="Enrolled views compared in detail")] = 20
    engine: EngineSettings = EngineSettings()


class Candidate(NamedTuple):
    object: str
    score: float


@dataclass(frozen=True)
class Identification:
    object: str | None  # None when unknown
    score: float  # of the best candidate, from 0 to 1
    candidates: tuple[Candidate, ...]  # one for each object on the shortlist, best first
    views: tuple[int, ...] = ()  # the best of each candidate, for `Gallery.crop`


class Identifier:
    """Follows its gallery, whichever process changes it. One thread may enrol while another identifies."""

    def __init__(self, gallery: Gallery, settings: RetrievalSettings | None = None) -> None:
        settings = settings or RetrievalSettings()
        self.gallery, self.settings = gallery, settings
        self._reranker = Reranker(settings.model, settings.engine)
        self.engines = self._reranker.engines
        self._catalogue = Catalogue(gallery, self._reranker.describer)
        self._lock, self._threads = threading.Lock(), ThreadpoolController()
        self.refresh()

    def refresh(self) -> None:
        """Describes the gallery's new views now, rather than in the next `identify`."""
        with self._up_to_date():
            pass

    def enrol(self, name: str, rgb_crop: NDArray[np.uint8]) -> bool:
        """False if the object already has this very view."""
        added = self.gallery.add(name, rgb_crop)
        self.refresh()
        return added

    def identify(self, rgb: NDArray[np.uint8], boxes: Sequence[Box] | None = None) -> list[Identification]:
        """One result for each box, or one for the whole image. An empty or tiny box is unknown."""
        if rgb.dtype != np.uint8 or rgb.shape[2:] != (3,):
            raise InputError(f"the image is {rgb.dtype} {rgb.shape}, not uint8 RGB")
        crops = [rgb] if boxes is None else [crop(rgb, box) for box in boxes]
        with self._up_to_date():
            return [self._identify(view) for view in crops]

    @contextmanager
    def _up_to_date(self) -> Iterator[None]:
        # The products here are small: on a busy machine, BLAS's spinning threads made them 17 times dearer.
        with self._lock, self._threads.limit(limits=1, user_api="blas"):
            self._catalogue.refresh()
            yield

    def _identify(self, rgb: NDArray[np.uint8]) -> Identification:
        if min(rgb.shape[:2]) < MIN_SIDE_PX or not self._catalogue:
            return Identification(None, 0.0, ())
        query = self._reranker.describer.describe(rgb)
        shortlist = self._catalogue.shortlist(query, self.settings.shortlist)
        logits = self._reranker.logits(query, [description for _, _, description in shortlist])
        found = decide([name for _, name, _ in shortlist], logits, self.settings.threshold)
        best = {shortlist[row][1]: shortlist[row][0] for row in np.argsort(logits)}
        return replace(found, views=tuple(best[candidate.object] for candidate in found.candidates))


def decide(names: Sequence[str], logits: NDArray, threshold: float) -> Identification:
    """From each shortlisted view's object and log odds. An object scores as its best view."""
    best: dict[str, float] = {}
    for row in np.argsort(-logits, kind="stable"):
        best.setdefault(names[row], 0.5 + 0.5 * math.tanh(logits[row] / 2))
    candidates = tuple(map(Candidate._make, best.items()))
    name, score = candidates[0] if candidates else (None, 0.0)
    return Identification(name if score >= threshold else None, score, candidates)
