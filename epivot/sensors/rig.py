"""Facts about the user's hardware. They are kept apart from the numbers that tune the method."""

from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from epivot.camera import Camera, resample_colour
from epivot.errors import InputError
from epivot.settings import Settings


class Rig(Settings, frozen=True):
    mask: Annotated[
        str,
        Meta(description="An image in the camera's proportions. Pixels where it is black are ignored."),
    ] = ""
    min_depth_m: Annotated[
        float, Meta(gt=0, description="Whatever depth shows to be nearer is ignored, in colour too.")
    ] = 0.05
    max_depth_m: Annotated[float, Meta(gt=0, description="Depth readings beyond this are ignored.")] = 50.0
    shutter_s: Annotated[
        float,
        Meta(
            ge=0,
            le=1,
            description="How far a row's exposure may lie from the stamp. About 0.005 for a global shutter.",
        ),
    ] = 0.03
    wheel_slip: Annotated[
        float, Meta(gt=0, le=1, description="The wheels' error, as a share of each step.")
    ] = 0.05
    holonomic: Annotated[
        bool, Meta(description="The base can move sideways, as on mecanum wheels or legs.")
    ] = False
    gyro_bias_rad_s: Annotated[
        float, Meta(gt=0, le=1, description="The standard deviation of the gyroscope's bias at the start.")
    ] = 0.05
    gyro_noise_density: Annotated[
        float, Meta(gt=0, le=1, description="Its white noise in rad/s/√Hz, as Kalibr gives it.")
    ] = 3e-4
    gyro_random_walk: Annotated[
        float, Meta(ge=0, le=1, description="How fast its bias drifts, in rad/s/√s.")
    ] = 5e-5
    gyro_gain_error: Annotated[
        float, Meta(ge=0, le=1, description="Its error in proportion to the turn.")
    ] = 0.005
    accel_bias_m_s2: Annotated[
        float,
        Meta(gt=0, le=5, description="The standard deviation of the accelerometer's bias at the start."),
    ] = 0.15
    accel_noise_density: Annotated[float, Meta(gt=0, le=5, description="Its white noise in m/s²/√Hz.")] = 4e-3
    accel_random_walk: Annotated[
        float, Meta(ge=0, le=1, description="How fast its bias drifts, in m/s²/√s.")
    ] = 2e-3
    imu_offset_s: Annotated[
        float,
        Meta(
            ge=0,
            le=0.2,
            description="About how far the IMU's stamps may be from the camera's. The offset is estimated.",
        ),
    ] = 0.02

    def __post_init__(self) -> None:
        if self.min_depth_m >= self.max_depth_m:
            raise ValueError("min_depth_m must be less than max_depth_m")

    def read_mask(self) -> NDArray[np.bool_] | None:
        """True where the camera's images are to be ignored."""
        if not self.mask:
            return None
        try:
            content = np.frombuffer(Path(self.mask).expanduser().read_bytes(), np.uint8)
        except OSError as error:
            raise InputError(f"cannot read the mask {self.mask}: {error.strerror}") from error
        image = cv2.imdecode(content, cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH) if content.size else None
        if image is None:
            raise InputError(f"the mask {self.mask} is not an image")
        if not image.any():
            raise InputError(f"the mask {self.mask} is all black, which would leave nothing to see")
        return np.asarray(image <= image.max() / 2)  # masks hold 0 and 1 or 0 and 255, and JPEG blurs them


def fitted_mask(mask: NDArray[np.bool_], camera: Camera) -> NDArray[np.bool_]:
    """A mask of the camera's own images, for its undistorted ones."""
    height, width = mask.shape
    if abs(width / height * camera.height / camera.width - 1) > 0.02:
        raise InputError(
            f"a mask of {width}×{height} px does not fit images of {camera.width}×{camera.height}"
        )
    return np.asarray(
        resample_colour(mask * np.uint8(255), camera, camera.width // 4, camera.height // 4) > 0
    )
