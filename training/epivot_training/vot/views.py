"""Each network's input size, known without torch so that data can be collected wherever a simulator runs."""

from pathlib import Path
from typing import Literal

from epivot import settings
from epivot.odometry.preprocess import ViewSettings

CELL_PX = 8  # one match for each cell; a token covers 2×2 cells
CHANNELS = {"rgb": 3, "depth": 1}
PAPER_VIEW = ViewSettings(width=160, height=80, resize="nearest")


class _Views(settings.Settings, frozen=True):
    network: Literal["guided", "paper"] = "guided"
    guided: ViewSettings = ViewSettings()
    paper: ViewSettings = PAPER_VIEW


def configured_view(config: Path | None, network: str | None) -> tuple[str, ViewSettings]:
    """The network and its view, from a training configuration whose other keys training will check."""
    values = {}
    for key, value in _dotted(settings.read_yaml(config) if config else {}).items():
        if key == "network" or ".view." in key:
            values[key.replace(".view.", ".")] = value
    chosen = settings.updated(_Views(), values | ({"network": network} if network else {}), str(config))
    return chosen.network, getattr(chosen, chosen.network)


def _dotted(tree: dict, prefix: str = "") -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in tree.items():
        flat |= _dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat
