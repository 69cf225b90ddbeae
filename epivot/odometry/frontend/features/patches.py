"""Finds landmarks in a new frame: warp the patch, search the epipolar line, refine by Lucas-Kanade."""

import math

import numpy as np

from epivot.geometry import Array, Pose
from epivot.odometry import tuning
from epivot.odometry.kernels import Image, Intrinsics, blend, inlined, inside, kernel, move, project, ray
from epivot.odometry.shutter import moved

PATCH_PX = 8
_HALF = PATCH_PX // 2
_ONE_HALF = np.float32(0.5)
_STEP = 1e-2  # of the inverse depth, for the direction of the epipolar line


@kernel
def track_patches(
    landmarks: np.ndarray,
    chosen: np.ndarray,
    level: int,
    host: Image,
    target: Image,
    intrinsics: Intrinsics,
    target_T_host: Pose,
    skews: tuple[Array, Array],
    slot: int,
    reach_px: int,
) -> tuple[int, float]:
    """Writes in `slot` where a host's chosen landmarks of one level are, within `reach_px` of their lines.

    Returns how many were in view, and their scores: 1 for a perfect match, 0 for none.
    """
    patch, in_view, scores = np.empty((PATCH_PX + 2, PATCH_PX + 2), np.float32), 0, 0.0
    rows = np.empty((4, PATCH_PX**2), np.float32)
    for n, landmark in enumerate(landmarks):
        if chosen[n] and landmark.level == level:
            landmark.observations[slot] = 0
            if _warp(patch, host, intrinsics, target_T_host, landmark):
                u, v = _search(patch, target, intrinsics, target_T_host, skews, landmark, reach_px)
                if not math.isnan(u):
                    score = _refine(patch, rows, target, intrinsics, u, v, landmark.observations[slot])
                    in_view, scores = in_view + 1, scores + score
    return in_view, scores


@inlined
def _warp(
    patch: Image, host: Image, intrinsics: Intrinsics, target_T_host: Pose, landmark: np.record
) -> bool:
    """The landmark, with a rim, as the target would see it if it faced its host."""
    x, y, inverse_depth = landmark.pixel[0], landmark.pixel[1], landmark.tracked[0]
    u, v = project(intrinsics, move(target_T_host, ray(intrinsics, x, y), inverse_depth))
    a, c = project(intrinsics, move(target_T_host, ray(intrinsics, x + 1, y), inverse_depth))
    b, d = project(intrinsics, move(target_T_host, ray(intrinsics, x, y + 1), inverse_depth))
    a, b, c, d = a - u, b - u, c - v, d - v
    area = a * d - b * c
    if not (inside(host, u, v, _HALF + 1) and 1 / 3 < area < 3):
        return False
    warp = np.float32(a / area), np.float32(b / area), np.float32(c / area), np.float32(d / area)
    if not inside(host, x, y, (_HALF + 1) * max(abs(d) + abs(b), abs(c) + abs(a)) / area + 1e-2):
        return False
    left, top = np.float32(x), np.float32(y)
    for i in range(PATCH_PX + 2):
        for j in range(PATCH_PX + 2):
            du, dv = np.float32(j - _HALF - 1), np.float32(i - _HALF - 1)
            at = left + warp[3] * du - warp[1] * dv, top - warp[2] * du + warp[0] * dv
            column, row = np.uint32(at[0]), np.uint32(at[1])
            patch[i, j] = blend(host, column, row, at[0] - np.floor(at[0]), at[1] - np.floor(at[1]))
    return not math.isnan(_sum(patch.ravel(), patch.ravel()))


@inlined
def _search(
    patch: Image,
    target: Image,
    intrinsics: Intrinsics,
    target_T_host: Pose,
    skews: tuple[Array, Array],
    landmark: np.record,
    reach_px: int,
) -> tuple[float, float]:
    """The likeliest whole pixel in a band along the plausible stretch of the epipolar line."""
    direction, inverse_depth = (landmark.ray[0], landmark.ray[1], 1.0), landmark.tracked[0]
    u, v = project(intrinsics, moved(target_T_host, direction, inverse_depth, *skews))
    du, dv = project(intrinsics, moved(target_T_host, direction, (1 + _STEP) * inverse_depth, *skews))
    speed = max(abs(du - u), abs(dv - v))  # pixels for one per cent of inverse depth
    if not (speed * _STEP < 1 and inside(target, u, v, _HALF + 1)):
        return np.nan, np.nan
    expected = _correlation(patch, target, round(u), round(v))
    if math.isnan(expected):  # masked
        return np.nan, np.nan
    du, dv = ((du - u) / speed, (dv - v) / speed) if speed > 1e-9 else (1.0, 0.0)
    extent = 2 * math.sqrt(landmark.tracked[1]) + tuning.LANDMARK_SCALE_SIGMA
    nearer = round(min(math.expm1(extent) * speed / _STEP, tuning.LONGEST_SEARCH_PX)) + reach_px
    farther = round(min(-math.expm1(-extent) * speed / _STEP, tuning.LONGEST_SEARCH_PX)) + reach_px
    # Where it was expected and looks alike, Lucas-Kanade converges without a search.
    own = _correlation(patch, patch, _HALF + 1, _HALF + 1)
    if nearer <= reach_px + tuning.BASIN_PX and expected > tuning.LEAST_CORRELATION * own:
        return u, v
    sideways = (0, 1) if abs(du) > abs(dv) else (1, 0)
    best, best_u, best_v = -np.inf, u, v
    for along in range(-farther, nearer + 1):
        for across in range(-reach_px, reach_px + 1):
            x, y = round(u + along * du) + across * sideways[0], round(v + along * dv) + across * sideways[1]
            if inside(target, x, y, _HALF + 1):
                # Of two equally good places, as along an edge, take the one that was expected.
                merit = _correlation(patch, target, x, y) * (
                    1 - tuning.PATCH_EDGE_SHARE * ((along / nearer) ** 2 + (across / reach_px) ** 2)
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
def _refine(
    patch: Image, rows: Image, target: Image, intrinsics: Intrinsics, u: float, v: float, observation: Array
) -> float:
    """Lucas-Kanade to the best fit. Writes the observation if the two look alike, and returns its score.

    `rows` holds the patch, its two slopes and the target's pixels, each flat so that sums are vectorised.
    """
    wanted, by_u, by_v, values = rows[0], rows[1], rows[2], rows[3]
    for i in range(PATCH_PX):
        for j in range(PATCH_PX):
            n = i * PATCH_PX + j
            wanted[n], by_u[n] = patch[i + 1, j + 1], _ONE_HALF * (patch[i + 1, j + 2] - patch[i + 1, j])
            by_v[n] = _ONE_HALF * (patch[i + 2, j + 1] - patch[i, j + 1])
    xx, xy, yy, own = _sum(by_u, by_u), _sum(by_u, by_v), _sum(by_v, by_v), _sum(wanted, wanted)
    own_u, own_v, gain, correlation = _sum(by_u, wanted), _sum(by_v, wanted), 1.0, 0.0
    for _ in range(5):
        if not inside(target, u, v, _HALF):
            return 0.0
        x, y, right, down = np.uint32(u - _HALF), np.uint32(v - _HALF), np.float32(u % 1), np.float32(v % 1)
        for i in range(PATCH_PX):
            for j in range(PATCH_PX):
                values[i * PATCH_PX + j] = blend(target, np.uint32(x + j), np.uint32(y + i), right, down)
        pull_u, pull_v = own_u - gain * _sum(by_u, values), own_v - gain * _sum(by_v, values)
        seen, product = _sum(values, values), _sum(values, wanted)
        gain, correlation = math.sqrt(own / seen), product / math.sqrt(own * seen)
        a, d = xx + 1e-2 * (xx + yy), yy + 1e-2 * (xx + yy)  # damped, or it would run along an edge
        du, dv = (
            (d * pull_u - xy * pull_v) / (a * d - xy * xy),
            (a * pull_v - xy * pull_u) / (a * d - xy * xy),
        )
        u, v = u + du, v + dv
        if du * du + dv * dv < tuning.CONVERGED_PX**2:
            break
    if not (correlation > tuning.LEAST_CORRELATION and inside(target, u, v, 0)):
        return 0.0
    observation[0], observation[1], _ = ray(intrinsics, u, v)
    _weigh(observation, intrinsics, xx, xy, yy, 2 * own * (1 - correlation))
    return 2 * correlation - 1


@inlined
def _weigh(
    observation: Array, intrinsics: Intrinsics, xx: float, xy: float, yy: float, mismatch: float
) -> None:
    """Along each axis of the patch, by its steepness, less what noise and jagged edges account for."""
    angle, middle, radius = math.atan2(2 * xy, xx - yy) / 2, (xx + yy) / 2, math.hypot((xx - yy) / 2, xy)
    for axis in range(2):
        steepness = (1 - tuning.PATCH_EDGE_SHARE) * middle + (radius if axis == 0 else -radius)
        steepness -= tuning.LEAST_SIGNAL * mismatch
        weight = (
            1 / math.sqrt(tuning.PIXEL_SIGMA**2 + tuning.LEAST_SIGNAL * abs(mismatch) / steepness)
            if steepness > 0
            else 0.0
        )
        observation[2 + 2 * axis] = weight * intrinsics[0] * math.cos(angle + axis * math.pi / 2)
        observation[3 + 2 * axis] = weight * intrinsics[1] * math.sin(angle + axis * math.pi / 2)


@inlined
def _sum(a: Image, b: Image) -> float:
    total = np.float32(0)
    for n in range(len(a)):
        total += a[n] * b[n]
    return float(total)
