"""The odometry on a recording, with the mount, wheels and gyroscope that the recording has."""

import logging
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from epivot.errors import InputError
from epivot.frame import Frame
from epivot.geometry import Array, Pose
from epivot.odometry import Estimate, Odometry, OdometrySettings
from epivot.recordings import Recording
from epivot.sensors.gyro import CameraRate

log = logging.getLogger(__name__)

_DEFAULTS = OdometrySettings()
_Stream = TypeVar("_Stream")


class RecordingOdometry(Odometry):
    """`track` takes the recording's frames, and looks up the other readings at each one's stamp."""

    def __init__(
        self,
        recording: Recording,
        settings: OdometrySettings = _DEFAULTS,
        *,
        wheels: bool = True,
        imu: bool = True,
    ) -> None:
        super().__init__(settings, recording.base_T_camera(0))
        self.recording, self._mount_moves = recording, recording.mount_moves
        self.listeners: list[Callable[[Frame, Estimate], None]] = []  # called after each frame
        self._wheels = _optional("wheels", lambda: recording.wheels) if wheels else None
        self._imu = _optional("IMU", lambda: recording.imu) if imu else None
        self._rate = CameraRate()
        self._previous_ns: int | None = None
        self._frames = 0
        self._frames_with: Counter[str] = Counter()

    @property
    def facts(self) -> dict[str, str]:
        """In how many frames the wheels and the gyroscope had a reading, for people to read."""
        return {
            name: f"used in {self._frames_with[name]} of {self._frames} frames"
            + ("" if self._frames_with[name] else "; no stamps fit the images'")
            for name, stream in (("Wheels", self._wheels), ("Gyroscope", self._imu))
            if stream is not None
        }

    def track(self, frame: Frame, wheels: Pose | None = None, gyro: ArrayLike | None = None) -> Estimate:
        if self._mount_moves:
            self.base_T_camera = self.recording.base_T_camera(frame.stamp_ns)
        if wheels is None and self._wheels:
            wheels = self._wheels.at(frame.stamp_ns)
        if gyro is None:
            gyro = self._camera_rate(frame.stamp_ns)
        estimate = super().track(frame, wheels, gyro)
        self._previous_ns, self._frames = frame.stamp_ns, self._frames + 1
        self._frames_with.update(Wheels=int(wheels is not None), Gyroscope=int(gyro is not None))
        for listener in self.listeners:
            listener(frame, estimate)
        return estimate

    def _camera_rate(self, stamp_ns: int) -> Array | None:
        if self._imu is None or (imu_T_camera := self.recording.imu_T_camera(stamp_ns)) is None:
            return None
        since_ns = stamp_ns if self._previous_ns is None else self._previous_ns
        first, end = np.searchsorted(self._imu.stamps_ns, [since_ns, stamp_ns], side="right")
        return self._rate.at(stamp_ns, self._imu.gyro[first:end], imu_T_camera)


def _optional(name: str, read: Callable[[], _Stream | None]) -> _Stream | None:
    """A damaged stream does not stop the tracking."""
    try:
        return read()
    except InputError as error:
        log.warning("Going on without the %s: %s", name, error)
        return None
