"""An IMU's samples."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from epivot.geometry import Array, Pose

GRAVITY_M_S2 = 9.807


class Imu(NamedTuple):
    stamps_ns: NDArray[np.int64]  # (N,), ascending
    gyro: Array  # (N, 3), rad/s
    accel: Array  # (N, 3), m/s², with gravity; NaN without an accelerometer
    camera_T_imu: Pose  # in the first camera's optical frame
