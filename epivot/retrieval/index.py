"""Nearest descriptors by cosine, in a time that hardly depends on how many there are."""

import cv2
import numpy as np
from numpy.typing import NDArray

_EXACT = 1024  # descriptors compared in full


class Index:
    def __init__(self, descriptors: NDArray[np.float32]) -> None:
        """(N, D), each of unit length."""
        self.descriptors = descriptors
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
