"""From a frame to the network's input. Training and inference both come through here."""

from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple

import cv2
import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from epivot.camera import resample_colour, resample_depth
from epivot.frame import Frame
from epivot.settings import Settings

MAX_DEPTH_M = 20.0


class ViewSettings(Settings, frozen=True):
    """These travel inside the model file and the training shards."""

    width: Annotated[int, Meta(ge=16, multiple_of=16, description="Width of the network's input.")] = 160
    height: Annotated[int, Meta(ge=16, multiple_of=16, description="Height of the network's input.")] = 112
    resize: Annotated[Literal["area", "nearest"], Meta(description="How images are made smaller.")] = "area"


class View(NamedTuple):
    """A small, undistorted frame. A missing sensor's image is zero."""

    rgb: NDArray[np.uint8]  # (H, W, 3)
    depth_m: NDArray[np.float32]  # (H, W)
    intrinsics: NDArray[np.float32]  # fx, fy, cx, cy
    sensors: NDArray[np.float32]  # 1 or 0, for colour and for depth


def prepare(frame: Frame, settings: ViewSettings) -> View:
    size = settings.width, settings.height

    def shrunk(image: NDArray, resample: Callable[..., NDArray]) -> NDArray:
        if settings.resize == "nearest":
            image = cv2.resize(image, size, interpolation=cv2.INTER_NEAREST)
        return resample(image, frame.camera, *size)

    rgb = np.zeros((*size[::-1], 3), np.uint8) if frame.rgb is None else shrunk(frame.rgb, resample_colour)
    depth_m = np.zeros(size[::-1]) if frame.depth_m is None else shrunk(frame.depth_m, resample_depth)
    depth_m = np.where((depth_m > 0) & (depth_m <= MAX_DEPTH_M), depth_m, 0).astype(np.float32)
    camera = frame.camera.resized(*size)
    intrinsics = np.array([camera.fx, camera.fy, camera.cx, camera.cy], np.float32)
    return View(rgb, depth_m, intrinsics, np.array([frame.rgb is not None, depth_m.any()], np.float32))
