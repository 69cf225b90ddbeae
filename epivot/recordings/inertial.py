"""`sensor_msgs/Imu` messages as samples. A gyroscope and an accelerometer may have a topic each."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epivot.geometry import Array
from epivot.recordings.decoding import stamp_ns

_LONGEST_GAP_PERIODS = 5  # a straight line across more lost samples is no longer a measurement
_BEFORE_START_NS, _IMAGE_DELAY_NS = 1_000_000_000, 20_000_000


class SampleWindow:
    """Which recorded samples go with each frame: those that a live robot would have had when it arrived."""

    def __init__(self) -> None:
        self.after_ns = self.until_ns = 0
        self.is_first = True  # whether this frame is the first, or the first since the clock jumped back
        self._frame_ns: int | None = None

    def advance(self, frame_ns: int) -> None:
        if self._frame_ns is None or self._frame_ns > frame_ns + _BEFORE_START_NS:
            self.is_first, self.after_ns, self._frame_ns = True, frame_ns - _BEFORE_START_NS, frame_ns
        else:
            self.is_first, self.after_ns, self._frame_ns = False, self.until_ns, max(frame_ns, self._frame_ns)
        self.until_ns = self._frame_ns + _IMAGE_DELAY_NS


def decode_imu(messages: Iterable[Any]) -> tuple[NDArray[np.int64], Array, Array]:
    """Ascending stamps, angular velocities and accelerations, with NaN for what is not measured."""
    stamps_ns, rows = [], []
    for message in messages:
        stamps_ns.append(stamp_ns(message))
        rows.append([*_vector(message, "angular_velocity"), *_vector(message, "linear_acceleration")])
    unique_ns, first = np.unique(np.array(stamps_ns, np.int64), return_index=True)
    values = np.reshape(rows, (-1, 6))[first].astype(float)
    # RealSense's driver leaves zeros, and no real accelerometer reads exactly that on all three axes.
    values[~values[:, 3:].any(axis=1), 3:] = np.nan
    return unique_ns, values[:, :3], values[:, 3:]


def resampled(stamps_ns: NDArray[np.int64], values: Array, at_ns: NDArray[np.int64]) -> Array:
    """Interpolated, with NaN before the first sample, after the last and in gaps."""
    result = np.full((len(at_ns), values.shape[1]), np.nan)
    if len(stamps_ns) > 1:
        after = np.searchsorted(stamps_ns, at_ns).clip(1, len(stamps_ns) - 1)
        periods_ns = np.diff(stamps_ns)
        share = (at_ns - stamps_ns[after - 1]) / periods_ns[after - 1]
        known = (share >= 0) & (share <= 1)
        known &= periods_ns[after - 1] <= _LONGEST_GAP_PERIODS * np.median(periods_ns)
        result[known] = (values[after - 1] + share[:, None] * (values[after] - values[after - 1]))[known]
    return result


def _vector(message: Any, name: str) -> tuple[float, float, float]:
    """A covariance of -1 marks a quantity that is not measured."""
    vector = getattr(message, name)
    return (np.nan,) * 3 if getattr(message, f"{name}_covariance")[0] < 0 else (vector.x, vector.y, vector.z)
