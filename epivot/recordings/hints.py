"""What the user says about a recording. Each hint replaces what the recording states itself."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from epivot.calibration import Calibration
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

    def __post_init__(self) -> None:
        if self.calibration and self.fov_deg is not None:
            raise InputError("give --camera or --fov, not both")
        if self.fov_deg is not None and not 5 <= self.fov_deg <= 165:
            raise InputError(f"--fov must be 5 to 165 degrees, not {self.fov_deg:g}")
        if self.rate_hz is not None and not 0 < self.rate_hz < math.inf:
            raise InputError(f"--rate must be a positive number, not {self.rate_hz:g}")
        if self.time_unit not in (None, *TIME_UNITS):
            raise InputError(f"--time-unit must be one of {', '.join(TIME_UNITS)}")

    def given_calibration(self, width: int, height: int) -> Calibration | None:
        """For images of that size, which counts only where a file states none."""
        if self.fov_deg is not None:
            return Calibration.from_camera(Camera.from_fov(width, height, self.fov_deg))
        if self.calibration is None:
            return None
        calibration = Calibration.read(Path(self.calibration))
        return calibration if calibration.width else replace(calibration, width=width, height=height)

    def refuse(self, what: str, *names: str) -> None:
        """Hints that could have no effect on that kind of recording."""
        for name in names:
            if getattr(self, name) is not None:
                raise InputError(f"{what}, so --{name.removesuffix('_hz').replace('_', '-')} does not apply")
