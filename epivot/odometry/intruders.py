"""Finds moving things by depth: surfaces that stand where there was empty space a moment ago."""

import math
from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from epivot.geometry import Array, Pose, invert
from epivot.odometry.kernels import Image, Lens, inlined, inside, kernel, move, project, ray

# What a pixel is to the earlier images. The first two part one surface from the next.
_KINDS = 7
_EDGE, _SCENERY, _UNSEEN, _STANDING, _CHANGED, _SUDDEN, _INTRUDING = range(_KINDS)
_INTERVAL_S, _GLIMPSES = 0.2, 4  # between the earlier images, and their number
_SMALLEST, _NOTABLE, _WIDEST = 0.01, 0.1, 0.35  # of the image
_LARGEST = 0.5  # more at once says that the pose is wrong, or the scene new
_ALL_OVER, _COMPACT = 0.33, 0.6  # the middle half of the scene, over the image; of a thing, over the scene's
_PROVEN, _MOST = 0.1, 0.5  # shares of a surface
_SUDDEN_WITHIN_M, _SUDDENLY_NEARER = 1.5, 1.5
_ALIKE = 0.12  # the share by which a thing's depth may change from one frame to the next
_EARNED, _SETTLED_S = 3.0, 1.0  # to be scenery again, a thing stands thrice as long as it moved, or this long
_SUSPECT_S = 0.25  # and this long if it only came in suddenly
# The layers of a glimpse: inverse depth; that out to which the space around was empty, or 0 if unknown; and
# the seconds for which the pixel is yet to count as moving.
_READING, _CLEARANCE, _LEFT_S = range(3)


class _Glimpse(NamedTuple):
    view_T_map: Pose
    layers: Image


class Intruders:
    def __init__(self) -> None:
        self._glimpses: deque[_Glimpse] = deque(maxlen=_GLIMPSES)
        self._previous: _Glimpse | None = None  # while it shows something moving
        self._left_s: Image | None = None
        self._since_s = 0.0
        self.changed = 0.0  # the share of the last image that differed from the earlier ones
        self.misled = False  # whether the pose turns out to have been following a moving thing

    @property
    def proven(self) -> float:
        """The share of the last image that has been seen to move, rather than just suspected."""
        return 0.0 if self._left_s is None else float(np.mean(self._left_s > _SUSPECT_S))

    def forget(self) -> None:
        self._glimpses.clear()
        self._previous, self._left_s, self.misled = None, None, False

    def find(self, inverse_depth: Image, lens: Lens, map_T_view: Pose, elapsed_s: float) -> np.ndarray | None:
        """The pixels that moving things cover, if any."""
        self._since_s, self._left_s, self.misled = self._since_s + elapsed_s, None, False
        if not self._glimpses:
            return None
        kinds, tally = _compare(inverse_depth, lens, self._layers, self._poses @ map_T_view, self._sudden)
        self.changed = (tally[_CHANGED] + tally[_INTRUDING]) / kinds.size
        if self.changed > _NOTABLE and (followed := _followed(kinds, inverse_depth)) is not None:
            self.forget()
            self._left_s, self.misled = followed * np.float32(_SETTLED_S / 2), True
            return followed
        if not self._previous and tally[_SUDDEN] + tally[_INTRUDING] < _SMALLEST * kinds.size:
            return None
        inherited_s = np.zeros_like(inverse_depth)
        if previous := self._previous:
            _inherit(inherited_s, inverse_depth, lens, previous.layers, previous.view_T_map @ map_T_view)
        left_s = _judge(kinds, inherited_s, elapsed_s)
        moving = left_s > 0
        if np.mean(moving & (inherited_s == 0)) > _LARGEST:
            self.forget()
            self.misled = True
        elif moving.mean() > _SMALLEST:
            self._left_s = left_s
            return moving
        return None

    def remember(self, inverse_depth: Image, map_T_view: Pose, placed: bool) -> None:
        """A view that could not be placed weakens the chain to the earlier ones, so the oldest goes."""
        if not placed and self._glimpses:
            self._glimpses.popleft()
        due, self._previous = not self._glimpses or self._since_s >= _INTERVAL_S, None
        if placed and not due and self._left_s is None:
            return
        clearance = cv2.dilate(np.fmax(inverse_depth, np.float32(0)), np.ones((5, 5), np.uint8))
        left_s = np.zeros_like(inverse_depth) if self._left_s is None else self._left_s
        glimpse = _Glimpse(invert(map_T_view), np.array([inverse_depth, clearance, left_s]))
        if self._left_s is not None:
            self._previous = glimpse
        if due:
            self._glimpses.append(glimpse)
            # What comes in from the side far nearer than the scene cannot be checked, and would sway most.
            self._sudden = max(1 / _SUDDEN_WITHIN_M, _SUDDENLY_NEARER * float(clearance.mean()))
            self._since_s = 0.0
        if due or not placed:
            self._poses, self._layers = map(np.array, zip(*self._glimpses, strict=True))


def _followed(kinds: np.ndarray, inverse_depth: Image) -> np.ndarray | None:
    """A near, compact thing that seems to stand still while the scene all around it moves."""
    moved = (kinds == _CHANGED) | (kinds == _INTRUDING)
    still = (kinds == _SCENERY) & (inverse_depth > np.median(inverse_depth[moved]))
    if still.mean() < _NOTABLE:
        return None
    thing, scene = (
        np.ptp(np.percentile(np.nonzero(each), (25, 75), 1), 0) / kinds.shape for each in (still, moved)
    )
    return still if scene.min() > _ALL_OVER and min(thing / scene) < _COMPACT else None


def _judge(kinds: np.ndarray, inherited_s: Image, elapsed_s: float) -> Image:
    """The seconds for which each pixel is yet to count as moving. A surface moves as a whole."""
    heirs = inherited_s > 0
    doubtful = (kinds > _SCENERY) | (heirs & (kinds == _SCENERY))
    count, surfaces = cv2.connectedComponents(doubtful.astype(np.uint8), connectivity=4)
    tally = np.bincount((_KINDS * surfaces + kinds)[doubtful], minlength=_KINDS * count).reshape(count, -1)
    sizes, heir_counts = tally.sum(1), np.bincount(surfaces[heirs & doubtful], minlength=count)
    known = heir_counts > _MOST * sizes
    large = known | (sizes > _SMALLEST * kinds.size)
    caught = large & (tally[:, _INTRUDING] > _PROVEN * sizes)
    # What grows wider than this as it comes in is more likely a wall.
    sudden = large & (tally[:, _SUDDEN] > _PROVEN * sizes) & (sizes < _WIDEST * kinds.size)
    restless = known & (tally[:, _CHANGED] + tally[:, _INTRUDING] > _MOST * sizes)
    # Credit builds up while a thing is seen to move, and is spread thin as it grows: a false alarm dies out.
    mean_s = np.bincount(surfaces[doubtful], inherited_s[doubtful], count) / np.maximum(sizes, 1)
    left_s = np.where(caught | restless, mean_s + _EARNED * elapsed_s, known * (mean_s - elapsed_s))
    return left_s.clip(sudden * _SUSPECT_S, _SETTLED_S).astype(np.float32)[surfaces]


@kernel
def _compare(
    inverse_depth: Image, lens: Lens, glimpses: Image, glimpses_T_view: Array, sudden: float
) -> tuple[np.ndarray, np.ndarray]:
    """What each pixel is to the oldest glimpse that shows its place, and how many there are of each kind."""
    (height, width), tally = inverse_depth.shape, np.zeros(_KINDS, np.int64)
    kinds = np.full((height, width), _EDGE, np.uint8)
    for y in range(height - 1):
        for x in range(width - 1):
            here = inverse_depth[y, x]
            slope = abs(inverse_depth[y, x + 1] - here) + abs(inverse_depth[y + 1, x] - here)
            if not slope < 0.15 * here or _is_hollow(inverse_depth, lens, x, y):
                continue
            kind = _UNSEEN
            for k in range(len(glimpses)):
                row, column, near, within = _place(inverse_depth, lens, glimpses_T_view[k], x, y)
                clearance = glimpses[k, _CLEARANCE, row, column]
                if within and glimpses[k, _READING, row, column] > 0:
                    ahead, noise = near - glimpses[k, _READING, row, column], 0.02 * near + 0.006 + slope
                    kind = _INTRUDING if near > 1.1 * clearance + 0.03 else _CHANGED
                    if abs(ahead) < noise:
                        kind = _STANDING if glimpses[k, _LEFT_S, row, column] > 0 else _SCENERY
                    if kind != _CHANGED or ahead > 0:  # or else it was hidden
                        break
                elif kind != _CHANGED and here > sudden:  # unless it continues the scenery at the edge
                    new = near > _SUDDENLY_NEARER * min(clearance, sudden) or kind == _SUDDEN
                    kind = _SUDDEN if new or glimpses[k, _LEFT_S, row, column] > 0 else _UNSEEN
            kinds[y, x] = kind
            tally[kind] += 1
    return kinds, tally


@kernel
def _inherit(left_s: Image, inverse_depth: Image, lens: Lens, previous: Image, previous_T_view: Pose) -> None:
    """The time left to a moving thing passes to what is now in about the same place."""
    for y in range(inverse_depth.shape[0]):
        for x in range(inverse_depth.shape[1]):
            row, column, near, within = _place(inverse_depth, lens, previous_T_view, x, y)
            if within and abs(near - previous[_READING, row, column]) < _ALIKE * near:
                left_s[y, x] = previous[_LEFT_S, row, column]


@inlined
def _is_hollow(inverse_depth: Image, lens: Lens, x: int, y: int) -> bool:
    """Whether there is a crease, as where a foot meets the floor, of 25° or so and above the noise."""
    (height, width), here = inverse_depth.shape, inverse_depth[y, x]
    across, down = min(2, x, width - 1 - x), min(2, y, height - 1 - y)
    flat = 2 * here + here / lens[0] + 0.006
    return (
        inverse_depth[y, x - across] + inverse_depth[y, x + across] > flat
        or inverse_depth[y - down, x] + inverse_depth[y + down, x] > flat
    )


@inlined
def _place(
    inverse_depth: Image, lens: Lens, other_T_view: Pose, x: int, y: int
) -> tuple[int, int, float, bool]:
    """A pixel's row, column and inverse depth in another view, or the nearest if it is not within that."""
    point = move(other_T_view, ray(lens, x, y), inverse_depth[y, x])
    u, v = project(lens, point)
    (height, width), near = inverse_depth.shape, inverse_depth[y, x] / point[2]
    if inside(inverse_depth, u, v, 0):
        return int(v + 0.5), int(u + 0.5), near, True
    if math.isnan(u + v):
        return 0, 0, 0.0, False
    # Depth cameras are often blind along their very edge.
    return int(min(max(v, 3), height - 4)), int(min(max(u, 3), width - 4)), near, False
