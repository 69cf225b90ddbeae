"""What is kept of one view of an object, to compare it with others. Training uses the same code."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from epivot.engines import Engine
from epivot.retrieval import colour, keypoints
from epivot.retrieval.backbone import BackboneSettings, preprocess
from epivot.retrieval.foreground import cell_centres, clues, foreground, unit
from epivot.retrieval.photos import shrink

VERSION = 2  # raise it when `describe` or `evidence` changes: galleries and rerankers depend on both
PATCHES = 64
PATCH_SCALE = 300  # of the unit vectors that are kept as int8


@dataclass(frozen=True, eq=False)
class Description:
    descriptor: NDArray[np.float32]  # for the shortlist: the class token and coarse colours, of unit length
    token: NDArray[np.float32]  # the class token, of unit length
    texture: NDArray[np.float32]  # the mean of the object's early patches, of unit length
    patches: NDArray[np.int8]  # (2, PATCHES, channels) on the object, from an early layer and from the last
    cells: NDArray[np.float32]  # their centres, where the image spans −1 to 1
    weights: NDArray[np.float32]  # how surely each is on the object; they add up to 1
    patch_colours: NDArray[np.float32]  # their log mean colours
    histograms: NDArray[np.uint8]  # as photographed, at one exposure, balanced to grey; and the background's
    keypoint_frames: NDArray[np.float32]
    keypoint_descriptors: NDArray[np.uint8]

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(
            {name: np.ascontiguousarray(array) for name, array in vars(self).items()}
        )

    @classmethod
    def from_bytes(cls, content: bytes) -> "Description":
        arrays: dict = safetensors.numpy.load(content)
        return cls(**arrays)


class Describer:
    def __init__(self, backbone: Engine, foreground_coefficients: Sequence[float]) -> None:
        self._backbone = backbone
        self._coefficients = np.array(foreground_coefficients, np.float32)
        identity = f"{backbone.model.sha256} {VERSION}".encode() + self._coefficients.tobytes()
        self.model_id = hashlib.sha256(identity).hexdigest()[:32]  # descriptions compare within one id only

    def describe(self, rgb: NDArray[np.uint8]) -> Description:
        rgb = shrink(rgb)
        seen = look_at(self._backbone, rgb)
        on_object = foreground(clues(seen["token"], seen["patches"], seen["attention"]), self._coefficients)
        weights = on_object**2
        chosen = _spread(weights)
        layers = unit(np.stack([seen["early_patches"], seen["patches"]]))

        samples = colour.sample(rgb, len(weights))
        palette, background = colour.palette(samples, weights), colour.palette(samples, (1 - on_object) ** 4)
        exposed, balanced = colour.relit(palette)
        histograms = colour.histograms(np.stack([palette, exposed, balanced, background]))
        token, coarse_colours = unit(seen["token"]), colour.histograms(exposed[None], (2, 8, 8))[0]
        return Description(
            unit(np.concatenate([token, coarse_colours])),
            token,
            unit(weights @ layers[0]),
            np.clip(np.rint(PATCH_SCALE * layers[:, chosen]), -127, 127).astype(np.int8),
            cell_centres(len(weights))[chosen],
            weights[chosen] / weights[chosen].sum(),
            colour.log_mean(samples[chosen]),
            np.rint(255 * histograms).astype(np.uint8),
            *keypoints.detect(rgb, on_object),
        )


def look_at(backbone: Engine, rgb: NDArray[np.uint8]) -> dict[str, NDArray]:
    return backbone.run(
        {"image": preprocess(rgb, msgspec.convert(backbone.model.settings, BackboneSettings))}
    )


def _spread(weights: NDArray) -> NDArray[np.intp]:
    """The heaviest patches or, when too many are heavy, an even choice among those."""
    heavy = np.flatnonzero(weights > weights.max() / 2)
    if len(heavy) <= PATCHES:
        return np.argsort(-weights)[:PATCHES]
    return heavy[np.linspace(0, len(heavy) - 1, PATCHES).round().astype(int)]
