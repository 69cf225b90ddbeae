"""What is kept of one view of an object, to compare it with others. Training uses the same code."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from epivot.engines import Engine
from epivot.retrieval import colour, keypoints, overlay
from epivot.retrieval.backbone import BackboneSettings, preprocess
from epivot.retrieval.foreground import cell_centres, foreground, mask_features, unit
from epivot.retrieval.head import EMBEDDINGS, Head
from epivot.retrieval.photos import shrink

VERSION = 3  # raise it when `describe` or `evidence` changes: galleries and rerankers depend on both
PATCHES = 64  # or all that a coarser backbone has
PATCH_SCALE = 300  # of the unit vectors that are kept as int8


@dataclass(frozen=True, eq=False)
class Description:
    """The vectors that come first have unit length."""

    descriptor: NDArray[np.float32]  # for the shortlist: by the head, or else the token and coarse colours
    whitened_token: NDArray[np.float32]  # by the head, or else as it is
    whitened_shape: NDArray[np.float32]  # likewise
    token: NDArray[np.float32]  # the backbone's, of the whole image
    texture: NDArray[np.float32]  # the mean of the object's early patches
    shape: NDArray[np.float32]  # the mean of its last ones
    background_features: NDArray[np.float32]  # (2, channels): the same two means of the background
    coarse_colours: NDArray[np.float32]  # (2, bins): at one exposure, and balanced to grey
    patches: NDArray[np.int8]  # (2, PATCHES, channels) on the object, from an early layer and from the last
    cells: NDArray[np.float32]  # their centres, where the image spans −1 to 1
    weights: NDArray[np.float32]  # how surely each is on the object; they add up to 1
    patch_colours: NDArray[np.float32]  # their log mean colours
    colour_ranges: NDArray[np.float32]  # the range of their colours
    quantiles: NDArray[np.float32]  # of the object's colours, and of the background's
    thumbnail: NDArray[np.uint8]
    size_px: NDArray[np.float32]  # width and height
    histograms: NDArray[np.uint8]  # as photographed, at one exposure, balanced to grey; and the background's
    keypoint_frames: NDArray[np.float32]
    keypoint_descriptors: NDArray[np.uint8]

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(
            {name: np.ascontiguousarray(array) for name, array in vars(self).items()}
        )

    def stored(self) -> tuple[bytes, bytes]:
        """As a gallery keeps it: the descriptor for the index, and the whole."""
        return self.descriptor.astype("<f4").tobytes(), self.to_bytes()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Description":
        arrays: dict = safetensors.numpy.load(content)
        return cls(**arrays)


class View(NamedTuple):
    rgb: NDArray[np.uint8]  # at the size at which it was described
    description: Description


class Describer:
    def __init__(self, backbone: Engine, foreground_coefficients: Sequence[float], head: str = "") -> None:
        self._backbone, self._head = backbone, Head.from_text(head) if head else None
        self._coefficients = np.array(foreground_coefficients, np.float32)
        layout = [field.name for field in fields(Description)]
        identity = (
            f"{backbone.model.sha256} {VERSION} {layout} {head}".encode() + self._coefficients.tobytes()
        )
        self.model_id = hashlib.sha256(identity).hexdigest()[:32]  # descriptions compare within one id only

    def describe(self, rgb: NDArray[np.uint8]) -> Description:
        rgb = shrink(rgb)
        seen = look_at(self._backbone, rgb)
        on_object = foreground(
            mask_features(seen["token"], seen["patches"], seen["attention"]), self._coefficients
        )
        weights, behind = on_object**2, (1 - on_object) ** 4
        chosen = _spread(weights)
        layers = unit(np.stack([seen["early_patches"], seen["patches"]]))
        token, (texture, shape) = unit(seen["token"]), unit(weights @ layers)

        samples = colour.sample(rgb, len(weights))
        palette, background = colour.palette(samples, weights), colour.palette(samples, behind)
        exposed, balanced = colour.relit(palette)
        histograms = colour.histograms(np.stack([palette, exposed, balanced, background]))
        coarse_colours = colour.histograms(np.stack([exposed, balanced]), (2, 8, 8))
        keypoint_frames, keypoint_descriptors = keypoints.detect(rgb, on_object)
        view = Description(
            descriptor=unit(np.concatenate([token, coarse_colours[0]])),
            whitened_token=token,
            whitened_shape=shape,
            token=token,
            texture=texture,
            shape=shape,
            background_features=unit(behind / behind.max() @ layers),
            coarse_colours=coarse_colours,
            patches=np.clip(np.rint(PATCH_SCALE * layers[:, chosen]), -127, 127).astype(np.int8),
            cells=cell_centres(len(weights))[chosen],
            weights=weights[chosen] / weights[chosen].sum(),
            patch_colours=colour.log_mean(samples[chosen]),
            colour_ranges=colour.colour_ranges(samples[chosen]),
            quantiles=colour.quantiles(np.stack([palette, background])),
            thumbnail=overlay.thumbnail(rgb, on_object),
            size_px=np.array(rgb.shape[1::-1], np.float32),
            histograms=np.rint(255 * histograms).astype(np.uint8),
            keypoint_frames=keypoint_frames,
            keypoint_descriptors=keypoint_descriptors,
        )
        return replace(view, **self._head.apply(head_inputs(view))) if self._head else view


def head_inputs(view: Description) -> dict[str, NDArray]:
    everything = np.concatenate([view.token, view.shape, view.texture, view.coarse_colours.ravel()])
    return dict(zip(EMBEDDINGS, (everything, view.token, view.shape), strict=True))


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
