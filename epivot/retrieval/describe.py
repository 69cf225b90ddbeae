"""What is kept of one view of an object, to compare it with others."""

from dataclasses import dataclass

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from epivot.engines import Engine
from epivot.retrieval.backbone import BackboneSettings, preprocess

_VERSION = 1  # raise it when `describe` changes, so that galleries are described again


@dataclass(frozen=True, eq=False)
class Description:
    descriptor: NDArray[np.float32]  # of unit length

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(vars(self))

    @classmethod
    def from_bytes(cls, content: bytes) -> "Description":
        return cls(**safetensors.numpy.load(content))


class Describer:
    def __init__(self, backbone: Engine) -> None:
        self._backbone = backbone
        self._settings = msgspec.convert(backbone.model.settings, BackboneSettings)
        self.model_id = f"{backbone.model.sha256[:32]}/{_VERSION}"  # descriptions compare within one id

    def describe(self, rgb: NDArray[np.uint8]) -> Description:
        token = self._backbone.run({"image": preprocess(rgb, self._settings)})["descriptor"]
        return Description(token / np.linalg.norm(token))
