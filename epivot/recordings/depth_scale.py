"""How many units of a folder's 16-bit depth make a metre. A wrong guess would scale the whole path."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from epivot.errors import InputError
from epivot.frame import Frame
from epivot.trajectory import Trajectory, compare

TUM_UNITS_PER_M, MILLIMETRES = 5000.0, 1000.0
_KEYS = (
    *("depth_scale", "depth_scale_factor", "depth_factor", "depth_units"),
    *("DepthMapFactor", "RGBD.DepthMapFactor"),  # ORB-SLAM 2 and 3
)
_NUMBER = r"(\d+(?:\.\d+)?(?:e-?\d+)?)"
_STATEMENT = re.compile(
    rf"{_NUMBER}\s*(?:\w+\s+)?(?:per|a|/|=\s*1)\s*m(?:et(?:re|er))?\b"
    rf"|(?:scale|factor)\s*(?:[:=]|of|is)?\s*{_NUMBER}",
    re.IGNORECASE,
)
_IN_MILLIMETRES = re.compile(rf"(?:{_NUMBER}\s*|\b)(?:mm|millimet(?:re|er)s?)\b", re.IGNORECASE)
_NEAREST_M, _FARTHEST_M = 0.05, 100.0  # of a scene's median
_LEAST_SPREAD_M = 0.01


class DepthScale(NamedTuple):
    units_per_m: float
    source: str


def stated_scale(calibration: Mapping[str, Any], remarks: str) -> DepthScale | None:
    """From a key of the calibration file, or else from the comments of depth.txt."""
    for key in _KEYS:
        if key in calibration:
            return DepthScale(units_per_metre(calibration[key]), f"`{key}` in the calibration file")
    # "Scale 1" or "scale 0.5" is no unit, and "75 mm" is some length of the camera's.
    stated = [float(match[1] or match[2]) for match in _STATEMENT.finditer(remarks)]
    stated += [mm / 1000 for match in _IN_MILLIMETRES.finditer(remarks) if (mm := float(match[1] or 1)) <= 1]
    for units_per_m in map(units_per_metre, filter(None, stated)):
        if units_per_m >= 100:
            return DepthScale(units_per_m, "stated in depth.txt")
    if "rgbd_dataset_freiburg" in remarks:
        return DepthScale(TUM_UNITS_PER_M, "a TUM RGB-D sequence")
    return None


def evident_scale(samples: Iterable[NDArray]) -> DepthScale | None:
    """From the readings themselves. Their size alone says little: 4000 is a desk or a corridor."""
    readings = np.unique(np.concatenate([np.zeros(0, np.uint16), *(image[image > 0] for image in samples)]))
    if not readings.size:
        return DepthScale(MILLIMETRES, "the images that were sampled have no readings")
    if readings.dtype.kind == "f":
        return DepthScale(1.0, "floating-point images") if np.median(readings) < _FARTHEST_M else None
    # Sensors count millimetres, which TUM's scale turns into fives. Tens would as well be centimetres.
    steps = np.diff(readings)
    if len(steps) > 50 and np.mean(steps % 5 == 0) > 0.7 and np.mean(steps % 10 == 5) > 0.2:
        return DepthScale(TUM_UNITS_PER_M, "the readings step by fives, as millimetres do at this scale")
    return None


def fitted_scale(frames_at: Callable[[float], Iterable[Frame]], truth: Trajectory) -> DepthScale | None:
    """The usual scale at which a few tracked frames move as far as the ground truth does."""
    from epivot.odometry import Odometry, OdometrySettings  # takes a second, and is seldom needed

    odometry = Odometry(OdometrySettings(method="geometry"))
    for units_per_m in (TUM_UNITS_PER_M, MILLIMETRES):
        odometry.reset()
        path = Trajectory.from_poses(
            (frame.stamp_ns, odometry.track(frame).odom_T_camera) for frame in frames_at(units_per_m)
        )
        fit = compare(path, truth, fit_scale=True)
        spread_m = np.linalg.norm(fit.truth.positions.std(axis=0))
        if 0.8 < fit.scale < 1.25 and spread_m > max(_LEAST_SPREAD_M, 3 * fit.ate_m):
            return DepthScale(units_per_m, "the ground truth moves as far as the images at this scale")
    return None


def implausible(depth_m: NDArray[np.float32] | None) -> str | None:
    """Why the depth seems to be in other units, if it does."""
    readings = np.empty(0) if depth_m is None else depth_m[::8, ::8]
    readings = readings[readings > 0]
    if not readings.size or _NEAREST_M <= np.median(readings) <= _FARTHEST_M:
        return None
    return f"most depth lies outside {_NEAREST_M:g} to {_FARTHEST_M:g} m"


def units_per_metre(value: Any) -> float:
    """Some tools give metres a unit instead (0.001); no sensor's unit is longer than a metre."""
    try:
        scale = float(value)
    except (TypeError, ValueError):
        scale = math.nan
    if not 0 < scale < math.inf:
        raise InputError(f"the depth scale must be a positive number, not {value!r}")
    return max(scale, 1 / scale)
