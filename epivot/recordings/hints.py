"""What the user says about a recording. Each hint replaces what the recording states itself."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from epivot.calibration import Calibration
from epivot.camchain import ChainCamera, ImuCalibration, read_camchain
from epivot.camera import Camera
from epivot.errors import InputError
from epivot.geometry import Pose
from epivot.recordings.decoding import Distortion
from epivot.tables import TIME_UNITS


@dataclass(frozen=True, eq=False)
class Hints:
    calibration: Path | None = None
    fov_deg: float | None = None  # horizontal, of a camera without distortion
    distortion: Distortion = "auto"
    depth_scale: float | None = None  # units a metre
    colour_topic: str | None = None
    depth_topic: str | None = None
    base_frame: str | None = None  # in a bag's TF
    mount: Pose | None = None  # base_T_camera
    time_unit: str | None = None  # of a folder's lists
    rate_hz: float | None = None  # of images without stamps
    right_topic: str | None = None
    right_calibration: Path | None = None
    imu_calibration: Path | None = None  # Kalibr's file of its noise
    stereo: bool = True  # whether to read a stereo pair's right images
    other_cameras: bool = True  # and the cameras beyond the first

    def __post_init__(self) -> None:
        if self.calibration and self.fov_deg is not None:
            raise InputError("give --camera or --fov, not both")
        if self.fov_deg is not None and not 5 <= self.fov_deg <= 165:
            raise InputError(f"--fov must be 5 to 165 degrees, not {self.fov_deg:g}")
        if self.rate_hz is not None and not 0 < self.rate_hz < math.inf:
            raise InputError(f"--rate must be a positive number, not {self.rate_hz:g}")
        if not self.stereo and (self.right_topic or self.right_calibration):
            raise InputError("--no-stereo contradicts --right-topic and --right-camera")
        if self.time_unit not in (None, *TIME_UNITS):
            raise InputError(f"--time-unit must be one of {', '.join(TIME_UNITS)}")

    @cached_property
    def camchain(self) -> list[ChainCamera]:
        """Empty unless the calibration is Kalibr's."""
        return read_camchain(Path(self.calibration)) if self.calibration else []

    @cached_property
    def imu(self) -> ImuCalibration | None:
        return ImuCalibration.read(Path(self.imu_calibration)) if self.imu_calibration else None

    def given_calibration(self, width: int, height: int) -> Calibration | None:
        """For images of that size, which counts only where a file states none."""
        if self.fov_deg is not None:
            return Calibration.from_camera(Camera.from_fov(width, height, self.fov_deg))
        if self.calibration is None:
            return None
        return Calibration.read(Path(self.calibration)).sized(width, height)

    def refuse(self, what: str, *names: str) -> None:
        """Hints that could have no effect on that kind of recording."""
        for name in names:
            if getattr(self, name) is not None:
                option = name.removesuffix("_hz").replace("right_calibration", "right_camera")
                raise InputError(f"{what}, so --{option.replace('_', '-')} does not apply")
