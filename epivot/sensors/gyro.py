"""A gyroscope's samples as the rate that the odometry takes. Recordings and vot_node share it."""

import numpy as np
from numpy.typing import ArrayLike

from epivot.geometry import Array, Pose, between


class CameraRate:
    def __init__(self) -> None:
        self._previous: tuple[int, Pose] | None = None  # a stamp and its `imu_T_camera`

    def at(self, stamp_ns: int, samples_rad_s: ArrayLike, imu_T_camera: Pose) -> Array | None:
        """The mean rate about the camera's axes, from the (N, 3) samples since the previous frame."""
        previous, self._previous = self._previous, (stamp_ns, imu_T_camera)
        samples = np.asarray(samples_rad_s, float)
        if not samples.size or not np.isfinite(samples).all():
            return None
        rate_rad_s = imu_T_camera[:3, :3].T @ samples.mean(axis=0)
        if previous and previous[0] < stamp_ns:
            # A joint between the two turns the camera without the gyroscope.
            rate_rad_s += between(previous[1], imu_T_camera)[3:] * 1e9 / (stamp_ns - previous[0])
        return rate_rad_s
