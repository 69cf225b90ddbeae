import os
import sys

from sensor_msgs.msg import Image
from tf2_msgs.msg import TFMessage

from epivot_ros import messages, qos


def advice(graph, camera, edges, send):
    tree = TFMessage(transforms=[messages.transform(0, *edge, camera.base_T_camera) for edge in edges])
    graph.node.create_publisher(TFMessage, "/tf_static", qos.latched()).publish(tree)
    process = graph.spawn(
        [sys.executable, "-m", "epivot", "doctor"], env={"ROS_DISTRO": "jazzy", **os.environ}
    )
    graph.until(lambda: process.popen.poll() is not None, send)
    (line,) = (line for line in process.output.splitlines() if line.startswith("ok   camera"))
    return line.split()[2:]


def test_doctor_prints_the_launch_line_that_fits_the_running_camera(graph, driver):
    camera, prefix = driver(graph, reliable=False, mounted=False), graph.namespace
    drawings = graph.node.create_publisher(Image, "annotated_image", 1)

    def draw(name, image):
        if name == "rgb":
            drawings.publish(image)
        return image

    edges = [("odom", "chassis"), ("chassis", "lens")]
    assert advice(graph, camera, edges, lambda: camera.send(change=draw)) == [
        *["ros2", "launch", "epivot", "robot.launch.xml"],
        f"rgb_topic:={prefix}/rgb/image",
        f"camera_info_topic:={prefix}/rgb/camera_info",
        f"depth_topic:={prefix}/depth/image",
        f"depth_info_topic:={prefix}/rgb/camera_info",
        "frame_id:=chassis",
        "publish_tf:=false",
        "odom_topic:=visual_odom",
    ]


def test_a_camera_without_colour_is_launched_without_retrieval(graph, driver):
    camera = driver(graph, mounted=False)
    arguments = advice(graph, camera, [("base_link", "lens")], lambda: camera.send(["depth"]))[4:]
    assert arguments[:3] == [
        "sensors:=depth",
        "retrieval:=false",
        f"depth_topic:={graph.namespace}/depth/image",
    ]
