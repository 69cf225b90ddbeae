"""The table of landmarks: patches of the colour image, each with a depth in the view it was cut from."""

import math

import numpy as np

from epivot.odometry.kernels import Image, inlined, kernel
from epivot.odometry.keyframe import Keyframe
from epivot.odometry.view import View

WINDOW = 8  # views that are adjusted together
LEVELS = (0, 1)
PATCH_PX = 8
# Variances are of the logarithm of the inverse depth, and weights are their inverses.
LANDMARK = np.dtype(
    [
        ("host", np.int64),  # the view that it was cut from
        ("level", np.int64),
        ("pixel", np.float64, 2),
        ("ray", np.float64, 2),
        ("inverse_depth", np.float64),
        ("variance", np.float64),
        ("triangulated", np.float64, 2),  # the logarithm and its variance by the sightings alone
        ("guess", np.float64),  # an inverse depth, right up to a factor that its host's landmarks share
        ("guess_weight", np.float64),
        ("floor", np.float64),  # the inverse depth at which its ray meets the floor
        ("floor_weight", np.float64),
        (
            "sought",
            np.float64,
            3,
        ),  # in the newest view: the ray that it was looked for on, and its vote or NaN
        # In each view: the ray that it was found on, and two rows that weigh an error in that ray.
        ("sightings", np.float64, (WINDOW, 6)),
    ]
)
_COUNTS = (200, 100)  # at most, on each level of a view
_AROUND = 0.1  # radians: the neighbourhood in which old landmarks speak for a new one
# Their mean vote there, against that in the better parts of the image.
_VANISHED, _VANISHED_IN_BLUR, _GONE = 0.75, 0.5, 0.35
_LARGE = 0.2  # of the view
_PLACES = np.mgrid[0.1:0.9:14j, 0.15:0.85:8j].reshape(2, -1).T  # shares of the width and the height
_FAINTEST = 6.0  # a patch's summed squares of contrast differences
_MEASURED, _SKETCHED = 0.02, 0.6  # the relative spread of a depth that was read, and of one filled in


def plant(key: Keyframe, host: int, trust_readings: bool) -> np.ndarray:
    """New landmarks in a keyframe."""
    planted = []
    for level in LEVELS:
        pixels = _corners(key.view.contrast[level], _COUNTS[level])
        inverse_depth, spread = key.depth_at(pixels, level)
        fx, fy, cx, cy = key.view.lenses[level]
        new = np.zeros(len(pixels), LANDMARK)
        new["host"], new["level"], new["pixel"], new["ray"] = (
            host,
            level,
            pixels,
            (pixels - (cx, cy)) / (fx, fy),
        )
        guess(new, inverse_depth, 0.0, np.where(trust_readings & (spread < 0.05), _MEASURED, _SKETCHED))
        planted.append(new)
    return np.concatenate(planted)


def guess(
    landmarks: np.ndarray, inverse_depth: np.ndarray, nearer: float, spread: np.ndarray | float
) -> None:
    landmarks["guess"], landmarks["inverse_depth"] = inverse_depth, inverse_depth * math.exp(nearer)
    landmarks["variance"], landmarks["guess_weight"] = spread**2, spread**-2


def unobstructed(new: np.ndarray, old: np.ndarray, sharp: bool) -> np.ndarray:
    """The new landmarks, less those where the old ones have vanished: something is passing in front."""
    sought = old["sought"][old["sought"][:, 2] >= 0]
    if min(len(new), len(sought)) < 30:
        return new
    votes = _votes_around(new["ray"], sought)[0]
    return new[votes >= (_VANISHED if sharp else _VANISHED_IN_BLUR) * np.percentile(votes, 75)]


def is_obscured(old: np.ndarray, view: View) -> bool:
    """Whether old landmarks are gone from a large part of the view, while they are found elsewhere."""
    sought = old["sought"][old["sought"][:, 2] >= 0]
    if len(sought) < 40:
        return False
    (fx, fy, cx, cy), (height, width) = view.lenses[0], view.contrast[0].shape
    votes, weights = _votes_around((_PLACES * (width, height) - (cx, cy)) / (fx, fy), sought)
    return bool(np.mean((weights > 0.5) & (votes < _GONE * np.percentile(votes, 75))) > _LARGE)


def _votes_around(rays: np.ndarray, sought: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean vote of the landmarks near each ray, and how many they are worth."""
    apart = np.square(rays[:, :1] - sought[:, 0]) + np.square(rays[:, 1:] - sought[:, 1])
    near = 1 / (1 + apart / _AROUND**2)
    near *= near * near
    return near @ sought[:, 2] / near.sum(1), near.sum(1)


def sighted(landmarks: np.ndarray, view: int) -> np.ndarray:
    return np.asarray(landmarks["sightings"][:, view, 2:4].any(1))


@kernel
def _corners(contrast: Image, count: int) -> np.ndarray:
    """(N, 2) pixels: in each cell of a grid, the patch that is easiest to place; an edge, if no corner."""
    (height, width), sums = contrast.shape, _running_sums(contrast)
    cell, margin = max(4, round(math.sqrt(height * width / count))), PATCH_PX // 2 + 2
    pixels, found = np.empty(((height // cell + 1) * (width // cell + 1), 2), np.int64), 0
    for top in range(margin, height - margin, cell):
        for left in range(margin, width - margin, cell):
            best, pixels[found, 0] = 0.0, -1
            for y in range(top, min(top + cell, height - margin), 2):
                for x in range(left, min(left + cell, width - margin), 2):
                    xx, xy, yy = _box(sums[0], x, y), _box(sums[1], x, y), _box(sums[2], x, y)
                    merit = (xx * yy - xy * xy) / (xx + yy) + 0.05 * (xx + yy)
                    if merit > best and xx + yy > _FAINTEST:
                        best, pixels[found, 0], pixels[found, 1] = merit, x, y
            found += pixels[found, 0] >= 0
    return pixels[:found]


@inlined
def _running_sums(contrast: Image) -> Image:
    """Of the three products of the gradient."""
    sums = np.zeros((3, *contrast.shape), np.float32)
    for y in range(1, contrast.shape[0] - 1):
        row = (0.0, 0.0, 0.0)
        for x in range(1, contrast.shape[1] - 1):
            du, dv = contrast[y, x + 1] - contrast[y, x - 1], contrast[y + 1, x] - contrast[y - 1, x]
            if not math.isnan(du + dv):
                row = row[0] + du * du, row[1] + du * dv, row[2] + dv * dv
            for k in range(3):
                sums[k, y, x] = sums[k, y - 1, x] + row[k]
    return sums


@inlined
def _box(sums: Image, x: int, y: int) -> float:
    return sums[y + 2, x + 2] - sums[y - 3, x + 2] - sums[y + 2, x - 3] + sums[y - 3, x - 3]
