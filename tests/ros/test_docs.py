"""The manual and the configuration files against the nodes that they describe."""

import runpy
from pathlib import Path

import pytest
import yaml

from epivot.settings import updated
from retrieval_node.settings import SpotterSettings
from vot_node.settings import VotSettings

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/nodes.md").read_text()


def configuration(name):
    return yaml.safe_load((ROOT / "launch" / name).read_text())


def test_the_parameter_tables_are_current():
    assert runpy.run_path(str(ROOT / "docs/write_nodes.py"))["current"]() == PAGE, "run docs/write_nodes.py"


def test_the_example_parameters_are_the_defaults():
    for node, defaults in (("vot_node", VotSettings()), ("retrieval_node", SpotterSettings())):
        assert (
            updated(defaults, configuration("parameters.yaml")[f"/**/{node}"]["ros__parameters"]) == defaults
        )


def test_the_filter_and_nav2_use_the_nodes_frames():
    ekf = configuration("ekf.yaml")["ekf_filter_node"]["ros__parameters"]
    costmap = configuration("nav2.yaml")["local_costmap"]["local_costmap"]["ros__parameters"]
    assert ekf["odom_frame"] == ekf["world_frame"] == costmap["global_frame"] == VotSettings().odom_frame_id
    assert ekf["base_link_frame"] == costmap["robot_base_frame"] == VotSettings().frame_id
    assert {len(value) for name, value in ekf.items() if name.endswith("_config")} == {15}


@pytest.mark.slow
def test_every_topic_and_service_is_documented_and_rviz_shows_only_those(graph, cloud_library):
    parameters = {"subscribe_wheels": True, "subscribe_imu": True, "odometry.method": "geometry"}
    parameters |= {"subscribe_stereo": True, "publish_fast_odom": True, "cameras": 2}
    graph.start("vot_node", {"publish_cloud": True, **parameters}, env=cloud_library)
    parameters = {"subscribe_boxes": True, "gallery": graph.folder / "gallery.db"}
    graph.start("retrieval_node", {"publish_cloud": True, **parameters}, env=cloud_library)
    graph.start("map_node", {"map": graph.folder / "map.db"})
    graph.start("habitat_bridge")
    for part in ("odometry", ": map", "objects", "simulator"):
        graph.status(part)
    names = graph.node.get_topic_names_and_types() + graph.node.get_service_names_and_types()
    own = {name.removeprefix(f"{graph.namespace}/") for name, _ in names if name.startswith(graph.namespace)}
    own = {
        name
        for name in own
        if not name.startswith(("vot_node", "map_node", "retrieval_node", "habitat_bridge", "tester"))
    }
    assert [name for name in own if f"`{name}`" not in PAGE and f"`/{name}`" not in PAGE] == []
    displays = configuration("epivot.rviz")["Visualization Manager"]["Displays"]
    assert {display["Topic"]["Value"] for display in displays if "Topic" in display} < own
