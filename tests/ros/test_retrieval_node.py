"""What retrieval_node publishes, with the simulator's objects before the camera."""

import math

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from nav_msgs.msg import Odometry
from sensor_msgs.msg import Image, PointCloud2
from std_srvs.srv import Empty
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2D, Detection2DArray, Detection3DArray
from visualization_msgs.msg import Marker, MarkerArray

from epivot.geometry import invert, planar_pose, transform
from epivot.recordings.decoding import decode_colour, stamp_ns
from epivot.retrieval import Gallery
from epivot.retrieval.boxes import area, overlap, shared_area
from epivot.sim import photograph
from epivot_ros import messages, qos
from epivot_ros.detections import detection_2d, read_box
from retrieval_node.settings import SpotterSettings

ODOM_T_START = planar_pose(3, -2, 1)


@pytest.fixture(scope="module")
def process(module_graph, cloud_library):
    return module_graph.start("retrieval_node", {"autostart": False}, env=cloud_library)


class Robot:
    """Stands before one object, with odometry and a detector that both report after the image."""

    def __init__(self, graph, driver, home):
        self.graph, self.camera = graph, driver(graph, size=(640, 360))
        self.camera.sway, start = 0, self.camera.world_T_start
        self.odometry = graph.node.create_publisher(Odometry, "odom", 10)
        self.boxes = graph.node.create_publisher(Detection2DArray, "boxes", 10)
        self.odom_T_base = ODOM_T_START
        instances = self.camera.advance().instance
        self.seen = max(home.objects, key=lambda placed: np.sum(instances == placed.instance))
        rows, columns = np.nonzero(instances == self.seen.instance)
        self.box = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
        self.place_m = transform(ODOM_T_START @ invert(start), self.seen.position_m)

    def send(self, streams=("rgb", "depth")):
        self.camera.send(streams)
        odometry = Odometry(header=messages.header(self.camera.stamp_ns, "odom"), child_frame_id="base_link")
        odometry.pose.pose = messages.pose(self.odom_T_base)
        self.odometry.publish(odometry)
        header = messages.header(self.camera.stamp_ns, "lens")
        boxes = [self.box, (600, -50, 900, 40), (math.nan, 0, 1, 1)]
        self.boxes.publish(
            Detection2DArray(header=header, detections=[detection_2d(header, "", b, ()) for b in boxes])
        )

    def first(self, received, accept, streams=("rgb", "depth")):
        return self.graph.until(lambda: [*filter(accept, received)], lambda: self.send(streams), every_s=0.2)[
            0
        ]


@pytest.fixture
def robot(process, reconfigure, driver, home, tmp_path):
    def make(name=None, **values):
        path = tmp_path / "gallery.db"
        robot = Robot(
            reconfigure(
                "retrieval_node", SpotterSettings(), {"gallery": str(path), "cpu_budget": 1, **values}
            ),
            driver,
            home,
        )
        other = next(placed.name for placed in home.objects if placed is not robot.seen)
        with Gallery(path) as gallery:  # as `epivot gallery add` does while the node runs
            for model, label in [(robot.seen.name, name), (other, other)] if name else []:
                for view in photograph(model):
                    gallery.add(label, view)
        return robot

    return make


def names(message):
    return [one.results[0].hypothesis.class_id if one.results else None for one in message.detections]


def test_it_finds_names_places_and_remembers_an_object(robot):
    name = "Zoë's <b>toy</b> / 2"
    robot = robot(name, publish_cloud=True)
    graph = robot.graph
    boxes, places = (
        graph.listen(Detection2DArray, "detections"),
        graph.listen(Detection3DArray, "detections_3d"),
    )
    images, edges = graph.listen(Image, "annotated_image"), graph.listen(TFMessage, "tf")

    found = robot.first(boxes, lambda message: names(message) == [name])
    assert found.header.frame_id == "lens"
    assert stamp_ns(found) in robot.camera.truth
    # The box lies on the object. How much of it the search takes in differs between processors.
    box = read_box(found.detections[0])
    assert overlap(box, robot.box) > 0.3 and shared_area(box, robot.box) > 0.5 * area(box)

    (placed,) = robot.first(places, lambda message: names(message) == [name]).detections
    in_odom = transform(
        ODOM_T_START @ robot.camera.base_T_camera, messages.read_vector(placed.bbox.center.position)
    )
    assert math.dist(in_odom, robot.place_m) < 0.15
    assert np.linalg.eigvalsh(np.reshape(placed.results[0].pose.covariance, (6, 6))).min() > 0
    cloud = robot.first(graph.listen(PointCloud2, "object_cloud"), bool)
    points = transform(
        ODOM_T_START @ robot.camera.base_T_camera, np.frombuffer(cloud.data, np.float32).reshape(-1, 3)
    )
    assert math.dist(np.median(points, axis=0), robot.place_m) < 0.25
    edge = robot.first(edges, bool).transforms[0]
    assert (edge.header.frame_id, edge.child_frame_id) == ("odom", "object_Zo_s_b_toy_b_2_0")
    robot.first(images, lambda image: (decode_colour(image) == (40, 200, 120)).all(axis=2).sum() > 100)

    objects = graph.listen(Detection3DArray, "objects", qos.latched())  # late, and with no more frames
    (remembered,) = graph.until(lambda: objects)[-1].detections
    assert math.dist(messages.read_vector(remembered.bbox.center.position), robot.place_m) < 0.15
    assert messages.read_pose(remembered.bbox.center)[2, 2] == pytest.approx(1)  # its box is upright
    assert stamp_ns(remembered) in robot.camera.truth
    markers = graph.listen(MarkerArray, "object_markers", qos.latched())
    assert [
        m.text for m in graph.until(lambda: markers)[-1].markers if m.type == Marker.TEXT_VIEW_FACING
    ] == [name]

    graph.call(Empty, "forget_objects")
    graph.until(lambda: any(not message.detections for message in objects))
    objects.clear()
    robot.first(objects, lambda message: message.detections)
    objects.clear()
    robot.odom_T_base = np.eye(4)  # reset_odom: the old place means nothing now
    robot.first(objects, lambda message: not message.detections)


@pytest.mark.slow
def test_a_named_object_is_followed_between_searches(robot):
    robot = robot("toy", cpu_budget=0.3)
    searches = robot.graph.listen(Detection3DArray, "objects", qos.latched())
    boxes = robot.graph.listen(Detection2DArray, "detections")
    robot.first(searches, lambda message: message.detections)
    searches.clear()
    boxes.clear()

    def followed():
        named = [message for message in boxes if names(message) == ["toy"]]
        return len(named) >= len(searches) + 3 and named

    named = robot.graph.until(followed, robot.send, every_s=0.1)
    assert all(overlap(read_box(message.detections[0]), robot.box) > 0.3 for message in named)


@pytest.mark.slow
def test_places_are_forgotten_when_the_odometry_restarts_unseen(robot):
    robot = robot("thing", subscribe_boxes=True)
    graph, objects = robot.graph, robot.graph.listen(Detection3DArray, "objects")
    robot.first(objects, lambda message: message.detections)
    graph.status("objects")  # by now it knows the publisher
    graph.status("objects")
    objects.clear()
    graph.node.destroy_publisher(robot.odometry)
    graph.node.create_publisher(Odometry, "odom", 10)
    graph.until(lambda: objects and not objects[-1].detections)


@pytest.mark.slow
def test_a_detectors_boxes_are_identified_even_without_depth(robot):
    robot = robot("thing", subscribe_boxes=True, sensors="rgb")
    boxes = robot.graph.listen(Detection2DArray, "detections")
    found = robot.first(boxes, lambda message: "thing" in names(message), streams=["rgb"])
    assert names(found) == ["thing", None, None]
    assert read_box(found.detections[0]) == robot.box


@pytest.mark.slow
def test_an_object_can_be_enrolled_live(robot, process):
    robot = robot(subscribe_boxes=True)
    graph, boxes = robot.graph, robot.graph.listen(Detection2DArray, "detections")
    graph.problem("objects", "is empty", robot.send)
    assert names(robot.first(boxes, bool)) == [None] * 3
    enrol, replies = (
        graph.publisher(Detection2D, "enrol"),
        graph.listen(DiagnosticArray, "enrolment", qos.latched()),
    )

    def reply(name, at_ns):
        enrol.publish(detection_2d(messages.header(at_ns, "lens"), name, robot.box, ()))
        return graph.until(lambda: [one.status[0] for one in replies if one.status[0].name == name])[0]

    assert reply("stale", 1).level == DiagnosticStatus.ERROR
    graph.until(lambda: "Cannot enrol 'stale'" in process.output)
    assert reply("mine", stamp_ns(boxes[-1])).level == DiagnosticStatus.OK
    assert names(robot.first(boxes, lambda message: any(names(message)))) == ["mine", None, None]
    warning = reply("yours", 0)
    assert warning.level == DiagnosticStatus.WARN and "already enrolled as 'mine'" in warning.message


@pytest.mark.slow
def test_the_threshold_changes_while_it_runs(robot):
    robot = robot("thing", subscribe_boxes=True, sensors="rgb")
    boxes = robot.graph.listen(Detection2DArray, "detections")
    robot.first(boxes, lambda message: "thing" in names(message))
    assert not robot.graph.set("retrieval_node", {"retrieval.shortlist": 5}).successful
    assert robot.graph.set("retrieval_node", {"retrieval.threshold": 1.0}).successful
    boxes.clear()
    robot.first(boxes, lambda message: names(message) == [None] * 3)


@pytest.mark.slow
def test_it_keeps_to_its_rate_and_names_missing_odometry(robot):
    robot = robot(max_update_rate=2)
    boxes = robot.graph.listen(Detection2DArray, "detections")
    robot.graph.node.destroy_publisher(robot.odometry)
    robot.graph.until(lambda: len(boxes) >= 4, robot.camera.send)
    assert np.diff([stamp_ns(message) for message in boxes]).min() >= 0.45e9
    robot.graph.problem("objects", "without odometry: nothing publishes", robot.camera.send)
