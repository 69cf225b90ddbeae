import numpy as np
from numpy.typing import ArrayLike

from epivot.errors import InputError
from epivot.geometry import Array


def finite(values: ArrayLike, shape: tuple[int, ...], name: str) -> Array:
    """A copy of a caller's measurement, or an error that names it."""
    array = np.array(values, float)
    if array.shape != shape or not np.isfinite(array).all():
        raise InputError(f"{name} must be {'×'.join(map(str, shape))} finite numbers")
    return array
