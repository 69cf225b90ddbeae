"""Training pairs. Every view is described, and compared with its partners, only once."""

import itertools
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from epivot.engines import EngineSettings, load_engine
from epivot.engines.model_file import Tensors
from epivot.geometry import Array
from epivot.retrieval.backbone import open_backbone
from epivot.retrieval.describe import VERSION, Describer, Description, head_inputs
from epivot.retrieval.evidence import columns, evidence, patch_cosines
from epivot.retrieval.head import Head
from epivot.retrieval.photos import read_photo
from epivot_training.retrieval import guides
from epivot_training.retrieval.augment import Framing, relight_bytes
from epivot_training.retrieval.datasets import Photo
from epivot_training.retrieval.head_fit import fit_head
from epivot_training.workers import spread

Matcher: TypeAlias = Callable[[NDArray, NDArray], tuple[Array, Array]]  # from two images to matched points

MATCHES, PARTNERS = 4, 16  # each view's partners begin with its matches; the rest are negatives
# A data set with fewer views than this, or than this share of the largest, is repeated, framed and lit anew.
_FEWEST_VIEWS, _LEAST_SHARE = 240, 1 / 32
_VIEWS_A_TASK = 100


class Shot(NamedTuple):
    photo: Photo
    copy: int  # the first is as it was taken
    seed: int

    def develop(self) -> tuple[NDArray[np.uint8], Array | None]:
        """The picture, and its projection."""
        rgb, projection = read_photo(self.photo.path), self.photo.projection
        if not self.copy:
            return rgb, projection
        rng = np.random.default_rng(self.seed)
        framing = Framing.draw(rng, rgb, self.copy % 2 == 1)  # mirrored print is other print: all or none
        moved = None if projection is None else framing.matrix(rgb) @ projection
        return relight_bytes(framing.apply(rgb), rng), moved


@dataclass(frozen=True)
class _Work:
    """What the processes share. They pass descriptions as files in `scratch`."""

    scratch: Path
    backbone_folder: str
    foreground: tuple[float, ...]

    def describe(self, shots: Sequence[tuple[int, Shot]]) -> Tensors:
        rows = []
        for number, shot in shots:
            rgb, projection = shot.develop()
            view = _describer(self).describe(rgb)
            (self.scratch / str(number)).write_bytes(view.to_bytes())
            kept = {name: getattr(view, name) for name in ("cells", "weights", "colour_ranges")}
            kept["early_patches"], kept["patches"] = view.patches
            kept["projection"] = np.zeros((3, 4)) if projection is None else projection
            rows.append(kept | head_inputs(view))
        return _joined(rows, np.stack)

    def pair(self, task: tuple[range, range]) -> Tensors:
        """Some views, each with partners from a group."""
        (numbers, group), rng, rows = task, np.random.default_rng(task[0].start), []
        objects, descriptors, projections = (np.load(self.scratch / f"{name}.npy", "r") for name in _SHARED)
        for number, cosines in zip(numbers, descriptors[numbers] @ descriptors[group].T, strict=True):
            same = objects[group.start : group.stop] == objects[number]
            partners = group.start + _partners(number - group.start, cosines, same, rng)
            query, *views = (_description(self, int(other)) for other in (number, *partners))
            matrices = np.zeros((MATCHES, 3, 3), np.float32)  # zero where there is no guide
            for slot in np.flatnonzero(objects[partners] == objects[number]):
                a, b = (one if one.any() else None for one in projections[[number, partners[slot]]])
                b_F_a = guides.between(query, views[slot], a, b)
                matrices[slot] = 0 if b_F_a is None else b_F_a
            found = columns(evidence(query, views, patch_cosines(query, views)), VERSION)
            rows.append({"partners": partners, "evidence": found, "partner_F_view": matrices})
        return _joined(rows, np.stack)


_SHARED = ("objects", "descriptors", "projections")


def make_pairs(
    datasets: Sequence[Sequence[Photo]],
    backbone_folder: str,
    foreground: Sequence[float],
    matcher: Matcher | None = None,
    workers: int = 1,
) -> tuple[Head, Tensors]:
    """The global head, and arrays with a row for each view. Without a `matcher`, SIFT's matches are used."""
    shots, groups = _shots(datasets)
    names = [f"{group.start} {shots[number].photo.instance}" for group in groups for number in group]
    objects = np.unique(names, return_inverse=True)[1]
    with tempfile.TemporaryDirectory() as scratch:
        work = _Work(Path(scratch), backbone_folder, tuple(foreground))
        tasks = list(_in_tasks(list(enumerate(shots))))
        rows = _joined(list(spread(work.describe, tasks, workers, "describing")), np.concatenate)
        head = Head.from_text(fit_head(rows, objects).to_text())  # rounded as a model file keeps it
        (work.scratch / "head").write_text(head.to_text())
        descriptors = head.apply({name: rows.pop(name) for name in head.matrices})["descriptor"]
        projections = rows.pop("projection")
        for name, array in zip(_SHARED, (objects, descriptors, projections), strict=True):
            np.save(work.scratch / f"{name}.npy", array)
        pairings = [(numbers, group) for group in groups for numbers in _in_tasks(group)]
        rows |= _joined(list(spread(work.pair, pairings, workers, "pairing")), np.concatenate)
    rows["same"] = objects[rows["partners"]] == objects[:, None]
    if matcher is not None:
        _guide_by(matcher, rows, shots, np.abs(projections).sum(axis=(1, 2)) > 0)
    return head, rows


def _shots(datasets: Sequence[Sequence[Photo]]) -> tuple[list[Shot], list[range]]:
    """Views are paired only within a group, which is one copy of one data set."""
    shots: list[Shot] = []
    groups, fewest = [], max(_FEWEST_VIEWS, _LEAST_SHARE * max(map(len, datasets)))
    for photos in datasets:
        for copy in range(math.ceil(fewest / len(photos))):
            groups.append(group := range(len(shots), len(shots) + len(photos)))
            shots += map(Shot, photos, itertools.repeat(copy), group)
    return shots, groups


def _partners(own: int, cosines: NDArray, same: NDArray, rng: np.random.Generator) -> NDArray:
    matches = rng.permutation(np.setdiff1d(np.flatnonzero(same), own))[:MATCHES]
    others = np.flatnonzero(~same)
    # Half are among the nearest few dozen. From hard ones alone, a network learns that likeness is suspect.
    count = PARTNERS - len(matches)
    ranks = (len(others) / 2) ** (((np.arange(count) + rng.random(count)) / count) ** 1.5) - 1
    ranks = np.maximum(ranks, np.arange(count) + rng.random(count)).astype(int) % len(others)
    return np.concatenate([matches, others[np.argsort(-cosines[others])[ranks]]])


def _guide_by(matcher: Matcher, rows: Tensors, shots: Sequence[Shot], posed: NDArray) -> None:
    unposed = rows["same"] & ~(posed[:, None] & posed[rows["partners"]])
    for number, slot in tqdm(np.argwhere(unposed), "matching", mininterval=2):
        pictures = (shots[one].develop()[0] for one in (number, rows["partners"][number, slot]))
        b_F_a = guides.from_matches(*matcher(*pictures))
        rows["partner_F_view"][number, slot] = 0 if b_F_a is None else b_F_a


def _in_tasks(items: Sequence) -> Iterator:
    return (items[start : start + _VIEWS_A_TASK] for start in range(0, len(items), _VIEWS_A_TASK))


def _joined(rows: Sequence[Tensors], join: Callable) -> Tensors:
    return {name: join([row[name] for row in rows]) for name in rows[0]}


@lru_cache(maxsize=1)
def _describer(work: _Work) -> Describer:
    """On the CPU, as on most robots: a GPU would not serve many processes well."""
    backbone = load_engine(open_backbone(work.backbone_folder), EngineSettings(backend="onnxruntime"))
    return Describer(backbone, work.foreground)


@lru_cache(maxsize=1)
def _head(work: _Work) -> Head:
    return Head.from_text((work.scratch / "head").read_text())


@lru_cache(maxsize=256)
def _description(work: _Work, number: int) -> Description:
    view = Description.from_bytes((work.scratch / str(number)).read_bytes())
    return replace(view, **_head(work).apply(head_inputs(view)))
