"""DINOv2-S as an engine. The package ships its graph; the weights come from the hub or from a folder."""

import logging
import os
from pathlib import Path

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray

from epivot.engines import ModelFile
from epivot.engines.model_file import SHIPPED_MODELS
from epivot.errors import ModelError, SetupError

_log = logging.getLogger(__name__)
WEIGHTS_FILE, GRAPH_FILE, RERANKER_FILE, VERIFIER_FILE, SEARCH_FILE = _FOLDER_FILES = (
    "model.safetensors",
    "backbone.onnx",
    "reranker.onnx",
    "verifier.onnx",
    "search.onnx",
)


class BackboneSettings(msgspec.Struct, frozen=True):
    repository: str
    side_px: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]


def preprocess(rgb: NDArray[np.uint8], settings: BackboneSettings) -> NDArray[np.float32]:
    scaled = squash(rgb, settings.side_px).transpose(2, 0, 1)[None].astype(np.float32, order="C") / 255
    mean, std = np.array([settings.mean, settings.std], np.float32)[..., None, None]
    return (scaled - mean) / std


def squash(image: NDArray, side_px: int) -> NDArray:
    shrinks = min(image.shape[:2]) >= side_px
    return cv2.resize(image, (side_px, side_px), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)


def model_path(folder: str, file: str) -> Path:
    """The user's file if the folder has one, or else the shipped one."""
    own = Path(folder).expanduser() / file
    if folder and not any((own.parent / name).is_file() for name in _FOLDER_FILES):
        raise ModelError(f"{folder} is not a folder with any of {', '.join(_FOLDER_FILES)}")
    return own if folder and own.exists() else SHIPPED_MODELS / "dinov2" / file


def open_backbone(folder: str = "", download: bool = True, file: str = GRAPH_FILE) -> ModelFile:
    """The graph in `file`, which is the backbone or the search network, with its weights."""
    graph, weights = ModelFile.open(model_path(folder, file)), model_path(folder, WEIGHTS_FILE)
    repository = graph.settings["repository"]
    # A folder's weights are those of its backbone, which may be another network than the search needs.
    fits = (
        weights.exists()
        and ModelFile.open(model_path(folder, GRAPH_FILE)).settings["repository"] == repository
    )
    return graph.with_weights(weights if fits else _from_hub(repository, download))


def _from_hub(repository: str, download: bool) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub

    # A robot must not wait for the network, so a cached copy is never checked for updates.
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, WEIGHTS_FILE), str):
        return Path(cached)
    if not download:
        raise SetupError(
            f"the weights of {repository} are not downloaded yet: run `epivot engine build` online"
        )
    _log.info("downloading %s; this happens once", repository)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, WEIGHTS_FILE))
    except Exception as error:  # its HTTP library, and so its exceptions, change between versions
        raise SetupError(
            f"cannot download {repository} ({type(error).__name__}): go online once,"
            f" or set the model to a folder that holds its {WEIGHTS_FILE}"
        ) from error
