"""Names the likely cause when an IMU cannot be used, or is outvoted again and again."""

import math
from collections import deque

import numpy as np
from scipy.ndimage import uniform_filter1d

from epivot.geometry import Array, Pose
from epivot.odometry.estimate import Source
from epivot.odometry.factors.imu_step import Samples
from epivot.odometry.problems import Problems
from epivot.odometry.se3 import log
from epivot.sensors.imu import GRAVITY_M_S2, ImuBuffer

_STEPS = 60  # that are looked back on: more than it takes to recover from a misleading image
_BIAS_RAD_S = 0.1  # a gyroscope that is fit for odometry has less
_GAP_S = 0.1  # no IMU that is fit for odometry samples this seldom
_NAMES = {Source.GYROSCOPE: "gyroscope", Source.ACCELEROMETER: "accelerometer"}


class ImuDiagnosis:
    def __init__(self) -> None:
        self.problems = Problems()
        self._outvoted: dict[Source, deque[bool]] = {source: deque(maxlen=_STEPS) for source in _NAMES}
        self._rates: deque[Array] = deque(maxlen=_STEPS)  # by the gyroscope and by the images
        self._readings: deque[Array] = deque(maxlen=_STEPS)
        self._gaps: deque[bool] = deque(maxlen=5 * _STEPS)

    def check_stamps(self, buffer: ImuBuffer, stamp_ns: int, samples: Samples | None) -> None:
        if not len(buffer.stamps_ns):
            return
        self._gaps.append(samples is None or bool(np.diff(samples.times_s).max(initial=0) > _GAP_S))
        if not any(self._gaps) or len(self._gaps) < 3:
            self.problems.clear("stamps")
        elif samples is None and sum(self._gaps) > 2:
            apart_s = np.abs(buffer.stamps_ns - stamp_ns).min() / 1e9
            cause = "it has stopped, or is stamped by another clock"
            self.problems.report(
                "stamps", f"the IMU has no sample within {apart_s:.1f} s of a frame: {cause}"
            )
        elif samples is not None and self._gaps[-1]:
            gap_s = np.diff(samples.times_s).max()
            self.problems.report("stamps", f"the IMU's samples have a gap of {gap_s:.2f} s: check its link")

    def could_be_gravity(self, force_m_s2: Array, upright: bool) -> bool:
        """Of a mean reading, in the base's frame."""
        length = math.hypot(*force_m_s2)
        if not 0.5 < length / GRAVITY_M_S2 < 1.5:
            cause = "it seems to be in g" if 0.5 < length < 1.5 else "it must be in m/s², with gravity in it"
            self.problems.report("gravity", f"the accelerometer reads {length:.2f} and not 9.8: {cause}")
        elif upright and force_m_s2[2] < length * math.cos(math.pi / 3):
            degrees = math.degrees(math.acos(max(force_m_s2[2] / length, -1)))
            self.problems.report(
                "gravity",
                f"by the accelerometer the base leans {degrees:.0f}°: check the IMU's axes and mount",
            )
        else:
            self.problems.clear("gravity")
            return True
        return False

    def compare(self, samples: Samples, step: Pose, offered: set[Source], accepted: set[Source]) -> None:
        """After a step of the base that the images have measured."""
        if samples.seconds <= 0:
            return
        by_images = log(step)[3:] @ samples.base_T_imu[:3, :3] / samples.seconds
        self._rates.append(np.array([samples.readings[:, :3].mean(0), by_images]))
        self._readings.append(samples.readings)
        for source in offered:
            (outvoted := self._outvoted[source]).append(source not in accepted)
            if sum(outvoted) > _STEPS / 2 and (source is not Source.GYROSCOPE or self._turns_differ()):
                self.problems.report(
                    source, f"the images contradict the {_NAMES[source]}: {self._cause(source)}"
                )
            elif not any(outvoted):
                self.problems.clear(source)

    def _turns_differ(self) -> bool:
        """By more than a bias, and than the jitter that a rolling shutter or late stamps give a step."""
        own, seen = uniform_filter1d(np.array(self._rates), 6, axis=0).swapaxes(0, 1)
        return bool(np.linalg.norm(own - seen) > np.linalg.norm(seen) / 3 + _BIAS_RAD_S * len(seen) ** 0.5)

    def _cause(self, source: Source) -> str:
        readings = np.concatenate(self._readings)[:, slice(3) if source is Source.GYROSCOPE else slice(3, 6)]
        # A noisy reading never comes back to exactly its extreme, unless it is clipped there.
        at_limit = (np.abs(readings) == np.abs(readings).max()).any(1).mean()
        if at_limit > 0.1 and len(np.unique(readings)) > len(readings) / 8 > _STEPS / 4:
            return f"it saturates at {np.abs(readings).max():.3g}, so choose a wider range"
        if source is Source.GYROSCOPE:
            own, seen = np.sqrt(np.square(self._rates).sum((0, 2)))
            if own > 20 * seen:
                return "it seems to be in degrees a second, and not radians"
            if not 2 / 3 < own / (seen + 1e-9) < 3 / 2:
                return f"it turns {own / (seen + 1e-9):.2g} times as fast, so check its scale"
        return "check its axes, its mount and its stamps"
