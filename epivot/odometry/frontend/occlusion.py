"""What hides a keyframe's samples in a new frame, and what stands where a keyframe saw free space."""

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot.geometry import Pose
from epivot.odometry import tuning
from epivot.odometry.frontend.direct.samples import vector
from epivot.odometry.frontend.grid import resized
from epivot.odometry.frontend.keyframe import Samples
from epivot.odometry.frontend.pyramid import Pyramid
from epivot.odometry.gaussian import UncertainPose
from epivot.odometry.kernels import Image, Intrinsics, inside, kernel, move, project, ray
from epivot.odometry.se3 import invert

_AROUND = np.ones((3, 3), np.uint8)


def unoccluded(samples: Samples, images: Pyramid, key_T_new: UncertainPose) -> Samples:
    """Seen from a predicted pose. A vague one needs a wider gap in depth."""
    # An occluder's outline spoils the contrast beside it too.
    view = *_nearest(images), invert(key_T_new.pose), _gap_m(key_T_new)
    return Samples(*([each.compress(_visible(each, *view), 1) for each in levels] for levels in samples))


def without_newcomers(
    images: Pyramid, keys: list[tuple[Pyramid, UncertainPose]], kept: NDArray[np.bool_] | None
) -> Pyramid:
    """Without the regions that some keyframes saw through, given with `key_T_new`, unless they are small."""
    level = images.mask_level
    seen, found = (
        (images.inverse_depth[level], images.intrinsics[level]),
        np.zeros(images.inverse_depth[level].shape, np.uint8),
    )
    for key, key_T_new in keys:
        through = _seen_through(*seen, *_nearest(key), key_T_new.pose, _gap_m(key_T_new))
        found |= np.asarray(cv2.morphologyEx(through, cv2.MORPH_OPEN, _AROUND), np.uint8)
    mask = found > 0 if kept is None else (found > 0) & ~resized(kept, found.shape)
    if mask.mean() < tuning.RIVAL_SHARE:
        return images
    rest = images.without(mask).without_blanks()
    return rest if rest.sensors is images.sensors else images


def _nearest(images: Pyramid) -> tuple[Image, Intrinsics]:
    level = images.mask_level
    nearest = cv2.dilate(np.fmax(images.inverse_depth[level], np.float32(0)), _AROUND)
    return np.asarray(nearest, np.float32), images.intrinsics[level]


def _gap_m(motion: UncertainPose) -> float:
    return 3 * float(np.sqrt(motion.covariance.trace()))


@kernel
def _seen_through(
    inverse_depth: Image,
    intrinsics: Intrinsics,
    in_key: Image,
    of_key: Intrinsics,
    key_T_new: Pose,
    gap_m: float,
) -> NDArray[np.uint8]:
    found = np.zeros(inverse_depth.shape, np.uint8)
    for y in range(inverse_depth.shape[0]):
        for x in range(inverse_depth.shape[1]):
            reading = float(inverse_depth[y, x])
            point = move(key_T_new, ray(intrinsics, x, y), reading)
            u, v = project(of_key, point)
            if inside(in_key, u, v, 0):
                nearer = in_key[int(v + 0.5), int(u + 0.5)] * (point[2] / reading + gap_m)
                found[y, x] = 0 < nearer < 1 - tuning.KNOWN_DEPTH_SIGMA
    return found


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
