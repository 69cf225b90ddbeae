"""The error that a frame adds if another motion, which fits the images too, is the true one."""

import numpy as np

from epivot.geometry import Array
from epivot.odometry.frontend.keyframe import Keyframe


class Rival:
    """Two motions from one keyframe part gradually, so each frame counts only what it adds."""

    def __init__(self) -> None:
        self._key: Keyframe | None = None
        self._variance = 0.0

    def added(self, key: Keyframe, apart: Array, probability: float) -> Array:
        """`apart` is the twist to the other motion. Returns one standard deviation, as a twist."""
        error, before = apart * probability**0.5, self._variance if self._key is key else 0.0
        self._key, self._variance = key, max(before, error @ error)
        return np.asarray(error * max(1 - before / (error @ error + 1e-12), 0) ** 0.5)
