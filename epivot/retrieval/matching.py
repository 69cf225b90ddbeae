"""The inner loops of the search: binary keys against every window, and a template against a feature grid."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

_STEPS = (0.12, 0.08, 0.05, 0.03)  # of the refinement, as shares of the template's size
_LEAST_SCALE, _MOST_SCALE, _MOST_STRETCH = 0.55, 1.8, 1.5
_TURN_COST = 1.0  # in the score's units, for each squared radian: a round thing fits at any angle


def _typed_popcount(_: Any, word: Any) -> tuple[Any, Callable]:
    return word(word), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


_popcount: Any = intrinsic(_typed_popcount)


@numba.njit(cache=True, nogil=True)
def quadrant_distances(keys: NDArray[np.uint64], windows: NDArray[np.uint64]) -> NDArray[np.int64]:
    """For each of the (N, 4) keys, the Hamming distance to the nearest of the (4, M) windows."""
    distances = np.empty(len(keys), np.int64)
    first, second, third, fourth = windows[0], windows[1], windows[2], windows[3]
    for row in range(len(keys)):
        a, b, c, d = keys[row]
        least = np.uint64(256)
        for n in range(len(first)):
            upper = _popcount(a ^ first[n]) + _popcount(b ^ second[n])
            least = min(least, upper + _popcount(c ^ third[n]) + _popcount(d ^ fourth[n]))
        distances[row] = least
    return distances


@numba.njit(cache=True, nogil=True)
def cell_distances(
    keys: NDArray[np.uint64], steps: NDArray[np.intp], image: NDArray[np.uint64]
) -> tuple[NDArray, NDArray]:
    """Each template's least Hamming distance, and its place along the (2, M) words of a flattened grid.

    `keys` are (N, cells, 2), and `steps` (N, cells) are the cells' offsets along the flattened grid.
    """
    distances, places = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
    totals = np.empty(max(image.shape[1] - steps.max(), 1), np.uint64)
    for row in range(len(keys)):
        totals[:] = 0
        for cell in range(keys.shape[1]):
            (a, b), first, second = (
                keys[row, cell],
                image[0, steps[row, cell] :],
                image[1, steps[row, cell] :],
            )
            for n in range(len(totals)):
                totals[n] += _popcount(a ^ first[n]) + _popcount(b ^ second[n])
        places[row] = totals.argmin()
        distances[row] = totals[places[row]]
    return distances, places


@numba.njit(cache=True, nogil=True, fastmath=True)
def best_placements(similarities: NDArray, offsets: NDArray, weights: NDArray, count: int) -> NDArray:
    """(templates, count, 6): the score, x, y, the scales along x and y and the clockwise angle in radians.

    `similarities` has a (rows, columns) map for each cell of each template. The places of one are separate.
    """
    found = np.empty((len(weights), count, 6))
    for template in range(len(weights)):
        _place(similarities[template], offsets[template], weights[template], found[template])
    return found


@numba.njit(cache=True, nogil=True, fastmath=True)
def _place(similarities: NDArray, offsets: NDArray, weights: NDArray, found: NDArray) -> None:
    _, rows, columns = similarities.shape
    scores = np.zeros((rows, columns), np.float32)
    phase_x, phase_y = offsets[0, 0] % 1, offsets[0, 1] % 1  # an even side has its centre between cells
    cells = np.count_nonzero(weights)  # the others pad a small template
    for cell in range(cells):
        right, down = round(offsets[cell, 0] - phase_x), round(offsets[cell, 1] - phase_y)
        first, weight = max(-right, 0), weights[cell]
        for y in range(max(-down, 0), min(rows - down, rows)):
            sums, terms = scores[y, first:], similarities[cell, y + down, first + right :]
            for x in range(min(len(sums), len(terms))):
                sums[x] += weight * terms[x]
    reach = np.abs(offsets).max()
    for number in range(len(found)):
        y, x = divmod(scores.argmax(), columns)
        found[number] = _refined(
            similarities, offsets, weights[:cells], x - phase_x, y - phase_y, 2 * reach + 1
        )
        gap = int(reach) + 1
        scores[max(y - gap, 0) : y + gap + 1, max(x - gap, 0) : x + gap + 1] = -1


@numba.njit(cache=True, nogil=True, fastmath=True)
def _refined(
    similarities: NDArray, offsets: NDArray, weights: NDArray, x: float, y: float, side: float
) -> tuple[float, float, float, float, float, float]:
    """Coordinate ascent on the place, the scale, the aspect and the angle."""
    best = _score(similarities, offsets, weights, x, y, 1.0, 1.0, 0.0), x, y, 1.0, 1.0, 0.0
    for step in _STEPS:
        for move in range(14):
            _, x, y, scale_x, scale_y, angle = best
            kind, change = move // 2, step if move % 2 else -step
            x += change * side * (kind == 0)
            y += change * side * (kind == 1)
            scale_x *= 1 + change * (kind in (2, 3, 4))
            scale_y *= 1 + change * (kind in (2, 3, 5))
            angle += 2 * change * (kind == 6)
            low, high = min(scale_x, scale_y), max(scale_x, scale_y)
            if low >= _LEAST_SCALE and high <= min(_MOST_SCALE, _MOST_STRETCH * low):
                score = _score(similarities, offsets, weights, x, y, scale_x, scale_y, angle)
                if score > best[0]:
                    best = score, x, y, scale_x, scale_y, angle
    return best


@numba.njit(cache=True, nogil=True, fastmath=True)
def _score(
    similarities: NDArray,
    offsets: NDArray,
    weights: NDArray,
    x: float,
    y: float,
    scale_x: float,
    scale_y: float,
    angle: float,
) -> float:
    """The weighted mean of the interpolated similarities. A cell outside the grid adds nothing."""
    _, rows, columns = similarities.shape
    total, cosine, sine = -_TURN_COST * angle**2, math.cos(angle), math.sin(angle)
    for cell in range(len(weights)):
        right, down = scale_x * offsets[cell, 0], scale_y * offsets[cell, 1]
        u, v = x + cosine * right - sine * down, y + sine * right + cosine * down
        if -0.5 <= u <= columns - 0.5 and -0.5 <= v <= rows - 0.5:
            u, v = min(max(u, 0.0), columns - 1.001), min(max(v, 0.0), rows - 1.001)
            left, top = int(u), int(v)
            upper, lower = similarities[cell, top, left], similarities[cell, top + 1, left]
            upper += (u - left) * (similarities[cell, top, left + 1] - upper)
            lower += (u - left) * (similarities[cell, top + 1, left + 1] - lower)
            total += weights[cell] * (upper + (v - top) * (lower - upper))
    return total
