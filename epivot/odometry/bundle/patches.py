"""Finds landmarks in a new view: warp the patch, scan along its epipolar line, and slide it into place."""

import math

import numpy as np

from epivot.geometry import Array, Pose
from epivot.odometry.bundle.landmarks import PATCH_PX
from epivot.odometry.kernels import Image, Lens, bilinear, inlined, inside, kernel, move, project, ray

_HALF = PATCH_PX // 2
_LONGEST_SCAN_PX = 24  # each way
_ALIKE = 0.7  # the least correlation of a sighting
_BEST_PX = 0.15  # the error of a perfect one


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
) -> tuple[int, float]:
    """Write sightings in `slot` for one host's landmarks of one level, within `reach_px` of their lines.

    Returns how many were in view, and their votes: 1 for a perfect match, 0 for none.
    """
    patch, sought, votes = np.empty((PATCH_PX + 2, PATCH_PX + 2), np.float32), 0, 0.0
    for landmark in landmarks:
        if landmark.level == level:
            landmark.sightings[slot], landmark.sought[2] = 0, np.nan
            if _cut(patch, host, lens, target_T_host, landmark):
                u, v = _scan(patch, target, lens, target_T_host, landmark, reach_px)
                if not math.isnan(u):
                    vote = _slide(patch, target, lens, u, v, landmark.sightings[slot])
                    sought, votes = sought + 1, votes + vote
                    landmark.sought[0], landmark.sought[1], _ = ray(lens, u, v)
                    landmark.sought[2] = vote
    return sought, votes


@inlined
def _cut(patch: Image, host: Image, lens: Lens, target_T_host: Pose, landmark: np.record) -> bool:
    """The landmark, with a rim, as the target would see it if it faced its host."""
    x, y, inverse_depth = landmark.pixel[0], landmark.pixel[1], landmark.inverse_depth
    u, v = project(lens, move(target_T_host, ray(lens, x, y), inverse_depth))
    a, c = project(lens, move(target_T_host, ray(lens, x + 1, y), inverse_depth))
    b, d = project(lens, move(target_T_host, ray(lens, x, y + 1), inverse_depth))
    a, b, c, d = a - u, b - u, c - v, d - v
    area, total = a * d - b * c, 0.0
    if not (inside(host, u, v, _HALF + 1) and 0.4 < area < 3.0):
        return False
    for i in range(PATCH_PX + 2):
        for j in range(PATCH_PX + 2):
            du, dv = (j - _HALF - 1) / area, (i - _HALF - 1) / area
            u, v = x + d * du - b * dv, y - c * du + a * dv
            patch[i, j] = bilinear(host, u, v) if inside(host, u, v, 0) else np.nan
            total += patch[i, j]
    return not math.isnan(total)


@inlined
def _scan(
    patch: Image, target: Image, lens: Lens, target_T_host: Pose, landmark: np.record, reach_px: int
) -> tuple[float, float]:
    """The likeliest whole pixel in a band along the plausible stretch of the epipolar line."""
    direction, inverse_depth = (landmark.ray[0], landmark.ray[1], 1.0), landmark.inverse_depth
    u, v = project(lens, move(target_T_host, direction, inverse_depth))
    du, dv = project(lens, move(target_T_host, direction, 1.01 * inverse_depth))
    speed = max(abs(du - u), abs(dv - v))  # pixels for one per cent of inverse depth
    if not speed < 100:
        return np.nan, np.nan
    du, dv = ((du - u) / speed, (dv - v) / speed) if speed > 1e-9 else (1.0, 0.0)
    spread = 2 * math.sqrt(landmark.variance) + 0.05
    nearer = round(min(100 * math.expm1(spread) * speed, _LONGEST_SCAN_PX)) + reach_px
    farther = round(min(-100 * math.expm1(-spread) * speed, _LONGEST_SCAN_PX)) + reach_px
    sideways = (0, 1) if abs(du) > abs(dv) else (1, 0)
    best, best_u, best_v = -np.inf, u, v
    for along in range(-farther, nearer + 1):
        for across in range(-reach_px, reach_px + 1):
            x, y = round(u + along * du) + across * sideways[0], round(v + along * dv) + across * sideways[1]
            if inside(target, x, y, _HALF + 1):
                # Of two equally good places, as along an edge, take the one that was expected.
                merit = _correlation(patch, target, x, y) * (
                    1 - 0.05 * ((along / nearer) ** 2 + (across / reach_px) ** 2)
                )
                if merit > best:
                    best, best_u, best_v = merit, x, y
    return best_u, best_v


@inlined
def _correlation(patch: Image, target: Image, x: int, y: int) -> float:
    product = energy = np.float32(0)
    for i in range(PATCH_PX):
        for j in range(PATCH_PX):
            value = target[np.uint32(y + i - _HALF), np.uint32(x + j - _HALF)]
            product, energy = product + value * patch[i + 1, j + 1], energy + value * value
    return float(product) / math.sqrt(energy + 1)


@inlined
def _slide(patch: Image, target: Image, lens: Lens, u: float, v: float, sighting: Array) -> float:
    """Lucas-Kanade to the best fit. Writes the sighting if the two look alike, and returns its vote."""
    gain, xx, xy, yy, own, likeness = 1.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for _ in range(5):
        if not inside(target, u, v, _HALF):
            return 0.0
        xx = xy = yy = pull_u = pull_v = own = seen = product = 0.0
        for i in range(PATCH_PX):
            for j in range(PATCH_PX):
                du, dv = (
                    (patch[i + 1, j + 2] - patch[i + 1, j]) / 2,
                    (patch[i + 2, j + 1] - patch[i, j + 1]) / 2,
                )
                value, wanted = bilinear(target, u + j - _HALF, v + i - _HALF), patch[i + 1, j + 1]
                xx, xy, yy = xx + du * du, xy + du * dv, yy + dv * dv
                pull_u, pull_v = pull_u + du * (wanted - gain * value), pull_v + dv * (wanted - gain * value)
                own, seen, product = own + wanted**2, seen + value**2, product + value * wanted
        gain, likeness = math.sqrt(own / seen), product / math.sqrt(own * seen)
        a, d = xx + 0.01 * (xx + yy), yy + 0.01 * (xx + yy)  # damped, or it would run along an edge
        du, dv = (
            (d * pull_u - xy * pull_v) / (a * d - xy * xy),
            (a * pull_v - xy * pull_u) / (a * d - xy * xy),
        )
        u, v = u + du, v + dv
        if du * du + dv * dv < 0.03**2:
            break
    if not (likeness > _ALIKE and inside(target, u, v, 0)):
        return 0.0
    sighting[0], sighting[1], _ = ray(lens, u, v)
    _weigh(sighting, lens, xx, xy, yy, 2 * own * (1 - likeness))
    return 2 * likeness - 1


@inlined
def _weigh(sighting: Array, lens: Lens, xx: float, xy: float, yy: float, mismatch: float) -> None:
    """Along each axis of the patch, by its steepness, less what noise and jagged edges account for."""
    angle, middle, radius = math.atan2(2 * xy, xx - yy) / 2, (xx + yy) / 2, math.hypot((xx - yy) / 2, xy)
    for axis in range(2):
        steepness = 0.96 * middle + (radius if axis == 0 else -radius) - 0.15 * mismatch
        weight = 1 / math.sqrt(_BEST_PX**2 + 0.1 * abs(mismatch) / steepness) if steepness > 0 else 0.0
        sighting[2 + 2 * axis] = weight * lens[0] * math.cos(angle + axis * math.pi / 2)
        sighting[3 + 2 * axis] = weight * lens[1] * math.sin(angle + axis * math.pi / 2)
