"""What vot_node publishes, and its services."""

import math
import time

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from nav_msgs.msg import Odometry, Path
from sensor_msgs.msg import Imu, PointCloud2
from std_srvs.srv import Empty
from tf2_msgs.msg import TFMessage

from epivot.geometry import angle_rad, distance_m, exp, invert, log, planar_pose
from epivot.recordings.decoding import stamp_ns
from epivot.recordings.transforms import decode_pose
from epivot_ros import messages, qos


def pose_of(message):
    return messages.read_pose(message.pose.pose)


def error_since(camera, first, last):
    return invert(camera.motion(stamp_ns(first), stamp_ns(last))) @ invert(pose_of(first)) @ pose_of(last)


def test_odometry_is_of_the_base_with_a_body_twist_and_valid_covariances(vot, driver):
    graph = vot()
    camera, poses, edges = driver(graph), graph.listen(Odometry, "odom"), graph.listen(TFMessage, "tf")
    paths = graph.listen(Path, "odom_path")
    camera.track(poses, 25)
    last = poses[-1]
    assert (last.header.frame_id, last.child_frame_id) == ("odom", "base_link")
    error = error_since(camera, poses[0], last)
    assert distance_m(error) < 0.01 < 0.1 < max(distance_m(pose_of(pose)) for pose in poses)
    assert angle_rad(error) < 0.005

    twist = log(camera.motion(stamp_ns(last) - camera.period_ns, stamp_ns(last))) * 1e9 / camera.period_ns
    np.testing.assert_allclose(messages.read_twist(last.twist.twist), twist, atol=0.04)
    assert np.abs(twist).max() > 0.1
    for message in poses:
        for covariance in (message.pose.covariance.reshape(6, 6), message.twist.covariance.reshape(6, 6)):
            np.testing.assert_array_equal(covariance, covariance.T)
            assert 0 < np.linalg.eigvalsh(covariance).min() <= np.diag(covariance).max() <= 1e6 + 1

    edge = graph.until(lambda: [e for m in edges for e in m.transforms if stamp_ns(e) == stamp_ns(last)])[0]
    assert (edge.header.frame_id, edge.child_frame_id) == ("odom", "base_link")
    np.testing.assert_allclose(
        decode_pose(edge.transform.translation, edge.transform.rotation), pose_of(last)
    )
    assert graph.until(lambda: paths and len(paths[-1].poses) > 2 and paths[-1]).header.frame_id == "odom"


def test_tf_can_be_inverted_or_left_to_another_node(vot, driver):
    graph = vot(invert_tf=True, odom_frame_id="visual")
    camera, poses, edges = driver(graph), graph.listen(Odometry, "odom"), graph.listen(TFMessage, "tf")
    camera.track(poses, 5)
    edge = graph.until(lambda: [e for m in edges for e in m.transforms if stamp_ns(e) == camera.stamp_ns])[0]
    assert (edge.header.frame_id, edge.child_frame_id) == ("base_link", "visual")
    base_T_odom = decode_pose(edge.transform.translation, edge.transform.rotation)
    np.testing.assert_allclose(base_T_odom @ pose_of(poses[-1]), np.eye(4), atol=1e-9)

    vot(publish_tf=False)
    graph.until(lambda: graph.node.count_publishers("tf") == 0 and graph.node.count_publishers("odom") == 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("topic", "parent", "cure"),
    [("tf_static", "base_footprint", "frame_id:=base_footprint"), ("tf", "odom", "publish_tf:=false")],
)
def test_a_base_that_has_a_parent_is_not_given_a_second(vot, driver, topic, parent, cure):
    graph = vot()
    camera, poses, edges = driver(graph), graph.listen(Odometry, "odom"), graph.listen(TFMessage, "tf")
    camera.track(poses, 3)
    assert graph.status("odometry", meanwhile=camera.send)[0].message == "tracking"  # its own TF is no rival
    rival = graph.node.create_publisher(TFMessage, topic, qos.latched())

    def send():
        camera.send()
        rival.publish(TFMessage(transforms=[messages.transform(1, parent, "base_link", np.eye(4))]))

    assert cure in graph.problem("odometry", f"already has the parent '{parent}'", send).message
    named_ns = camera.stamp_ns
    camera.track(poses, 5, send)
    assert 1 < max(stamp_ns(edge) for message in edges for edge in message.transforms) <= named_ns


def test_poses_go_on_while_either_stream_is_cut_and_use_it_again(vot, driver):
    graph = vot()
    camera, poses = driver(graph), graph.listen(Odometry, "odom")
    infos = graph.listen(DiagnosticArray, "odom_info")

    def uses(sensors):
        return lambda: infos and infos[-1].status[0].values[0].value == sensors

    for streams, sensors in [
        (["rgb", "depth"], "rgbd"),
        (["rgb"], "rgb"),
        (["rgb", "depth"], "rgbd"),
        (["depth"], "depth"),
    ]:
        camera.track(poses, 8, streams=streams)
        graph.until(uses(sensors), lambda streams=streams: camera.send(streams))
    assert distance_m(error_since(camera, poses[0], poses[-1])) < 0.03
    status = graph.problem("camera", "rgb/image has a publisher", lambda: camera.send(["depth"]))
    assert status.level == DiagnosticStatus.WARN


def test_pause_resume_and_reset(vot, driver):
    graph = vot()
    camera, poses = driver(graph), graph.listen(Odometry, "odom")
    camera.track(poses, 8)
    graph.call(Empty, "pause_odom")
    camera.sway, paused_ns = 0, camera.stamp_ns
    graph.problem("odometry", "paused", camera.send)
    assert stamp_ns(poses[-1]) == paused_ns
    graph.call(Empty, "resume_odom")
    camera.track(poses, 2)
    assert distance_m(pose_of(poses[-1])) > 0.02
    graph.call(Empty, "reset_odom")
    before = len(poses)
    camera.track(poses, 2)
    assert [pose.twist.covariance[0] >= 9999 for pose in poses[before - 1 : before + 2]] == [
        False,
        True,
        False,
    ]
    assert distance_m(pose_of(poses[-1])) < 0.002


def blind(name, image):
    image.data = type(image.data)("B", bytes(len(image.data)))
    return image


def test_a_covered_camera_is_reported_and_its_covariance_grows(vot, driver):
    graph = vot()
    camera, poses = driver(graph), graph.listen(Odometry, "odom")
    camera.track(poses, 5)
    seeing = poses[-1]
    graph.problem("odometry", "lost", lambda: camera.send(change=blind))
    camera.track(poses, 1, change=blind)
    assert pose_of(poses[-1]) is not None
    assert poses[-1].pose.covariance[0] > 100 * seeing.pose.covariance[0]
    assert poses[-1].twist.covariance[0] > 10 * seeing.twist.covariance[0]


def test_a_frozen_camera_is_named_once(vot, driver):
    graph = vot()
    camera, poses = driver(graph), graph.listen(Odometry, "odom")
    camera.sway = 0
    view = camera.advance()
    noise_m = np.random.default_rng(0).normal(0, 0.005, view.depth_m.shape).astype(np.float32)
    images = {
        "rgb": view.rgb,
        "depth": view.depth_m + noise_m,
    }  # without noise it would be a simulator at rest
    camera.track(poses, 25, change=lambda name, image: messages.image(image.header, images[name]))
    status = graph.problem("odometry", "lost (frozen): the camera's driver repeats one image")
    assert "outvoted" not in status.message


def test_wheels_carry_a_covered_camera(vot, driver):
    graph = vot(subscribe_wheels=True)
    camera, poses = driver(graph), graph.listen(Odometry, "odom")
    graph.problem("odometry", "nothing publishes " + graph.namespace + "/wheel_odom", camera.send)
    wheels, elsewhere = graph.publisher(Odometry, "wheel_odom"), planar_pose(5, -3, 2)

    def turn_wheels(name, image):
        if name == "rgb":  # half a frame off the images, and ahead of them
            message = Odometry(header=messages.header(camera.stamp_ns + 3 * camera.period_ns // 2, "wheels"))
            message.child_frame_id = "base_link"
            message.pose.pose = messages.pose(elsewhere @ camera.pose(camera.frames + 1.5))
            wheels.publish(message)
        return blind(name, image)

    graph.status(
        "odometry",
        lambda s: "wheel_odom" not in s.message,
        lambda: camera.track(poses, 3, change=turn_wheels),
    )
    first = len(poses)
    camera.track(poses, 40, change=turn_wheels)
    assert max(distance_m(error_since(camera, poses[first], pose)) for pose in poses[first:]) < 0.02


@pytest.mark.slow
def test_a_gyroscope_turns_a_covered_camera(vot, driver):
    graph = vot(subscribe_imu=True)
    camera, poses = driver(graph), graph.listen(Odometry, "odom")
    imu, base_T_imu, spin = (
        graph.publisher(Imu, "imu"),
        exp([0, 0, 0, np.pi / 2, 0, 0]),
        np.array([0, 0, 0.5]),
    )
    camera.sway = 0
    camera.track(poses, 2)

    def spin_base(name, image):
        if name == "rgb":
            header = messages.header(camera.stamp_ns - 1000, "imu_link")
            imu.publish(Imu(header=header, angular_velocity=messages.vector(base_T_imu[:3, :3].T @ spin)))
        return blind(name, image)

    graph.problem("odometry", "no TF from 'base_link' to 'imu_link'", lambda: camera.send(change=spin_base))
    mount = TFMessage(transforms=[messages.transform(0, "base_link", "imu_link", base_T_imu)])
    graph.node.create_publisher(TFMessage, "tf_static", qos.latched()).publish(mount)
    graph.status(
        "odometry", lambda s: "imu" not in s.message, lambda: camera.track(poses, 3, change=spin_base)
    )
    camera.track(poses, 5, change=spin_base)
    np.testing.assert_allclose(messages.read_vector(poses[-1].twist.twist.angular), spin, atol=0.02)


@pytest.mark.slow
def test_a_keyframes_cloud_stands_on_the_floor(graph, driver, cloud_library):
    graph.start("vot_node", {"publish_cloud": True, "odometry.method": "geometry"}, env=cloud_library)
    clouds = graph.listen(PointCloud2, "keyframe_cloud")
    cloud = graph.until(lambda: clouds, driver(graph).send)[0]
    x, _, z = np.frombuffer(cloud.data, np.float32).reshape(-1, 3).T
    assert cloud.header.frame_id == "odom"
    assert x.min() > 0.3 and z.min() > -0.03
    assert np.mean(np.abs(z) < 0.03) > 0.2


@pytest.mark.slow
@pytest.mark.parametrize("tf_ahead", [2, -1])  # frames by which a joint's angle precedes its image
def test_a_panning_head_leaves_the_base_where_it_is(vot, driver, tf_ahead):
    graph = vot(wait_for_transform=2.0)
    camera, poses = driver(graph, mounted=False), graph.listen(Odometry, "odom")
    joints, fixed = graph.node.create_publisher(TFMessage, "tf", 100), camera.base_T_camera
    camera.pose, began_ns = lambda frames: np.eye(4), math.inf

    def mount(at_ns):
        return planar_pose(0, 0, 0.25 * (1 - math.cos(math.pi * max(at_ns - began_ns, 0) / 1e9))) @ fixed

    def tell(at_ns):
        joints.publish(TFMessage(transforms=[messages.transform(at_ns, "base_link", "lens", mount(at_ns))]))

    def send():
        due_ns = camera.stamp_ns + camera.period_ns
        camera.base_T_camera = mount(due_ns)
        tell(due_ns + tf_ahead * camera.period_ns)
        camera.send()
        time.sleep(0.05 * (tf_ahead < 0))
        tell(due_ns)

    camera.track(poses, 3, send)
    began_ns, first = camera.stamp_ns + 3 * camera.period_ns, len(poses)
    camera.track(poses, 22, send)
    assert angle_rad(invert(fixed) @ camera.base_T_camera) > 0.45
    assert max(angle_rad(pose_of(pose)) for pose in poses[first:]) < 0.015
    assert max(distance_m(pose_of(pose)) for pose in poses[first:]) < 0.02
    assert np.percentile([abs(pose.twist.twist.angular.z) for pose in poses[first:]], 85) < 0.1


def test_a_prefix_of_the_base_goes_on_the_odometrys_frame(vot, driver):
    graph = vot(frame_id="r1/base_link")
    camera, poses = driver(graph, mounted=False), graph.listen(Odometry, "odom")
    camera.mount("r1/base_link")
    camera.track(poses, 1)
    assert (poses[-1].header.frame_id, poses[-1].child_frame_id) == ("r1/odom", "r1/base_link")
