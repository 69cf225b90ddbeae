"""Starting, stopping and configuring the two managed nodes."""

import signal

import pytest
from nav_msgs.msg import Odometry
from rcl_interfaces.srv import DescribeParameters

GEOMETRY = {"odometry.method": "geometry"}


@pytest.mark.parametrize(("node", "output"), [("vot_node", "odom"), ("retrieval_node", "detections")])
@pytest.mark.slow
def test_every_transition_works_repeatedly_and_ctrl_c_is_quiet(graph, node, output):
    own = GEOMETRY if node == "vot_node" else {"gallery": graph.folder / "gallery.db"}
    process = graph.start(node, {"autostart": False, **own})

    def settles(state, publishers, subscribers):
        assert graph.state(node) == state
        counts = graph.node.count_publishers, graph.node.count_subscribers
        graph.until(lambda: (counts[0](output), counts[1]("rgb/image")) == (publishers, subscribers))

    graph.problem("lifecycle", "the node is unconfigured")
    for _ in range(2):
        assert not graph.change(node, "activate")
        assert graph.change(node, "configure")
        for _ in range(2):
            settles("inactive", 1, 0)
            assert graph.change(node, "activate")
            assert not graph.change(node, "configure")
            settles("active", 1, 1)
            assert graph.change(node, "deactivate")
        assert graph.change(node, "cleanup")
        settles("unconfigured", 0, 0)
    assert graph.change(node, "configure")
    assert graph.change(node, "activate")
    assert graph.change(node, "active_shutdown")
    settles("finalized", 0, 0)
    process.popen.send_signal(signal.SIGINT)  # twice, as from a terminal and a launcher
    assert process.stop() == 0
    assert "Traceback" not in process.output


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_working_node_cleanly(graph, driver, stop):
    process, camera = graph.start("vot_node", GEOMETRY), driver(graph)
    camera.track(graph.listen(Odometry, "odom"), 2)
    camera.send()
    process.popen.send_signal(stop)
    assert process.wait() == 0
    assert "Traceback" not in process.output


@pytest.mark.slow
def test_parameters_are_described_and_validated(graph):
    process = graph.start("vot_node", {"method": "geometry", **GEOMETRY, "depth_scale": 1000})
    described = graph.call(DescribeParameters, "vot_node/describe_parameters", names=["qos", "depth_scale"])
    assert [one.additional_constraints for one in described.descriptors] == ["0, 1, 2", "≥ 0"]
    assert all(one.description for one in described.descriptors)
    assert "unknown parameter method; did you mean odometry.method?" in process.output

    assert "clean up first" in graph.set("vot_node", {"frame_id": "chassis"}).reason
    assert graph.change("vot_node", "deactivate")
    assert graph.change("vot_node", "cleanup")
    assert "topic_queue_size" in graph.set("vot_node", {"topic_queue_size": 0}).reason
    assert graph.set("vot_node", {"odometry.method": "both", "odometry.model": "/no/such/model"}).successful
    assert not graph.change("vot_node", "configure")
    graph.problem("lifecycle", "/no/such/model")
    assert graph.set("vot_node", {"odometry.model": ""}).successful
    assert graph.change("vot_node", "configure")
    assert graph.change("vot_node", "activate")
    status, values = graph.status("engine")
    assert "ONNX Runtime" in status.message or "TensorRT" in status.message
    assert "passed over" in values


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "parameters", "cause"),
    [
        ("vot_node", {"sensors": "lidar"}, "lidar"),
        ("retrieval_node", {"gallery": "/"}, "is a folder"),
        ("habitat_bridge", {"scene": "/no/such/house.glb"}, "house.glb"),
        ("epivot_ros.player", {"recording": "/no/such/recording"}, "does not exist"),
    ],
)
def test_bad_input_ends_a_node_with_one_line(graph, module, parameters, cause):
    process = graph.start(module, parameters)
    assert process.wait() == 1
    (line,) = process.output.splitlines()
    assert cause in line
