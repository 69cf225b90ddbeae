"""A data set in groups of objects that fit in memory. Look-alikes are usually neighbours in its order."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from numpy.typing import NDArray

from epivot.engines import EngineSettings
from epivot.retrieval.describe import View
from epivot.retrieval.photos import read_photo
from epivot.retrieval.rerank import Reranker
from epivot_training.retrieval.datasets import Photo

_OBJECTS, _VIEWS = 40, 20  # of a group, and of an object


class Group(NamedTuple):
    seed: int
    objects: list[list[Photo]]


def groups_of(photos: Sequence[Photo]) -> list[Group]:
    by_object: dict[str, list[Photo]] = {}
    for photo in photos:
        by_object.setdefault(photo.instance, []).append(photo)
    objects = [views[:_VIEWS] for views in by_object.values() if len(views) > 1]
    return [Group(start, objects[start : start + _OBJECTS]) for start in range(0, len(objects), _OBJECTS)]


def described_group(model_folder: str, group: Group) -> list[list[View]]:
    return [[described(model_folder, read_photo(photo.path)) for photo in photos] for photos in group.objects]


def described(model_folder: str, rgb: NDArray) -> View:
    return View(rgb, reranker_of(model_folder).describer.describe(rgb))


@lru_cache(maxsize=1)
def reranker_of(model_folder: str) -> Reranker:
    """On the CPU, as on most robots: a GPU would not serve many processes well."""
    return Reranker(model_folder, EngineSettings(backend="onnxruntime"))
