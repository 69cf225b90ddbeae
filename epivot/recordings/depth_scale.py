"""How many units of a folder's 16-bit depth make a metre. A wrong guess would scale the whole path."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from epivot.errors import InputError

TUM_UNITS_PER_M = 5000.0
_KEYS = ("depth_scale", "depth_scale_factor", "depth_factor", "depth_units", "DepthMapFactor")
_NUMBER = r"(\d+(?:\.\d+)?(?:e-?\d+)?)"
_STATEMENT = re.compile(
    rf"{_NUMBER}\s*(?:\w+\s+)?(?:per|a|/|=\s*1)\s*m(?:et(?:re|er))?\b"
    rf"|(?:scale|factor)\s*(?:[:=]|of|is)?\s*{_NUMBER}",
    re.IGNORECASE,
)
_MILLIMETRES = re.compile(rf"(?:{_NUMBER}\s*|\b)(?:mm|millimet(?:re|er)s?)\b", re.IGNORECASE)
_NEAREST_M = 0.45  # TUM's sensors read nothing nearer


class DepthScale(NamedTuple):
    units_per_m: float
    source: str


def stated_scale(calibration: Mapping[str, Any], remarks: str) -> DepthScale | None:
    """From a key of the calibration file, or else from the comments of depth.txt."""
    for key in _KEYS:
        if key in calibration:
            return DepthScale(units_per_metre(calibration[key]), f"`{key}` in the calibration file")
    # "Scale 1" says nothing about the unit, and "75 mm" is some length of the camera's.
    stated = [float(match[1] or match[2]) for match in _STATEMENT.finditer(remarks)]
    stated += [mm / 1000 for match in _MILLIMETRES.finditer(remarks) if (mm := float(match[1] or 1)) <= 1]
    if scale := next((scale for scale in stated if scale not in (0, 1)), None):
        return DepthScale(units_per_metre(scale), "stated in depth.txt")
    if "rgbd_dataset_freiburg" in remarks:
        return DepthScale(TUM_UNITS_PER_M, "a TUM RGB-D sequence")
    return None


def evident_scale(samples: Iterable[NDArray]) -> DepthScale:
    """For a folder that states nothing: TUM's scale, unless the readings look like millimetres."""
    readings = np.concatenate([np.zeros(0, np.uint16), *(image[image > 0][::16] for image in samples)])
    if readings.dtype.kind == "f":
        return DepthScale(1.0, "floating-point images")
    if readings.size and (nearest := np.percentile(readings, 2)) < _NEAREST_M * TUM_UNITS_PER_M:
        raise InputError(
            f"the depth scale is not stated, and near readings of {nearest:.0f} could be "
            f"{nearest / 1000:.2f} m or {nearest / TUM_UNITS_PER_M:.2f} m: pass --depth-scale, or add "
            "`depth_scale: 1000` (millimetres) or `depth_scale: 5000` (TUM) to camera.yaml"
        )
    return DepthScale(TUM_UNITS_PER_M, "not stated: TUM's fits the readings; --depth-scale sets another")


def units_per_metre(value: Any) -> float:
    """Some tools give metres a unit instead (0.001); no sensor's unit is longer than a metre."""
    try:
        scale = float(value)
    except (TypeError, ValueError):
        scale = math.nan
    if not 0 < scale < math.inf:
        raise InputError(f"the depth scale must be a positive number, not {value!r}")
    return max(scale, 1 / scale)
