"""Whether depth is registered to colour: the outlines of things must be at the same pixels in both."""

import numpy as np

from epivot.geometry import Array
from epivot.odometry import tuning
from epivot.odometry.frontend.pyramid import Pyramid
from epivot.odometry.kernels import Image, Intrinsics, inside, kernel

# What is tried: colour's focal length over depth's, and how far to the side of colour the depth is taken.
_ZOOMS, _BASELINES_M = np.exp(np.linspace(-0.6, 0.6, 41)), np.linspace(-0.06, 0.06, 7)
_STATED = np.abs(np.log(_ZOOMS)) < 3 * tuning.INTRINSICS_TOLERANCE
_FEWEST, _ENOUGH = 25 * tuning.FEW_SAMPLES, 200 * tuning.FEW_SAMPLES  # pixels: one outline can fit by chance


class Outlines:
    def __init__(self) -> None:
        self._sums = np.zeros((2, len(_ZOOMS), len(_BASELINES_M)))  # colour's steepness there, and the count

    @property
    def decided(self) -> bool:
        return bool(self._sums[1].max() > _ENOUGH)

    def add(self, images: Pyramid) -> None:
        _accumulate(self._sums, images.inverse_depth[1], images.contrast[1], images.intrinsics[1])

    def zoom(self) -> float | None:
        """Colour's focal length over depth's, if the outlines clearly fit another than 1."""
        steepness, count = self._sums
        if count.max() < _FEWEST or not steepness.any():
            return None
        usual = steepness.sum() / count.sum()
        gain = ((steepness / usual - count) / (count + 2 * tuning.FEW_SAMPLES)).max(1)
        return float(_ZOOMS[gain.argmax()]) if gain.max() > max(2 * gain[_STATED].max(), 1 / 3) else None


@kernel
def _accumulate(sums: Array, inverse_depth: Image, contrast: Image, intrinsics: Intrinsics) -> None:
    """Along upright outlines. The nearer surface's side is sharp, and the sensor's shadow is beyond it."""
    (fx, _, cx, cy), same = intrinsics, 2 * tuning.SAME_SURFACE
    for y in range(2, inverse_depth.shape[0] - 2, 2):
        row = inverse_depth[y]
        for x in range(2, len(row) - 2):
            for side in -1, 1:
                near, steps = row[x], row[x + 2 * side] < (1 - 2 * tuning.KNOWN_DEPTH_SIGMA) * row[x]
                if not steps or row[x + side] > (1 - same) * near or not row[x - side] < (1 + same) * near:
                    continue
                for i, zoom in enumerate(_ZOOMS):
                    for j, baseline_m in enumerate(_BASELINES_M):
                        u, v = cx + (x + side / 2 - cx) * zoom + fx * baseline_m * near, cy + (y - cy) * zoom
                        if inside(contrast, u, v, 2):
                            line, left = contrast[round(v)], int(u)
                            slope = max(
                                abs(line[left + 1] - line[left - 1]), abs(line[left + 2] - line[left])
                            )
                            if slope == slope:
                                sums[0, i, j] += slope
                                sums[1, i, j] += 1
