from typing import Annotated

from msgspec import Meta

from epivot.geometry import Pose, yaw_rad
from epivot.sim import SimulatorSettings, on_floor

_NUMBER = r"-?\d+(\.\d*)?(e[-+]?\d+)?"


class BridgeSettings(SimulatorSettings, frozen=True):
    start: Annotated[
        str,
        Meta(
            pattern=rf"^({_NUMBER}( +{_NUMBER}){{3}})?$",
            description="`x y z yaw` in metres and radians; empty for a place drawn from the seed.",
        ),
    ] = ""
    rate: Annotated[float, Meta(ge=0.1, le=1000, description="Frames a simulated second.")] = 15.0
    frame_id: Annotated[
        str,
        Meta(
            min_length=1,
            description="The robot's base. A prefix, as in `robot1/base_link`, goes on all its frames.",
        ),
    ] = "base_link"
    stamped_cmd_vel: Annotated[
        bool, Meta(description="`cmd_vel` is a `TwistStamped`, as Nav2 sends from Kilted on.")
    ] = False
    followers: Annotated[
        int,
        Meta(
            ge=0,
            description="0 runs in real time. Otherwise each command is one step, taken once this many "
            "nodes in lock-step have finished the last.",
        ),
    ] = 0

    def __post_init__(self) -> None:
        if self.second_camera.enabled and self.second_camera.earlier_s >= 1 / self.rate:
            raise ValueError("second_camera.earlier_s must be less than the time between frames")

    @property
    def world_T_start(self) -> Pose | None:
        if not self.start:
            return None
        *position, heading_rad = map(float, self.start.split())
        return on_floor(position, heading_rad)


def start_text(world_T_base: Pose) -> str:
    return " ".join(map(repr, [*world_T_base[:3, 3].tolist(), yaw_rad(world_T_base)]))
