"""A robot's bag gives the same poses through the nodes as through `epivot track`."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from nav_msgs.msg import Odometry
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image

from epivot.geometry import distance_m, exp, invert
from epivot.mapping import Map
from epivot.recordings.decoding import nanoseconds, stamp_ns
from epivot.settings import updated
from epivot.sim import BuiltinSimulator, SimulatorSettings, Tour
from epivot.trajectory import Trajectory
from epivot_ros import qos

ROOT = Path(__file__).parents[2]
SETTINGS = {"method": "geometry", "rig": {"wheel_slip": 0.03}}
GAP = range(12, 18)  # frames in which neither camera delivers


@pytest.fixture(scope="module")
def bag(home, tmp_path_factory):
    """A stereo pair, a depth camera that looks behind, wheels, and a RealSense's two IMU topics."""
    folder = tmp_path_factory.mktemp("bag")
    values = {name: {"enabled": True, "noise": 0.3} for name in ("imu", "wheels", "stereo", "second_camera")}
    values |= {"camera": "challenge", "width_px": 200, "colour.noise": 0.2}
    simulator = BuiltinSimulator(updated(SimulatorSettings(), values), home.scene)
    simulator.reset(Tour(home, 0.1).start)
    writer = runpy.run_path(str(ROOT / "tests/recordings/conftest.py"))["BagWriter"]("mcap", folder)
    base_T_left = exp([0, 0, 0, 0, 0.01, 0]) @ simulator.base_T_camera  # a little off, so the level matters
    edges = [
        ("base_link", "left_optical", base_T_left),
        ("left_optical", "right_optical", simulator.stereo.left_T_right),
        ("left_optical", "imu", simulator.imu.camera_T_imu),
        (
            "base_link",
            "rear_optical",
            exp([0, 0, 0, 0, 0.01, 0]) @ simulator.settings.second_camera.base_T_camera,
        ),
    ]
    entries, truth = [("/tf_static", writer.tf(*edge)) for edge in edges], []
    for name, frame in (("front/left", "left"), ("front/right", "right"), ("rear/color", "rear")):
        entries.append((f"/{name}/camera_info", writer.info(simulator.camera, f"{frame}_optical")))
    for index in range(28):
        simulator.drive(-0.015 * index, 0.02 * index, 0.05)
        seen = simulator.observe()
        for number, (at_ns, gyro, accel) in enumerate(zip(*seen.imu[:3], strict=True)):
            entries.append(("/front/gyro/sample", writer.imu(gyro, (0, 0, 0), int(at_ns))))
            entries += [("/front/accel/sample", writer.imu((0, 0, 0), accel, int(at_ns)))] * (number % 2)
        for before_ns in (31_000_000, 6_000_000):
            reading = simulator.wheels.at(simulator.stamp_ns - before_ns)
            message = writer.odometry("base_link", reading.odom_T_base, reading.stamp_ns)
            message.twist.covariance[:] = reading.twist_covariance.ravel()
            entries.append(("/wheel/odom", message))
        frame, rear = seen.frame, seen.second
        if index not in GAP:
            truth.append((frame.stamp_ns, simulator.world_T_camera))
            entries += [
                ("/rear/color/image_raw", writer.image(rear.rgb, "rgb8", rear.stamp_ns, "rear_optical")),
                ("/rear/depth/image_raw", writer.image(rear.depth_m, "32FC1", rear.stamp_ns, "rear_optical")),
                ("/front/left/image_raw", writer.image(frame.rgb, "rgb8", frame.stamp_ns, "left_optical")),
                (
                    "/front/right/image_raw",
                    writer.image(frame.right, "rgb8", frame.stamp_ns, "right_optical"),
                ),
            ]
    return writer.write(entries), Trajectory.from_poses(truth)


@pytest.fixture(scope="module")
def tracked(bag):
    path, truth = bag
    (config := path.with_name("odometry.yaml")).write_text(yaml.dump(SETTINGS))
    output = path.with_name("tracked.txt")
    command = [sys.executable, "-m", "epivot", "track", path, "--config", config, "--output", output]
    said = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    assert "Not used" not in said and "/rear/" in said
    poses = Trajectory.read(output)
    true = invert(truth.poses[0]) @ truth.poses[-1]
    assert distance_m(invert(true) @ invert(poses.at(truth.stamps_ns[0])) @ poses.poses[-1]) < 0.02
    assert distance_m(true) > 0.2
    return poses


def assert_same(output, tracked):
    replayed = Trajectory.read(output)
    np.testing.assert_array_equal(replayed.stamps_ns, tracked.stamps_ns)
    np.testing.assert_allclose(replayed.poses, tracked.poses, atol=1e-5)


@pytest.mark.slow
def test_the_player_and_vot_node_give_the_poses_of_track(graph, bag, tracked):
    switches = dict.fromkeys(("lockstep", "subscribe_imu", "subscribe_wheels", "subscribe_stereo"), True)
    settings = {"odometry.method": "geometry", "odometry.rig.wheel_slip": SETTINGS["rig"]["wheel_slip"]}
    graph.start("vot_node", {**switches, **settings, "cameras": 2})
    output = graph.folder / "poses.txt"
    player = graph.start(
        "epivot_ros.player", {"recording": bag[0], "followers": 1, "rate": 0, "output": output}
    )
    assert player.wait() == 0
    assert_same(output, tracked)


@pytest.mark.slow
def test_a_replay_uses_all_that_the_bag_has_unasked(launch, graph, bag, tracked):
    parameters, output = graph.folder / "robot.yaml", graph.folder / "poses.txt"
    parameters.write_text(yaml.dump({"/**/vot_node": {"ros__parameters": {"odometry": SETTINGS}}}))
    arguments = {"recording": bag[0], "output": output, "params_file": parameters, "retrieval": "false"}
    assert launch("replay.launch.xml", **arguments, map=graph.folder / "map.db").wait() == 0
    with Map(graph.folder / "map.db") as map_:  # a keyframe needs depth, which only the pair gives
        assert len(map_)
    assert_same(output, tracked)


@pytest.mark.slow
def test_played_like_a_live_robot_the_wheels_go_on_through_a_gap_in_the_images(graph, bag):
    wheels, (path, truth) = graph.listen(Odometry, "wheel_odom"), bag
    clock = graph.listen(Clock, "clock", qos.latched(100))
    graph.listen(Image, "rgb/image")
    graph.start("epivot_ros.player", {"recording": path, "rate": 0.3})
    start_ns, end_ns = truth.stamps_ns[GAP.start - 1 : GAP.start + 1]
    graph.until(lambda: wheels and clock and stamp_ns(wheels[-1]) > end_ns < nanoseconds(clock[-1].clock))
    assert sum(start_ns < nanoseconds(one.clock) < end_ns - 30_000_000 for one in clock) >= 3
    assert wheels[-1].twist.twist.linear.x < -0.1 and wheels[-1].twist.covariance[0] > 0
