"""A consumer IMU on a simulated robot.

Switch it on in the simulator's settings, and drive as usual:

    settings = SimulatorSettings(imu=ImuSettings(enabled=True), wheels=WheelSettings(enabled=True))
    simulator = open_simulator(settings)
    for command in commands:
        simulator.drive(*command, period_s)
        seen = simulator.observe()
        if seen.imu is not None:  # the samples since the previous observation
            odometry.add_imu(seen.imu)
        estimate = odometry.track(seen.frame, wheels=seen.wheels.odom_T_base)
        truth = simulator.world_T_camera

`simulator.imu` holds the true biases. For any other smooth motion, such as a flight, give `SimulatedImu.read`
a function from stamps to poses.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from epivot.geometry import Array, Pose, invert
from epivot.sensors.imu import GRAVITY_M_S2, Imu
from epivot.sim.settings import ImuSettings

# Standard deviations for the gyroscope and the accelerometer, of the order of a Bosch BMI055's.
NOISE_DENSITY = np.array([2.4e-4, 2e-3])  # rad/s and m/s², per √Hz
BIAS = np.array([5e-3, 5e-2])  # at the start
BIAS_WALK = np.array([2e-5, 5e-4])  # per √s
GAIN_ERROR = 3e-3
AXIS_ERROR_RAD = 1e-3
_DIFFERENCE_NS = 50_000  # derivatives are differences over this time, backwards so that they need no future


class SimulatedImu:
    def __init__(self, settings: ImuSettings, base_T_camera: Pose, start_ns: int, seed: int) -> None:
        self._settings, self._start_ns, self._count = settings, start_ns, 0
        self._base_T_imu = settings.base_T_imu(base_T_camera)
        self.camera_T_imu = invert(base_T_camera) @ self._base_T_imu
        self._rng, self._cuts = (np.random.default_rng([seed, 3, stream]) for stream in range(2))
        self.bias = settings.noise * BIAS[:, None] * self._rng.normal(size=(2, 3))  # gyro and accel, now
        sigmas = np.where(np.eye(3), GAIN_ERROR, AXIS_ERROR_RAD)
        self._gains = np.eye(3) + settings.noise * sigmas * self._rng.normal(size=(2, 3, 3))

    def read(self, path: Callable[[NDArray[np.int64]], Array], until_ns: int) -> Imu:
        """The samples since the last call. `path` gives (N, 4, 4) `world_T_base`, with z up."""
        settings, period_ns = self._settings, round(1e9 / self._settings.rate)
        numbers = np.arange(self._count, (until_ns - self._start_ns) // period_ns + 1)
        self._count += len(numbers)
        taken_ns = self._start_ns + period_ns * numbers
        values = np.einsum("sij,nsj->nsi", self._gains, self._true_values(path, taken_ns))
        # One draw a sample, so that the noise does not depend on how the samples are batched.
        white, walk = settings.noise * self._rng.normal(size=(len(numbers), 2, 2, 3)).swapaxes(0, 1)
        biases = self.bias + np.cumsum(walk * BIAS_WALK[:, None] / math.sqrt(settings.rate), axis=0)
        self.bias = biases[-1] if len(biases) else self.bias
        values += biases + white * NOISE_DENSITY[:, None] * math.sqrt(settings.rate)
        draws = zip((numbers * period_ns / 1e9).tolist(), self._cuts.random(len(numbers)), strict=True)
        kept = np.array([not settings.is_cut(*draw) for draw in draws], bool)
        stamps_ns = taken_ns[kept] + round(settings.time_offset_s * 1e9)
        return Imu(stamps_ns, values[kept, 0], values[kept, 1], self.camera_T_imu)

    def _true_values(self, path: Callable[[NDArray[np.int64]], Array], stamps_ns: NDArray[np.int64]) -> Array:
        """(N, 2, 3): angular velocity and specific force along the IMU's axes."""
        before, now, after = (path(stamps_ns - k * _DIFFERENCE_NS) @ self._base_T_imu for k in (2, 1, 0))
        step_s = _DIFFERENCE_NS / 1e9
        turn = before[:, :3, :3].swapaxes(1, 2) @ after[:, :3, :3]
        gyro = (turn - turn.swapaxes(1, 2))[:, (2, 0, 1), (1, 2, 0)] / (4 * step_s)
        force = (before - 2 * now + after)[:, :3, 3] / step_s**2 + (0, 0, GRAVITY_M_S2)
        return np.stack([gyro, np.einsum("nji,nj->ni", now[:, :3, :3], force)], axis=1)
