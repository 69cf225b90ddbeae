from typing import Annotated

from msgspec import Meta

from epivot.engines import EngineSettings
from epivot.settings import Settings


class GridSettings(Settings, frozen=True):
    resolution_m: Annotated[float, Meta(ge=0.02, le=1, description="The side of a cell.")] = 0.05
    min_height_m: Annotated[
        float, Meta(gt=0, description="What is lower above the floor is driven over.")
    ] = 0.06
    max_height_m: Annotated[float, Meta(gt=0, description="What is higher is driven under.")] = 1.5
    max_range_m: Annotated[float, Meta(ge=0.5, le=20, description="Depth beyond this marks no obstacle.")] = (
        5.0
    )

    def __post_init__(self) -> None:
        if self.min_height_m >= self.max_height_m:
            raise ValueError("min_height_m must be below max_height_m")


class MappingSettings(Settings, frozen=True):
    grid: GridSettings = GridSettings()
    model: Annotated[str, Meta(description="The folder of the network; empty for the shipped one.")] = ""
    engine: EngineSettings = EngineSettings()
