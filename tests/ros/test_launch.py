"""Each launch file, through a real launcher, and the workspaces that hold them."""

import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Odometry
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, Image, Imu
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2DArray, Detection3DArray

from epivot.camera import Camera
from epivot.geometry import camera_mount, exp, invert, planar_pose
from epivot.odometry import Odometry as Tracker
from epivot.odometry import OdometrySettings
from epivot.recordings import open_recording
from epivot.recordings.decoding import stamp_ns
from epivot.recordings.stereo import right_names
from epivot.recordings.transforms import decode_pose
from epivot.settings import describe
from epivot.sim import SensorFaults, SimulatorSettings, open_simulator
from epivot.sim.pointnav.episodes import sample_episodes
from epivot.sim.pointnav.experiment import with_odometry
from epivot.sim.pointnav.metrics import summarise
from epivot.sim.pointnav.policy import Follower
from epivot.sim.pointnav.rollout import run_episode
from epivot.trajectory import Trajectory
from epivot_ros import messages, qos
from epivot_ros.parameters import limits
from tests.manual.installs import copy_checkout, lend_compiled_loops, track_and_identify
from vot_node.settings import VotSettings

ROOT = Path(__file__).parents[2]


def test_replay_at_full_rate_loses_no_frame_and_agrees_with_the_library(launch, graph, data):
    path, output = data / "recordings/tum_xyz", graph.folder / "poses of run 1.txt"
    process = launch("replay.launch.xml", recording=path, output=output, gallery=graph.folder / "gallery.db")
    detections = graph.listen(Detection2DArray, "detections")
    graph.until(lambda: detections)
    assert process.wait() == 0
    odometry = Tracker()
    expected = Trajectory.from_poses(
        (f.stamp_ns, odometry.track(f).odom_T_camera) for f in open_recording(path).frames()
    )
    replayed = Trajectory.read(output)
    np.testing.assert_array_equal(replayed.stamps_ns, expected.stamps_ns)
    np.testing.assert_allclose(replayed.poses, expected.poses, atol=1e-5)


def test_episodes_through_the_nodes_match_those_in_process(launch, graph):
    """Some steps lack colour, some depth, and some both."""
    cuts = {"colour": {"cut_probability": 0.25}, "depth": {"cut_probability": 0.25}}
    (file := graph.folder / "cuts.yaml").write_text(
        yaml.dump({"/**/habitat_bridge": {"ros__parameters": cuts}})
    )
    process = launch(
        "sim.launch.xml", navigate="true", episodes=2, home=2, seed=3, retrieval="false", params_file=file
    )
    truth = graph.listen(Odometry, "ground_truth", qos.latched(256))
    poses = graph.listen(Odometry, "odom", qos.latched(256))
    graph.until(lambda: process.popen.poll() is not None)

    faults = SensorFaults(cut_probability=0.25)
    simulator = open_simulator(SimulatorSettings(home=2, seed=3, colour=faults, depth=faults))
    robot, floor = with_odometry(OdometrySettings(), simulator), simulator.floor
    rollouts = [
        run_episode(episode, robot, Follower(floor), floor) for episode in sample_episodes(floor, 2, 3)
    ]
    true_poses = np.concatenate([rollout.true_poses for rollout in rollouts])
    np.testing.assert_allclose(
        [messages.read_pose(one.pose.pose) for one in truth[1:]], true_poses, atol=1e-6
    )
    assert 10 < len(poses) < len(truth)
    logs = process.output + "".join(
        path.read_text() for path in graph.folder.glob("play_log/latest/node/*/out")
    )
    scores = json.loads(logs[logs.index('{"success"') :].splitlines()[0])
    assert scores == pytest.approx({name: mean.value for name, mean in summarise(rollouts).items()})


def test_sim_runs_both_nodes_in_real_time(launch, graph):
    launch("sim.launch.xml", method="geometry", gallery=graph.folder / "gallery.db", subscribe_boxes="true")
    poses, detections = graph.listen(Odometry, "odom"), graph.listen(Detection2DArray, "detections")
    graph.until(lambda: len(poses) > 5 and detections)
    assert np.linalg.norm(messages.read_pose(poses[-1].pose.pose)[:3, 3]) < 0.05


def test_sim_gives_the_robot_each_sensor_that_the_nodes_are_to_use(launch, graph):
    switches = ("stereo", "second_camera", "subscribe_imu", "subscribe_wheels", "publish_fast_odom")
    (file := graph.folder / "small.yaml").write_text(
        "/**/habitat_bridge: {ros__parameters: {rate: 5, width_px: 160}}"
    )
    arguments = {"method": "geometry", "retrieval": "false", "params_file": file, "tf_topic": "tf"}
    launch("sim.launch.xml", **arguments, **dict.fromkeys(switches, "true"))
    infos = graph.listen(DiagnosticArray, "odom_info")
    graph.until(lambda: infos and "start_orientation" in {pair.key for pair in infos[-1].status[0].values})
    for topic in ("right/image", "camera2/rgb/image", "wheel_odom", "imu"):
        graph.until(lambda t=topic: graph.node.count_publishers(t) and graph.node.count_subscribers(t))
    assert graph.node.count_publishers("odom_fast") and not graph.node.count_subscribers("depth/image")


def test_stereo_takes_a_presets_pair_in_place_of_its_colour_and_depth(launch, graph):
    launch("robot.launch.xml", stereo="true", subscribe_imu="true", method="geometry", retrieval="false")
    for topic in ("infra1/image_rect_raw", "infra2/image_rect_raw", "infra2/camera_info", "accel/sample"):
        graph.until(lambda topic=topic: graph.node.count_subscribers(f"/camera/camera/{topic}"))
    assert not graph.node.count_subscribers("/camera/camera/color/image_raw")


def test_robot_runs_both_nodes_on_a_camera_preset(launch, graph, driver):
    launch("robot.launch.xml", camera="oak", gallery=graph.folder / "gallery.db", depth_topic="depth/image")
    camera = driver(graph, mounted=False)
    camera.mount(topic="/tf_static")
    camera.images["rgb"] = graph.node.create_publisher(Image, "/oak/rgb/image_raw", qos_profile_sensor_data)
    camera.info = graph.node.create_publisher(CameraInfo, "/oak/rgb/camera_info", qos_profile_sensor_data)
    poses, places = graph.listen(Odometry, "odom"), graph.listen(Detection3DArray, "detections_3d")
    graph.until(lambda: poses and places, camera.send)
    camera.track(poses, 10)
    first, last = (messages.read_pose(poses[index].pose.pose) for index in (-10, -1))
    truth = camera.motion(stamp_ns(poses[-10]), stamp_ns(poses[-1]))
    np.testing.assert_allclose(invert(first) @ last, truth, atol=0.02)


def test_without_a_namespace_the_nodes_are_at_the_root(launcher, graph):
    arguments = ["camera:=kinect", "retrieval:=false", "method:=geometry"]
    graph.spawn([*launcher, "epivot", "robot.launch.xml", *arguments], cwd=graph.folder)
    graph.until(lambda: graph.node.count_publishers("/odom"))
    graph.until(lambda: graph.node.count_subscribers("/depth_to_rgb/image_raw"))


def arguments_of(file):
    return {one.get("name"): one for one in ElementTree.parse(ROOT / "launch" / file).iter("arg")}


@pytest.mark.parametrize("camera", ["realsense", "zed", "oak", "orbbec", "kinect"])
def test_a_preset_sets_every_topic(camera):
    preset = arguments_of(f"cameras/{camera}.launch.xml")
    assert preset.keys() <= arguments_of("arguments.launch.xml").keys()
    assert len({one.get("default") for one in preset.values()}) == len(preset) >= 5
    assert ("right_image_topic" in preset) == (camera != "kinect")
    if left := preset.get("left_image_topic", {}).get("default"):
        assert preset["right_image_topic"].get("default") in right_names(left)


def test_the_realsense_preset_has_the_topic_that_every_model_publishes():
    """The D405's was image_rect_raw until realsense-ros 4.57.4."""
    topic = arguments_of("cameras/realsense.launch.xml")["rgb_topic"].get("default")
    assert topic.endswith("/color/image_raw")


def test_each_node_gets_a_dds_profile_that_holds_three_pairs_of_a_zed_x():
    pair_bytes = 1920 * 1200 * (4 + 4)  # bgra8 and 32FC1
    assert int(ElementTree.parse(ROOT / "launch/fastdds.xml").findtext(".//{*}segment_size")) > 3 * pair_bytes
    for node in ElementTree.parse(ROOT / "launch/nodes.launch.xml").iterfind(".//node[@pkg='epivot']"):
        names = {variable.get("name") for variable in node.iter("env")}
        assert names == {"FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"}


def test_the_choices_are_those_of_the_nodes_and_the_presets():
    def choices(file, name):
        return sorted(choice.get("value") for choice in arguments_of(file)[name])

    settings = {one.name.removeprefix("odometry."): limits(one) for one in describe(VotSettings())}
    for name in ("sensors", "image_transport", "depth_transport", "method"):
        assert choices("arguments.launch.xml", name) == sorted(settings[name].split(", "))
    presets = sorted(path.name.partition(".")[0] for path in (ROOT / "launch/cameras").iterdir())
    assert choices("robot.launch.xml", "camera") == presets


def test_a_wrong_choice_lists_the_right_ones_and_a_missing_rviz_starts_nothing(launch, graph):
    process = launch("robot.launch.xml", camera="d435")
    assert process.wait() != 0 and "realsense" in process.output and "orbbec" in process.output
    nodes = [node.get("exec") for node in ElementTree.parse(ROOT / "launch/nodes.launch.xml").iter("node")]
    assert nodes[0] == "rviz2"  # `ros2 launch` starts them in order, and stops at the first that is missing


def test_two_includes_keep_their_own_arguments_and_a_killed_node_returns(launcher, graph):
    include = """<include file="$(find-pkg-share epivot)/launch/robot.launch.xml">
        <arg name="namespace" value="{0}/{1}"/><arg name="camera" value="{1}"/>
        <arg name="retrieval" value="false"/><arg name="method" value="geometry"/></include>"""
    robots = "".join(include.format(graph.namespace, camera) for camera in ("zed", "orbbec"))
    (file := graph.folder / "fleet.launch.xml").write_text(f"<launch>{robots}</launch>")
    graph.spawn([*launcher, file], cwd=graph.folder)
    for topic in ("/zed/zed_node/rgb/color/rect/image", "/camera/color/image_raw"):
        graph.until(lambda topic=topic: graph.node.count_subscribers(topic) == 1)

    def processes():
        wanted = f"__ns:={graph.namespace}/zed".encode()
        for command in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                if wanted in command.read_bytes().split(b"\0"):
                    yield int(command.parent.name)

    (first,) = processes()
    os.kill(first, signal.SIGKILL)
    graph.until(lambda: set(processes()) - {first})


def test_two_simulated_robots_share_one_tf(launch, graph):
    edges = graph.listen(TFMessage, "/tf")
    robots = [f"{graph.namespace}/{name}".lstrip("/") for name in ("r1", "r2")]
    for robot in robots:
        launch("sim.launch.xml", namespace=f"/{robot}", method="geometry", retrieval="false")
    expected = {(f"{robot}/odom", f"{robot}/base_link") for robot in robots}
    graph.until(
        lambda: expected <= {(e.header.frame_id, e.child_frame_id) for m in edges for e in m.transforms}
    )


def test_a_replay_plays_the_bags_head_wheels_and_imu(launch, graph):
    """The camera is covered, so only they can tell the motion."""
    writer = runpy.run_path(str(ROOT / "tests/recordings/conftest.py"))["BagWriter"]("mcap", graph.folder)
    camera, truth = Camera.from_fov(80, 60, 70), []
    entries = [
        ("/camera_info", writer.info(camera)),
        ("/tf_static", writer.tf("base_link", "imu", np.eye(4))),
    ]
    for index in range(30):
        at_ns, base = 10**9 + index * 50_000_000, exp(np.array([0.02, 0, 0, 0, 0, 0.01]) * index)
        mount = planar_pose(0, 0, -0.02 * min(index, 8)) @ camera_mount(0.5, 0.2)
        truth.append(base @ mount)
        entries += [
            ("/tf", writer.tf("base_link", "colour", mount, at_ns)),
            ("/odom", writer.odometry("base_link", base, at_ns)),
            ("/imu", writer.imu((0, 0, 0.2), (0, 0.08, 9.81), at_ns)),
            ("/image", writer.image(np.zeros((60, 80, 3), np.uint8), "rgb8", at_ns)),
        ]
    switches = dict.fromkeys(("subscribe_wheels", "subscribe_imu", "planar"), "true")
    output, samples = graph.folder / "poses.txt", graph.listen(Imu, "imu")
    edges = graph.listen(TFMessage, "tf")
    process = launch(
        "replay.launch.xml",
        recording=writer.write(entries),
        output=output,
        retrieval="false",
        method="geometry",
        tf_topic="tf",
        **switches,
    )
    graph.until(lambda: process.popen.poll() is not None)
    poses = Trajectory.read(output).poses
    np.testing.assert_allclose(invert(poses[12]) @ poses[-1], invert(truth[12]) @ truth[-1], atol=0.02)
    turned = [
        edge for one in edges for edge in one.transforms if edge.child_frame_id.endswith("optical_frame")
    ]
    head = turned[-1].transform
    np.testing.assert_allclose(decode_pose(head.translation, head.rotation), mount, atol=1e-9)
    assert samples[-1].angular_velocity.z == 0.2


def test_colcon_builds_it_in_a_users_own_workspace(tmp_path, monkeypatch, workspace, launcher, graph):
    monkeypatch.chdir(tmp_path)
    copy_checkout(tmp_path / "src/epivot")
    subprocess.run([sys.executable, "-m", "colcon", "build"], cwd=tmp_path, check=True)
    shutil.rmtree(tmp_path / "src")
    installed = tmp_path / "install/epivot"
    assert [path.name for path in (tmp_path / "build").iterdir() if path.is_dir()] == [
        "epivot"
    ]  # no stand-in
    for folder, pattern in (
        ("launch", "share/epivot/launch"),
        ("epivot/models", "lib/*/*-packages/epivot/models"),
    ):
        (place,) = installed.glob(pattern)
        files = [
            path.relative_to(ROOT / folder)
            for path in (ROOT / folder).rglob("*")
            if path.suffix not in ("", ".md")
        ]
        assert [file for file in files if not (place / file).is_file()] == []
    assert {"vot_node", "retrieval_node", "habitat_bridge"} < {
        path.name for path in (installed / "lib/epivot").iterdir()
    }
    where = f"{sys.executable} -c 'import vot_node; print(vot_node)'"
    script = f". install/setup.sh && command -v epivot && epivot --help && {where}"
    lines = subprocess.check_output(["sh", "-c", script], cwd=tmp_path, text=True).splitlines()
    assert str(installed) in lines[0] and str(installed) in lines[-1]

    (site,) = installed.glob("lib/*/*-packages")
    lend_compiled_loops(site)
    track_and_identify(lines[0], site)
    (site / "sitecustomize.py").unlink()  # it would stop the launcher from talking to its own processes
    own_launcher = [tmp_path / "install" if part == workspace[-1] else part for part in launcher]
    given = {"recording": "my_bag", "gallery": "home.db", "output": "replayed.txt"}
    pairs = [f"namespace:={graph.namespace}", *(f"{name}:={tmp_path / file}" for name, file in given.items())]
    assert graph.spawn([*own_launcher, "epivot", "replay.launch.xml", *pairs], cwd=tmp_path).wait() == 0
    replayed, tracked = (Trajectory.read(Path(name)).poses for name in ("replayed.txt", "path.txt"))
    np.testing.assert_allclose(replayed, tracked, atol=1e-5)


def test_a_player_that_waits_for_nobody_plays_like_a_camera(graph, data):
    graph.start("vot_node", {"odometry.method": "geometry"})
    graph.status("odometry")
    parameters = {"recording": data / "recordings/hololens", "rate": 6, "output": graph.folder / "poses.txt"}
    player = graph.start("epivot_ros.player", parameters)
    assert player.wait() == 0
    poses = Trajectory.read(graph.folder / "poses.txt")
    assert f"Played 187 frames and received {len(poses)} poses" in player.output
    assert poses.length_m > 1
