"""What the change detector learns from: aligned views of one object, and of look-alikes."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from epivot.errors import InputError
from epivot.retrieval.alignment import SIDE_PX, Aligner
from epivot_training.retrieval import edits
from epivot_training.retrieval.change_detector import STRIDE, Batch
from epivot_training.retrieval.datasets import Photo
from epivot_training.retrieval.object_groups import Group, described_group, groups_of
from epivot_training.workers import spread

_OTHERS = 0.6  # how many of other objects' views each is aligned with, as a share of its own object's
_LOOK_ALIKES, _EDITED = 0.15, 0.5  # shares of a batch
_REPEATED = 0.3  # the share of one object's pairs that show one view twice, as frames of a video do


class AlignedPairs(NamedTuple):
    same: NDArray[np.uint8]  # (pairs, 2, side, side, 4)
    different: NDArray[np.uint8]


def align_pairs(photos: Sequence[Photo], model_folder: str, workers: int = 1) -> AlignedPairs:
    done = list(spread(partial(_align, model_folder), groups_of(photos), workers, "aligning"))
    stacks = ([*itertools.chain(*(one[kind] for one in done))] for kind in (0, 1))
    return AlignedPairs(*(np.array(stack, np.uint8).reshape(-1, 2, SIDE_PX, SIDE_PX, 4) for stack in stacks))


def _align(model_folder: str, group: Group) -> tuple[list[NDArray], list[NDArray]]:
    enrolled = described_group(model_folder, group)
    views, objects = [*itertools.chain(*enrolled)], np.arange(len(enrolled)).repeat([*map(len, enrolled)])
    descriptors = np.stack([view.description.descriptor for view in views])
    same, different = pairs = ([], [])  # type: ignore[var-annotated]
    for number, query in enumerate(views):
        aligner, order = Aligner(query), np.argsort(-(descriptors @ descriptors[number]))
        own = objects[order] == objects[number]
        for row in (*order[own & (order != number)], *order[~own][: round(_OTHERS * own.sum())]):
            if (aligned := aligner.align(views[row])) is not None:
                (same if objects[row] == objects[number] else different).append(
                    aligned.images.transpose(0, 2, 3, 1)
                )
    return pairs


def batches(datasets: Sequence[AlignedPairs], size: int, device: torch.device) -> Callable[[], Batch]:
    """A data set is drawn by the square root of its size, so that photographs count beside renders."""
    shares = np.sqrt([len(one.same) for one in datasets])
    if not shares.any():
        raise InputError("no two views of one object could be aligned: they need print or texture in common")

    def next_batch() -> Batch:
        rng = np.random.default_rng(int(torch.randint(2**31, ())))
        drawn = rng.choice(len(datasets), size, p=shares / shares.sum())
        columns = zip(*(_example(datasets[number], rng) for number in drawn), strict=True)
        return Batch(*(torch.from_numpy(np.array(column)).to(device) for column in columns))

    return next_batch


def _example(pairs: AlignedPairs, rng: np.random.Generator) -> tuple[NDArray, bool, NDArray]:
    def draw(stack: NDArray) -> NDArray:
        pair = stack[
            rng.integers(len(stack)), :: rng.choice([-1, 1]), :: rng.choice([-1, 1]), :: rng.choice([-1, 1])
        ]
        return np.ascontiguousarray(pair.swapaxes(1, 2) if rng.random() < 0.5 else pair) / np.float32(255)

    chance, changed = rng.random(), np.zeros((SIDE_PX, SIDE_PX), bool)
    differs = chance < _LOOK_ALIKES and len(pairs.different) > 0
    pair = draw(pairs.different if differs else pairs.same)
    if not differs and rng.random() < _REPEATED:
        pair[1] = cv2.warpAffine(
            pair[0],
            np.eye(2, 3) + rng.normal(0, (0.005, 0.005, 0.4), (2, 3)),
            (SIDE_PX,) * 2,
            borderMode=cv2.BORDER_REPLICATE,
        )
    if chance > 1 - _EDITED:
        pair, changed = edits.edited(pair, draw(pairs.same), rng)
    pair = np.stack([edits.disturbed(view, rng) for view in pair[:: rng.choice([-1, 1])]])
    cells = cv2.resize(changed.astype(np.float32), (SIDE_PX // STRIDE,) * 2, interpolation=cv2.INTER_AREA)
    return pair.transpose(0, 3, 1, 2), differs, (cells > min(0.3, cells.max() / 2)).astype(np.float32)
