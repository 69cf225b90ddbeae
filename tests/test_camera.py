import numpy as np
import pytest

from epivot.camera import Camera, resample_colour, resample_depth
from epivot.errors import InputError
from epivot.frame import Frame, Sensors

LENSES = {
    "pinhole": ("plumb_bob", [0, 0, 0, 0, 0]),
    "plumb_bob": ("plumb_bob", [0.26, -0.95, -0.005, 0.003, 1.16]),
    "rational": ("rational_polynomial", [0.5, -2.7, 0.0005, 0, 1.6, 0.4, -2.5, 1.5]),
    "fisheye": ("equidistant", [-0.01, 0.04, -0.04, 0.007]),
}


@pytest.fixture(params=LENSES)
def camera(request):
    return Camera.from_calibration(640, 480, [517, 0, 318, 0, 516, 255, 0, 0, 1], *LENSES[request.param])


def test_rays_project_back_to_their_pixels(camera):
    pixels = np.random.default_rng(0).uniform(0, (639, 479), (100, 2))
    np.testing.assert_allclose(camera.project(2.5 * camera.rays(pixels)), pixels, atol=0.05)


def test_resampled_images_show_a_point_where_the_pinhole_expects_it(camera):
    point = [0.45, -0.3, 1.0]
    ((u, v),) = camera.project(point)
    rows, columns = np.mgrid[:480, :640]
    spot = np.exp(-((columns - u) ** 2 + (rows - v) ** 2) / 200).astype(np.float32)
    for resample in (resample_colour, resample_depth):
        small = resample(spot, camera, 160, 112)
        centre = [(small * grid).sum() / small.sum() for grid in np.mgrid[:112, :160][::-1]]
        np.testing.assert_allclose(centre, camera.resized(160, 112).pinhole.project(point)[0], atol=0.15)


def test_resampled_depth_has_only_measured_values(camera):
    depth_m = np.random.default_rng(0).choice(np.float32([0, 1, 4]), (240, 320))
    assert set(np.unique(resample_depth(depth_m, camera, 160, 112))) == {0, 1, 4}


def test_a_calibration_file_saved_on_windows(tmp_path):
    text = "image_width: 64\nimage_height: 48\ncamera_matrix:\n  data: [50, 0, 32, 0, 51, 24, 0, 0, 1]\n"
    (tmp_path / "camera.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert Camera.from_yaml(tmp_path / "camera.yaml") == Camera(64, 48, 50, 51, 32, 24)


def test_bad_calibrations_name_the_cause(tmp_path):
    with pytest.raises(InputError, match="not calibrated"):
        Camera.from_calibration(640, 480, np.zeros(9), "", [])
    with pytest.raises(InputError, match="unknown distortion model 'omni'"):
        Camera.from_calibration(640, 480, np.eye(3), "omni", [0.1, 0, 0, 0])
    (tmp_path / "camera.yaml").write_text("image_width: 64\ncamera_matrix: [50, 0, 32, 0, 50, 24, 0, 0, 1]")
    with pytest.raises(InputError, match="has no 'image_height'"):
        Camera.from_yaml(tmp_path / "camera.yaml")


def test_a_frame_checks_its_images_and_can_lose_a_sensor():
    camera = Camera.from_fov(8, 6, 70)
    frame = Frame(0, camera, np.zeros((6, 8, 3), np.uint8), np.ones((3, 4), np.float32))
    assert frame.only(Sensors.DEPTH).sensors is Sensors.DEPTH
    assert frame.only(Sensors.DEPTH).only(Sensors.RGB) is None
    with pytest.raises(InputError, match="its calibration needs"):
        Frame(0, camera, np.zeros((8, 6, 3), np.uint8))
    with pytest.raises(InputError, match="float32 metres"):
        Frame(0, camera, depth_m=np.ones((6, 8), np.uint16))
