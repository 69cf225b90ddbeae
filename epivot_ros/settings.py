"""The parameters that every node with a camera has. Names follow rtabmap_odom."""

from typing import Annotated, Literal

from msgspec import Meta

from epivot.frame import Sensors
from epivot.settings import Settings


class NodeSettings(Settings, frozen=True):
    autostart: Annotated[
        bool, Meta(description="Configure and activate at start-up. Turn off under a lifecycle manager.")
    ] = True
    sensors: Annotated[Sensors, Meta(description="The image streams to subscribe to.")] = Sensors.RGBD
    subscribe_stereo: Annotated[
        bool, Meta(description="Also subscribe to `right/image`. `rgb/image` is then the pair's left side.")
    ] = False
    image_transport: Annotated[
        Literal["raw", "compressed", "zstd"], Meta(description="`compressed` reads `rgb/image/compressed`.")
    ] = "raw"
    depth_transport: Annotated[
        Literal["raw", "compressedDepth", "compressed", "zstd"],
        Meta(description="`compressedDepth` reads `depth/image/compressedDepth`."),
    ] = "raw"
    distortion: Annotated[
        Literal["auto", "present", "removed"],
        Meta(description="Whether the images still have the camera info's lens distortion."),
    ] = "auto"
    camera_axes: Annotated[
        Literal["auto", "optical", "body"],
        Meta(description="Whether the images' frame has z forward, as it should, or x. auto tells by TF."),
    ] = "auto"
    wait_for_transform: Annotated[
        float, Meta(ge=0, le=5, description="Seconds that an image waits for the TF of a camera that moves.")
    ] = 0.2
    depth_scale: Annotated[
        float,
        Meta(ge=0, description="Depth units a metre. 0: millimetres for integers, metres for floats."),
    ] = 0.0
    qos: Annotated[
        Literal[0, 1, 2],
        Meta(
            description="1: reliable. 2: best effort. 0: best effort, then reliable if images get lost "
            "and the publisher offers it."
        ),
    ] = 0
    topic_queue_size: Annotated[
        int, Meta(ge=1, le=1000, description="Images of each stream that DDS holds while the node is busy.")
    ] = 30
    lockstep: Annotated[
        bool,
        Meta(description="Follow the bridge or the player: take each frame on `step`, and acknowledge it."),
    ] = False

    def __post_init__(self) -> None:
        # A replay subscribes to the right images in case the recording has them.
        if self.subscribe_stereo and self.sensors is Sensors.DEPTH and not self.lockstep:
            raise ValueError("subscribe_stereo needs the left images: sensors must be rgbd or rgb")
