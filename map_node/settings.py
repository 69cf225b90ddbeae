from typing import Annotated

from msgspec import Meta

from epivot.engines import EngineSettings
from epivot.mapping import GridSettings, MappingSettings
from epivot_ros.settings import NodeSettings


class MapSettings(NodeSettings, frozen=True):
    map: Annotated[
        str, Meta(min_length=1, description="The map file. When mapping, it is made if it is missing.")
    ] = "~/.ros/epivot/map.db"
    mapping: Annotated[bool, Meta(description="Add to the map. Otherwise only locate the robot in it.")] = (
        True
    )
    map_frame_id: Annotated[str, Meta(min_length=1, description="The map's frame.")] = "map"
    publish_tf: Annotated[bool, Meta(description="Publish map → odom on /tf.")] = True
    transform_tolerance: Annotated[
        float, Meta(ge=0, le=10, description="Seconds by which map → odom is dated ahead, as AMCL's is.")
    ] = 0.5
    scan_rate: Annotated[float, Meta(gt=0, description="Scans a second, at most.")] = 10.0
    grid: GridSettings = GridSettings()
    model: Annotated[str, Meta(description="The folder of the network; empty for the shipped one.")] = ""
    engine: EngineSettings = EngineSettings()

    @property
    def library(self) -> MappingSettings:
        return MappingSettings(self.grid, self.model, self.engine)
