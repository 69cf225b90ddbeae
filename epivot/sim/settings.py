"""What a simulator is made of and what goes wrong with its sensors. The defaults are the VOT paper's."""

import math
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from epivot.camera import Camera
from epivot.geometry import Pose, camera_mount
from epivot.settings import Settings

Up: TypeAlias = Literal["auto", "y", "z"]

_PRESETS = {"paper": (341, 192, 0.0), "challenge": (640, 360, 20.0)}  # width, height, degrees down
_FIELD_OF_VIEW_DEG = 70.0
_CAMERA_HEIGHT_M = 0.88
_PERIOD = r"\s*\d+(\.\d+)?\s*-\s*\d+(\.\d+)?\s*"


class SensorFaults(Settings, frozen=True):
    noise: Annotated[float, Meta(ge=0, le=100, description="A multiple of Habitat's noise; 0 for none.")] = (
        1.0
    )
    cut_probability: Annotated[
        float,
        Meta(ge=0, le=1, description="The chance that an image is missing; 1 cuts the sensor for good."),
    ] = 0.0
    cut_during_s: Annotated[
        str,
        Meta(
            pattern=rf"^({_PERIOD}(,{_PERIOD})*)?$",
            description="Periods without images, in seconds since the last reset, such as 10-20,35-40.",
        ),
    ] = ""

    def __post_init__(self) -> None:
        if any(end <= start for start, end in self._periods_s()):
            raise ValueError(f"each period of cut_during_s must end after it starts: {self.cut_during_s}")

    def is_cut(self, elapsed_s: float, draw: float) -> bool:
        """`draw` is uniform from 0 to 1."""
        return draw < self.cut_probability or any(
            start <= elapsed_s < end for start, end in self._periods_s()
        )

    def _periods_s(self) -> list[list[float]]:
        return [list(map(float, period.split("-"))) for period in self.cut_during_s.split(",") if period]


class SimulatorSettings(Settings, frozen=True):
    simulator: Annotated[
        Literal["builtin", "habitat"], Meta(description="The built-in simulator, or habitat-sim.")
    ] = "builtin"
    scene: Annotated[str, Meta(description="A building's mesh file; empty for a generated home.")] = ""
    up: Annotated[Up, Meta(description="The axis that points up in the scene file.")] = "auto"
    home: Annotated[int, Meta(ge=0, description="The seed of the generated home.")] = 0
    place_objects: Annotated[
        bool, Meta(description="Put the named objects into a scene file. Generated homes always have them.")
    ] = False
    camera: Annotated[
        Literal["paper", "challenge"],
        Meta(description="341×192 and level, or the 2021 Habitat Challenge's 640×360, pitched 20° down."),
    ] = "paper"
    width_px: Annotated[
        int, Meta(ge=0, le=4096, description="Another image width for the same view; 0 keeps the camera's.")
    ] = 0
    motor_noise: Annotated[
        float, Meta(ge=0, le=10, description="A multiple of Habitat's noise on discrete actions; 0 for none.")
    ] = 1.0
    colour: SensorFaults = SensorFaults()
    depth: SensorFaults = SensorFaults()
    seed: Annotated[int, Meta(ge=0, description="The seed of the start pose, the noise and the cuts.")] = 0

    @property
    def intrinsics(self) -> Camera:
        width, height, _ = _PRESETS[self.camera]
        width_px = self.width_px or width
        return Camera.from_fov(width_px, max(round(height * width_px / width), 1), _FIELD_OF_VIEW_DEG)

    @property
    def base_T_camera(self) -> Pose:
        return camera_mount(_CAMERA_HEIGHT_M, math.radians(_PRESETS[self.camera][2]))
