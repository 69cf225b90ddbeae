"""One observation: any of colour, depth and a stereo pair's right image."""

import enum
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from epivot.camera import Camera
from epivot.errors import InputError
from epivot.sensors.stereo import StereoCamera


class Sensors(str, enum.Enum):
    """A stereo pair counts as colour and depth, and either side alone as colour."""

    RGBD = "rgbd"
    RGB = "rgb"
    DEPTH = "depth"


class Action(enum.IntEnum):
    """A PointNav command, numbered as in Habitat."""

    STOP = 0
    FORWARD = 1
    LEFT = 2
    RIGHT = 3


@dataclass(frozen=True, eq=False)
class Frame:
    stamp_ns: int  # the colour image's, when there is one
    camera: Camera
    rgb: NDArray[np.uint8] | None = None  # (H, W, 3), of the camera's size
    depth_m: NDArray[np.float32] | None = (
        None  # along z, registered to the camera, of any size; 0 = no reading
    )
    depth_delay_s: float = 0.0  # how long after `stamp_ns` the depth was taken
    action: Action | None = None  # the command carried out since the previous frame
    source: str = ""  # which of a robot's cameras took it; empty for the first
    right: NDArray[np.uint8] | None = None  # (H, W) or (H, W, 3), taken with `rgb`, which is the left image
    stereo: StereoCamera | None = None  # the camera of `right`

    def __post_init__(self) -> None:
        if self.rgb is None and self.depth_m is None and self.right is None:
            raise InputError("a frame needs colour or depth")
        expected = (self.camera.height, self.camera.width, 3)
        if self.rgb is not None and (self.rgb.shape != expected or self.rgb.dtype != np.uint8):
            raise InputError(
                f"colour is {self.rgb.dtype} {self.rgb.shape}, but its calibration needs uint8 {expected}"
            )
        if self.depth_m is not None and (self.depth_m.ndim != 2 or self.depth_m.dtype != np.float32):
            raise InputError(f"depth is {self.depth_m.dtype} {self.depth_m.shape}, not float32 metres (H, W)")
        if self.right is not None:
            if self.stereo is None:
                raise InputError("a right image needs its calibration, as `stereo`")
            size = (self.stereo.camera.height, self.stereo.camera.width)
            if self.right.shape not in (size, (*size, 3)) or self.right.dtype != np.uint8:
                raise InputError(
                    f"the right image is {self.right.dtype} {self.right.shape}, but its calibration needs "
                    f"uint8 {size} or {(*size, 3)}"
                )

    @property
    def sensors(self) -> Sensors:
        if self.rgb is None:
            return Sensors.RGB if self.depth_m is None else Sensors.DEPTH
        return Sensors.RGB if self.depth_m is None and self.right is None else Sensors.RGBD

    def only(self, sensors: Sensors) -> "Frame | None":
        """What is left when the other sensor is cut, if anything. Either cut takes the right image."""
        if sensors is Sensors.RGBD:
            return self
        rgb, depth_m = (self.rgb, None) if sensors is Sensors.RGB else (None, self.depth_m)
        return (
            None if rgb is None and depth_m is None else replace(self, rgb=rgb, depth_m=depth_m, right=None)
        )
