"""Patches of the colour image that are followed from view to view while there is no depth."""

import math

import numpy as np

from epivot.geometry import Pose
from epivot.odometry.kernels import Image, Lens, Vector, bilinear, inlined, inside, kernel, move, project, ray

WINDOW = 8  # views that are adjusted together
LANDMARK = np.dtype(
    [
        ("host", np.int64),  # the view that it was cut from
        ("level", np.int64),
        ("pixel", np.float64, 2),
        ("ray", np.float64, 2),
        ("inverse_depth", np.float64),
        ("variance", np.float64),  # of its logarithm
        ("triangulated", np.float64, 2),  # the same two from its sightings alone
        ("guess", np.float64),
        ("firmness", np.float64),
        ("floor", np.float64),  # the inverse depth at which its ray meets the floor, or 0
        ("on_floor", np.float64),
        # In each view: where it was found, as a ray, and two rows that weigh an error in that ray.
        ("sightings", np.float64, (WINDOW, 6)),
    ]
)
_SIDE = 8
_HALF = _SIDE // 2
_LONGEST_SEARCH_PX = 48
_LIKENESS = 0.7
_BEST_PX = 0.15


@kernel
def corners(contrast: Image, count: int) -> np.ndarray:
    """(N, 2) pixels: in each cell of a grid, the patch that is easiest to place; an edge if it has no corner."""
    height, width = contrast.shape
    cell, margin = max(4, round(math.sqrt(height * width / count))), _HALF + 2
    pixels, found = np.empty(((height // cell + 1) * (width // cell + 1), 2), np.int64), 0
    sums = np.zeros((height, width, 3), np.float32)  # running sums of the gradient's products
    for y in range(1, height - 1):
        xx = xy = yy = np.float32(0)
        for x in range(1, width - 1):
            du, dv = contrast[y, x + 1] - contrast[y, x - 1], contrast[y + 1, x] - contrast[y - 1, x]
            if not math.isnan(du + dv):
                xx, xy, yy = xx + du * du, xy + du * dv, yy + dv * dv
            sums[y, x, 0], sums[y, x, 1], sums[y, x, 2] = (
                sums[y - 1, x, 0] + xx,
                sums[y - 1, x, 1] + xy,
                sums[y - 1, x, 2] + yy,
            )
    for top in range(margin, height - margin, cell):
        for left in range(margin, width - margin, cell):
            best, pixels[found, 0] = 0.0, -1
            for y in range(top, min(top + cell, height - margin), 2):
                for x in range(left, min(left + cell, width - margin), 2):
                    xx, xy, yy = _box(sums, x, y, 0), _box(sums, x, y, 1), _box(sums, x, y, 2)
                    merit = (xx * yy - xy * xy) / (xx + yy) + 0.05 * (xx + yy)
                    if merit > best and xx + yy > 25 * 0.25:
                        best, pixels[found, 0], pixels[found, 1] = merit, x, y
            found += pixels[found, 0] >= 0
    return pixels[:found]


@inlined
def _box(sums: Image, x: int, y: int, k: int) -> np.float32:
    return sums[y + 2, x + 2, k] - sums[y - 3, x + 2, k] - sums[y + 2, x - 3, k] + sums[y - 3, x - 3, k]


@kernel
def follow(
    landmarks: np.ndarray,
    level: int,
    host: Image,
    target: Image,
    lens: Lens,
    target_T_host: Pose,
    slot: int,
    reach_px: int,
) -> tuple[int, int]:
    """Look for one host's landmarks of one level in `target`. Returns how many were in view, and found."""
    patch, sought, found = np.empty((_SIDE + 2, _SIDE + 2), np.float32), 0, 0.0
    for landmark in landmarks:
        if landmark.level != level:
            continue
        landmark.sightings[slot] = 0
        if not _cut(patch, host, lens, target_T_host, landmark):
            continue
        u, v = _scan(patch, target, lens, target_T_host, landmark, reach_px)
        if u >= 0:
            sought += 1
            found += _settle(patch, target, lens, u, v, landmark.sightings[slot])
    return sought, found


@inlined
def _cut(patch: Image, host: Image, lens: Lens, target_T_host: Pose, landmark: np.record) -> bool:
    """The landmark as the target should see it, if it faces its host or lies on the floor."""
    x, y, inverse_depth = landmark.pixel[0], landmark.pixel[1], landmark.inverse_depth
    tilt = 0.0
    u, v = project(lens, move(target_T_host, ray(lens, x, y), inverse_depth))
    if not inside(host, u, v, -20):
        return False
    a, c = project(lens, move(target_T_host, ray(lens, x + 1, y), inverse_depth))
    b, d = project(lens, move(target_T_host, ray(lens, x, y + 1), inverse_depth + tilt))
    a, b, c, d = a - u, b - u, c - v, d - v
    area = a * d - b * c
    if not 0.4 < area < 3.0:
        return False
    total = 0.0
    for i in range(_SIDE + 2):
        for j in range(_SIDE + 2):
            du, dv = (j - _HALF - 1) / area, (i - _HALF - 1) / area
            u, v = x + d * du - b * dv, y - c * du + a * dv
            patch[i, j] = bilinear(host, u, v) if inside(host, u, v, 0) else np.nan
            total += patch[i, j]
    return not math.isnan(total)


@inlined
def _scan(
    patch: Image, target: Image, lens: Lens, target_T_host: Pose, landmark: np.record, reach_px: int
) -> tuple[float, float]:
    """The likeliest whole pixel in a band along the epipolar line, or (-1, -1) if that is out of view."""
    direction: Vector = landmark.ray[0], landmark.ray[1], 1.0
    inverse_depth, spread = landmark.inverse_depth, 2 * math.sqrt(landmark.variance) + 0.05
    u, v = project(lens, move(target_T_host, direction, inverse_depth))
    if not inside(target, u, v, _HALF + 1):
        return -1.0, -1.0
    du, dv = project(lens, move(target_T_host, direction, inverse_depth + 0.01))
    speed = math.hypot(du - u, dv - v) * 100 + 1e-9  # pixels for a unit of inverse depth
    if not speed < 1e6:
        return -1.0, -1.0
    du, dv = (du - u) * 100 / speed, (dv - v) * 100 / speed
    nearer = min(inverse_depth * math.expm1(spread) * speed, _LONGEST_SEARCH_PX / 2) + reach_px
    farther = min(-inverse_depth * math.expm1(-spread) * speed, _LONGEST_SEARCH_PX / 2) + reach_px
    stride = max(abs(du), abs(dv))
    if stride < 0.5:
        du, dv, stride = 1.0, 0.0, 1.0
    sideways = (0, 1) if abs(du) > abs(dv) else (1, 0)
    best, best_u, best_v = -np.inf, u, v
    for along in range(-int(farther * stride + 0.5), int(nearer * stride + 0.5) + 1):
        for across in range(-reach_px, reach_px + 1):
            x = round(u + along * du / stride) + across * sideways[0]
            y = round(v + along * dv / stride) + across * sideways[1]
            if inside(target, x, y, _HALF + 1):
                product = energy = np.float32(0)
                for i in range(_SIDE):
                    for j in range(_SIDE):
                        value = target[np.uint32(y + i - _HALF), np.uint32(x + j - _HALF)]
                        product, energy = product + value * patch[i + 1, j + 1], energy + value * value
                merit = (
                    product
                    / math.sqrt(energy + 1)
                    * (1 - 0.05 * ((along / nearer) ** 2 + (across / reach_px) ** 2))
                )
                if merit > best:
                    best, best_u, best_v = merit, x, y
    return best_u, best_v


@inlined
def _settle(patch: Image, target: Image, lens: Lens, u: float, v: float, sighting: np.ndarray) -> float:
    """Slide the patch to its best fit, and write down the sighting if the two look alike."""
    gain = 1.0
    xx = xy = yy = own = seen = product = 0.0
    for _ in range(5):
        if not inside(target, u, v, _HALF):
            return 0.0
        xx = xy = yy = pull_u = pull_v = own = seen = product = 0.0
        for i in range(_SIDE):
            for j in range(_SIDE):
                du, dv = (
                    (patch[i + 1, j + 2] - patch[i + 1, j]) / 2,
                    (patch[i + 2, j + 1] - patch[i, j + 1]) / 2,
                )
                value, expected = bilinear(target, u + j - _HALF, v + i - _HALF), patch[i + 1, j + 1]
                error = expected - gain * value
                xx, xy, yy, pull_u, pull_v = (
                    xx + du * du,
                    xy + du * dv,
                    yy + dv * dv,
                    pull_u + du * error,
                    pull_v + dv * error,
                )
                own, seen, product = own + expected**2, seen + value**2, product + value * expected
        gain = math.sqrt(own / seen)
        damping = 0.01 * (xx + yy)
        determinant = (xx + damping) * (yy + damping) - xy * xy
        du, dv = (
            ((yy + damping) * pull_u - xy * pull_v) / determinant,
            ((xx + damping) * pull_v - xy * pull_u) / determinant,
        )
        u, v = u + du, v + dv
        if du * du + dv * dv < 0.03**2:
            break
    likeness = product / math.sqrt(own * seen)
    if not (likeness > _LIKENESS and inside(target, u, v, 0)):
        return 0.0
    sighting[0], sighting[1], _ = ray(lens, u, v)
    # Along each axis of the patch: its steepness, less what noise and jagged edges account for.
    mismatch = 2 * own * (1 - likeness)
    angle, middle, radius = math.atan2(2 * xy, xx - yy) / 2, (xx + yy) / 2, math.hypot((xx - yy) / 2, xy)
    for axis in range(2):
        steepness = middle + (radius if axis == 0 else -radius) - 0.15 * mismatch - 0.04 * middle
        weight = 1 / math.sqrt(_BEST_PX**2 + 0.1 * mismatch / steepness) if steepness > 0 else 0.0
        turned = angle + axis * math.pi / 2
        sighting[2 + 2 * axis], sighting[3 + 2 * axis] = (
            weight * lens[0] * math.cos(turned),
            weight * lens[1] * math.sin(turned),
        )
    return (likeness - 0.5) * 2
