"""Runs every compiled loop once on small made-up frames, so that no real frame waits for the compiler."""

from typing import TYPE_CHECKING

import numpy as np

from epivot.camera import Camera
from epivot.frame import Frame
from epivot.odometry.estimator.covariance import subtract
from epivot.odometry.frontend.direct.distortion import UNCALIBRATED
from epivot.odometry.frontend.keyframe import Keyframe
from epivot.odometry.frontend.occlusion import unoccluded, without_newcomers
from epivot.odometry.frontend.pyramid import Pyramid
from epivot.odometry.gaussian import UncertainPose
from epivot.sensors.rig import Rig

if TYPE_CHECKING:
    from epivot.odometry.odometry import Odometry


def rehearse(odometry: "Odometry") -> None:
    camera, rng = Camera.from_fov(96, 72, 70), np.random.default_rng(0)
    wall = rng.integers(0, 255, (12, 24, 3), np.uint8).repeat(6, 0).repeat(6, 1)
    for has_depth in True, False:
        odometry.reset()
        for number in range(4):
            depth_m = rng.normal(2, 1e-3, (72, 96)).astype(np.float32)
            depth_m[60:] /= 4  # something attached
            rgb = np.ascontiguousarray(wall[:, 3 * number : 3 * number + 96])
            odometry.track(Frame(number * 10**8, camera, rgb, depth_m if has_depth else None))
    odometry.track(Frame(4 * 10**8, camera, rgb), gyro=np.zeros(3))  # for the preintegration
    images, still = (
        Pyramid.of(Frame(0, camera, rgb, depth_m), UNCALIBRATED, Rig()),
        UncertainPose(np.eye(4), np.zeros((6, 6))),
    )
    without_newcomers(images, [(images, still)], None)
    unoccluded(Keyframe(0, 0, images, images.inverse_depth[0]).samples, images, still)
    subtract(
        np.zeros(12), np.eye(12), 12, np.array([0, 6], np.int64), 0
    )  # for when the first keyframe leaves
