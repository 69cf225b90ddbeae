"""Nearest descriptors by cosine, in a time that hardly depends on how many there are."""

import collections
from collections.abc import Hashable, Iterable, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

_EXACT = 1024  # descriptors compared in full


class DescriptorIndex:
    def __init__(self, descriptors: NDArray[np.float32], names: Sequence[str]) -> None:
        """(N, D), each of unit length, and the object of each."""
        self.descriptors, self._names = descriptors, names
        self._rows: dict[str, list[int]] = {}
        for row, name in enumerate(names):
            self._rows.setdefault(name, []).append(row)
        if len(descriptors) > _EXACT:
            self._centre = descriptors.mean(axis=0)
            self._signs = np.packbits(descriptors > self._centre, axis=1)

    def nearest(self, query: NDArray[np.float32], count: int) -> NDArray[np.intp]:
        """Row numbers, best first."""
        if len(self.descriptors) <= _EXACT:
            return np.argsort(-(self.descriptors @ query), kind="stable")[:count]
        # One bit a dimension is 1/32 of the memory to read, and good enough to pick those worth comparing.
        signs = np.packbits(query > self._centre)[None]
        rows = cv2.batchDistance(signs, self._signs, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=_EXACT)[1][0]
        return rows[np.argsort(-(self.descriptors[rows] @ query), kind="stable")[:count]]

    def shortlist(self, query: NDArray[np.float32], count: int, an_object: int) -> list[int]:
        """The nearest rows, with at most `an_object` of each."""
        rows = self.nearest(query, 50 * count).tolist()
        return [rows[n] for n in few_of_each((self._names[row] for row in rows), count, an_object)]

    def nearest_of(self, name: str, query: NDArray[np.float32], count: int) -> list[int]:
        rows = self._rows[name]
        return [rows[n] for n in np.argsort(-(self.descriptors[rows] @ query), kind="stable")[:count]]


def few_of_each(names: Iterable[Hashable], count: int, an_object: int) -> list[int]:
    """The places of the first `count`, so that a much-photographed object leaves room for the others."""
    counts: collections.Counter[Hashable] = collections.Counter()
    kept: list[int] = []
    for place, name in enumerate(names):
        counts[name] += 1
        if counts[name] <= an_object:
            kept.append(place)
        if len(kept) == count:
            break
    return kept
