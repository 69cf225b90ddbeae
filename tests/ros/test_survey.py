import os
import sys

from tf2_msgs.msg import TFMessage

from epivot_ros import messages, qos


def test_doctor_prints_the_launch_line_that_fits_the_running_camera(graph, driver):
    camera, prefix = driver(graph, reliable=False, mounted=False), graph.namespace
    edges = [("odom", "chassis"), ("chassis", "lens")]
    tree = TFMessage(transforms=[messages.transform(0, *edge, camera.base_T_camera) for edge in edges])
    graph.node.create_publisher(TFMessage, "/tf_static", qos.latched()).publish(tree)
    process = graph.spawn(
        [sys.executable, "-m", "epivot", "doctor"], env={"ROS_DISTRO": "jazzy", **os.environ}
    )
    graph.until(lambda: process.popen.poll() is not None, camera.send)
    (line,) = (line for line in process.output.splitlines() if line.startswith("ok   camera"))
    assert line.split()[2:] == [
        *["ros2", "launch", "epivot", "robot.launch.xml"],
        f"rgb_topic:={prefix}/rgb/image",
        f"camera_info_topic:={prefix}/rgb/camera_info",
        f"depth_topic:={prefix}/depth/image",
        f"depth_info_topic:={prefix}/rgb/camera_info",
        "frame_id:=chassis",
        "publish_tf:=false",
        "odom_topic:=visual_odom",
    ]
