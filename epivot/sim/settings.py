"""What a simulator is made of and what goes wrong with its sensors. The defaults are the VOT paper's."""

import math
from typing import Annotated, Literal, TypeAlias, get_args

import numpy as np
from msgspec import Meta

from epivot.camera import Camera
from epivot.geometry import Pose, camera_mount, exp, make_pose, planar_pose
from epivot.settings import Settings

Up: TypeAlias = Literal["auto", "y", "z"]
Building: TypeAlias = Literal["home", "shop", "warehouse", "corridors", "office", "hall"]
BUILDINGS: tuple[Building, ...] = get_args(Building)

_PRESETS = {"paper": (341, 192, 0.0), "challenge": (640, 360, 20.0)}  # width, height, degrees down
_FIELD_OF_VIEW_DEG = 70.0
_CAMERA_HEIGHT_M = 0.88
_PERIOD = r"\s*\d+(\.\d+)?\s*-\s*\d+(\.\d+)?\s*"


class SensorFaults(Settings, frozen=True):
    noise: Annotated[float, Meta(ge=0, le=100, description="A multiple of the usual noise; 0 for none.")] = (
        1.0
    )
    cut_probability: Annotated[
        float,
        Meta(ge=0, le=1, description="The chance that a reading is missing; 1 cuts the sensor for good."),
    ] = 0.0
    cut_during_s: Annotated[
        str,
        Meta(
            pattern=rf"^({_PERIOD}(,{_PERIOD})*)?$",
            description="Periods without readings, in seconds since the last reset, such as 10-20,35-40.",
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


class OptionalSensor(SensorFaults, frozen=True):
    enabled: Annotated[bool, Meta(description="The robot has this sensor.")] = False


class ImuSettings(OptionalSensor, frozen=True):
    rate: Annotated[float, Meta(ge=10, le=2000, description="Samples a second.")] = 200.0
    time_offset_s: Annotated[
        float, Meta(ge=-0.5, le=0.5, description="How far its stamps are ahead of the camera's clock.")
    ] = 0.0
    mount: Annotated[
        Literal["camera", "base"],
        Meta(description="Inside the camera with optical axes, or low on the base and turned a quarter."),
    ] = "camera"

    def base_T_imu(self, base_T_camera: Pose) -> Pose:
        if self.mount == "camera":
            return base_T_camera @ make_pose(np.eye(3), [0.02, 0.005, -0.012])
        return exp([-0.08, 0.05, 0.15, 0, 0, 0]) @ planar_pose(0, 0, math.pi / 2)


class WheelSettings(OptionalSensor, frozen=True):
    pass


class StereoSettings(OptionalSensor, frozen=True):
    """The right camera. The left one is the colour camera."""

    baseline_m: Annotated[float, Meta(gt=0, le=0.15, description="How far right it sits.")] = 0.095

    @property
    def left_T_right(self) -> Pose:
        return make_pose(np.eye(3), [self.baseline_m, 0, 0])


class SecondCameraSettings(OptionalSensor, frozen=True):
    """Another camera of the first one's kind."""

    yaw_deg: Annotated[float, Meta(ge=-180, le=180, description="How far left of ahead it looks.")] = 150.0
    earlier_s: Annotated[
        float, Meta(ge=0, le=0.5, description="How long before the first camera it takes each frame.")
    ] = 0.023
    depth: Annotated[bool, Meta(description="It measures depth as well as colour.")] = True

    @property
    def base_T_camera(self) -> Pose:
        turned = planar_pose(0, 0, math.radians(self.yaw_deg))
        return turned @ planar_pose(0.08, 0, 0) @ camera_mount(0.7, math.radians(10))


class SimulatorSettings(Settings, frozen=True):
    simulator: Annotated[
        Literal["builtin", "habitat"], Meta(description="The built-in simulator, or habitat-sim.")
    ] = "builtin"
    scene: Annotated[str, Meta(description="A building's mesh file; empty for a generated one.")] = ""
    up: Annotated[Up, Meta(description="The axis that points up in the scene file.")] = "auto"
    building: Annotated[Building, Meta(description="The kind of building to generate.")] = "home"
    home: Annotated[int, Meta(ge=0, description="The seed of the generated building.")] = 0
    place_objects: Annotated[
        bool, Meta(description="Put the named objects into a scene file. Generated ones always have them.")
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
    imu: ImuSettings = ImuSettings()
    wheels: WheelSettings = WheelSettings()
    stereo: StereoSettings = StereoSettings()
    second_camera: SecondCameraSettings = SecondCameraSettings()

    @property
    def intrinsics(self) -> Camera:
        width, height, _ = _PRESETS[self.camera]
        width_px = self.width_px or width
        return Camera.from_fov(width_px, max(round(height * width_px / width), 1), _FIELD_OF_VIEW_DEG)

    @property
    def base_T_camera(self) -> Pose:
        return camera_mount(_CAMERA_HEIGHT_M, math.radians(_PRESETS[self.camera][2]))
