"""What the compiled inner loops share."""

import inspect
import re
import sys
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from epivot.geometry import Array, Pose
from epivot.odometry import tuning

Image: TypeAlias = NDArray[np.float32]  # NaN where there is no reading
Intrinsics: TypeAlias = tuple[float, float, float, float]  # fx, fy, cx, cy
Vector: TypeAlias = tuple[float, float, float]
Function = TypeVar("Function", bound=Callable)

# All of fast math except the promise that there are no NaNs: they mark the holes in images.
_FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}
_HALF: Any = np.float32(0.5)  # a plain 0.5 would bring in double precision
_identity = cache(np.eye)


def kernel(function: Function) -> Function:
    """Compiled once, and cached on disk under its name.

    Numba notices changes only in the kernel's own file, so the name also changes with that file's imports
    and with the tuned numbers that they use.
    """
    function.__qualname__ += f"_{_checksum(function.__module__):08x}"
    return cast(
        Function, numba.njit(function, cache=True, nogil=True, error_model="numpy", fastmath=_FAST_MATH)
    )


def kernel_for(*arguments: Any) -> Callable[[Function], Function]:
    """A kernel for exactly these types, so that another layout of an array does not compile it again."""

    def compiled(function: Function) -> Function:
        dispatcher: Any = kernel(function)
        dispatcher.compile(arguments)
        dispatcher.disable_compile()
        return cast(Function, dispatcher)

    return compiled


def inlined(function: Function) -> Function:
    """For the helpers of a loop over pixels, where a call would cost more than their work."""
    return cast(Function, numba.njit(function, error_model="numpy", fastmath=_FAST_MATH, forceinline=True))


@cache
def _checksum(module: str) -> int:
    source = inspect.getsource(sys.modules[module])
    imports = re.findall(r"^from (epivot\.odometry\.\S*) import", source, re.MULTILINE)
    numbers = [getattr(tuning, name) for name in re.findall(r"\btuning\.([A-Z_]+)", source)]
    return zlib.crc32(repr([source, numbers, *map(_checksum, imports)]).encode())


def solved(matrix: Array, right: Array) -> Array:
    """As `np.linalg.solve`, whose checks take several times as long as solving for a pose."""
    *_, solution, singular = lapack.dgesv(matrix, right)
    if singular:
        raise np.linalg.LinAlgError("singular matrix")
    return np.ascontiguousarray(solution)


def inverse(matrix: Array) -> Array:
    return solved(matrix, _identity(len(matrix)))


@inlined
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def rotate(pose: Pose, vector: Vector) -> Vector:
    x, y, z = vector
    return (
        pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z,
        pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z,
        pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z,
    )


@inlined
def move(pose: Pose, point: Vector, weight: float) -> Vector:
    """A homogeneous point in another frame. A ray with its inverse depth as `weight` may lie at infinity."""
    x, y, z = rotate(pose, point)
    return x + weight * pose[0, 3], y + weight * pose[1, 3], z + weight * pose[2, 3]


@inlined
def project(intrinsics: Intrinsics, point: Vector) -> tuple[float, float]:
    """The pixel, or NaN for a point behind the camera."""
    scale = 1 / point[2] if point[2] > 1e-3 else np.nan
    return intrinsics[0] * point[0] * scale + intrinsics[2], intrinsics[1] * point[1] * scale + intrinsics[3]


@inlined
def ray(intrinsics: Intrinsics, u: float, v: float) -> Vector:
    return (u - intrinsics[2]) / intrinsics[0], (v - intrinsics[3]) / intrinsics[1], 1.0


@inlined
def inside(image: Image, u: float, v: float, margin: float) -> bool:
    return u >= margin and v >= margin and u < image.shape[1] - 1 - margin and v < image.shape[0] - 1 - margin


@inlined
def value_and_slope(image: Image, u: float, v: float) -> Vector:
    """Interpolated, at least a pixel inside the image, in the precision of `u` and `v`."""
    x, y = np.uint32(np.uint32(u) - 1), np.uint32(np.uint32(v) - 1)
    right, down = u - np.floor(u), v - np.floor(v)
    du = blend(image, x + 2, y + 1, right, down) - blend(image, x, y + 1, right, down)
    dv = blend(image, x + 1, y + 2, right, down) - blend(image, x + 1, y, right, down)
    return blend(image, x + 1, y + 1, right, down), du * _HALF, dv * _HALF


@inlined
def blend(image: Image, x: np.uint32, y: np.uint32, right: Any, down: Any) -> float:
    top = image[y, x] + right * (image[y, x + 1] - image[y, x])
    bottom = image[y + 1, x] + right * (image[y + 1, x + 1] - image[y + 1, x])
    return top + down * (bottom - top)


@kernel
def eliminate(matrix: Array, vector: Array) -> Array:
    """x of a small positive definite system, inside a kernel, where LAPACK would take longer to call."""
    a, x = matrix.copy(), vector.copy()
    size = len(x)
    for k in range(size):
        for i in range(k + 1, size):
            factor = a[k, i] / a[k, k]
            x[i] -= factor * x[k]
            for j in range(i, size):
                a[i, j] -= factor * a[k, j]
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            x[i] -= a[i, j] * x[j]
        x[i] /= a[i, i]
    return x


@kernel
def product(a: Array, b: Array) -> Array:
    """`a @ b`, for sizes at which BLAS would wake its threads and leave them spinning."""
    result = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            weight, row, total = a[i, k], b[k], result[i]
            for j in range(len(row)):
                total[j] += weight * row[j]
    return result


@kernel
def compose(a: Pose, b: Pose) -> Pose:
    product = np.zeros((4, 4))
    for i in range(4):
        for k in range(4):
            for j in range(4):
                product[i, j] += a[i, k] * b[k, j]
    return product


@kernel
def retraction(twist: Array) -> Pose:
    """The pose of a small twist: the exponential to first order, and exactly rigid."""
    x, y, z = twist[3] / 2, twist[4] / 2, twist[5] / 2
    s = 2 / (1 + x * x + y * y + z * z)
    pose = np.zeros((4, 4))
    pose[0, 0], pose[0, 1], pose[0, 2] = 1 - s * (y * y + z * z), s * (x * y - z), s * (x * z + y)
    pose[1, 0], pose[1, 1], pose[1, 2] = s * (x * y + z), 1 - s * (x * x + z * z), s * (y * z - x)
    pose[2, 0], pose[2, 1], pose[2, 2] = s * (x * z - y), s * (y * z + x), 1 - s * (x * x + y * y)
    pose[0, 3], pose[1, 3], pose[2, 3], pose[3, 3] = twist[0], twist[1], twist[2], 1.0
    return pose


@inlined
def small_twist(pose: Pose) -> tuple[float, float, float, float, float, float]:
    """The twist of a pose near the identity: the logarithm to first order."""
    spin = (pose[2, 1] - pose[1, 2]) / 2, (pose[0, 2] - pose[2, 0]) / 2, (pose[1, 0] - pose[0, 1]) / 2
    return pose[0, 3], pose[1, 3], pose[2, 3], spin[0], spin[1], spin[2]
