from typing import Annotated

from msgspec import Meta, field

from epivot.odometry import OdometrySettings
from epivot_ros.frames import beside
from epivot_ros.settings import NodeSettings


class VotSettings(NodeSettings, frozen=True):
    frame_id: Annotated[
        str, Meta(min_length=1, description="The robot's base. TF must connect it to the camera.")
    ] = "base_link"
    odom_frame_id: Annotated[
        str,
        Meta(
            min_length=1,
            description="The frame that poses are in. Unless it holds a slash, it takes `frame_id`'s prefix.",
        ),
    ] = "odom"
    publish_tf: Annotated[
        bool, Meta(description="Publish odom → base on /tf. Turn off when a filter or the wheels do.")
    ] = True
    invert_tf: Annotated[
        bool, Meta(description="Publish base → odom instead, for a base that already has a parent.")
    ] = False
    subscribe_wheels: Annotated[
        bool, Meta(description="Use `wheel_odom` for the motion that the images cannot measure.")
    ] = False
    subscribe_imu: Annotated[
        bool,
        Meta(description="Use `imu`, or else `gyro` and `accel`. With an accelerometer `odom` is level."),
    ] = False
    cameras: Annotated[
        int,
        Meta(ge=1, le=8, description="How many cameras to use. The second's topics lie under `camera2/`."),
    ] = 1
    publish_fast_odom: Annotated[
        bool, Meta(description="Publish `odom_fast`, and /tf, at the IMU's rate. It needs `subscribe_imu`.")
    ] = False
    publish_cloud: Annotated[bool, Meta(description="Publish each keyframe's points.")] = False
    odometry: OdometrySettings = field(default_factory=OdometrySettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.publish_fast_odom and not self.subscribe_imu:
            raise ValueError("publish_fast_odom needs subscribe_imu")

    @property
    def base_frame(self) -> str:
        return self.frame_id.lstrip("/")

    @property
    def odom_frame(self) -> str:
        return beside(self.frame_id, self.odom_frame_id)
