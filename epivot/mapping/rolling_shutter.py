"""A rolling shutter takes each row at another time, so a moving camera's image is sheared."""

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot import geometry
from epivot.camera import Camera
from epivot.geometry import Array
from epivot.odometry import tuning
from epivot.odometry.frontend.direct.alignment import COLOUR, DEPTH, Alignment, Pair
from epivot.odometry.frontend.direct.samples import POINT

_NODES = 9  # across the image: the shear is smooth
_FEWEST_TERMS = 100


def unrolled(image: NDArray, camera: Camera, readout: Array, depth_m: float) -> NDArray:
    """Colour or depth, as if all taken with the middle row.

    `readout` is the camera's twist from the first row to the last, and `depth_m` the scene's typical depth.
    """
    shares = (np.mgrid[:_NODES, :_NODES][::-1].transpose(1, 2, 0) + 0.5) / _NODES
    pixels = shares * (camera.width, camera.height) - 0.5
    rays = camera.rays(pixels.reshape(-1, 2)).reshape(_NODES, _NODES, 3)
    rays = rays - (shares[..., 1:] - 0.5) * (np.cross(readout[3:], rays) + readout[:3] / depth_m)
    shifts = camera.project(rays.reshape(-1, 3)).reshape(pixels.shape) - pixels
    x, y, stretch = (
        cv2.resize(one.astype(np.float32), (camera.width, camera.height))
        for one in (shifts[..., 0], shifts[..., 1], rays[..., 2])
    )
    x, y = x + np.arange(camera.width, dtype="f"), y + np.arange(camera.height, dtype="f")[:, None]
    if image.ndim == 3:
        return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return cv2.remap(image, x, y, cv2.INTER_NEAREST) / stretch


def readout_equations(pair: Pair, found: Alignment, new_twist: Array) -> Array:
    """(2, 2): for colour and for depth, the information and the gradient of a longer readout time."""
    result = np.zeros((2, 2))
    key_twist = geometry.adjoint(geometry.invert(found.key_T_new)) @ pair.key.timing.twist
    for sensor, correlation in (
        (COLOUR, tuning.PHOTOMETRIC_CORRELATION),
        (DEPTH, tuning.GEOMETRIC_CORRELATION),
    ):
        if found.in_view[sensor] < _FEWEST_TERMS:
            continue
        terms, used = found.terms[sensor], slice(found.in_view[sensor])
        (samples, image, (_, fy, _, cy)), rows = pair.level(sensor, 0), terms["equation"][:, used]
        _, y, z = samples[POINT : POINT + 3, terms["sample"][used]]
        in_key, in_new = ((v + 0.5) / len(image) - 0.5 for v in (fy * y / z + cy, terms["v"][used]))
        by_readout = in_new * (new_twist @ rows[:6]) - in_key * (key_twist @ rows[:6])
        rows = np.vstack([rows[:6], by_readout, rows[6]])
        matrix = np.einsum("in,jn", rows * terms["weight"][used], rows) / correlation
        result[sensor] = matrix[6, 6:] - matrix[6, :6] @ np.linalg.solve(
            matrix[:6, :6] + np.eye(6), matrix[:6, 6:]
        )
    return result
