"""map_node beside a real vot_node, on the frames of a tour."""

import math
from dataclasses import replace

import numpy as np
import pytest
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import OccupancyGrid, Odometry
from sensor_msgs.msg import LaserScan
from std_srvs.srv import Empty
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2DArray, Detection3DArray

from epivot.geometry import invert, planar_pose, transform
from epivot.mapping import Grid, Map
from epivot.mapping.grid import FREE, OCCUPIED
from epivot.recordings.decoding import stamp_ns
from epivot.recordings.transforms import decode_pose
from epivot.retrieval import Gallery
from epivot.sim import BuiltinSimulator, SensorFaults, SimulatorSettings, Tour, photograph
from epivot_ros import messages, qos
from epivot_ros.camera_output import CameraOutput

PERIOD_NS = 200_000_000


@pytest.fixture(scope="module")
def tour():
    settings = SimulatorSettings(home=2, camera="challenge", width_px=320, colour=SensorFaults(noise=0.2))
    simulator = BuiltinSimulator(settings)
    route, poses = Tour(simulator, PERIOD_NS / 1e9), []
    simulator.reset(route.start)
    for command in route.commands[:70]:
        poses.append(invert(route.start) @ simulator.world_T_base)
        simulator.drive(*command, PERIOD_NS / 1e9)
    return simulator, route.start, poses


class Robot:
    """Sends each of the tour's frames when the last has its odometry."""

    def __init__(self, graph, tour):
        self.graph, (self.simulator, self.world_T_map, self.route) = graph, tour
        self.camera = CameraOutput(graph.node, self.simulator.base_T_camera, False)
        edge = messages.transform(0, "base_link", "camera_optical_frame", self.simulator.base_T_camera)
        graph.node.create_publisher(TFMessage, "tf_static", qos.latched()).publish(
            TFMessage(transforms=[edge])
        )
        self.odometry, self.tf = graph.listen(Odometry, "odom"), graph.listen(TFMessage, "tf")
        self.poses = graph.listen(PoseWithCovarianceStamped, "localization_pose")
        self.stamp_ns, self.truth = 100 * 10**9, {}

    def send(self, number):
        """With fresh noise: the odometry takes an image that repeats exactly for a frozen camera."""
        self.stamp_ns += PERIOD_NS
        self.truth[self.stamp_ns] = self.route[number]
        self.simulator.reset(self.world_T_map @ self.route[number], seed=self.stamp_ns)
        self.camera.publish(replace(self.simulator.observe().frame, stamp_ns=self.stamp_ns))

    def drive(self, numbers, answers):
        for number in numbers:
            at_ns = self.stamp_ns
            done = lambda at_ns=at_ns: answers and at_ns < stamp_ns(answers[-1]) == self.stamp_ns  # noqa: E731
            self.graph.until(done, lambda number=number: self.send(number), every_s=1)

    def error_m(self, pose):
        return math.dist(messages.read_vector(pose.pose.pose.position), self.truth[stamp_ns(pose)][:3, 3])

    def corrections(self):
        edges = [edge for message in self.tf for edge in message.transforms if edge.header.frame_id == "map"]
        assert all(edge.child_frame_id == "odom" for edge in edges)
        return [decode_pose(edge.transform.translation, edge.transform.rotation) for edge in edges]


def test_it_maps_then_after_a_restart_locates_and_survives_a_kidnap_and_a_reset(graph, tour):
    path, robot = graph.folder / "home.map", Robot(graph, tour)
    graph.start("vot_node")
    mapping = graph.start("map_node", {"map": path})
    scans = graph.listen(LaserScan, "scan")
    robot.drive(range(70), robot.poses)
    assert robot.error_m(robot.poses[-1]) < 0.1
    assert graph.status(": map")[1]["located"] == "True"
    assert scans[-1].header.frame_id == "base_link" and np.isfinite(scans[-1].ranges).mean() > 0.5
    mapping.popen.kill()
    graph.running.remove(mapping)
    with Map(path) as map_:
        assert math.dist(map_.poses[-1][:2, 3], robot.route[69][:2, 3]) < 0.7

    graph.start("map_node", {"map": path, "mapping": False})
    grids, before = graph.listen(OccupancyGrid, "map", qos.latched()), path.read_bytes()
    info = graph.until(lambda: grids)[-1].info
    cells = np.reshape(grids[-1].data, (info.height, info.width))
    grid = Grid(cells, (info.origin.position.x, info.origin.position.y), info.resolution)
    assert (grid.at(np.array([pose[:3, 3] for pose in robot.route[:60]])) == FREE).all()
    assert np.count_nonzero(cells == OCCUPIED) > 300

    first = len(robot.poses)
    robot.drive(range(69, 60, -1), robot.poses)
    robot.drive(range(5, 12), robot.poses)  # carried back to the start
    graph.call(Empty, "reset_odom")
    robot.drive(range(11, 20), robot.poses)
    assert max(map(robot.error_m, robot.poses[first:])) < 0.15
    graph.until(lambda: stamp_ns(robot.odometry[-1]) == robot.stamp_ns)
    map_T_base = robot.corrections()[-1] @ messages.read_pose(robot.odometry[-1].pose.pose)
    assert map_T_base == pytest.approx(robot.route[19], abs=0.1)
    assert path.read_bytes() == before


@pytest.mark.slow
def test_in_a_strange_place_there_is_no_transform_until_it_is_told_a_pose(graph, tour):
    path, robot = graph.folder / "home.map", Robot(graph, tour)
    graph.start("vot_node")
    mapping = graph.start("map_node", {"map": path})
    robot.drive(range(5), robot.poses)
    assert mapping.stop() == 0
    graph.start("map_node", {"map": path, "mapping": False})
    graph.call(Empty, "reset_odom")
    robot.drive([60], robot.odometry)
    robot.tf.clear()
    _, values = graph.status(": map", lambda one: "not located" in one.message, lambda: robot.send(60))
    assert values["located"] == "False" and not robot.corrections()

    told = PoseWithCovarianceStamped(header=messages.header(0, "map"))
    told.pose.pose = messages.pose(robot.route[60])
    graph.publisher(PoseWithCovarianceStamped, "initialpose").publish(told)
    graph.until(robot.corrections, lambda: robot.send(60))
    robot.drive([60], robot.poses)
    assert robot.error_m(robot.poses[-1]) < 0.05


@pytest.mark.slow
def test_it_goes_on_mapping_after_vot_node_is_killed_and_started_again(graph, tour):
    path, robot = graph.folder / "home.map", Robot(graph, tour)
    odometry, mapping = graph.start("vot_node"), graph.start("map_node", {"map": path})
    robot.drive(range(30), robot.poses)
    odometry.popen.kill()
    graph.running.remove(odometry)
    graph.start("vot_node")
    robot.drive(range(29, 50), robot.poses)
    assert max(map(robot.error_m, robot.poses)) < 0.1
    assert mapping.stop() == 0
    with Map(path) as map_:
        assert map_.joined.all() and math.dist(map_.poses[-1][:2, 3], robot.route[49][:2, 3]) < 0.7


@pytest.mark.slow
def test_a_missing_map_stops_a_node_that_only_locates(graph):
    process = graph.start("map_node", {"map": graph.folder / "none.map", "mapping": False})
    assert process.wait() == 1 and "there is no map" in process.output


@pytest.mark.slow
def test_under_another_localiser_objects_are_kept_in_its_frame_across_a_restart(graph, tour):
    robot, amcl_T_odom = Robot(graph, tour), planar_pose(5, -2, 1)
    nearest = min(
        robot.simulator.objects, key=lambda one: math.dist(one.position_m, robot.world_T_map[:3, 3])
    )
    with Gallery(graph.folder / "things.db") as gallery:
        for view in photograph(nearest.name):
            gallery.add(nearest.name, view)
    parameters = {"gallery": gallery.path, "map": graph.folder / "places.db"}
    graph.start("vot_node")
    process, tf = graph.start("retrieval_node", parameters), graph.node.create_publisher(TFMessage, "tf", 10)
    objects, looks = (
        graph.listen(Detection3DArray, "objects", qos.latched()),
        graph.listen(Detection2DArray, "detections"),
    )
    graph.until(lambda: any(look.detections for look in looks), lambda: robot.send(0), every_s=0.2)
    graph.problem("objects", "no recent 'map' frame", lambda: robot.send(0))
    assert not objects[-1].detections

    def localise():
        tf.publish(
            TFMessage(transforms=[messages.transform(robot.stamp_ns + 10**9, "map", "odom", amcl_T_odom)])
        )
        robot.send(0)

    graph.until(lambda: objects[-1].detections, localise, every_s=0.2)
    assert process.stop() == 0
    objects.clear()
    graph.start("retrieval_node", parameters)
    (found,) = graph.until(lambda: [one for one in objects if not stamp_ns(one)])[-1].detections
    assert (found.header.frame_id, found.results[0].hypothesis.class_id) == ("map", nearest.name)
    expected = transform(amcl_T_odom @ invert(robot.world_T_map), nearest.position_m)
    assert math.dist(messages.read_vector(found.bbox.center.position), expected) < 0.15


def test_a_launch_with_a_map_adds_the_node_and_a_replay_waits_for_it(launch, graph, slide):
    path = graph.folder / "my first.map"
    (held := graph.folder / "held.yaml").write_text("/**/map_node: {ros__parameters: {autostart: false}}")
    process = launch(
        "replay.launch.xml", recording=slide, map=path, retrieval="false", rate="0.0", params_file=held
    )
    poses = graph.listen(PoseWithCovarianceStamped, "localization_pose", qos.latched(256))
    odometry = graph.listen(Odometry, "odom", qos.latched(256))
    assert graph.change("map_node", "configure")
    graph.until(lambda: odometry and graph.node.count_publishers("localization_pose"))
    assert len(odometry) == 1
    assert graph.change("map_node", "activate")
    graph.until(lambda: len(poses) == 12)
    assert process.wait() == 0 and len(poses) == 12
    with Map(path) as map_:
        assert len(map_)
