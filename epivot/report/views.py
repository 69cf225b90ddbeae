"""A frame as the odometry saw it: small, undistorted, and with what it ignored."""

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot.camera import resample_colour, resample_depth
from epivot.frame import Frame
from epivot.report.page import PICTURE_SIDE_PX, Picture, coloured_depth
from epivot.sensors.stereo_depth import grey, with_stereo_depth

MASK_RGB = 255, 0, 200


def small_view(frame: Frame) -> Frame:
    """A stereo pair shows its depth, and its right side alone stands in for the left."""
    frame = with_stereo_depth(frame)
    if frame.rgb is None and frame.depth_m is None and frame.right is not None and frame.stereo:
        frame = Frame(frame.stamp_ns, frame.stereo.camera, np.dstack([grey(frame.right)] * 3))
    camera = frame.camera
    scale = min(1.0, PICTURE_SIDE_PX / max(camera.width, camera.height))
    size = max(1, round(scale * camera.width)), max(1, round(scale * camera.height))
    rgb = None if frame.rgb is None else resample_colour(frame.rgb, camera, *size)
    depth_m = None if frame.depth_m is None else resample_depth(frame.depth_m, camera, *size)
    return Frame(frame.stamp_ns, camera.resized(*size).pinhole, rgb, depth_m)


def mask_over(view: Frame, mask: NDArray[np.bool_] | None) -> NDArray[np.uint8]:
    """1 where a pixel of the view is ignored."""
    small = np.zeros((1, 1), np.uint8) if mask is None else mask.astype(np.uint8)
    size = view.camera.width, view.camera.height
    return np.asarray(cv2.resize(small, size, interpolation=cv2.INTER_NEAREST_EXACT), np.uint8)


def masked_pictures(frame: Frame, mask: NDArray[np.bool_] | None, caption: str) -> list[Picture]:
    """Its colour and its depth, those that it has. `caption` has a `{}` for their names."""
    view = small_view(frame)
    depth = None if view.depth_m is None else coloured_depth(view.depth_m)[..., ::-1]
    tint = 0.55 * mask_over(view, mask)[..., None]
    return [
        Picture(((1 - tint) * rgb + tint * MASK_RGB).astype(np.uint8), caption.format(name))
        for name, rgb in (("Colour", view.rgb), ("Depth", depth))
        if rgb is not None
    ]
