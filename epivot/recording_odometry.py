"""The odometry on a recording, with the mounts, wheels, IMU and further cameras that the recording has."""

import logging
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

import msgspec
from numpy.typing import ArrayLike

from epivot.camchain import ImuCalibration
from epivot.errors import InputError
from epivot.frame import Frame, Sensors
from epivot.geometry import Pose, invert
from epivot.odometry import Estimate, Odometry, OdometrySettings, Rig
from epivot.recordings import Recording
from epivot.recordings.further_frames import FurtherFrames
from epivot.recordings.inertial import SampleWindow
from epivot.settings import updated

log = logging.getLogger(__name__)

_DEFAULTS = OdometrySettings()
_NEAR_NS = 100_000_000
_Stream = TypeVar("_Stream")


class RecordingOdometry(Odometry):
    """`track` takes the first camera's frames, and looks up the other readings up to each one's stamp."""

    def __init__(
        self,
        recording: Recording,
        settings: OdometrySettings = _DEFAULTS,
        *,
        wheels: bool = True,
        imu: bool = True,
    ) -> None:
        rig = _with_noise(settings.rig, recording.imu_calibration if imu else None)
        super().__init__(msgspec.structs.replace(settings, rig=rig), recording.base_T_camera(0))
        self.recording, self._mount_moves = recording, recording.mount_moves
        self.listeners: list[Callable[[Frame, Estimate], None]] = []  # called after each frame
        self._recorded_wheels = _optional("wheels", lambda: recording.wheels) if wheels else None
        self._recorded_imu = _optional("IMU", lambda: recording.imu) if imu else None
        self.read_other_cameras()
        self._window = SampleWindow()
        self._steps, self._steps_with = 0, Counter[str]()

    @property
    def facts(self) -> dict[str, str]:
        """In how many frames the wheels and the IMU had a reading, for people to read."""
        return {
            name: (f"{self.recording.facts[name]}, " if name in self.recording.facts else "")
            + f"used in {self._steps_with[name]} of {self._steps} frames"
            + ("" if self._steps_with[name] else "; no stamps fit the images'")
            for name, stream in (("Wheels", self._recorded_wheels), ("IMU", self._recorded_imu))
            if stream is not None
        }

    def read_other_cameras(self, sensors: Sensors = Sensors.RGBD, stride: int = 1) -> None:
        """From their start, with the same choice of frames as for the first camera."""
        self._further = FurtherFrames(self.recording, sensors, stride)

    def track(
        self,
        frame: Frame,
        wheels: Pose | None = None,
        gyro: ArrayLike | None = None,
        wheel_covariance: ArrayLike | None = None,
    ) -> Estimate:
        for other in self._further.before(frame.stamp_ns):
            if (mount := self._mount_of(other)) is not None:
                self.mounts[other.source] = mount
                self._track(other, None, None, None)
        estimate = self._track(frame, wheels, gyro, wheel_covariance)
        for listener in self.listeners:
            listener(frame, estimate)
        return estimate

    def _mount_of(self, frame: Frame) -> Pose | None:
        return self.recording.other_cameras[frame.source].base_T_camera(frame.stamp_ns)

    def _track(
        self, frame: Frame, wheels: Pose | None, gyro: ArrayLike | None, covariance: ArrayLike | None
    ) -> Estimate:
        if self._mount_moves:
            self.base_T_camera = self.recording.base_T_camera(frame.stamp_ns)
        if wheels is None and self._recorded_wheels:
            wheels = self._recorded_wheels.at(frame.stamp_ns)
            covariance = self.recording.wheel_covariance(frame.stamp_ns)
        self._steps += 1
        self._steps_with.update(Wheels=int(wheels is not None), IMU=int(self._add_samples(frame.stamp_ns)))
        return super().track(frame, wheels, gyro, covariance)

    def _add_samples(self, stamp_ns: int) -> bool:
        """Returns whether there are any near that stamp."""
        if (imu := self._recorded_imu) is None or (
            imu_T_camera := self.recording.imu_T_camera(stamp_ns)
        ) is None:
            return False
        (window := self._window).advance(stamp_ns)
        self.add_imu(
            imu.between(window.after_ns, window.until_ns)._replace(camera_T_imu=invert(imu_T_camera))
        )
        return bool(len(imu.between(stamp_ns - _NEAR_NS, window.until_ns).stamps_ns))


def _with_noise(rig: Rig, calibration: ImuCalibration | None) -> Rig:
    """The calibration's values, where the user has set none."""
    noise = {
        name.replace("gyroscope", "gyro").replace("accelerometer", "accel"): value
        for name, value in (calibration.noise.items() if calibration else ())
    }
    unset = {
        name: value for name, value in noise.items() if getattr(rig, name) == getattr(_DEFAULTS.rig, name)
    }
    return updated(rig, unset, "the IMU's calibration")


def _optional(name: str, read: Callable[[], _Stream | None]) -> _Stream | None:
    """A damaged stream does not stop the tracking."""
    try:
        return read()
    except InputError as error:
        log.warning("Going on without the %s: %s", name, error)
        return None
