"""Learns which patches show the object, from photographs with masks."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from epivot.engines import Engine
from epivot.retrieval.describe import look_at
from epivot.retrieval.foreground import foreground, mask_features
from epivot.retrieval.photos import read_photo
from epivot_training.retrieval.datasets import Photo

_PHOTOS = 600
_PATCH_PENALTY = 30.0  # a patch's own features say what kind of thing it is, which transfers worst


def fit_foreground(backbone: Engine, photos: Sequence[Photo], workers: int) -> list[float]:
    """Logistic regression, by Newton's method."""

    def example(photo: Photo) -> tuple[NDArray, NDArray]:
        assert photo.mask is not None
        seen = look_at(backbone, read_photo(photo.path))
        side = math.isqrt(len(seen["patches"]))
        mask = cv2.resize(read_photo(photo.mask)[..., 0], (side, side), interpolation=cv2.INTER_AREA)
        return mask_features(seen["token"], seen["patches"], seen["attention"]), mask.ravel() / np.float32(
            255
        )

    some = photos[:: math.ceil(len(photos) / _PHOTOS)]
    with ThreadPoolExecutor(workers) as pool:
        examples = tqdm(pool.map(example, some), "foreground", len(some), mininterval=2)
        x, y = map(np.concatenate, zip(*examples, strict=True))
    coefficients, penalty = np.zeros(x.shape[1], np.float32), np.ones(x.shape[1])
    penalty[-backbone.model.reference_outputs["patches"].shape[1] :] = _PATCH_PENALTY
    for _ in range(8):
        p = foreground(x, coefficients)
        hessian = (x * (p * (1 - p))[:, None]).T @ x + np.diag(penalty)
        coefficients -= np.linalg.solve(hessian, x.T @ (p - y) + penalty * coefficients)
    return coefficients.tolist()
