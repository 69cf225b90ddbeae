"""A camera may be mounted on its side or upside down, and objects are enrolled upright."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from epivot.camera import Camera
from epivot.frame import Frame
from epivot.geometry import Pose
from epivot.retrieval.boxes import Box

_LEAST_SLOPE = 0.25  # of the vertical in the image; a camera that looks straight down has no up


class Roll(NamedTuple):
    quarters: int  # anticlockwise turns that set the image upright

    @classmethod
    def of(cls, odom_T_camera: Pose | None) -> "Roll":
        x, y = (0, 0) if odom_T_camera is None else odom_T_camera[2, :2]
        return cls(round(math.atan2(x, -y) / (math.pi / 2)) % 4 if math.hypot(x, y) > _LEAST_SLOPE else 0)

    def upright(self, image: NDArray) -> NDArray:
        return np.ascontiguousarray(np.rot90(image, self.quarters))

    def upright_frame(self, frame: Frame) -> Frame:
        """For finding boxes only: its camera has the right size and focal lengths, but no more."""
        if not self.quarters:
            return frame
        camera, order = frame.camera, -1 if self.quarters % 2 else 1
        width, height = (camera.width, camera.height)[::order]
        fx, fy = (camera.fx, camera.fy)[::order]
        rgb, depth_m = (
            None if image is None else self.upright(image) for image in (frame.rgb, frame.depth_m)
        )
        return replace(
            frame, camera=Camera(width, height, fx, fy, width / 2, height / 2), rgb=rgb, depth_m=depth_m
        )

    def rolled_box(self, box: Box, upright: Camera) -> Box:
        """From the upright image to the camera's own."""
        width, height = upright.width, upright.height
        for _ in range(self.quarters):
            box, width, height = (height - box[3], box[0], height - box[1], box[2]), height, width
        return box
