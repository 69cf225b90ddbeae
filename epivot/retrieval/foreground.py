"""Which patches show the object. A shared background must not make two objects look alike."""

import math

import numpy as np
from numpy.typing import NDArray

from epivot.retrieval.boxes import Box


def unit(vectors: NDArray) -> NDArray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + np.float32(1e-9))


def cell_centres(count: int) -> NDArray:
    """(x, y) of each of a square grid's cells, where the image spans −1 to 1."""
    side = math.isqrt(count)
    along = (np.arange(side, dtype=np.float32) + 0.5) * 2 / side - 1
    return np.stack(np.meshgrid(along, along), axis=-1).reshape(-1, 2)


def mask_features(token: NDArray, patches: NDArray, attention: NDArray) -> NDArray[np.float32]:
    """(patches, features) for the logistic regression of `foreground`. The patch itself comes last."""
    patches, cells = unit(patches), cell_centres(len(patches))
    attended = np.minimum(attention / np.quantile(attention, 0.9), 1.5)
    central = np.exp(-2 * np.square(cells).sum(axis=1))
    on_border = np.abs(cells).max(axis=1) == cells.max()
    typical = patches @ unit(token)
    typical = (typical - typical.mean()) / (typical.std() + 1e-6)
    own = [
        attended,
        np.log(attention * len(attention) + 1e-3),
        central,
        on_border,
        attended * central,
        typical,
    ]
    direct = np.stack(own, axis=1).astype(np.float32)
    # Patches that look alike belong together: the wall behind an object's centre also touches the border.
    alike = np.exp(10 * (patches @ patches.T - 1))
    alike /= alike.sum(axis=1, keepdims=True)
    spread = alike @ direct
    overall = np.broadcast_to(np.append(direct.mean(axis=0), np.float32(1)), (len(direct), len(own) + 1))
    return np.hstack([direct, spread, alike @ spread, overall, patches])


def foreground(mask_features: NDArray, coefficients: NDArray) -> NDArray[np.float32]:
    """Each patch's probability."""
    return (1 + np.tanh(np.clip(mask_features @ coefficients, -10, 10) / 2)) / 2


def object_box(mask: NDArray[np.uint8]) -> Box:
    """Around the part of the mask that is surely the object, with a margin."""
    sure, edges = np.maximum(mask - np.float32(0.4 * mask.max()), 1e-3), []
    for along in (sure.sum(axis=0), sure.sum(axis=1)):
        low, high = np.searchsorted(along.cumsum() / along.sum(), [0.01, 0.99]).tolist()
        margin = 0.1 * (high - low) + 1
        edges.append((max(low - margin, 0), min(high + 1 + margin, len(along))))
    (x0, x1), (y0, y1) = edges
    return x0, y0, x1, y1


def mask_feature_count(channels: int) -> int:
    return mask_features(np.ones(channels), np.ones((1, channels)), np.ones(1)).shape[1]
