"""An IMU's samples, and a buffer of the recent ones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from epivot.errors import InputError
from epivot.geometry import Array, Pose

GRAVITY_M_S2 = 9.807
_KEPT_S = 30.0  # before the newest batch, while no frame uses them
_RESTART_S = 1.0  # a stamp that goes back further starts a new clock


class Imu(NamedTuple):
    stamps_ns: NDArray[np.int64]  # (N,), ascending
    gyro: Array  # (N, 3), rad/s
    accel: Array  # (N, 3), m/s², with gravity; NaN without an accelerometer
    camera_T_imu: Pose  # in the first camera's optical frame

    def between(self, after_ns: int, until_ns: int) -> "Imu":
        part = slice(*np.searchsorted(self.stamps_ns, [after_ns, until_ns], side="right"))
        return Imu(self.stamps_ns[part], self.gyro[part], self.accel[part], self.camera_T_imu)


class ImuBuffer:
    def __init__(self) -> None:
        self.stamps_ns = np.zeros(0, np.int64)
        self.samples = np.zeros((0, 6))  # the gyroscope's, then the accelerometer's
        self.camera_T_imu = np.eye(4)

    def add(self, imu: Imu) -> None:
        """Samples that repeat a stamp, come out of order or have no rate are left out."""
        stamps_ns, camera_T_imu = np.asarray(imu.stamps_ns, np.int64), np.array(imu.camera_T_imu, float)
        if stamps_ns.ndim != 1 or not np.shape(imu.gyro) == np.shape(imu.accel) == (len(stamps_ns), 3):
            raise InputError("an IMU needs N stamps, N×3 angular velocities and N×3 accelerations")
        if camera_T_imu.shape != (4, 4) or not np.isfinite(camera_T_imu).all():
            raise InputError("camera_T_imu must be 4×4 finite numbers")
        self.camera_T_imu = camera_T_imu
        usable = np.isfinite(imu.gyro).all(1)
        stamps_ns = np.concatenate([self.stamps_ns, stamps_ns[usable]])
        samples = np.concatenate([self.samples, np.hstack([imu.gyro, imu.accel])[usable]])
        steps_ns = np.diff(stamps_ns)
        if (steps_ns <= 0).any():
            first = np.flatnonzero(np.append(True, steps_ns < -_RESTART_S * 1e9))[-1]
            stamps_ns, kept = np.unique(stamps_ns[first:], return_index=True)
            samples = samples[first:][kept]
        self.stamps_ns, self.samples = stamps_ns, samples
        if len(imu.stamps_ns):
            self.forget(int(imu.stamps_ns[0]) - int(_KEPT_S * 1e9))

    def forget(self, before_ns: int) -> None:
        """The last sample before that time stays, to interpolate from."""
        first = max(int(np.searchsorted(self.stamps_ns, before_ns)) - 1, 0)
        self.stamps_ns, self.samples = self.stamps_ns[first:], self.samples[first:]

    def around(self, start_ns: int, first_s: float, last_s: float) -> tuple[Array, Array]:
        """The times after `start_ns` and the samples that span an interval, with two more at each end."""
        first, last = np.searchsorted(self.stamps_ns, [start_ns + int(s * 1e9) for s in (first_s, last_s)])
        part = slice(max(first - 2, 0), last + 2)
        return (self.stamps_ns[part] - start_ns).astype(float) * 1e-9, self.samples[part]
