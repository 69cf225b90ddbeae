from typing import Annotated

from msgspec import Meta, field

from epivot.retrieval import RetrievalSettings
from epivot_ros.settings import NodeSettings


class SpotterSettings(NodeSettings, frozen=True):
    gallery: Annotated[
        str, Meta(min_length=1, description="The file of enrolled objects. It is made if it is missing.")
    ] = "~/.ros/epivot/gallery.db"
    subscribe_boxes: Annotated[
        bool, Meta(description="Identify a detector's `boxes`, instead of searching the image.")
    ] = False
    subscribe_odom: Annotated[bool, Meta(description="Remember where objects are, by `odom`.")] = True
    map: Annotated[
        str,
        Meta(
            description="A map file that keeps the objects' places, in `map_frame_id`. It is made if missing."
        ),
    ] = ""
    map_frame_id: Annotated[
        str,
        Meta(min_length=1, description="With `map`: the frame that map_node or another localiser publishes."),
    ] = "map"
    max_update_rate: Annotated[float, Meta(gt=0, description="Frames a second to look at, at most.")] = 5.0
    cpu_budget: Annotated[
        float, Meta(gt=0, le=1, description="The share of its time that the node may spend looking.")
    ] = 0.4
    publish_tf: Annotated[bool, Meta(description="Publish a TF frame for each remembered object.")] = True
    publish_cloud: Annotated[bool, Meta(description="Publish the points of the named objects.")] = False
    retrieval: RetrievalSettings = field(default_factory=RetrievalSettings)
