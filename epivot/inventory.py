"""Every model file that epivot can run, whichever part it belongs to."""

from collections.abc import Sequence
from pathlib import Path

from epivot.engines import ModelFile
from epivot.engines.model_file import SHIPPED_MODELS
from epivot.errors import ModelError
from epivot.retrieval.backbone import GRAPH_FILE, SEARCH_FILE, WEIGHTS_FILE, open_backbone


def model_paths(given: Sequence[Path] = ()) -> list[Path]:
    """The files given and those in the folders given, or else the shipped ones."""
    paths = []
    for path in given or sorted(SHIPPED_MODELS.glob("*/")):
        inside = sorted(path.glob("*.onnx")) or list(path.glob(WEIGHTS_FILE)) if path.is_dir() else [path]
        if given and not inside:
            raise ModelError(f"{path} holds no model files")
        paths += inside
    return paths


def open_model(path: Path, download: bool = True) -> ModelFile:
    """With its weights, if they are kept apart."""
    if path.name in (GRAPH_FILE, WEIGHTS_FILE) and path.exists():
        return open_backbone(str(path.parent), download)
    if path.name == SEARCH_FILE and path.exists():
        return open_backbone(str(path.parent), download, SEARCH_FILE)
    return ModelFile.open(path)
