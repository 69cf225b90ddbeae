import json
import subprocess

import numpy as np
import pytest
from nav_msgs.msg import Odometry

from epivot.camera import Camera
from epivot.geometry import exp
from epivot.recordings.decoding import decode_camera
from epivot_ros import messages
from epivot_ros.pose_history import PoseHistory

HEADER = messages.header(1_500_000_000, "lens")
CV_BRIDGE = """
import json, sys
from cv_bridge import CvBridge
from sensor_msgs.msg import Image
fields = json.load(sys.stdin)
print(json.dumps(CvBridge().imgmsg_to_cv2(Image(**{**fields, "data": bytes(fields["data"])})).tolist()))
"""


@pytest.mark.parametrize(
    "lens",
    [
        {},
        {"distortion": (0.1, -0.2, 0, 0.01, 0.3)},
        {"distortion": (0.1,) * 8},
        {"distortion": (0.1,) * 4, "fisheye": True},
    ],
)
def test_camera_info_reads_back(lens):
    camera = Camera(64, 48, 50.0, 51.0, 30.5, 20.5, **lens)
    assert decode_camera(messages.camera_info(HEADER, camera)) == camera


def test_cv_bridge_reads_the_images_that_are_published():
    """It runs under the system's Python, whose NumPy it was built for."""
    python = ["env", "-i", "/usr/bin/python3", "-I", "-c"]
    if subprocess.run([*python, "import cv_bridge, sensor_msgs.msg"], capture_output=True).returncode:
        pytest.skip("needs Debian's python3-cv-bridge and python3-sensor-msgs")
    rgb = np.arange(60, dtype=np.uint8).reshape(4, 5, 3)[:, ::-1]
    depth_m = np.arange(20, dtype=np.float32).reshape(4, 5) / 4
    for pixels, expected in ((rgb, rgb), (depth_m, np.where(depth_m > 0, depth_m, np.nan))):
        image = messages.image(HEADER, pixels)
        fields = {
            name: getattr(image, name) for name in ("height", "width", "encoding", "is_bigendian", "step")
        }
        answer = subprocess.check_output(
            [*python, CV_BRIDGE], input=json.dumps(fields | {"data": list(image.data)}), text=True
        )
        np.testing.assert_array_equal(json.loads(answer), expected)


def test_a_pose_history_interpolates_carries_on_briefly_and_bridges_no_gap():
    twist, history = np.array([0.5, 0, 0, 0, 0, 1.0]), PoseHistory()
    for ms in (1000, 1100, 2000):
        message = Odometry(header=messages.header(ms * 10**6, "odom"))
        message.pose.pose, message.twist.twist = messages.pose(exp(twist * ms / 1e3)), messages.twist(twist)
        history.add(message)
    for ms in (1000, 1030, 2000, 2080):
        np.testing.assert_allclose(history.at(ms * 10**6), exp(twist * ms / 1e3), atol=1e-9)
    assert [history.at(ms * 10**6) for ms in (979, 1500, 2200)] == [None] * 3


def test_a_cropped_camera_keeps_its_principal_point():
    camera = Camera(200, 100, 300, 300, 20.25, 10.5)
    assert decode_camera(messages.camera_info(HEADER, camera)) == camera
