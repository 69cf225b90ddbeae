"""The lines that `epivot doctor` prints for a running camera."""

import array
import os
import shlex
import sys

import cv2
import numpy as np
import pytest
from nav_msgs.msg import Odometry
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, Imu
from tf2_msgs.msg import TFMessage

from epivot.geometry import distance_m, invert
from epivot.recordings.decoding import decode_depth, stamp_ns
from epivot_ros import messages, qos


def advice(graph, send, **environment):
    process = graph.spawn([sys.executable, "-m", "epivot", "doctor"], env=os.environ | environment)
    graph.running.remove(process)  # its status depends on the machine
    graph.until(lambda: process.popen.poll() is not None, send)
    return [shlex.split(line)[2:] for line in process.output.splitlines() if line.startswith("ok   camera")]


def publish_tf(graph, topic, *edges):
    tree = TFMessage(transforms=[messages.transform(0, *edge) for edge in edges])
    graph.node.create_publisher(TFMessage, topic, qos.latched()).publish(tree)


@pytest.mark.parametrize("tf", ["/tf_static", "tf_static"])
def test_the_line_works_as_printed_on_a_robot_with_names_of_its_own(graph, driver, launcher, tf):
    """Its wheels own the base's TF, its depth comes as PNG, and another node draws on its images."""
    camera = driver(graph, reliable=False, mounted=False)
    publish_tf(graph, tf, ("start", "rover", np.eye(4)), ("rover", "lens", camera.base_T_camera))
    wheels = graph.node.create_publisher(Odometry, "wheels", 1)
    drawings = graph.node.create_publisher(Image, "annotated_image", 1)
    graph.node.destroy_publisher(camera.images["depth"])
    camera.images["depth"] = graph.node.create_publisher(CompressedImage, "depth/image/compressed", 5)

    def change(name, image):
        if name == "rgb":
            drawings.publish(image)
            wheels.publish(Odometry(header=messages.header(0, "start"), child_frame_id="rover"))
            return image
        png = array.array("B", cv2.imencode(".png", np.uint16(1000 * decode_depth(image)))[1].tobytes())
        return CompressedImage(header=image.header, format="16UC1; png compressed", data=png)

    (line,) = advice(graph, lambda: camera.send(change=change))
    assert line[:2] == ["ros2", "launch"] and {"frame_id:=rover", "publish_tf:=false"} <= set(line)
    assert any(
        f"wheel_odom_topic:={graph.namespace}/wheels" in log.read_text() for log in graph.folder.glob("*.log")
    )
    graph.spawn([*launcher, *line[2:], "retrieval:=false"], cwd=graph.folder)
    poses = graph.listen(Odometry, "/visual_odom")
    camera.track(poses, 12, change=change)
    first, last = (messages.read_pose(poses[index].pose.pose) for index in (-10, -1))
    truth = camera.motion(stamp_ns(poses[-10]), stamp_ns(poses[-1]))
    assert distance_m(invert(truth) @ invert(first) @ last) < 0.01


@pytest.mark.slow
def test_a_stereo_pair_and_an_imu_with_two_topics_are_found(graph, driver):
    camera = driver(graph, mounted=False)
    publish_tf(graph, "/tf_static", ("base_link", "lens", camera.base_T_camera))
    kinds = {"image_rect_raw": Image, "camera_info": CameraInfo}
    sides = [
        [graph.node.create_publisher(kind, f"infra{k}/{n}", 1) for n, kind in kinds.items()] for k in "12"
    ]
    gyro, accel = (graph.node.create_publisher(Imu, f"{name}/sample", 1) for name in ("gyro", "accel"))

    def send_more(name, image):
        for images, infos in sides:
            images.publish(messages.image(image.header, np.zeros((136, 240), np.uint8)))
            infos.publish(messages.camera_info(image.header, camera.camera))
        gyro.publish(Imu(header=image.header, angular_velocity=messages.vector([0.01, 0, 0])))
        accel.publish(Imu(header=image.header, linear_acceleration=messages.vector([0, 0, 9.8])))
        return image

    (line,) = advice(graph, lambda: camera.send(change=send_more))
    output, place = "".join(log.read_text() for log in graph.folder.glob("*.log")), graph.namespace
    assert f"rgb_topic:={place}/rgb/image" in line
    assert f"stereo:=true left_image_topic:={place}/infra1/image_rect_raw" in output
    assert f"right_camera_info_topic:={place}/infra2/camera_info" in output
    assert f"subscribe_imu:=true gyro_topic:={place}/gyro/sample accel_topic:={place}/accel/sample" in output

    for publisher in (*camera.images.values(), camera.info):
        graph.node.destroy_publisher(publisher)
    (line,) = advice(graph, lambda: send_more("", Image(header=messages.header(1, "lens"))))
    assert line[4:6] == ["stereo:=true", f"left_image_topic:={place}/infra1/image_rect_raw"]


@pytest.mark.slow
def test_each_of_two_depth_cameras_gets_a_line_without_retrieval(graph, driver):
    camera = driver(graph, mounted=False)
    publish_tf(graph, "/tf_static", ("base_link", "lens", camera.base_T_camera))
    rear = graph.node.create_publisher(Image, "rear/depth/image", 1)
    infos = [graph.node.create_publisher(CameraInfo, f"{name}depth/camera_info", 1) for name in ("", "rear/")]

    def copy(name, image):
        rear.publish(image)
        for info in infos:
            info.publish(messages.camera_info(image.header, camera.camera))
        return image

    assert [line[4:7] for line in advice(graph, lambda: camera.send(["depth"], copy))] == [
        ["sensors:=depth", "retrieval:=false", f"depth_topic:={graph.namespace}/{name}depth/image"]
        for name in ("", "rear/")
    ]
    second = f"cameras:=2 camera2_depth_topic:={graph.namespace}/rear/depth/image"
    assert any(second in log.read_text() for log in graph.folder.glob("*.log"))
