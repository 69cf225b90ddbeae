"""Keeps moving things out of keyframes: whatever stands where the last one saw empty space."""

from dataclasses import replace

import cv2
import numpy as np

from epivot.geometry import Pose
from epivot.odometry.kernels import Image, Lens, inside, kernel, move, project, ray
from epivot.odometry.view import View

_BACKGROUND, _UNSEEN, _INTRUDING = 0, 1, 2
_SMALLEST = 0.01  # of the image
_BEHIND = 0.7  # the scene is taken to be this much less near, so that the next view finds the thing again
_PROVEN = 0.1  # the share of a surface that must intrude for all of it to count
_SUDDEN_WITHIN_M, _SUDDENLY_NEARER = 1.5, 1.5
_LARGEST = 0.5  # more than this says that the pose is wrong, or that the scene has changed for good


def without_intruders(view: View, earlier: View, earlier_T_view: Pose) -> View:
    if not (view.inverse_depth and earlier.inverse_depth):
        return view
    inverse_depth = view.inverse_depth[view.rough]
    kinds = _compare(inverse_depth, earlier.clearance, view.lenses[view.rough], earlier_T_view)
    # What comes in from the side, far nearer than the scene, cannot be checked and would sway the pose most.
    sudden = max(1 / _SUDDEN_WITHIN_M, _SUDDENLY_NEARER * float(earlier.clearance.mean()))
    intruding = (kinds == _INTRUDING) | ((kinds == _UNSEEN) & (inverse_depth > sudden))
    if intruding.mean() < _SMALLEST:
        return view
    # The part that the earlier view could not see belongs to it too.
    count, surfaces = cv2.connectedComponents((kinds != _BACKGROUND).astype(np.uint8), connectivity=4)
    proof, sizes = np.bincount(surfaces[intruding], minlength=count), np.bincount(surfaces.ravel())
    moving = ((proof > _PROVEN * sizes) & (sizes > _SMALLEST * kinds.size))[surfaces].astype(np.uint8)
    if not 0 < moving.mean() < _LARGEST:
        return view
    backdrop = np.where(moving, np.float32(_BEHIND) * inverse_depth, inverse_depth)
    return replace(view.without(moving), backdrop=backdrop)


@kernel
def _compare(inverse_depth: Image, nearest: Image, lens: Lens, earlier_T_view: Pose) -> np.ndarray:
    """What each pixel is. Steps in depth count as background, so that they separate surfaces."""
    kinds = np.full(inverse_depth.shape, _BACKGROUND, np.uint8)
    for y in range(inverse_depth.shape[0] - 1):
        for x in range(inverse_depth.shape[1] - 1):
            here = inverse_depth[y, x]
            if abs(inverse_depth[y, x + 1] - here) + abs(inverse_depth[y + 1, x] - here) < 0.15 * here:
                point = move(earlier_T_view, ray(lens, x, y), here)
                u, v = project(lens, point)
                behind = nearest[round(v), round(u)] if inside(nearest, u, v, 0) else 0.0
                if behind == 0:
                    kinds[y, x] = _UNSEEN
                elif here / point[2] > 1.1 * behind + 0.03:
                    kinds[y, x] = _INTRUDING
    return kinds
