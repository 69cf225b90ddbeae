"""Maps: loop closure, relocalisation, an occupancy grid and objects' places. Start at `mapper.py`."""

from epivot.mapping.grid import Grid, OccupancyMapper, occupancy_grid
from epivot.mapping.map import Map
from epivot.mapping.map_file import MapFile
from epivot.mapping.mapper import Location, Mapper
from epivot.mapping.relocaliser import locate_frame
from epivot.mapping.settings import GridSettings, MappingSettings

__all__ = [
    "Grid",
    "GridSettings",
    "Location",
    "Map",
    "MapFile",
    "Mapper",
    "MappingSettings",
    "OccupancyMapper",
    "locate_frame",
    "occupancy_grid",
]
