"""One camera, as each tool writes it."""

import cv2
import numpy as np
import pytest

from epivot.calibration import Calibration
from epivot.camera import Camera
from epivot.documents import read_calibration_fields, read_yaml
from epivot.errors import InputError

K, D = [460.0, 0, 322, 0, 461, 243, 0, 0, 1], [-0.28, 0.07, 0.001, 0.002]
CAMERA = Camera(640, 480, 460, 461, 322, 243, (*D, 0))
FISHEYE = Camera(640, 480, 460, 461, 322, 243, tuple(D), fisheye=True)
SIZE = "image_width: 640\nimage_height: 480\n"
ROS = (
    f"{SIZE}camera_matrix:\n  rows: 3\n  cols: 3\n  data: {K}\ndistortion_coefficients:\n  data: {[*D, 0]}\n"
)
KALIBR = f"""cam0:
  camera_model: pinhole
  intrinsics: [460, 461, 322, 243]
  distortion_model: radtan
  distortion_coeffs: {D}
  resolution: [640, 480]
cam1: {{intrinsics: [1, 1, 1, 1]}}
"""
EUROC = f"""sensor_type: camera
resolution: [640, 480]
intrinsics: [460, 461, 322, 243] #fu, fv, cu, cv
distortion_model: radial-tangential
distortion_coefficients: {D}
"""
ECHO = f"""header:
  frame_id: lens
height: 480
width: 640
distortion_model: plumb_bob
d: {D}
k:
{"".join(f"- {value}{chr(10)}" for value in K)}roi:
  width: 0
  do_rectify: false
---
"""


def orb_slam(name, kind, lens):
    values = zip(["fx", "fy", "cx", "cy", *lens.split()], [460.0, 461.0, 322.0, 243.0, *D], strict=True)
    head = f'%YAML:1.0\n\n# Calibration\nCamera.type: "{kind}"\nCamera.width: 640\nCamera.height: 480\n'
    return head + "".join(f"{name}.{key}: {value}\n" for key, value in values)


def read(tmp_path, text):
    (tmp_path / "camera.yaml").write_bytes(text.encode())
    return Camera.from_yaml(tmp_path / "camera.yaml")


@pytest.mark.parametrize(
    ("text", "camera"),
    [
        (ROS, CAMERA),
        ("%YAML:1.0\n---\n" + ROS, CAMERA),
        ("\ufeff" + ("%YAML:1.0\n" + ROS).replace("\n", "\r\n"), CAMERA),
        (ROS.replace(str(K), str(np.reshape(K, (3, 3)).T.ravel().tolist())), CAMERA),
        (KALIBR, CAMERA),
        (KALIBR.replace("radtan", "equidistant"), FISHEYE),
        (EUROC, CAMERA),
        ("%YAML:1.0\n" + EUROC, CAMERA),
        (ECHO + ECHO[:50], CAMERA),
        (ECHO.replace("\nk:", "\nK:").replace("\nd:", "\nD:"), CAMERA),
        (
            ECHO.replace("plumb_bob", "equidistant").replace(str(D), str([*D[:2], 0, 0, *D[2:], 0, 0])),
            FISHEYE,
        ),
        (orb_slam("Camera", "PinHole", "k1 k2 p1 p2"), CAMERA),
        ("# Caméra du hall\n\n" + orb_slam("Camera", "PinHole", "k1 k2 p1 p2"), CAMERA),
        (orb_slam("Camera1", "KannalaBrandt8", "k1 k2 k3 k4"), FISHEYE),
    ],
)
def test_each_tools_file_gives_the_same_camera(tmp_path, text, camera):
    assert read(tmp_path, text) == camera


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
def test_files_that_opencv_writes(tmp_path, suffix):
    storage = cv2.FileStorage(str(path := tmp_path / f"camera.{suffix}"), cv2.FILE_STORAGE_WRITE)
    matrices = {"camera_matrix": np.reshape(K, (3, 3)), "distortion_coefficients": np.array([D])}
    for name, value in {"image_width": 640, "image_height": 480, **matrices}.items():
        storage.write(name, value)
    storage.release()
    assert Camera.from_yaml(path) == CAMERA


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        ([0.72, 0, 0.5, 0, 0.96, 0.5, 0, 0, 1], "cannot be in pixels"),
        ([230, 0, 160, 0, 230, 120, 0, 0, 1], r"\(160, 120\) is far from the middle of the 640×480"),
        ([920, 0, 640, 0, 920, 360, 0, 0, 1], "far from the middle"),
        ([460, 0, 0, 0, 460, 0, 0, 0, 1], "far from the middle"),
        ([460, 461, 322, 243, 0, 0, 0, 0, 1], "K must be"),
        ([460, 461, 322, 243], "must be 9 numbers"),
        ([460, 0, "n/a", 0, 461, 243, 0, 0, 1], "must be numbers"),
    ],
)
def test_a_matrix_that_cannot_be_right_is_refused(tmp_path, matrix, cause):
    with pytest.raises(InputError, match=f"camera.yaml: .*{cause}"):
        read(tmp_path, f"{SIZE}camera_matrix: {matrix}")


def test_a_crop_along_one_side_is_questioned_and_used():
    cropped = Calibration(640, 280, tuple(K))
    assert cropped.camera().cy == 243 and "far from the middle" in cropped.doubt
    assert Calibration(640, 480, tuple(K), roi=(300, 200, 340, 280)).doubt is None


LAUGHS = "a0: &a0 [1, 1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(20))


@pytest.mark.parametrize("reader", [read_yaml, read_calibration_fields])
@pytest.mark.parametrize(
    "text",
    ["#" * 2**21, "a: " + "[" * 10**5, "a: [" + "1," * 10**5 + "]", LAUGHS, "a: &a [*a]"],
    ids=["large", "deep", "long", "aliases", "circular"],
)
def test_documents_past_the_limits_are_refused(tmp_path, reader, text):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match="the limit of"):
        reader(tmp_path / "a.yaml")


@pytest.mark.parametrize("levels", [40, 9000, 10**5])
def test_opencv_files_past_the_limits_are_refused(tmp_path, levels):
    with pytest.raises(InputError, match=r"the limit of|OpenCV can read"):  # newer releases have their own
        read(tmp_path, "%YAML:1.0\na: " + "[" * levels + "]" * levels)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ROS + "image_width: 320", "line 9 gives `image_width` a second value"),
        ("%YAML:1.0\na: [1, 2\nb", "OpenCV"),
        (KALIBR.replace("pinhole", "omni"), "'omni' is not supported"),
        ("name: front", "not a ROS, OpenCV"),
    ],
)
def test_other_files_are_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize("comment", ["left side, 6 µm pixels", ""])
def test_eurocs_free_text_is_read_under_opencvs_header(tmp_path, comment):
    file = tmp_path / "sensor.yaml"
    file.write_text(f"%YAML:1.0\ncomment: {comment}\n{EUROC}", encoding="utf-8")
    assert Camera.from_yaml(file) == CAMERA


def test_a_camera_model_may_be_in_capitals(tmp_path):
    (file := tmp_path / "camchain.yaml").write_text(KALIBR.replace("pinhole", "PINHOLE"))
    assert Camera.from_yaml(file) == CAMERA
