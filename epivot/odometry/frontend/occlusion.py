"""Leaves out the samples of a keyframe that something nearer hides in a new frame."""

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot.geometry import Pose
from epivot.odometry import tuning
from epivot.odometry.frontend.direct.samples import vector
from epivot.odometry.frontend.keyframe import Samples
from epivot.odometry.frontend.pyramid import Pyramid
from epivot.odometry.gaussian import UncertainPose
from epivot.odometry.kernels import Image, Intrinsics, inside, kernel, move, project
from epivot.odometry.se3 import invert


def unoccluded(samples: Samples, images: Pyramid, key_T_new: UncertainPose) -> Samples:
    """Seen from a predicted pose. A vague one needs a wider gap in depth."""
    level = min(2, len(images.intrinsics) - 1)
    # An occluder's outline spoils the contrast beside it too.
    nearest = cv2.dilate(np.fmax(images.inverse_depth[level], np.float32(0)), np.ones((3, 3), np.uint8))
    gap_m = 3 * float(np.sqrt(key_T_new.covariance.trace()))
    view = np.asarray(nearest, np.float32), images.intrinsics[level], invert(key_T_new.pose), gap_m
    return Samples(*([each.compress(_visible(each, *view), 1) for each in levels] for levels in samples))


@kernel
def _visible(
    samples: Image, inverse_depth: Image, intrinsics: Intrinsics, new_T_key: Pose, gap_m: float
) -> NDArray[np.bool_]:
    visible = np.ones(samples.shape[1], np.bool_)
    for n in range(len(visible)):
        point = move(new_T_key, vector(samples, n), 1.0)
        u, v = project(intrinsics, point)
        if inside(inverse_depth, u, v, 0):
            nearer = inverse_depth[int(v + 0.5), int(u + 0.5)] * (point[2] - gap_m)
            visible[n] = nearer < 1 + 2 * tuning.KNOWN_DEPTH_SIGMA
    return visible
