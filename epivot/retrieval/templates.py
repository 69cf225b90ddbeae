"""An enrolled view as the search sees it: small grids of dense features, in two sizes and eight rotations."""

import hashlib
import math
from dataclasses import dataclass

import cv2
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from epivot.retrieval.boxes import crop
from epivot.retrieval.dense import CELL_PX, DenseFeatures, resized
from epivot.retrieval.foreground import object_box

VERSION = 1  # raise it when the templates change: galleries keep them
# Each template's side in cells, and its clockwise rotation. Shallow features change with both.
POSES = ((4, 0), (6, 0), *((4, degrees) for degrees in range(45, 360, 45)))
CELLS = 24  # of a template, at most
FEATURE_SCALE = 250  # of the features that are kept as int8
REACH = 8  # no cell lies further from a template's centre
_KEY_CELLS = 16
# For the shortlist: the signs of 64 channels of each quadrant, and of all channels of the heaviest cells.
KEYS = np.dtype(
    [("quadrants", "<u8", 4), ("cells", "<u8", (_KEY_CELLS, 2)), ("places", "u1", (_KEY_CELLS, 2))]
)
_MAX_ASPECT = 5.0
_BACKGROUND_WEIGHT = 0.15  # a plain object shows only by its outline


@dataclass(frozen=True, eq=False)
class Templates:
    """Each array has a row for each of `POSES`."""

    features: NDArray[np.int8]  # (poses, CELLS, channels)
    offsets: NDArray[np.float32]  # (poses, CELLS, 2): x and y from the centre, in cells
    weights: NDArray[np.float32]  # (poses, CELLS); each row adds up to 1
    sizes: NDArray[np.float32]  # (poses, 2): the object's width and height before the rotation, in cells
    keys: NDArray[np.uint8]  # the bytes of a `KEYS` record for each

    def stored(self) -> tuple[bytes, bytes]:
        """As a gallery keeps it: the keys for the index, and the whole."""
        return self.keys.tobytes(), safetensors.numpy.save(vars(self))

    @classmethod
    def from_bytes(cls, content: bytes) -> "Templates":
        arrays: dict = safetensors.numpy.load(content)
        return cls(**arrays)


class TemplateMaker:
    def __init__(self, features: DenseFeatures, mask_model_id: str) -> None:
        self._features = features
        identity = f"templates {VERSION} {features.engine.model.sha256} {mask_model_id}"
        self.model_id = hashlib.sha256(identity.encode()).hexdigest()[:32]

    def make(self, rgb: NDArray[np.uint8], mask: NDArray[np.uint8]) -> Templates:
        """`mask` is high on the object, and spans the view at any resolution."""
        mask = cv2.resize(mask, rgb.shape[1::-1]).astype(np.uint8)
        box = object_box(mask)
        rgb, weights = crop(rgb, box), crop(mask, box) / np.float32(max(mask.max(), 1)) + _BACKGROUND_WEIGHT
        stretch = math.sqrt(np.clip(rgb.shape[1] / rgb.shape[0], 1 / _MAX_ASPECT, _MAX_ASPECT))
        sizes = np.array([(side * stretch, side / stretch) for side, _ in POSES], np.float32)
        posed = [_posed(rgb, weights, size, degrees) for size, (_, degrees) in zip(sizes, POSES, strict=True)]
        grids = self._features.of_many([picture for picture, _ in posed])
        parts = [_template(grid, cell_weights) for grid, (_, cell_weights) in zip(grids, posed, strict=True)]
        features, offsets, cell_weights, quadrants = map(np.stack, zip(*parts, strict=True))
        keys = np.zeros(len(POSES), KEYS)
        keys["quadrants"], keys["cells"] = signs(quadrants)[..., 0], signs(features[:, :_KEY_CELLS])
        keys["places"] = np.floor(offsets[:, :_KEY_CELLS]) + REACH
        return Templates(features, offsets, cell_weights, sizes, keys.view(np.uint8))


def signs(features: NDArray) -> NDArray[np.uint64]:
    """A bit for each channel, in words."""
    return np.ascontiguousarray(np.packbits(features > 0, axis=-1)).view("<u8")


def _posed(rgb: NDArray, weights: NDArray, size: NDArray, degrees: int) -> tuple[NDArray, NDArray]:
    """The picture at that size and rotation, in whole cells, and each cell's weight."""
    width, height = np.rint(CELL_PX * size).astype(int).tolist()
    warp = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), -degrees, 1)
    # The corners of a tilted box hold little of the object.
    cells = np.clip(np.rint(np.abs(warp[:, :2]) @ size * (0.85 if degrees % 90 else 1)), 2, None).astype(int)
    warp[:, 2] += (CELL_PX * cells - (width, height)) / 2
    canvas = (CELL_PX * cells).tolist()
    picture = cv2.warpAffine(resized(rgb, width, height), warp, canvas, borderMode=cv2.BORDER_REPLICATE)
    weights = cv2.warpAffine(resized(weights, width, height), warp, canvas)
    return picture, cv2.resize(weights, cells.tolist(), interpolation=cv2.INTER_AREA)


def _template(grid: NDArray, weights: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    rows, columns = weights.shape
    features, weights = grid.reshape(rows * columns, -1), weights.ravel()
    offsets = np.dstack(np.meshgrid(np.arange(columns), np.arange(rows))).reshape(-1, 2)
    offsets = (offsets - np.array([columns - 1, rows - 1]) / 2).astype(np.float32)
    (left, top), (right, bottom) = (1 - np.sign(offsets.T)) / 2, (1 + np.sign(offsets.T)) / 2
    quadrants = np.stack([top * left, top * right, bottom * left, bottom * right]) * weights @ features
    kept = np.resize(np.argsort(-weights), CELLS)
    weights = weights[kept] * (np.arange(CELLS) < rows * columns)
    whole = np.clip(np.rint(FEATURE_SCALE * features[kept]), -127, 127).astype(np.int8)
    return whole, offsets[kept], weights / weights.sum(), quadrants
