"""Learns the global head: a whitening of the differences between views of one object, then a projection."""

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from epivot.retrieval.head import EMBEDDINGS, Head

_WIDTH = 256
# Added to each variance, as a share of their mean: what rarely varies in training is not magnified.
_SHRINKAGE = dict(zip(EMBEDDINGS, (1.0, 0.1, 0.1), strict=True))


def fit_head(inputs: dict[str, NDArray], objects: NDArray) -> Head:
    """From each view's `head_inputs`, and the number of its object."""
    return Head({name: _fit(inputs[name], objects, _SHRINKAGE[name]) for name in EMBEDDINGS})


def _fit(vectors: NDArray, objects: NDArray, shrinkage: float) -> NDArray[np.float32]:
    mean, channels = vectors.mean(axis=0), vectors.shape[1]
    sums = np.zeros((objects.max() + 1, channels), np.float32)
    np.add.at(sums, objects, vectors)
    within = _covariance(vectors - sums[objects] / np.bincount(objects)[objects, None].astype(np.float32))
    # Few objects span few directions, and the others must survive for objects that are yet to come.
    prior = np.eye(channels) * (within.trace() / channels + 1e-9)
    total = _covariance(vectors - mean) + prior * channels / len(sums)
    widest = max(channels - _WIDTH, 0), channels - 1
    matrix = scipy.linalg.eigh(total, within + shrinkage * prior, subset_by_index=widest)[1]
    matrix /= np.abs(matrix).max()  # so that half precision holds it
    return np.vstack([matrix, -mean @ matrix]).astype(np.float32)


def _covariance(deviations: NDArray) -> NDArray:
    return (deviations.T @ deviations).astype(float) / len(deviations)
