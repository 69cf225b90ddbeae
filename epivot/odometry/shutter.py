"""A rolling shutter takes each row at its own instant, so a moving camera's image is skewed.

A row's instant is `readout_s · y/z` after that of the principal point, and the pose is the camera's then.
A frame's skew is its twist times the readout time.
"""

from typing import NamedTuple

import numpy as np

from epivot.geometry import Array, Pose
from epivot.odometry.kernels import Vector, compose, inlined, kernel, move, small_twist

_IDENTITY = np.eye(4)


class Velocity(NamedTuple):
    """The new camera's twist. It is known only once the step is, so it follows the pose that is tried."""

    twist: Array
    key_T_expected: Pose  # where that twist leads
    gain_hz: float  # of the twist, by a departure from there


def steady(twist: Array) -> Velocity:
    return Velocity(twist, _IDENTITY, 0.0)


@kernel
def twists(key_twist: Array, velocity: Velocity, new_T_key: Pose) -> Array:
    """(2, 6): the keyframe's and the new frame's, each in its own frame."""
    both, back = np.empty((2, 6)), small_twist(compose(new_T_key, velocity.key_T_expected))
    for i in range(6):
        both[0, i], both[1, i] = key_twist[i], velocity.twist[i] - velocity.gain_hz * back[i]
    return both


@inlined
def moved(new_T_key: Pose, point: Vector, weight: float, key_skew: Array, new_skew: Array) -> Vector:
    """A homogeneous point, from where its row of the keyframe saw it to where that of the new frame does."""
    return _at_row(move(new_T_key, _at_row(point, weight, key_skew, 1.0), weight), weight, new_skew, -1.0)


@inlined
def _at_row(point: Vector, weight: float, skew: Array, sign: float) -> Vector:
    x, y, z = point
    share = sign * min(max(y / z, -2.0), 2.0)
    return (
        x + share * (weight * skew[0] + skew[4] * z - skew[5] * y),
        y + share * (weight * skew[1] + skew[5] * x - skew[3] * z),
        z + share * (weight * skew[2] + skew[3] * y - skew[4] * x),
    )
