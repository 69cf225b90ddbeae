"""Names the object in an image: describe it, shortlist and rank enrolled views, and verify the best."""

import functools
import threading
from collections.abc import Iterator, Mapping, Sequence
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
from epivot.retrieval.describe import Description, View
from epivot.retrieval.gallery import MIN_SIDE_PX, Gallery, NewView
from epivot.retrieval.index import DescriptorIndex
from epivot.retrieval.models import Models
from epivot.retrieval.photos import shrink
from epivot.retrieval.rivals import MOST_OBJECTS, Standing, Summary, standings
from epivot.retrieval.search import Proposal, Search
from epivot.retrieval.templates import KEYS, Templates
from epivot.retrieval.verify import MOST_VIEWS, Pair, probabilities, size_penalty
from epivot.retrieval.view_cache import ViewCache
from epivot.settings import Settings

_VERIFIED_OBJECTS = 3
_VERIFIED_WITHIN = 3.0  # of the best view's logit; an object further behind cannot win


class RetrievalSettings(Settings, frozen=True):
    model: Annotated[
        str, Meta(description="A folder whose model files replace the shipped and downloaded ones")
    ] = ""
    threshold: Annotated[
        float, Meta(ge=0, le=1, description="The probability that an object needs to get its name")
    ] = 0.7
    shortlist: Annotated[int, Meta(ge=1, le=200, description="Enrolled views compared in detail")] = 20
    engine: EngineSettings = EngineSettings()


class Candidate(NamedTuple):
    object: str
    score: float  # the probability that it is this very object


@dataclass(frozen=True)
class Identification:
    object: str | None  # None when unknown
    score: float  # of the best candidate, from 0 to 1
    candidates: tuple[Candidate, ...]  # one for each object on the shortlist, best first
    views: tuple[int, ...] = ()  # the best of each candidate, for `Gallery.crop`
    logits: tuple[float, ...] = ()  # each candidate's log odds against an object that was never enrolled
    similarity: float = 0.0  # the cosine with the nearest enrolled view, near 1 if it shows nothing new


UNKNOWN = Identification(None, 0.0, ())


def decide(logits: Mapping[str, float], views: Mapping[str, int], threshold: float) -> Identification:
    """From each candidate's log odds and its best view."""
    if not (names := sorted(logits, key=lambda name: -logits[name])):
        return UNKNOWN
    ordered = tuple(logits[name] for name in names)
    candidates = tuple(map(Candidate, names, probabilities(np.array(ordered)).tolist()))
    name, score = candidates[0]
    best_views = tuple(views[name] for name in names)
    return Identification(name if score >= threshold else None, score, candidates, best_views, ordered)


class Identifier:
    """Follows its gallery, whichever process changes it. One thread may enrol while another identifies."""

    def __init__(self, gallery: Gallery, settings: RetrievalSettings | None = None) -> None:
        self.gallery, self.settings = gallery, settings or RetrievalSettings()
        self.models = models = Models(self.settings.model, self.settings.engine)
        self.engines = models.engines
        self._views = ViewCache(
            gallery,
            models.describer.model_id,
            lambda _, rgb: models.describer.describe(rgb),
            Description.from_bytes,
        )
        self._templates = ViewCache(
            gallery, models.template_maker.model_id, self._make_templates, Templates.from_bytes
        )
        self._crop = functools.lru_cache(64)(gallery.crop)
        self._lock, self._threads = threading.Lock(), ThreadpoolController()
        self.refresh()

    def refresh(self) -> None:
        """Describes the gallery's new views now, rather than in the next `identify`."""
        with self._up_to_date():
            pass

    def enrol(self, name: str, rgb_crop: NDArray[np.uint8], size_m: float | None = None) -> bool:
        """False if the object already has this very view. `size_m` is its longer side in the crop."""
        [added] = self.gallery.add_all([NewView.of(name, rgb_crop)._replace(size_m=size_m)])
        self.refresh()
        return added

    def identify(self, rgb: NDArray[np.uint8], boxes: Sequence[Box] | None = None) -> list[Identification]:
        """One result for each box, or one for the whole image. An empty or tiny box is unknown."""
        _check(rgb)
        return [
            self.identify_crop(view)
            for view in ([rgb] if boxes is None else [crop(rgb, box) for box in boxes])
        ]

    def identify_crop(
        self, rgb: NDArray[np.uint8], size_m: float | None = None, prior_logit: float = 0.0
    ) -> Identification:
        """`size_m` is the object's longer side, which counts against objects enrolled at another size.

        `prior_logit` is added to the log odds of every candidate.
        """
        with self._up_to_date():
            if min(rgb.shape[:2]) < MIN_SIDE_PX or not self._views.ids:
                return UNKNOWN
            rgb = shrink(rgb)
            return self._identify(View(rgb, self.models.describer.describe(rgb)), size_m, prior_logit)

    def propose(self, rgb: NDArray[np.uint8]) -> list[Proposal]:
        """Where enrolled objects may be in a whole image, the likeliest first."""
        _check(rgb)
        with self._up_to_date():
            templates = self._templates
            if min(rgb.shape[:2]) < MIN_SIDE_PX or not templates.ids:
                return []
            search = Search(rgb, self.models.features)
            return search.propose(
                self._keys, templates.names, lambda row: templates.details(templates.ids[row])
            )

    @contextmanager
    def _up_to_date(self) -> Iterator[None]:
        # The products here are small: on a busy machine, BLAS's spinning threads made them 17 times dearer.
        with self._lock, self._threads.limit(limits=1, user_api="blas"):
            if self._views.refresh():
                self._index = DescriptorIndex(self._views.descriptors("<f4"), self._views.names)
                self._sizes_m = self.gallery.sizes_m()
            if self._templates.refresh() and self._templates.ids:
                self._keys = self._templates.descriptors("u1").view(KEYS)
            yield

    def _make_templates(self, view: int, rgb: NDArray[np.uint8]) -> Templates | None:
        description = self._views.details(view)
        return None if description is None else self.models.templates(rgb, description)

    def _identify(self, query: View, size_m: float | None, prior_logit: float) -> Identification:
        descriptor, names = query.description.descriptor, self._views.names
        shortlist = self._index.shortlist(descriptor, self.settings.shortlist, MOST_VIEWS)
        pairs = self._pairs(query, shortlist)
        best: dict[str, int] = {}  # each object's best row, the best object first
        for row in sorted(pairs, key=lambda row: -pairs[row]["logit"]):
            best.setdefault(names[row], row)
        ranks = {name: pairs[row]["logit"] for name, row in best.items()}
        rows_of = {
            name: self._index.nearest_of(name, descriptor, MOST_VIEWS) for name in [*best][:MOST_OBJECTS]
        }
        standing_of = self._standings(query, rows_of)
        close = [name for name in standing_of if ranks[name] >= max(ranks.values()) - _VERIFIED_WITHIN]
        verified = {name: rows_of[name] for name in close[:_VERIFIED_OBJECTS]}
        pairs |= self._pairs(query, [row for rows in verified.values() for row in rows if row not in pairs])

        logits: dict[str, float] = {}
        for name, rows in verified.items():
            own = {row: pairs[row] for row in rows if row in pairs}
            if (logit := self._verify(query, own, standing_of[name], size_m)) is not None:
                logits[name] = logit + prior_logit
        if not logits:
            return UNKNOWN
        # The others stay behind, by as much as they rank worse.
        last = min(logits, key=logits.__getitem__)
        logits |= {
            name: logits[last] - abs(ranks[last] - ranks[name]) for name in ranks.keys() - logits.keys()
        }
        found = decide(
            logits, {name: self._views.ids[row] for name, row in best.items()}, self.settings.threshold
        )
        return replace(found, similarity=float(self._index.descriptors[shortlist[0]] @ descriptor))

    def _descriptions(self, rows: Sequence[int]) -> dict[int, Description]:
        """Without the views that another process has just removed."""
        return {row: found for row in rows if (found := self._views.details(self._views.ids[row]))}

    def _standings(self, query: View, rows_of: Mapping[str, Sequence[int]]) -> dict[str, Standing]:
        objects = {
            name: [*map(Summary.of, views.values())]
            for name, rows in rows_of.items()
            if (views := self._descriptions(rows))
        }
        found = standings(Summary.of(query.description), [*objects.values()]) if objects else []
        return dict(zip(objects, found, strict=True))

    def _pairs(self, query: View, rows: Sequence[int]) -> dict[int, Pair]:
        views = self._descriptions(rows)
        return dict(
            zip(views, self.models.reranker.compare(query.description, [*views.values()]), strict=True)
        )

    def _verify(
        self, query: View, pairs: dict[int, Pair], standing: Standing, size_m: float | None
    ) -> float | None:
        """The log odds that the query shows the object of these rows."""
        views, kept, sizes_m = [], [], []
        for row, pair in sorted(pairs.items()):
            view = self._views.ids[row]
            if (rgb := self._crop(view)) is not None and (description := self._views.details(view)):
                views.append(View(rgb, description))
                kept.append(pair)
                sizes_m += [self._sizes_m[view]] if view in self._sizes_m else []
        if not views:
            return None
        verifier = self.models.verifier
        logit = verifier.logit(verifier.compare(query, views, kept), standing)
        return logit - size_penalty(size_m, sizes_m) if size_m and sizes_m else logit


def _check(rgb: NDArray) -> None:
    if rgb.dtype != np.uint8 or rgb.shape[2:] != (3,):
        raise InputError(f"the image is {rgb.dtype} {rgb.shape}, not uint8 RGB")
