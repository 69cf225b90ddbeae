"""Dense features: a vector for each 14 px cell of an image of any size."""

import math
from collections.abc import Sequence

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray

from epivot.engines import Engine
from epivot.retrieval import colour
from epivot.retrieval.backbone import BackboneSettings, preprocess

CELL_PX = 14
FEATURES = 122  # from the network; six of colour follow
CHANNELS = FEATURES + 6
_COLOUR_WEIGHT = 0.3
_COLOUR_AXES = colour.OPPONENTS * np.array([0.7, 2.4, 2.5], np.float32)  # brightness changes most with light


class DenseFeatures:
    """The network is shallow, so a cell depends little on far ones, and an image can be cut into tiles."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._settings = msgspec.convert(engine.model.settings, BackboneSettings)
        self.tile_px = self._settings.side_px

    def __call__(self, rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
        """(rows, columns, `CHANNELS`). The image's sides are multiples of `CELL_PX`."""
        (height, width), tile_px, side = rgb.shape[:2], self.tile_px, self.tile_px // CELL_PX
        rows, columns = math.ceil(height / tile_px), math.ceil(width / tile_px)
        padded: NDArray = cv2.copyMakeBorder(
            rgb, 0, rows * tile_px - height, 0, columns * tile_px - width, cv2.BORDER_REFLECT
        )
        tiles = (
            padded.reshape(rows, tile_px, columns, tile_px, 3).swapaxes(1, 2).reshape(-1, tile_px, tile_px, 3)
        )
        found = np.stack(
            [self.engine.run({"image": preprocess(tile, self._settings)})["cells"] for tile in tiles]
        )
        grid = (
            found.reshape(rows, columns, side, side, -1)
            .swapaxes(1, 2)
            .reshape(rows * side, columns * side, -1)
        )
        return np.dstack([grid[: height // CELL_PX, : width // CELL_PX], _colours(rgb)])

    def of_many(self, pictures: Sequence[NDArray[np.uint8]]) -> list[NDArray[np.float32]]:
        """The features of small pictures. They are packed in rows, because the network takes whole tiles."""
        tile_px, windows = self.tile_px, []
        left = top = bottom = 0
        for height, width, _ in (picture.shape for picture in pictures):
            if left + width > tile_px:
                left, top = 0, bottom
            if top % tile_px + height > tile_px:
                left, top = 0, math.ceil(top / tile_px) * tile_px
            windows.append(np.s_[top : top + height, left : left + width])
            left, bottom = left + width, max(bottom, top + height)
        mosaic = np.full((bottom, tile_px, 3), 128, np.uint8)
        for picture, window in zip(pictures, windows, strict=True):
            mosaic[window] = picture
        grid = self(mosaic)
        return [
            grid[tuple(slice(s.start // CELL_PX, s.stop // CELL_PX) for s in window)] for window in windows
        ]


def _colours(rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
    """As sines and cosines, so that the product of two cells falls with their difference in colour."""
    size = rgb.shape[1] // CELL_PX, rgb.shape[0] // CELL_PX
    means = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA) / np.float32(255)
    angles = np.log(means + np.float32(0.08)) @ _COLOUR_AXES
    return np.dstack([np.cos(angles), np.sin(angles)]) * np.float32(math.sqrt(_COLOUR_WEIGHT / 3))


def resized(rgb: NDArray[np.uint8], width: int, height: int) -> NDArray:
    return cv2.resize(
        rgb, (width, height), interpolation=cv2.INTER_AREA if width < rgb.shape[1] else cv2.INTER_LINEAR
    )
