"""Some depth sources report whatever lies beyond their range as the range itself, where REP 117 wants +Inf.

Taken at its word, that is a wall which travels with the camera. The same happens at the near end.
"""

import numpy as np
from numpy.typing import NDArray

_STRIDE_PX = 4
_ROUNDING = 1e-5
_LEAST_SHARE = 0.003
_USUAL_FAR_M, _USUAL_NEAR_M = 3.0, 0.5


class RangeLimits:
    """Follows one stream of depth images, and removes the readings that were clipped."""

    def __init__(self) -> None:
        self._far, self._near = _Limit(1), _Limit(-1)

    @property
    def found_m(self) -> list[float]:
        return [limit.clipped_m for limit in (self._near, self._far) if limit.clipped_m is not None]

    def cleared(self, depth_m: NDArray[np.float32]) -> NDArray[np.float32]:
        sample = depth_m[::_STRIDE_PX, ::_STRIDE_PX]
        readings = sample[sample > 0]
        for limit in (self._far, self._near) if readings.size else ():
            if (clipped_m := limit.update(readings, sample.size)) is not None:
                depth_m = depth_m * (np.abs(depth_m - np.float32(clipped_m)) > _ROUNDING * clipped_m)
        return depth_m


class _Limit:
    def __init__(self, sign: int) -> None:
        self._sign = sign  # 1 for the far end, -1 for the near one
        self._extreme: float | None = None  # of all readings so far, times the sign
        self._was_plateau = False  # when it was last reached
        self.clipped_m: float | None = None

    def update(self, readings_m: NDArray[np.float32], pixels: int) -> float | None:
        """The value at which these readings are clipped, if they are."""
        signed = readings_m if self._sign > 0 else -readings_m
        top = float(signed.max())
        margin, before = _ROUNDING * abs(top), top if self._extreme is None else self._extreme
        self._extreme = max(top, before)
        if top < before - margin:
            return None
        is_plateau = self._is_plateau(signed, top - margin, pixels)
        if top > before + margin:
            # A real wall that faces the camera squarely is told apart as soon as its distance changes.
            self.clipped_m = abs(top) if is_plateau and not self._was_plateau else None
        elif is_plateau:
            self.clipped_m = abs(top)
        self._was_plateau = is_plateau
        return self.clipped_m

    def _is_plateau(self, signed: NDArray[np.float32], edge: float, pixels: int) -> bool:
        count = np.count_nonzero(signed >= edge)
        if not max(_LEAST_SHARE * pixels, 4) <= count < signed.size:
            return False
        rest = signed[signed < edge]
        reached = abs(rest.max() / edge - 1) < 0.2  # a surface, such as the floor, runs into it
        # A sensor that measures in coarse steps fills its last step no more than the one before.
        if reached and count < 3 * np.count_nonzero(rest == rest.max()):
            return False
        if self._sign < 0:
            return reached and -edge < 1.01 * _USUAL_NEAR_M
        return reached or edge > 0.99 * _USUAL_FAR_M
