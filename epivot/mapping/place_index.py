"""Global descriptors of views, and the search for those that are most alike.

A view has one descriptor for each sensor, so a map made with both serves a robot that has either.
"""

import numpy as np
from numpy.typing import NDArray

from epivot.errors import ModelError
from epivot.frame import Sensors
from epivot.odometry.propose import Encoding

Descriptor = NDArray[np.floating]
Descriptors = dict[Sensors, Descriptor]  # for colour, for depth or for both, each by itself

_DIMENSIONS = 96  # after whitening
_LEAST_AMPLIFIED = 30  # the weaker principal components are mostly noise, and are amplified no further
_MOST_SAMPLES = 512


def pooled(encoding: Encoding) -> Descriptor:
    """The square root of the second moments of the network's local features, wherever each one lies."""
    if "fine" not in encoding:
        raise ModelError("maps need a network with local features, such as the shipped one; `paper` has none")
    features = encoding["fine"].reshape(encoding["fine"].shape[1], -1)
    values, vectors = np.linalg.eigh(features @ features.T / features.shape[1])
    return ((vectors * np.sqrt(np.abs(values))) @ vectors.T)[np.triu_indices(len(values))]


class PlaceIndex:
    """Keyframes are numbered in the order in which they are added."""

    def __init__(self) -> None:
        self._sensors = {sensor: _SensorIndex() for sensor in (Sensors.RGB, Sensors.DEPTH)}
        self._count = 0

    def add(self, descriptors: Descriptors) -> None:
        for sensor, descriptor in descriptors.items():
            self._sensors[sensor].add(self._count, descriptor)
        self._count += 1

    def similarities(self, descriptors: Descriptors) -> NDArray[np.float32]:
        """Each keyframe's mean cosine similarity over the sensors that it shares with the query, or -inf."""
        total, shared = np.zeros((2, self._count), np.float32)
        for sensor, descriptor in descriptors.items():
            numbers, similarities = self._sensors[sensor].search(descriptor)
            total[numbers] += similarities
            shared[numbers] += 1
        return np.divide(total, shared, np.full_like(total, -np.inf), where=shared > 0)


class _SensorIndex:
    """Whitened by the map's own statistics, so that what all its places share counts for nothing."""

    def __init__(self) -> None:
        self._descriptors: list[Descriptor] = []
        self._added: list[int] = []
        self._numbers, self._whitened = np.zeros(0, int), np.zeros((0, 0), np.float32)
        self._fitted_to = 0

    def add(self, number: int, descriptor: Descriptor) -> None:
        self._descriptors.append(descriptor)
        self._added.append(number)

    def search(self, descriptor: Descriptor) -> tuple[NDArray, NDArray[np.float32]]:
        if not self._descriptors:
            return self._numbers, np.zeros(0, np.float32)
        if len(self._descriptors) > 1.5 * self._fitted_to:
            self._fit()
        if fresh := self._descriptors[len(self._whitened) :]:
            self._whitened = np.vstack([self._whitened, self._whiten(np.array(fresh, np.float32))])
            self._numbers = np.array(self._added)
        return self._numbers, self._whitened @ self._whiten(descriptor[None])[0]

    def _fit(self) -> None:
        samples = np.array(self._descriptors[:: 1 + len(self._descriptors) // _MOST_SAMPLES], np.float32)
        self._mean = samples.mean(0)
        _, spreads, axes = np.linalg.svd(samples - self._mean, full_matrices=False)
        floor = spreads[min(_LEAST_AMPLIFIED, len(spreads) // 2)] + np.float32(1e-6)
        self._projection = axes[:_DIMENSIONS].T / np.hypot(spreads[:_DIMENSIONS], floor)
        self._whitened, self._fitted_to = self._whiten(samples[:0]), len(self._descriptors)

    def _whiten(self, descriptors: NDArray[np.float32]) -> NDArray[np.float32]:
        projected = (descriptors - self._mean) @ self._projection
        return projected / (np.linalg.norm(projected, axis=1, keepdims=True) + np.float32(1e-9))
