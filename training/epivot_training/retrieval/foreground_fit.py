"""Learns which patches show the object, from photographs with masks."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from tqdm import tqdm

from epivot.engines import Engine
from epivot.retrieval.describe import look_at
from epivot.retrieval.foreground import clues, foreground
from epivot.retrieval.photos import read_photo
from epivot_training.retrieval.datasets import Photo

_PHOTOS = 600
_PATCH_PENALTY = 30.0  # a patch's own features say what kind of thing it is, which transfers worst


def fit_foreground(backbone: Engine, photos: Sequence[Photo]) -> list[float]:
    """Logistic regression, by Newton's method."""
    inputs, shares = [], []
    for photo in tqdm(photos[:: math.ceil(len(photos) / _PHOTOS)], "foreground", mininterval=2):
        assert photo.mask is not None
        seen = look_at(backbone, read_photo(photo.path))
        side = math.isqrt(len(seen["patches"]))
        inputs.append(clues(seen["token"], seen["patches"], seen["attention"]))
        shares.append(cv2.resize(read_photo(photo.mask)[..., 0], (side, side), interpolation=cv2.INTER_AREA))
    x, y = np.concatenate(inputs), np.ravel(shares).astype(np.float32) / 255
    coefficients, penalty = np.zeros(x.shape[1], np.float32), np.ones(x.shape[1])
    penalty[-seen["patches"].shape[1] :] = _PATCH_PENALTY
    for _ in range(8):
        p = foreground(x, coefficients)
        hessian = (x * (p * (1 - p))[:, None]).T @ x + np.diag(penalty)
        coefficients -= np.linalg.solve(hessian, x.T @ (p - y) + penalty * coefficients)
    return coefficients.tolist()
