"""Finds landmarks in a new frame: warp the patch, search the epipolar line, refine by Lucas-Kanade."""

import math

import numpy as np

from epivot.geometry import Array, Pose
from epivot.odometry import tuning
from epivot.odometry.kernels import Image, Intrinsics, bilinear, inlined, inside, kernel, move, project, ray

PATCH_PX = 8
_HALF = PATCH_PX // 2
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
    slot: int,
    reach_px: int,
) -> tuple[int, float]:
    """Writes in `slot` where a host's chosen landmarks of one level are, within `reach_px` of their lines.

    Returns how many were in view, and their scores: 1 for a perfect match, 0 for none.
    """
    patch, in_view, scores = np.empty((PATCH_PX + 2, PATCH_PX + 2), np.float32), 0, 0.0
    for n, landmark in enumerate(landmarks):
        if chosen[n] and landmark.level == level:
            landmark.observations[slot] = 0
            if _warp(patch, host, intrinsics, target_T_host, landmark):
                u, v = _search(patch, target, intrinsics, target_T_host, landmark, reach_px)
                if not math.isnan(u):
                    score = _refine(patch, target, intrinsics, u, v, landmark.observations[slot])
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
    area, total = a * d - b * c, 0.0
    if not (inside(host, u, v, _HALF + 1) and 1 / 3 < area < 3):
        return False
    for i in range(PATCH_PX + 2):
        for j in range(PATCH_PX + 2):
            du, dv = (j - _HALF - 1) / area, (i - _HALF - 1) / area
            u, v = x + d * du - b * dv, y - c * du + a * dv
            patch[i, j] = bilinear(host, u, v) if inside(host, u, v, 0) else np.nan
            total += patch[i, j]
    return not math.isnan(total)


@inlined
def _search(
    patch: Image,
    target: Image,
    intrinsics: Intrinsics,
    target_T_host: Pose,
    landmark: np.record,
    reach_px: int,
) -> tuple[float, float]:
    """The likeliest whole pixel in a band along the plausible stretch of the epipolar line."""
    direction, inverse_depth = (landmark.ray[0], landmark.ray[1], 1.0), landmark.tracked[0]
    u, v = project(intrinsics, move(target_T_host, direction, inverse_depth))
    du, dv = project(intrinsics, move(target_T_host, direction, (1 + _STEP) * inverse_depth))
    speed = max(abs(du - u), abs(dv - v))  # pixels for one per cent of inverse depth
    if not speed * _STEP < 1 or math.isnan(_correlation(patch, target, round(u), round(v))):  # masked
        return np.nan, np.nan
    du, dv = ((du - u) / speed, (dv - v) / speed) if speed > 1e-9 else (1.0, 0.0)
    extent = 2 * math.sqrt(landmark.tracked[1]) + tuning.LANDMARK_SCALE_SIGMA
    nearer = round(min(math.expm1(extent) * speed / _STEP, tuning.LONGEST_SEARCH_PX)) + reach_px
    farther = round(min(-math.expm1(-extent) * speed / _STEP, tuning.LONGEST_SEARCH_PX)) + reach_px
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
    patch: Image, target: Image, intrinsics: Intrinsics, u: float, v: float, observation: Array
) -> float:
    """Lucas-Kanade to the best fit. Writes the observation if the two look alike, and returns its score."""
    gain, xx, xy, yy, own, correlation = 1.0, 0.0, 0.0, 0.0, 0.0, 0.0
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
        steepness -= tuning.PATCH_NOISE * mismatch
        weight = (
            1 / math.sqrt(tuning.PIXEL_SIGMA**2 + tuning.PATCH_NOISE * abs(mismatch) / steepness)
            if steepness > 0
            else 0.0
        )
        observation[2 + 2 * axis] = weight * intrinsics[0] * math.cos(angle + axis * math.pi / 2)
        observation[3 + 2 * axis] = weight * intrinsics[1] * math.sin(angle + axis * math.pi / 2)
