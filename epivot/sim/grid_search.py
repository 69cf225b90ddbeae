"""Shortest paths on a grid. Coordinates are in cells, whose centres lie at whole numbers."""

import heapq
import math

import numpy as np
from numba import njit
from numpy.typing import NDArray


@njit(cache=True)
def search(cost: NDArray, start: tuple[int, int], goal: tuple[int, int]) -> NDArray:
    """A* through cells whose cost is at least 1, or 0 where blocked, as the border is.

    Returns the (N, 2) cells from start to goal: none, if there is no way.
    """
    spent, came_by = np.full(cost.shape, np.inf, np.float32), np.empty(cost.shape, np.int8)
    done = np.zeros(cost.shape, np.bool_)
    spent[start] = 0
    frontier = [(0.0, start[0], start[1])]
    while frontier and not done[goal]:
        _, x, y = heapq.heappop(frontier)
        if done[x, y]:
            continue
        done[x, y] = True
        for move in range(9):
            i, j = x + move // 3 - 1, y + move % 3 - 1
            if done[i, j] or not (cost[i, j] and cost[i, y] and cost[x, j]):
                continue
            total = spent[x, y] + cost[i, j] * (1.0 if move % 2 else math.sqrt(2))
            if total < spent[i, j]:
                spent[i, j], came_by[i, j] = total, move
                # Ties go to cells near the straight line, which pulls tight to the shortest path.
                heapq.heappush(frontier, (total + math.hypot(goal[0] - i, goal[1] - j), i, j))
    if not done[goal]:
        return np.empty((0, 2))
    cells = [goal]
    while cells[-1] != start:
        x, y = cells[-1]
        cells.append((x - came_by[x, y] // 3 + 1, y - came_by[x, y] % 3 + 1))
    return np.array(cells[::-1]).astype(np.float64)


@njit(cache=True)
def free_fraction(free: NDArray, start: NDArray, end: NDArray) -> float:
    """How much of a straight line, from its start, stays in free cells."""
    steps = math.ceil(8 * math.hypot(end[0] - start[0], end[1] - start[1])) + 1
    for step in range(1, steps + 1):
        x = round(start[0] + (end[0] - start[0]) * step / steps)
        y = round(start[1] + (end[1] - start[1]) * step / steps)
        if not (0 <= x < free.shape[0] and 0 <= y < free.shape[1] and free[x, y]):
            return (step - 1) / steps
    return 1.0


@njit(cache=True)
def pull_tight(free: NDArray, path: NDArray) -> NDArray:
    """The corners that remain when each point skips to the last one that it can see."""
    kept = [0]
    while kept[-1] < len(path) - 1:
        ahead = len(path) - 1
        while ahead > kept[-1] + 1 and free_fraction(free, path[kept[-1]], path[ahead]) < 1:
            ahead -= 1
        kept.append(ahead)
    return path[np.array(kept)]
