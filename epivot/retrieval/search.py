"""Proposes where enrolled objects are in a whole image, by matching templates against its dense features.

Each of four stages passes fewer templates to a dearer test, so the time grows slowly with the gallery's size.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot.retrieval import matching
from epivot.retrieval.boxes import Box, area, overlaps, shared_area
from epivot.retrieval.dense import CELL_PX, CHANNELS, DenseFeatures, resized
from epivot.retrieval.index import few_of_each
from epivot.retrieval.templates import CELLS, POSES, REACH, Templates, signs

_MOST_TILES = 12  # at the finest level
_LEVEL_STEP = 2.6  # between the scales of the pyramid, which the templates' two sizes bridge
_BY_QUADRANTS, _BY_CELLS, _BY_SCORE, _PLACED = 24_000, 128, 160, 32  # how many each stage passes on
_AN_OBJECT, _A_PLACE = 4, 2  # of those, so that no object and no part of the image crowds out the others
_PLACE_CELLS = 3  # the side of such a part
# Small templates match more often by chance, and rotated ones still more: most things stand upright.
_HANDICAPS = np.array([1.0 if degrees else 0.7 * (side == 4) for side, degrees in POSES])
_BITS_A_DEVIATION = 30  # turns a handicap into a Hamming distance
_INSTANCES = 3  # of one template at one level
_SHRINKAGE = 0.5  # added to each variance of the image's features, as a share of their mean
_MIN_DEVIATIONS = 1.2  # of a placement that is worth cutting out
# A logistic regression, fitted on rendered clutter, of whether a placement lies on its template's object.
_BIAS, _A_DEVIATION, _A_CORRELATION = -8.75, 1.87, 17.0
_MIN_LOGIT, _FAR_BETTER_LOGIT = -1.5, 6.0
_ALWAYS_TRIED = 2  # a new side of an object matches weakly, and in a bare scene nothing matches better


@dataclass(frozen=True)
class Proposal:
    object: str | None  # whose template matched, if any
    score: float  # of the match; the search's results have the log odds that it is no chance
    centre_px: tuple[float, float]
    size_px: tuple[float, float]  # before the rotation
    degrees: int = 0  # clockwise

    @classmethod
    def of_box(cls, box: Box) -> "Proposal":
        width, height = box[2] - box[0], box[3] - box[1]
        return cls(None, 0.0, (box[0] + width / 2, box[1] + height / 2), (width, height))

    @property
    def box(self) -> Box:
        """The upright box around the ellipse that fills the rotated one."""
        (x, y), (width, height), angle = self.centre_px, self.size_px, math.radians(self.degrees)
        half_x = math.hypot(width * math.cos(angle), height * math.sin(angle)) / 2
        half_y = math.hypot(width * math.sin(angle), height * math.cos(angle)) / 2
        return x - half_x, y - half_y, x + half_x, y + half_y

    @property
    def prior_logit(self) -> float:
        """Against a weak match. Of a whole image's places, some blank one looks like any plain object."""
        return min(self.score, 0.0)

    def cut_from(self, rgb: NDArray[np.uint8]) -> NDArray:
        """Turned as the enrolled view was."""
        size = np.maximum(np.rint(self.size_px), 1).astype(int)
        warp = cv2.getRotationMatrix2D(np.subtract(self.centre_px, 0.5).tolist(), self.degrees, 1)
        warp[:, 2] = np.rint(
            warp[:, 2] + size / 2 - self.centre_px
        )  # whole pixels keep an upright crop sharp
        return cv2.warpAffine(rgb, warp, size.tolist(), borderMode=cv2.BORDER_REPLICATE)


class _Level(NamedTuple):
    grid: NDArray[np.float32]  # (rows, columns, channels)
    cell_px: NDArray  # its width and height in the image


class Search:
    """Of one image. As in exemplar LDA, a feature counts for less the more of the image has it."""

    def __init__(self, rgb: NDArray[np.uint8], features: DenseFeatures) -> None:
        self._rgb, self._features = rgb, features
        levels = list(_pyramid(rgb, features))
        cells = np.concatenate([level.grid.reshape(-1, CHANNELS) for level in levels])
        self._mean = cells.mean(axis=0)
        variances, axes = np.linalg.eigh((cells - self._mean).T @ (cells - self._mean) / len(cells))
        variances = np.maximum(variances, 1e-6)
        inverses = 1 / (variances + _SHRINKAGE * variances.mean())
        self._whitening, self._deviations = (axes * inverses) @ axes.T, axes * (inverses * np.sqrt(variances))
        self._levels = [level._replace(grid=self._whitened(level.grid)) for level in levels]

    def propose(
        self, keys: NDArray, names: Sequence[str], templates_of: Callable[[int], Templates | None]
    ) -> list[Proposal]:
        """The best first. `keys`, `names` and `templates_of` are by the row of an enrolled view."""
        rows, poses = self._by_cells(keys, *self._by_quadrants(keys))
        first = few_of_each((names[row] for row in rows), _BY_CELLS, _AN_OBJECT)
        listed = [(names[rows[n]], found, poses[n]) for n in first if (found := templates_of(rows[n]))]
        placed = dict(itertools.islice(self._placed(listed), _BY_SCORE)) if listed else {}
        best = _distinct([*placed], 0.55)[:_PLACED]
        ranked = _distinct(self._rescored(best, placed), 0.4) if best else []
        return [
            one
            for number, one in enumerate(ranked)
            if (one.score >= _MIN_LOGIT or number < _ALWAYS_TRIED)
            and not any(_is_nested(one, better) for better in ranked[:number])
        ]

    def _by_quadrants(self, keys: NDArray) -> tuple[NDArray, NDArray]:
        """The rows and poses of the templates whose pooled features are nearest to any window's."""
        windows = {side: self._window_keys(side) for side in {side for side, _ in POSES}}
        kept, rows = max(_BY_QUADRANTS // len(POSES), 1), []
        for pose, (side, _) in enumerate(POSES):
            distances = matching.quadrant_distances(
                np.ascontiguousarray(keys["quadrants"][:, pose]), windows[side]
            )
            rows.append(np.argsort(distances, kind="stable")[:kept])
        return np.concatenate(rows), np.arange(len(POSES)).repeat(len(rows[0]))

    def _by_cells(self, keys: NDArray, rows: NDArray, poses: NDArray) -> tuple[list[int], list[int]]:
        """Of those, the best few for each part of the image by the signs of their cells, the best first."""
        # The levels lie one below the other. Around them are random signs, which match nothing.
        stride = self._levels[0].grid.shape[1] + REACH // 2
        height = sum(len(level.grid) + REACH // 2 for level in self._levels) + 2 * REACH
        image, top = (
            np.random.default_rng(0).integers(2**64, size=(height, stride, 2), dtype=np.uint64),
            REACH + 1,
        )
        for grid, _ in self._levels:
            image[top : top + len(grid), : grid.shape[1]] = signs(grid)
            top += len(grid) + REACH // 2
        steps = keys["places"][rows, poses].astype(np.intp) @ (1, stride)
        distances, at = matching.cell_distances(
            keys["cells"][rows, poses], steps, image.reshape(-1, 2).T.copy()
        )
        order = np.argsort(distances + _BITS_A_DEVIATION * _HANDICAPS[poses], kind="stable")
        places = at // stride // _PLACE_CELLS * stride + at % stride // _PLACE_CELLS
        order = order[few_of_each(places[order].tolist(), len(order), _A_PLACE)]
        return rows[order].tolist(), poses[order].tolist()

    def _placed(self, listed: Sequence[tuple[str, Templates, int]]) -> Iterator[tuple[Proposal, Templates]]:
        """Where each template fits, to a fraction of a cell, and at what scale, aspect and angle.

        The best come first. The score is how far its cells stand out, in the image's standard deviations.
        """
        features, offsets, weights = (
            np.stack([getattr(templates, field)[pose] for _, templates, pose in listed])
            for field in ("features", "offsets", "weights")
        )
        wanted, levels = self._standardised(features.reshape(-1, CHANNELS)), []
        for grid, _ in self._levels:
            similarities = (wanted @ grid.reshape(-1, CHANNELS).T).reshape(-1, CELLS, *grid.shape[:2])
            levels.append(matching.best_placements(similarities, offsets, weights, _INSTANCES))
        found = np.stack(levels)
        scores = found[..., 0] - _HANDICAPS[[pose for *_, pose in listed], None]
        best = np.argsort(-scores, axis=None)[: np.count_nonzero(scores >= _MIN_DEVIATIONS)]
        for at in zip(*np.unravel_index(best, scores.shape), strict=True):
            (name, templates, pose), cell_px, row = listed[at[1]], self._levels[at[0]].cell_px, found[at]
            degrees, scales = POSES[pose][1], row[3:5] * cell_px
            along = math.cos(math.radians(degrees)) ** 2  # how far the object's width lies along the image's
            width, height = (templates.sizes[pose] * (along * scales + (1 - along) * scales[::-1])).tolist()
            x, y = ((row[1:3] + 0.5) * cell_px).tolist()
            degrees += round(math.degrees(row[5]))
            yield Proposal(name, float(scores[at]), (x, y), (width, height), degrees), templates

    def _rescored(
        self, proposals: Sequence[Proposal], templates: dict[Proposal, Templates]
    ) -> list[Proposal]:
        """Cut out and brought to its template's size, a true match improves, and a chance one fades."""
        sizes = [np.maximum(np.rint(templates[one].sizes[0]), 2).astype(int) for one in proposals]
        pictures = [
            resized(one.cut_from(self._rgb), *(CELL_PX * size).tolist())
            for one, size in zip(proposals, sizes, strict=True)
        ]
        rescored = []
        for one, size, grid in zip(proposals, sizes, self._features.of_many(pictures), strict=True):
            own = templates[one]
            x, y = np.rint(own.offsets[0] + (size - 1) / 2).astype(int).T
            correlation = self._correlation(own.features[0], grid[y, x], own.weights[0])
            rescored.append(
                replace(one, score=_BIAS + _A_DEVIATION * one.score + _A_CORRELATION * correlation)
            )
        return rescored

    def _correlation(self, a: NDArray, b: NDArray, weights: NDArray) -> float:
        """Of two sets of cells, each less its mean: a shared colour or texture is not enough."""
        centred = np.stack([(cells - weights @ cells) * np.sqrt(weights)[:, None] for cells in (a, b)])
        products = (centred @ self._whitening).reshape(2, -1) @ centred.reshape(2, -1).T
        return float(products[0, 1] / np.sqrt(products[0, 0] * products[1, 1] + 1e-9))

    def _whitened(self, features: NDArray) -> NDArray[np.float32]:
        return (features - self._mean) @ self._whitening

    def _standardised(self, features: NDArray[np.int8]) -> NDArray[np.float32]:
        """Scaled so that each one's products with the image's whitened cells have a variance of 1."""
        rows = features.astype(np.float32)
        return rows / (np.linalg.norm(rows @ self._deviations, axis=1, keepdims=True) + np.float32(1e-6))

    def _window_keys(self, side: int) -> NDArray[np.uint64]:
        """(4, windows): the signs of the quadrants of every square of `side` cells."""
        half, found = side // 2, [np.empty((0, 4), np.uint64)]
        for grid, _ in self._levels:
            if min(grid.shape[:2]) >= side:
                sums = np.pad(grid[..., :64], ((1, 0), (1, 0), (0, 0))).cumsum(axis=0).cumsum(axis=1)
                sums = sums[half:] - sums[:-half]
                words = signs(sums[:, half:] - sums[:, :-half])
                corners = (
                    words[:-half, :-half],
                    words[:-half, half:],
                    words[half:, :-half],
                    words[half:, half:],
                )
                found.append(np.dstack(corners).reshape(-1, 4))
        return np.ascontiguousarray(np.concatenate(found).T)


def _pyramid(rgb: NDArray[np.uint8], features: DenseFeatures) -> Iterator[_Level]:
    """The finest level fills whole tiles at about the image's own scale."""
    size = np.array(rgb.shape[1::-1])
    shrunk = size * min(1, features.tile_px * math.sqrt(_MOST_TILES / size.prod()))
    tiles = np.clip(np.rint(shrunk / features.tile_px), 1, _MOST_TILES)
    cells = np.maximum(size * min((tiles * features.tile_px / size).min(), 1.5) / CELL_PX, 4)
    while (whole := np.rint(cells).astype(int)).min() >= 4:
        yield _Level(features(resized(rgb, *(CELL_PX * whole).tolist())), size / whole)
        cells /= _LEVEL_STEP


def _is_nested(one: Proposal, better: Proposal) -> bool:
    """Whether it lies in or around a far better match of its object: the same thing at a wrong scale."""
    if one.object != better.object or better.score < one.score + _FAR_BETTER_LOGIT:
        return False
    return shared_area(one.box, better.box) > 0.7 * min(area(one.box), area(better.box))


def _distinct(proposals: Sequence[Proposal], most_overlap: float) -> list[Proposal]:
    """Non-maximum suppression, the best first. Objects of two names may touch or hide each other."""
    ranked = sorted(proposals, key=lambda one: -one.score)
    names = np.array([one.object for one in ranked])
    clashes = overlaps([one.box for one in ranked]) >= np.where(names == names[:, None], most_overlap, 0.7)
    kept: list[int] = []
    for number, row in enumerate(clashes):
        if not row[kept].any():
            kept.append(number)
    return [ranked[number] for number in kept]
