"""Notices when the input contradicts the stated calibration, and names the likely cause in one line.

It corrects nothing. While a contradiction stands, the covariance allows for an error of its size.
"""

import math
from collections import deque

import numpy as np

from epivot.geometry import Array, Pose, distance_m
from epivot.odometry import tuning
from epivot.odometry.frontend.direct.information import intrinsics_equations
from epivot.odometry.frontend.direct.samples import GRADIENT, POINT, VALUE
from epivot.odometry.frontend.observation import DirectFit
from epivot.odometry.frontend.outlines import Outlines
from epivot.odometry.frontend.pyramid import Pyramid
from epivot.odometry.problems import Problems

_WITNESSES = 5  # stretches of the path, or keyframes, that must agree


class Diagnosis:
    def __init__(self) -> None:
        self.problems = Problems()
        self._errors = {"wheels": 0.0, "floor": 0.0, "intrinsics": 0.0, "registration": 0.0}  # relative
        self._travelled_m = np.zeros(2)  # by the wheels and by the images, in this stretch
        self._wheel_ratios: deque[float] = deque(maxlen=40 * _WITNESSES)
        self._floor_ratios: deque[float] = deque(maxlen=40 * _WITNESSES)
        self._equations = np.zeros((2, 4, 4))  # of colour and depth, over focal length, centre and residual
        self._suspicions = 0  # keyframes in a row
        self._outlines = Outlines()

    @property
    def sigmas(self) -> tuple[float, float]:
        """The relative errors of lengths and of turns to allow for."""
        return max(self._errors.values()) / 2, max(
            self._errors["intrinsics"], self._errors["registration"]
        ) / 2

    def compare_wheels(self, by_wheels: Pose, by_depth: Pose) -> None:
        self._travelled_m += distance_m(by_wheels), distance_m(by_depth)
        if self._travelled_m.max() < tuning.WHEEL_STRETCH_M:
            return
        self._wheel_ratios.append(math.log((self._travelled_m[1] + 1e-3) / (self._travelled_m[0] + 1e-3)))
        self._travelled_m[:] = 0
        if ratio := self._steady("wheels", self._wheel_ratios):
            cause = (
                "the depth scale"
                if abs(math.log2(ratio)) > 1
                else "the wheel radius, or else the depth scale"
            )
            self.problems.report(
                "wheels", f"depth makes lengths {ratio:.2f} times what the wheels say: check {cause}"
            )

    def compare_floor(self, fit: DirectFit, floor: Array) -> None:
        samples, height_m = fit.pair.key.samples.geometric[1], 1 / np.linalg.norm(floor)
        level = floor * height_m @ samples[GRADIENT:VALUE] > math.cos(5 * tuning.NORMAL_SIGMA_RAD)
        ratios = (floor @ samples[POINT:GRADIENT])[level]
        if len(ratios) < 5 * tuning.FEW_SAMPLES:
            return
        # The lowest level surface is the floor.
        self._floor_ratios.append(math.log(max(np.percentile(ratios, 75), 1e-3)))
        if ratio := self._steady("floor", self._floor_ratios):
            cause = "the depth scale" if abs(math.log2(ratio)) > 1 else "the mount, or else the depth scale"
            seen = f"the floor is {ratio * height_m:.2f} m down by depth, and {height_m:.2f} m by the mount"
            self.problems.report("floor", f"{seen}: check {cause}")

    def compare_intrinsics(self, fit: DirectFit) -> None:
        """With wrong intrinsics no rigid motion fits both frames, and each stream shows by how much."""
        self._equations += intrinsics_equations(fit.pair, fit.alignment) - self._equations / 100
        of_colour, of_depth = self._equations
        # Depth's distortion looks much like wrong intrinsics, however many keyframes there are.
        depth_only = of_depth / (1 + of_depth[:3, :3].trace() / 3 * (2 * tuning.CALIBRATION_SIGMA) ** 2)
        joint, sigma = _estimated(of_colour + depth_only)
        self._errors["intrinsics"] = max(np.abs(_estimated(each)[0]).max() for each in self._equations)
        # Robust weights hide about half of the error.
        self._errors["intrinsics"] *= 2 if self.problems.has("intrinsics") else 1
        excess = np.abs(joint) - 2 * sigma - tuning.INTRINSICS_TOLERANCE
        # A keyframe or two may be blurred, or skewed by a shutter that is not yet learnt.
        self._suspicions = self._suspicions + 1 if excess.max() > 0 else 0
        if any(error for kind, error in self._errors.items() if kind != "intrinsics"):
            self.problems.clear("intrinsics")  # another fault distorts this test too
        elif self._suspicions > _WITNESSES // 2:
            focal = f"a {'shorter' if joint[0] > 0 else 'longer'} focal length"
            what = focal if excess.argmax() == 0 else "another principal point"
            self.problems.report(
                "intrinsics",
                f"the images fit {what} than stated: check the calibration, and that depth is registered",
            )
        elif excess.max() < -tuning.INTRINSICS_TOLERANCE / 2:
            self.problems.clear("intrinsics")

    def compare_outlines(self, images: Pyramid) -> None:
        if self._outlines.decided:
            return
        self._outlines.add(images)
        zoom = self._outlines.zoom()
        self._errors["registration"] = abs(math.log(zoom or 1))
        if zoom:
            seen = "depth's outlines are not where colour's are"
            self.problems.report("registration", f"{seen}: check that it is registered")
        else:
            self.problems.clear("registration")

    def _steady(self, kind: str, logarithms: deque[float]) -> float | None:
        """The ratio, if it is far from 1 and the same throughout: a slip is not."""
        low, typical, high = np.percentile(logarithms, (15, 50, 85))
        if abs(typical) < 5 * tuning.INTRINSICS_TOLERANCE:
            self._errors[kind] = 0.0
            self.problems.clear(kind)
        elif len(logarithms) >= _WITNESSES and high - low < abs(typical) / 2:
            self._errors[kind] = math.expm1(abs(typical))
            return math.exp(typical)
        return None


def _estimated(equations: Array) -> tuple[Array, Array]:
    """The errors and their sigmas, from normal equations and a prior."""
    covariance = np.linalg.inv(equations[:3, :3] + np.eye(3) * (2 * tuning.INTRINSICS_TOLERANCE) ** -2)
    return -covariance @ equations[:3, 3], np.sqrt(covariance.diagonal())
