"""Matches without keypoints, which also finds them on plain surfaces: EfficientLoFTR (Wang et al., 2024)."""

import logging
from typing import Annotated, Any, Literal

import cv2
import numpy as np
import torch
from msgspec import Meta
from numpy.typing import NDArray

from epivot.errors import SetupError
from epivot.retrieval.backbone import squash
from epivot.retrieval.foreground import cell_centres
from epivot.settings import Settings

_log = logging.getLogger(__name__)
_SIDE_PX = 416  # a multiple of 32


class MatcherSettings(Settings, frozen=True):
    name: Annotated[
        Literal["auto", "loftr", "sift"],
        Meta(description="For photographs without poses; auto takes LoFTR if its weights can be had."),
    ] = "auto"
    weights: Annotated[str, Meta(description="LoFTR's, as a name on the Hugging Face hub or a folder.")] = (
        "zju-community/efficientloftr"
    )


class Loftr:
    def __init__(self, weights: str) -> None:
        try:
            from transformers import EfficientLoFTRForKeypointMatching
        except ImportError as error:
            raise SetupError(
                "LoFTR needs the package transformers: pip install './training[loftr]'"
            ) from error
        try:
            self._model: Any = EfficientLoFTRForKeypointMatching.from_pretrained(
                weights, use_safetensors=True
            )
        except Exception as error:  # its own, the hub's, or those of its HTTP library
            raise SetupError(f"cannot load LoFTR from {weights} ({type(error).__name__})") from error
        self._model.eval().to("cuda" if torch.cuda.is_available() else "cpu")

    @torch.inference_mode()
    def match(self, rgb_a: NDArray, rgb_b: NDArray) -> tuple[NDArray, NDArray]:
        """The matched points, where each image spans −1 to 1."""
        grey = np.stack([squash(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), _SIDE_PX) for rgb in (rgb_a, rgb_b)])
        pair = torch.from_numpy(grey)[None, :, None].expand(-1, -1, 3, -1, -1).to(self._model.device) / 255
        # The coarse matches are exact enough for guides, whose cells are larger still.
        cells_b = self._model(pair).matches[0, 1].cpu().numpy()  # for each cell of a, or −1
        centres = cell_centres(len(cells_b))
        return centres[cells_b >= 0], centres[cells_b[cells_b >= 0]]


def open_loftr(settings: MatcherSettings) -> Loftr | None:
    """None where SIFT is to be used."""
    try:
        return None if settings.name == "sift" else Loftr(settings.weights)
    except SetupError as error:
        if settings.name == "loftr":
            raise
        _log.warning("%s; matching with SIFT instead", error)
        return None
