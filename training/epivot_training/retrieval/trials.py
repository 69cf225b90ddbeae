"""What the verifier learns from: queries, each compared with its own object and with the nearest others."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from epivot.engines import EngineSettings
from epivot.retrieval.describe import View
from epivot.retrieval.models import open_verifier
from epivot.retrieval.photos import read_photo
from epivot.retrieval.rivals import Summary
from epivot.retrieval.verify import Comparison
from epivot_training.retrieval import queries
from epivot_training.retrieval.datasets import Photo
from epivot_training.retrieval.object_groups import Group, described, described_group, groups_of, reranker_of
from epivot_training.workers import spread

Kind: TypeAlias = Literal["photograph", "elsewhere", "again", "edited", "background", "video"]

_CANDIDATES = 6
# How often a photograph also gives each made-up query. Renders have masks, and look-alikes of their own.
_WITH_MASKS: dict[Kind, float] = {"elsewhere": 0.3, "again": 0.1, "background": 0.05}
_WITHOUT: dict[Kind, float] = {"again": 0.4, "edited": 1.0, "background": 0.3}
_FILMED_WITH_MASKS = 0.3  # the share of objects that are also enrolled from the frames of a video


class Trial(NamedTuple):
    kind: Kind
    query: Summary
    # For each of up to `_CANDIDATES` objects. The one that the query was made from is first.
    objects: list[list[Summary]]
    comparisons: list[Comparison]
    is_right: list[bool]


def make_trials(
    photos: Sequence[Photo], model_folder: str, verifier_folder: str, workers: int = 1
) -> list[Trial]:
    done = spread(partial(_trials, model_folder, verifier_folder), groups_of(photos), workers, "verifying")
    return [*itertools.chain(*done)]


def _trials(model_folder: str, verifier_folder: str, group: Group) -> list[Trial]:
    maker = _TrialMaker(model_folder, verifier_folder, group)
    return [*maker.of_photographs(), *maker.of_videos()]


class _TrialMaker:
    def __init__(self, model_folder: str, verifier_folder: str, group: Group) -> None:
        self._describe, self._group = partial(described, model_folder), group
        self._reranker = reranker_of(model_folder)
        self._verifier = open_verifier(self._reranker, verifier_folder, EngineSettings(backend="onnxruntime"))
        self._enrolled = described_group(model_folder, group)
        self._descriptors = [
            np.stack([view.description.descriptor for view in views]) for views in self._enrolled
        ]

    def of_photographs(self) -> Iterator[Trial]:
        rng = np.random.default_rng(self._group.seed)
        for own, photos in enumerate(self._group.objects):
            for source, (photo, view) in enumerate(zip(photos, self._enrolled[own], strict=True)):
                yield self._against_photographs("photograph", view, own, source, rng)
                for kind, rgb in _made_up(photo, view, self._any_picture(rng), rng):
                    yield self._against_photographs(kind, self._describe(rgb), own, source, rng)

    def of_videos(self) -> Iterator[Trial]:
        """Frames match each other far better than any later query does, which must not count against it."""
        rng = np.random.default_rng([self._group.seed, 1])
        for own, photos in enumerate(self._group.objects):
            if photos[0].mask is None or rng.random() < _FILMED_WITH_MASKS:
                yield from self._of_a_video(own, rng)

    def _of_a_video(self, own: int, rng: Generator) -> Iterator[Trial]:
        side_px = np.exp(rng.uniform(np.log(50), np.log(200)))

        def frame(number: int, row: int, shake: float) -> View:
            view = self._enrolled[number][row]
            mask = _mask(self._group.objects[number][row], view)
            return self._describe(queries.video_frame(view.rgb, mask, side_px, rng, shake))

        frames = [frame(own, 0, 0.04) for _ in range(rng.integers(2, 6))]
        others = self._nearest_others(frames[0], own)[: _CANDIDATES - 1]
        galleries = [frames, *(self._enrolled[number][: len(frames)] for number in others)]
        for row in (0, 0, 0, 1):
            yield self._trial("video", frame(own, row, 0.12), galleries, True)
        for number in others[:1]:  # a look-alike that is not enrolled
            row = int(np.argmax(self._descriptors[number] @ frames[0].description.descriptor))
            yield self._trial("video", frame(number, row, 0.12), [frames, *galleries[2:]], False)

    def _against_photographs(self, kind: Kind, query: View, own: int, source: int, rng: Generator) -> Trial:
        # Every object has equally many views, or their number would give the right one away.
        count = min(rng.choice([1, 2, 3, 4, 4, 4, 4, 5]), len(self._enrolled[own]) - 1)
        nearest = self._nearest_others(query, own)
        others = nearest[: _CANDIDATES - 1]
        if rng.random() < 0.2:  # a stranger
            others[-1:] = rng.choice(nearest, min(len(others), 1)).tolist()
        galleries = []
        for number in (own, *others):
            rows = rng.permutation(len(self._enrolled[number])).tolist()
            if number == own:
                rows = [source] * (kind == "again") + [row for row in rows if row != source]
            galleries.append([self._enrolled[number][row] for row in sorted(rows[:count])])
        return self._trial(kind, query, galleries, kind in ("photograph", "elsewhere", "again"))

    def _trial(self, kind: Kind, query: View, galleries: list[list[View]], first_is_right: bool) -> Trial:
        pairs = iter(
            self._reranker.compare(
                query.description, [view.description for views in galleries for view in views]
            )
        )
        comparisons = [
            self._verifier.compare(query, views, [next(pairs) for _ in views]) for views in galleries
        ]
        objects = [[Summary.of(view.description) for view in views] for views in galleries]
        is_right = [first_is_right] + [False] * (len(galleries) - 1)
        return Trial(kind, Summary.of(query.description), objects, comparisons, is_right)

    def _nearest_others(self, query: View, own: int) -> list[int]:
        order = np.argsort([-(rows @ query.description.descriptor).max() for rows in self._descriptors])
        return order[order != own].tolist()

    def _any_picture(self, rng: Generator) -> NDArray:
        return self._enrolled[rng.integers(len(self._enrolled))][0].rgb


def _mask(photo: Photo, view: View) -> NDArray[np.uint8]:
    mask = read_photo(photo.mask)[..., 0] if photo.mask else view.description.thumbnail[..., 3]
    return cv2.resize(mask, view.rgb.shape[1::-1]).astype(np.uint8)


def _made_up(photo: Photo, view: View, other: NDArray, rng: Generator) -> Iterator[tuple[Kind, NDArray]]:
    mask = _mask(photo, view)
    for kind, share in (_WITH_MASKS if photo.mask else _WITHOUT).items():
        if rng.random() < share and mask.any():
            rgb = queries.another_flavour(view.rgb, mask, other, rng) if kind == "edited" else view.rgb
            if kind == "background":
                rgb = queries.a_corner(rgb, rng)
            elif kind != "edited":
                rgb = queries.from_a_robot(
                    rgb, mask, queries.a_corner(other, rng) if kind == "elsewhere" else None, rng
                )
            yield kind, rgb
