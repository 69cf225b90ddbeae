"""habitat_bridge against the simulator that it wraps, and against plain facts about axes."""

import math
import os
from pathlib import Path

import numpy as np
import pytest
from geometry_msgs.msg import Twist, TwistStamped
from nav_msgs.msg import Odometry
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header, Int64MultiArray, UInt8
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2DArray

from epivot.frame import Action
from epivot.geometry import interpolate, invert, transform, yaw_rad
from epivot.odometry import Odometry as Tracker
from epivot.odometry import OdometrySettings
from epivot.recordings.decoding import decode_camera, decode_colour, decode_depth, nanoseconds, stamp_ns
from epivot.recordings.transforms import TransformTree
from epivot.settings import updated
from epivot.sim import BuiltinSimulator, SensorFaults, SimulatorSettings, Tour
from epivot_ros import messages, qos
from epivot_ros.detections import read_box
from epivot_ros.lockstep import Step
from habitat_bridge.remote import Remote
from habitat_bridge.settings import start_text

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def start(home):
    return Tour(home, 0.1).start


def test_lock_step_gives_exactly_the_simulators_frames_and_waits_for_its_follower(graph, home, start):
    parameters = {
        "home": 2,
        "seed": 7,
        "start": start_text(start),
        "followers": 1,
        "depth.cut_during_s": "2-3",
    }
    graph.start("habitat_bridge", parameters)
    twin = BuiltinSimulator(SimulatorSettings(seed=7, depth=SensorFaults(cut_during_s="2-3")), home.scene)
    twin.reset(start)
    topics = {
        "step": Int64MultiArray,
        "rgb/image": Image,
        "depth/image": Image,
        "rgb/camera_info": CameraInfo,
        "ground_truth": Odometry,
        "true_boxes": Detection2DArray,
        "clock": Clock,
    }
    got = {topic: graph.listen(kind, topic, qos.latched(10)) for topic, kind in topics.items()}
    done = graph.node.create_publisher(Header, "step_done", qos.latched())
    commands, actions = graph.publisher(UInt8, "cmd_action"), [Action.LEFT, Action.RIGHT, Action.FORWARD]
    for number in (9, *actions):
        commands.publish(UInt8(data=int(number)))

    for index, action in enumerate([None, *actions]):
        if action:
            twin.step(action)
        expected = twin.observe()
        graph.until(lambda i=index: all(len(got[topic]) > i for topic in topics if topic != "depth/image"))
        if index == 0:
            assert graph.status("simulator")[1]["steps"] == "1"
        step = Step.read(got["step"][index])
        assert (step.action, step.depth_ns is None) == (action, index == 2)
        assert nanoseconds(got["clock"][index].clock) == step.stamp_ns == stamp_ns(got["rgb/image"][index])
        assert decode_camera(got["rgb/camera_info"][index]) == twin.camera
        np.testing.assert_array_equal(decode_colour(got["rgb/image"][index]), expected.frame.rgb)
        if step.depth_ns:
            graph.until(
                lambda at=step.depth_ns: got["depth/image"] and stamp_ns(got["depth/image"][-1]) == at
            )
            np.testing.assert_array_equal(decode_depth(got["depth/image"][-1]), expected.frame.depth_m)
        np.testing.assert_allclose(
            messages.read_pose(got["ground_truth"][index].pose.pose), twin.world_T_base, atol=1e-9
        )
        assert {one.id: read_box(one) for one in got["true_boxes"][index].detections} == expected.boxes
        done.publish(messages.header(step.stamp_ns, "follower"))
    assert len(got["depth/image"]) == 3
    assert any(boxes.detections for boxes in got["true_boxes"])


@pytest.mark.slow
def test_every_sensor_reaches_vot_node_in_lock_step_as_it_does_the_library(graph, home, start):
    """The first camera stops, then the second too, and wheels and IMU go on."""
    values = {f"{name}.enabled": True for name in ("imu", "wheels", "stereo", "second_camera")}
    values |= {f"{name}.cut_during_s": "0.35-0.95" for name in ("colour", "stereo")}
    values |= {"second_camera.cut_during_s": "0.65-0.95", "depth.cut_probability": 1.0, "width_px": 200}
    values |= {"home": 2, "camera": "challenge", "colour.noise": 0.2, "stereo.noise": 0.2}
    graph.start("habitat_bridge", {**values, "start": start_text(start), "followers": 1, "rate": 10})
    switches = dict.fromkeys(("lockstep", "subscribe_imu", "subscribe_wheels", "subscribe_stereo"), True)
    graph.start("vot_node", {**switches, "cameras": 2, "odometry.method": "geometry"})
    remote = Remote(graph.own_tf_node(), graph.check, coasts=True)
    infos = graph.listen(CameraInfo, "right/camera_info", qos.latched())

    twin = BuiltinSimulator(updated(SimulatorSettings(), values), home.scene)
    twin.reset(start)
    odometry = Tracker(OdometrySettings(method="geometry"), twin.base_T_camera)
    odometry.mounts["second"] = twin.settings.second_camera.base_T_camera
    reasons, before = [], None
    for index in range(13):
        if index:
            remote.drive(-0.03 * index, 0.2)
            twin.drive(-0.03 * index, 0.2, 0.1)
        seen, reading = twin.observe(), remote.receive()
        odometry.add_imu(seen.imu)
        wheels = {"wheels": seen.wheels.odom_T_base, "wheel_covariance": seen.wheels.twist_covariance}
        if seen.second:
            share = 1 - twin.settings.second_camera.earlier_s / 0.1
            between = interpolate(before.odom_T_base, seen.wheels.odom_T_base, share)
            odometry.track(seen.second, between, wheel_covariance=before.twist_covariance)
        before = seen.wheels
        estimate = (
            odometry.track(seen.frame, **wheels) if seen.frame else odometry.coast(twin.stamp_ns, **wheels)
        )
        expected = estimate.level_T_odom @ estimate.odom_T_camera @ invert(twin.base_T_camera)
        np.testing.assert_allclose(reading.odom_T_base, expected, atol=1e-6)
        reasons.append(reading.info["reason"])
    assert reasons.count("no images") == 6
    np.testing.assert_allclose(reading.odom_T_base, invert(start) @ reading.world_T_base, atol=0.02)
    assert graph.until(lambda: infos)[0].p[3] == pytest.approx(-0.095 * twin.camera.fx)


@pytest.mark.slow
def test_cmd_vel_may_be_stamped_and_the_other_type_is_named(graph, start):
    graph.start("habitat_bridge", {"home": 2, "start": start_text(start), "stamped_cmd_vel": True})
    truth, commands = graph.listen(Odometry, "ground_truth"), graph.publisher(TwistStamped, "cmd_vel")
    turn = TwistStamped(twist=messages.twist([0, 0, 0, 0, 0, 0.4]))
    graph.until(
        lambda: truth and truth[-1].twist.twist.angular.z == pytest.approx(0.4),
        lambda: commands.publish(turn),
    )
    graph.node.destroy_publisher(commands)
    graph.node.create_publisher(Twist, "cmd_vel", 1)
    graph.problem("simulator", "change stamped_cmd_vel")


@pytest.mark.slow
def test_real_time_obeys_cmd_vel_with_ros_axes_and_can_be_reset(graph, start):
    graph.start(
        "habitat_bridge", {"home": 2, "start": start_text(start), "depth.noise": 0, "camera": "challenge"}
    )
    truth, depths = graph.listen(Odometry, "ground_truth"), graph.listen(Image, "depth/image", 2)
    infos, mounts = graph.listen(CameraInfo, "depth/camera_info"), TransformTree()
    graph.node.create_subscription(TFMessage, "tf_static", mounts.add, qos.latched(10))
    base_T_camera = graph.until(
        lambda: (
            depths
            and infos
            and "base_link" in mounts.ancestors(depths[0].header.frame_id)
            and [mounts.lookup("base_link", depths[0].header.frame_id)]
        )
    )[0]
    camera = decode_camera(infos[0])
    column, row = camera.width // 2, camera.height - 1
    floor_m = transform(base_T_camera, camera.rays([column, row])[0] * decode_depth(depths[0])[row, column])
    assert floor_m[0] > 0.5 and np.abs(floor_m[1:]).max() < 0.03

    def moved():
        return invert(start) @ messages.read_pose(truth[-1].pose.pose)

    commands = graph.publisher(Twist, "cmd_vel")
    commands.publish(messages.twist([math.nan, 0, 0, 0, 0, 0]))
    graph.until(
        lambda: truth and moved()[0, 3] > 0.15,
        lambda: commands.publish(messages.twist([0.3, 0, 0, 0, 0, 0.4])),
    )
    assert moved()[1, 3] > 0.01 and yaw_rad(moved()) > 0.1
    assert any(
        np.allclose(messages.read_twist(one.twist.twist), [0.3, 0, 0, 0, 0, 0.4], atol=1e-6) for one in truth
    )
    graph.until(
        lambda: not messages.read_twist(truth[-1].twist.twist).round(9).any()
    )  # its driver fell silent

    assert graph.call(Trigger, "reset_sim").success
    graph.until(lambda: np.allclose(moved(), np.eye(4)))
    assert graph.set("habitat_bridge", {"start": "500 500 0 0"}).successful
    assert "cannot stand" in graph.call(Trigger, "reset_sim").message
    assert "restart" in graph.set("habitat_bridge", {"home": 3}).reason
    assert np.diff([stamp_ns(one) for one in truth]).min() > 0


def test_vot_node_tracks_a_robot_in_habitat_sim(graph, data):
    python = ROOT / ".venv/habitat/bin/python"
    if not python.exists():
        pytest.skip("needs habitat-sim and rclpy in .venv/habitat")
    # Another Python, with its own copy of the ROS libraries.
    own = {
        name: value
        for name, value in os.environ.items()
        if "WHEELS" not in name and name != "LD_LIBRARY_PATH"
    }
    parameters = {"simulator": "habitat", "scene": data / "scenes/small_house.glb", "followers": 1}
    graph.start("habitat_bridge", parameters, python, env=own, cwd=ROOT)
    graph.start("vot_node", {"lockstep": True})
    remote = Remote(graph.own_tf_node(), graph.check)
    start = remote.receive().world_T_base
    for action in (Action.LEFT, Action.FORWARD, Action.LEFT, Action.FORWARD, Action.RIGHT):
        remote.act(action)
        reading = remote.receive()
    moved = invert(start) @ reading.world_T_base
    assert 0.2 < yaw_rad(moved) < 0.9
    np.testing.assert_allclose(reading.odom_T_base, moved, atol=0.05)
