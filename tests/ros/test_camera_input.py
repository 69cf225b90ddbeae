"""Cameras' habits and faults, as vot_node meets them."""

import array
import signal
import time

import cv2
import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from nav_msgs.msg import Odometry
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_srvs.srv import Empty
from tf2_msgs.msg import TFMessage

from epivot.camera import Camera
from epivot.geometry import BODY_T_OPTICAL, distance_m, exp, invert, planar_pose
from epivot.recordings.decoding import decode_depth, stamp_ns
from epivot.recordings.pairing import Stream
from epivot.recordings.rig import Rig
from epivot_ros import messages, qos
from epivot_ros.image_stream import ImageStream
from epivot_ros.settings import NodeSettings


def assert_tracks(camera, send=None):
    poses = camera.graph.listen(Odometry, "odom")
    camera.track(poses, 12, send)
    first, last = (messages.read_pose(poses[index].pose.pose) for index in (-10, -1))
    truth = camera.motion(stamp_ns(poses[-10]), stamp_ns(poses[-1]))
    assert distance_m(invert(truth) @ invert(first) @ last) < 0.01


@pytest.mark.slow
def test_silence_names_the_topic_and_the_others_of_its_type(vot, vot_process):
    graph = vot()
    graph.node.create_publisher(Image, "camera/color/image_raw", 1)
    status = graph.problem("camera", f"{graph.namespace}/camera/color/image_raw")
    assert f"nothing publishes {graph.namespace}/rgb/image" in status.message
    assert status.level == DiagnosticStatus.ERROR
    assert f"nothing publishes {graph.namespace}/depth/image" in vot_process.output


@pytest.mark.slow
def test_a_best_effort_camera_works_by_default_and_is_named_when_it_cannot(vot, driver):
    camera = driver(vot(), reliable=False)
    assert_tracks(camera)
    vot(qos=1).problem("camera", "incompatible QoS", camera.send)


def test_lost_images_are_named_with_the_cure_and_delivery_becomes_reliable(vot, driver):
    graph = vot()
    camera = driver(graph)
    status = graph.problem("camera", "loses images", lambda: camera.send(["rgb"] * (camera.frames % 3 == 0)))
    assert "fastdds.xml" in status.message
    topic, reliable = f"{graph.namespace}/rgb/image", qos.streaming(1).reliability
    graph.until(
        lambda: (
            [s.qos_profile.reliability for s in graph.node.get_subscriptions_info_by_topic(topic)]
            == [reliable]
        )
    )

    for publisher in camera.images.values():  # the camera comes back with another QoS
        graph.node.destroy_publisher(publisher)
    camera = driver(graph, reliable=False)
    camera.stamp_ns *= 2
    poses = graph.listen(Odometry, "odom")
    graph.until(lambda: poses and stamp_ns(poses[-1]) in camera.truth, lambda: camera.send(["rgb"]))


@pytest.mark.slow
def test_camera_info_may_be_late_empty_and_latched_once(vot, driver):
    graph = vot()
    camera, poses = driver(graph, info=False), graph.listen(Odometry, "odom")
    graph.problem("camera", "no camera info", camera.send)
    graph.problem("camera", "camera info is empty", lambda: camera.info.publish(CameraInfo()))
    assert not poses
    graph.node.destroy_publisher(camera.info)
    once = graph.node.create_publisher(CameraInfo, "rgb/camera_info", qos.latched())
    once.publish(messages.camera_info(messages.header(0, "lens"), camera.camera))
    vot()  # long after it was sent
    assert_tracks(camera)


def test_a_camera_may_leave_and_return_an_hour_later(vot, driver):
    graph = vot()
    assert_tracks(camera := driver(graph))
    for publisher in (*camera.images.values(), camera.info):
        graph.node.destroy_publisher(publisher)
    graph.problem("camera", "nothing publishes")
    camera = driver(graph, mounted=False)
    camera.stamp_ns += 3600 * 10**9
    assert_tracks(camera)


def test_a_camera_may_change_its_resolution(vot, driver):
    camera = driver(vot())
    assert_tracks(camera)
    camera.camera = camera.camera.resized(180, 102)
    assert_tracks(camera)


def test_no_pose_is_published_until_the_mount_is_known(vot, driver):
    graph = vot(frame_id="chassis")
    camera, poses = driver(graph), graph.listen(Odometry, "odom")
    status = graph.problem("odometry", "frame_id:=base_link", camera.send)
    assert "no TF from 'chassis' to 'lens'" in status.message
    assert status.level == DiagnosticStatus.ERROR
    assert not poses
    moving = graph.publisher(TFMessage, "tf")
    edge = TFMessage(transforms=[messages.transform(0, "chassis", "base_link", np.eye(4))])
    graph.until(lambda: poses, lambda: (moving.publish(edge), camera.send()))
    assert_tracks(camera)


def test_an_optical_frame_taken_for_the_base_is_named(vot, driver):
    graph = vot(frame_id="lens")
    graph.problem("camera", "looks straight up", driver(graph).send)


def test_images_in_a_tilted_body_frame_give_the_true_motion(vot, driver):
    graph = vot()
    camera = driver(graph, mounted=False)
    edge = messages.transform(0, "base_link", "lens", camera.base_T_camera @ invert(BODY_T_OPTICAL))
    graph.node.create_publisher(TFMessage, "tf_static", qos.latched()).publish(TFMessage(transforms=[edge]))
    assert_tracks(camera)
    graph.problem("camera", "read as a body frame", camera.send)


def test_a_mount_that_makes_the_robot_climb_is_questioned(vot, driver):
    graph = vot()
    camera = driver(graph)
    camera.base_T_camera = exp([0, 0, 0, 0, np.radians(15), 0]) @ camera.base_T_camera
    camera.pose = lambda frames: planar_pose(0.2 * np.sin(frames / 8), 0, 0)
    camera.track(graph.listen(Odometry, "odom"), 50)
    assert "15° further down" in graph.problem("odometry", "climbs", camera.send).message


def test_the_images_frame_stands_in_for_that_of_the_camera_info(vot, driver):
    camera = driver(vot(), info=False)

    def send():
        camera.info.publish(messages.camera_info(messages.header(camera.stamp_ns, ""), camera.camera))
        camera.send()

    assert_tracks(camera, send)


def test_a_calibration_for_another_resolution_is_named(vot, driver):
    graph = vot()
    camera = driver(graph, info=False)
    info = messages.camera_info(messages.header(0, "lens"), camera.camera.resized(120, 68))
    info.width, info.height = 240, 136
    graph.problem("camera", "far from the middle", lambda: (camera.info.publish(info), camera.send()))


def test_stamps_in_another_unit_and_depth_without_readings_are_named(vot, driver):
    graph = vot()
    camera = driver(graph)
    camera.period_ns *= 1000

    def empty(name, image):
        return messages.image(image.header, 0 * decode_depth(image)) if name == "depth" else image

    status = graph.problem("camera", "hold no readings", lambda: camera.send(change=empty))
    assert "their unit is wrong" in status.message


@pytest.mark.slow
def test_streams_that_never_pair_are_named_and_a_stopped_one_is_not_taken_for_that(vot, driver):
    graph = vot()
    camera, poses = driver(graph), graph.listen(Odometry, "odom")
    camera.track(poses, 2)
    camera.track(poses, 35, streams=["depth"])
    assert "synchronise" not in graph.status("camera")[0].message
    camera.period_ns *= 3
    graph.problem("camera", "synchronise", lambda: camera.send([("rgb", "depth")[int(camera.frames) % 2]]))


def test_odd_stamps_are_dropped_and_a_looping_bag_is_followed(vot, driver):
    graph = vot(use_sim_time=True)  # with no /clock at all
    camera, poses = driver(graph), graph.listen(Odometry, "odom")
    assert_tracks(camera)

    def repeat():
        camera.stamp_ns -= camera.period_ns
        camera.send()

    camera.sway = 0
    graph.problem("camera", "repeated stamp", repeat)
    stamps = [stamp_ns(pose) for pose in poses]
    assert stamps == sorted(set(stamps))

    camera.stamp_ns = 10**9
    graph.until(lambda: stamp_ns(poses[-1]) < 50 * 10**9, camera.send)
    camera.sway = 1
    assert_tracks(camera)
    assert graph.status("camera")[1]["clock restarts"] == "1"


def test_a_driver_that_stamps_nothing_still_gives_poses(vot, driver):
    graph = vot()
    camera, poses = driver(graph), graph.listen(Odometry, "odom")

    def unstamped(name, image):
        image.header = messages.header(0, "lens")
        return image

    graph.problem("camera", "has no stamps", lambda: camera.send(change=unstamped))
    graph.until(lambda: len(poses) > 10, lambda: camera.send(change=unstamped))
    assert abs(stamp_ns(poses[-1]) - graph.node.get_clock().now().nanoseconds) < 300e9


@pytest.mark.slow
def test_absurd_images_leave_the_node_running(vot, driver):
    graph = vot()
    camera = driver(graph)
    whole = camera.camera
    assert_tracks(camera)

    def cut_short(name, image):
        image.data = image.data[:100]
        return image

    graph.problem("camera", "cannot hold", lambda: camera.send(change=cut_short))
    for size in ((1, 1), (2, 300), (16, 9)):
        camera.camera = whole.resized(*size)
        graph.status("odometry", meanwhile=camera.send)
    camera.camera = whole
    assert_tracks(camera)


def test_a_bad_image_is_named_and_does_not_cost_the_other_stream(vot, driver):
    graph = vot()
    camera = driver(graph)

    def grey_depth(name, image):
        image.encoding = "mono8" if name == "depth" else image.encoding
        return image

    status = graph.problem("camera", "depth has encoding 'mono8'", lambda: camera.send(change=grey_depth))
    assert "16UC1" in status.message
    assert graph.status("odometry", lambda s: len(s.values) > 1)[1]["sensors"] == "rgb"


@pytest.mark.parametrize("scale", [1000, 0.001])
def test_millimetres_in_floats_are_named_and_can_be_scaled(vot, driver, scale):
    def in_millimetres(name, image):
        return messages.image(image.header, decode_depth(image) * 1000) if name == "depth" else image

    graph = vot()
    camera = driver(graph)
    graph.problem("camera", "depth_scale", lambda: camera.send(change=in_millimetres))
    vot(depth_scale=scale)
    assert_tracks(camera, lambda: camera.send(change=in_millimetres))


def test_depth_from_a_lens_of_its_own_at_half_the_rate_is_registered(vot, driver):
    graph = vot()
    camera, lens_T_depth = driver(graph), exp([0.12, 0, 0, 0, 0.08, 0])
    sensor, infos = Camera.from_fov(160, 120, 85), graph.publisher(CameraInfo, "depth/camera_info")

    def from_the_side(name, image):
        if name == "rgb":
            return image
        header = messages.header(camera.stamp_ns, "depth_lens")
        world_T_lens = camera.world_T_start @ camera.truth[camera.stamp_ns] @ camera.base_T_camera
        infos.publish(messages.camera_info(header, sensor))
        return messages.image(header, camera.renderer.render(sensor, world_T_lens @ lens_T_depth).depth_m)

    def send():
        camera.send(["rgb", "depth"] if camera.frames % 2 else ["rgb"], from_the_side)

    graph.problem("camera", "no TF from 'depth_lens' to 'lens'", send)
    edge = messages.transform(0, "lens", "depth_lens", lens_T_depth)
    graph.node.create_publisher(TFMessage, "tf_static", qos.latched()).publish(TFMessage(transforms=[edge]))
    graph.status(
        "odometry", lambda status: ("sensors", "rgbd") in [(v.key, v.value) for v in status.values], send
    )
    camera.track(graph.listen(Odometry, "odom"), 1, send)  # no frame is left on its way
    graph.call(Empty, "reset_odom")
    camera.frames = 1  # the same drive however long the above took, beginning with depth
    assert_tracks(camera, send)


@pytest.mark.parametrize(("transport", "header_bytes"), [("compressedDepth", 12), ("compressed", 0)])
def test_compressed_transports(vot, driver, transport, header_bytes):
    graph = vot(image_transport="compressed", depth_transport=transport)
    camera = driver(graph)
    colour = graph.publisher(CompressedImage, "rgb/image/compressed")
    depth = graph.publisher(CompressedImage, f"depth/image/{transport}")

    def send():
        view = camera.advance()
        header = messages.header(camera.stamp_ns, "lens")
        jpeg = array.array("B", cv2.imencode(".jpg", view.rgb[..., ::-1])[1].tobytes())
        png = array.array(
            "B", bytes(header_bytes) + cv2.imencode(".png", np.uint16(view.depth_m * 1000))[1].tobytes()
        )
        camera.info.publish(messages.camera_info(header, camera.camera))
        colour.publish(CompressedImage(header=header, format="rgb8; jpeg compressed bgr8", data=jpeg))
        depth.publish(CompressedImage(header=header, format=f"16UC1; {transport} png", data=png))

    assert_tracks(camera, send)


def test_a_stall_costs_no_pose(vot, driver, vot_process):
    graph = vot(qos=1)
    camera, poses = driver(graph), graph.listen(Odometry, "odom")
    assert_tracks(camera)
    camera.sway, before_ns = 0.1, camera.stamp_ns
    vot_process.popen.send_signal(signal.SIGSTOP)
    try:
        for _ in range(9):
            camera.send()
    finally:
        vot_process.popen.send_signal(signal.SIGCONT)
    graph.until(lambda: stamp_ns(poses[-1]) == camera.stamp_ns)
    assert sum(stamp_ns(pose) > before_ns for pose in poses) == 9


def test_a_node_that_was_busy_does_not_blame_the_camera(graph, driver):
    stream, camera = (
        ImageStream(graph.node, Stream.COLOUR, NodeSettings(), Rig(), lambda: None),
        driver(graph),
    )
    graph.until(stream.take, camera.send)
    while not stream.silent:
        time.sleep(0.1)
    camera.send()  # within one process, it has arrived when this returns
    assert stream.check(needs_info=True) == []
    assert stamp_ns(stream.take()[-1]) == camera.stamp_ns


@pytest.mark.slow
def test_overload_skips_old_frames_for_the_newest(vot, driver):
    graph = vot(qos=1, **{"odometry.method": "network"})
    camera, poses = driver(graph, size=(80, 45)), graph.listen(Odometry, "odom")
    camera.track(poses, 1)
    view = camera.advance()

    def flood():
        for _ in range(10):
            camera.stamp_ns += camera.period_ns
            header = messages.header(camera.stamp_ns, "lens")
            camera.images["rgb"].publish(messages.image(header, view.rgb))
            camera.images["depth"].publish(messages.image(header, view.depth_m))

    status, values = graph.status("camera", lambda status: "overloaded" in status.message, flood, every_s=0)
    assert "loses images" not in status.message
    assert int(values["frames skipped to keep up"]) > 0
    graph.status("camera", lambda status: "overloaded" not in status.message, lambda: camera.track(poses, 20))
    camera.track(poses, 2)
