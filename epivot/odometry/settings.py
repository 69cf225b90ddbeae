from typing import Annotated, Literal

from msgspec import Meta

from epivot.engines import EngineSettings
from epivot.sensors.rig import Rig
from epivot.settings import Settings


class OdometrySettings(Settings, frozen=True):
    method: Annotated[
        Literal["both", "network", "geometry"],
        Meta(description="The network proposes and geometry refines; or one of them alone, to compare."),
    ] = "both"
    planar: Annotated[
        bool, Meta(description="The robot's base stays level, with its origin on a flat floor.")
    ] = False
    model: Annotated[str, Meta(description="The folder of the network; empty for the shipped one.")] = ""
    engine: EngineSettings = EngineSettings()
    rig: Rig = Rig()
