"""Training pairs. The backbone is frozen, so every view is described, and every pair compared, only once."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from tqdm import tqdm

from epivot.engines.model_file import Tensors
from epivot.geometry import Array
from epivot.retrieval.describe import Describer, Description
from epivot.retrieval.evidence import evidence
from epivot.retrieval.index import Index
from epivot.retrieval.photos import read_photo
from epivot_training.retrieval import guides
from epivot_training.retrieval.augment import Framing, relight
from epivot_training.retrieval.datasets import Photo

MATCHES, PARTNERS = 4, 14  # each view's partners begin with its matches; the rest are hard negatives
_NEGATIVES_FROM = 100
_FEWEST_VIEWS = 240  # a smaller data set is repeated, framed and lit anew


class View(NamedTuple):
    instance: str
    description: Description
    size_px: tuple[int, int]
    projection: Array | None


def make_pairs(describer: Describer, datasets: Sequence[Sequence[Photo]], seed: int = 0) -> Tensors:
    """Arrays with a row for each view. Views are paired only within one copy of one data set."""
    rng = np.random.default_rng(seed)
    rows: list[Tensors] = []
    for photos in datasets:
        for copy in range(math.ceil(_FEWEST_VIEWS / len(photos))):
            changes = (rng, copy % 2 == 1) if copy else ()  # mirrored print is other print: all or none
            views = [
                view_of(describer, photo, *changes) for photo in tqdm(photos, "describing", mininterval=2)
            ]
            rows += _rows(views, len(rows), rng)
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def fundamental_matrix(a: View, b: View) -> Array | None:
    if a.projection is not None and b.projection is not None:
        return guides.from_projections(a.projection, b.projection)
    return guides.from_matches(a.description, b.description, a.size_px, b.size_px)


def view_of(describer: Describer, photo: Photo, rng: Generator | None = None, mirrored: bool = False) -> View:
    """As it was taken or, with `rng`, framed and lit anew."""
    rgb, projection = read_photo(photo.path), photo.projection
    if rng is not None:
        framing = Framing.draw(rng, rgb, mirrored)
        projection = None if projection is None else framing.matrix(rgb) @ projection
        rgb = np.rint(255 * relight(framing.apply(rgb) / np.float32(255), rng)).astype(np.uint8)
    return View(photo.instance, describer.describe(rgb), (rgb.shape[1], rgb.shape[0]), projection)


def _rows(views: Sequence[View], first: int, rng: Generator) -> list[Tensors]:
    index = Index(np.stack([view.description.descriptor for view in views]))
    instances = np.unique([view.instance for view in views], return_inverse=True)[1]

    @functools.cache
    def compare(a: int, b: int) -> NDArray:
        return evidence(views[a].description, views[b].description)

    rows = []
    for number, view in enumerate(tqdm(views, "pairing", mininterval=2)):
        same = instances == instances[number]
        matches = rng.permutation(np.setdiff1d(np.flatnonzero(same), number))[:MATCHES]
        near = index.nearest(view.description.descriptor, _NEGATIVES_FROM + int(same.sum()))
        near = near[~same[near]]
        hardest = PARTNERS - MATCHES - 3
        negatives = np.concatenate([near[:hardest], rng.permutation(near[hardest:])])
        partners = np.concatenate([matches, np.resize(negatives, PARTNERS - len(matches))])
        matrices = np.zeros((MATCHES, 3, 3), np.float32)  # zero where there is no guide
        for slot, match in enumerate(matches):
            if (b_F_a := fundamental_matrix(view, views[match])) is not None:
                matrices[slot] = b_F_a
        rows.append(
            {
                "patches": view.description.patches[1],
                "cells": view.description.cells,
                "partners": first + partners,
                "same": same[partners],
                "evidence": np.stack([compare(*sorted((number, other))) for other in partners.tolist()]),
                "partner_F_view": matrices,
            }
        )
    return rows
