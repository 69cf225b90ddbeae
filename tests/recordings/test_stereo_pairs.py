"""Stereo pairs, further cameras and Kalibr's files, in bags and folders."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml

from epivot.camchain import ImuCalibration, read_camchain
from epivot.camera import Camera
from epivot.errors import InputError
from epivot.frame import Sensors
from epivot.geometry import BODY_T_OPTICAL, camera_mount, exp, invert, make_pose, planar_pose
from epivot.recordings import open_recording
from epivot.recordings.pairing import Side, StereoPairer, Stream
from epivot.recordings.stereo import right_names

CAMERA = Camera.from_fov(64, 48, 70)
RIGHT = replace(CAMERA, fx=47.0, distortion=(-0.1, 0.01, 0.0, 0.0, 0.0))
BESIDE = make_pose(np.eye(3), [0.1, 0, 0])
ASKEW = BESIDE @ exp([0, 0.002, 0.001, 0.01, -0.02, 0.005])
BEHIND = exp([0, 0, -0.4, 0, 0, 0]) @ exp([0, 0, 0, 0, 3, 0])
CAMERA_T_IMU = exp([0.02, 0.01, 0, 0, 0, 1.5])
STAMPS = [10**9 + index * 50_000_000 for index in range(8)]


def grey(value):
    return np.full((48, 64), value, np.uint8)


def pair(bag, left="/left/image_rect", right="/right/image_rect", frames=("left", "right"), late_ns=0):
    return [
        (topic, bag.image(grey(value + index), "mono8", stamp + late, frame))
        for index, stamp in enumerate(STAMPS)
        for topic, value, late, frame in zip((left, right), (10, 100), (0, late_ns), frames, strict=True)
    ]


def infos(bag, left_m=0.0, right_m=0.1):
    entries = [(f"/{side}/camera_info", bag.info(CAMERA, side)) for side in ("left", "right")]
    for (_, info), position_m in zip(entries, (left_m, right_m), strict=True):
        getattr(info, "P" if bag.ros1 else "p")[3] = -CAMERA.fx * position_m
    return entries


def kalibr(camera, **fields):
    own = {
        "intrinsics": [camera.fx, camera.fy, camera.cx, camera.cy],
        "distortion_model": "radtan",
        "distortion_coeffs": list(camera.distortion[:4] or [0] * 4),
        "resolution": [camera.width, camera.height],
    }
    return own | {name: np.asarray(value).tolist() for name, value in fields.items()}


@pytest.fixture
def camchain(tmp_path):
    cameras = {
        "cam0": kalibr(CAMERA, rostopic="/b/image", T_cam_imu=CAMERA_T_IMU, timeshift_cam_imu=0.012),
        "cam1": kalibr(RIGHT, rostopic="/a/image", T_cn_cnm1=invert(ASKEW)),
        "cam2": kalibr(CAMERA, rostopic="/c/image", T_cn_cnm1=invert(BEHIND) @ ASKEW),
    }
    (path := tmp_path / "camchain.yaml").write_text(yaml.safe_dump(cameras))
    return path


def test_a_bags_pair_is_found_by_its_names_and_its_baseline_in_p(any_bag):
    recording = open_recording(any_bag.write(infos(any_bag) + pair(any_bag)))
    frames = list(recording.frames())
    assert [(f.stamp_ns, f.rgb.max(), f.right.max()) for f in frames] == [
        (stamp, 10 + index, 100 + index) for index, stamp in enumerate(STAMPS)
    ]
    assert frames[0].stereo.left_T_right == pytest.approx(BESIDE) and frames[0].sensors is Sensors.RGBD
    assert recording.facts["Stereo baseline"] == "10.0 cm" and not recording.unused
    assert all(frame.right is None for frame in recording.frames(Sensors.RGB))
    assert [image.right is None for image in recording.images()] == [True, False] * len(STAMPS)


@pytest.mark.parametrize(
    ("left_m", "right_m", "with_tf"),
    [(0, 0, True), (0, -0.1, True), (-0.1, 0, False), (0.1, 0.1, False)],
    ids=["only TF", "the wrong sign", "in the left info", "in both"],
)
def test_the_baseline_as_drivers_state_it(bag, left_m, right_m, with_tf):
    tf = [("/tf_static", bag.tf("left", "right", BESIDE))] * with_tf
    frame = next(open_recording(bag.write(tf + infos(bag, left_m, right_m) + pair(bag))).frames())
    assert frame.stereo.left_T_right == pytest.approx(BESIDE)


def test_raw_images_take_their_pose_from_r_and_p_as_opencv_makes_them(bag):
    right_T_left, lenses = invert(ASKEW), (np.zeros(5), np.array(RIGHT.distortion))
    turns_and_projections = cv2.stereoRectify(
        *(CAMERA.matrix, lenses[0], RIGHT.matrix, lenses[1], (64, 48)),
        *(right_T_left[:3, :3].copy(), right_T_left[:3, 3:].copy()),
    )
    entries = [
        ("/left/camera_info", bag.info(CAMERA, "left")),
        ("/right/camera_info", bag.info(RIGHT, "left")),
    ]
    for side, (_, info) in enumerate(entries):
        info.r, info.p = turns_and_projections[side].ravel(), turns_and_projections[2 + side].ravel()
    frame = next(
        open_recording(bag.write(entries + pair(bag, "/left/image_raw", "/right/image_raw"))).frames()
    )
    assert frame.stereo.camera == RIGHT and frame.stereo.left_T_right == pytest.approx(ASKEW, abs=1e-9)


@pytest.mark.parametrize(("right_m", "reason"), [(0, "baseline is unknown"), (100, "100 m is outside")])
def test_a_right_camera_that_cannot_be_used_is_named(bag, right_m, reason):
    recording = open_recording(path := bag.write(infos(bag, 0, right_m) + pair(bag)))
    assert reason in recording.unused["/right/image_rect"] and next(recording.frames()).right is None
    with pytest.raises(InputError, match=reason):
        open_recording(path, right_topic="/right/image_rect")


def test_stereo_can_be_turned_off(bag):
    recording = open_recording(bag.write(infos(bag) + pair(bag)), stereo=False)
    assert recording.unused == {"/right/image_rect": "stereo is turned off"}
    assert {frame.sensors for frame in recording.frames()} == {Sensors.RGB}


def test_either_side_goes_on_without_the_other(bag):
    entries = [entry for index, entry in enumerate(pair(bag)) if index not in (4, 6, 11)]
    frames = list(open_recording(bag.write(infos(bag) + entries)).frames())
    assert [frame.stamp_ns for frame in frames] == STAMPS and {frame.camera for frame in frames} == {CAMERA}
    assert [index for index, frame in enumerate(frames) if frame.rgb is None] == [2, 3]
    assert [index for index, frame in enumerate(frames) if frame.right is None] == [5]


def test_sides_that_are_stamped_apart_are_questioned(bag, caplog):
    list(open_recording(bag.write(infos(bag) + pair(bag, late_ns=15_000_000))).frames())
    assert "stamped 15 ms apart" in caplog.text


def test_three_streams_are_joined_in_any_order_and_a_stopped_one_is_not_waited_for():
    pairer, pairs = StereoPairer(with_depth=True), []
    for index in range(12):
        streams = [Stream.COLOUR, Stream.DEPTH, Side.RIGHT][: 3 if index < 6 else 2]
        for stream in streams[:: (-1) ** index]:
            pairs += pairer.add(stream, 10**9 + index * 50_000_000, (stream.value, index), index / 20)
        pairs += pairer.poll(index / 20 + 0.04)
    assert [(pair.colour, pair.depth, pair.right) for pair in pairs] == [
        (("colour", index), ("depth", index), ("right", index) if index < 6 else None) for index in range(12)
    ]
    assert pairer.deadline_s is None and not pairer.dropped


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("/camera/camera/infra1/image_rect_raw", "/camera/camera/infra2/image_rect_raw"),
        ("/left_cam/zed_node/left_gray/image_rect_gray", "/left_cam/zed_node/right_gray/image_rect_gray"),
        ("/cam0/image_raw", "/cam1/image_raw"),
        ("/device_0/sensor_0/Infrared_1/image/data", "/device_0/sensor_0/Infrared_2/image/data"),
    ],
)
def test_drivers_names_for_the_right_side(left, right):
    assert right_names(left)[0] == right and not right_names("/cleft/webcam0/image")


def test_a_camchain_gives_a_bag_its_cameras_and_imu(bag, camchain, tmp_path):
    entries = pair(bag, "/b/image", "/a/image", ("", ""))
    entries += [("/c/image", bag.image(grey(200), "mono8", stamp + 7, "")) for stamp in STAMPS]
    entries += [
        (topic, bag.imu((0, 0, 1), (0, 0, 9), stamp)) for stamp in STAMPS for topic in ("/imu", "/imu0")
    ]
    (noise := tmp_path / "imu.yaml").write_text("gyroscope_noise_density: 2e-4\nrostopic: /imu0\n")
    recording = open_recording(bag.write(entries), calibration=camchain, imu_calibration=noise)
    frame, (name, other) = next(recording.frames()), *recording.other_cameras.items()
    assert (frame.rgb.max(), frame.right.max(), frame.stereo.camera) == (10, 100, RIGHT)
    assert frame.stereo.left_T_right == pytest.approx(ASKEW)
    assert (name, next(other.frames()).source) == ("/c", "/c")
    assert other.base_T_camera(0) == pytest.approx(BODY_T_OPTICAL @ BEHIND)
    assert recording.imu.camera_T_imu == pytest.approx(CAMERA_T_IMU)
    assert recording.imu_T_camera(0) == pytest.approx(invert(CAMERA_T_IMU))
    assert recording.imu.stamps_ns[0] == STAMPS[0] - 12_000_000
    assert recording.imu_calibration.noise == {"gyroscope_noise_density": 2e-4}
    assert recording.facts["IMU"] == "/imu0" and set(recording.unused) == {"/imu"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("T_cn_cnm1", "T", "cam1 has no T_cn_cnm1"), ("0.012", "soon", "timeshift_cam_imu must be a number")],
)
def test_a_spoilt_camchain_is_refused(camchain, old, new, message):
    camchain.write_text(camchain.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_camchain(camchain)


def test_another_file_is_not_taken_for_an_imus(camchain):
    with pytest.raises(InputError, match="not Kalibr's IMU file"):
        ImuCalibration.read(camchain)


@pytest.mark.parametrize("with_depth", "ab")
def test_a_bags_cameras_are_placed_by_tf_and_the_forward_one_is_first(any_bag, with_depth):
    bag, sensors = any_bag, {"a": Sensors.RGB, "b": Sensors.RGB, with_depth: Sensors.RGBD}
    mounts = {"a": planar_pose(-0.3, 0, 3) @ camera_mount(0.5), "b": camera_mount(0.5)}
    entries = []
    for name, mount in mounts.items():
        entries += [("/tf_static", bag.tf("base_link", name, mount))]
        entries += [(f"/{name}/color/camera_info", bag.info(CAMERA, name))]
        entries += [(f"/{name}/color/image", bag.image(grey(9), "mono8", at, name)) for at in STAMPS]
    depth = grey(9).astype(np.uint16)
    entries += [(f"/{with_depth}/depth/image", bag.image(depth, "16UC1", at, with_depth)) for at in STAMPS]
    recording = open_recording(path := bag.write(entries))
    other = recording.other_cameras["/a/color"]
    side_by_side = zip(recording.frames(), other.frames(), strict=True)
    assert [(b.source, b.sensors, a.source, a.sensors) for b, a in side_by_side] == [
        ("", sensors["b"], "/a/color", sensors["a"])
    ] * len(STAMPS)
    assert recording.base_T_camera(0) == pytest.approx(mounts["b"])
    assert other.base_T_camera(0) == pytest.approx(mounts["a"]) and not recording.unused
    alone = open_recording(path, other_cameras=False)
    assert not alone.other_cameras and alone.unused["/a/color/image"] == "other cameras are turned off"


def write_euroc(path, poses):
    for number, (camera, pose) in enumerate(zip((CAMERA, RIGHT, CAMERA), poses, strict=False)):
        (images := path / f"cam{number}/data").mkdir(parents=True)
        cv2.imwrite(str(images / "0.png"), grey(number + 1))
        (images.parent / "data.csv").write_text("".join(f"{stamp},0.png\n" for stamp in STAMPS))
        if pose is not None:
            fields = kalibr(camera) | {"T_BS": {"data": (invert(CAMERA_T_IMU) @ pose).ravel().tolist()}}
            (images.parent / "sensor.yaml").write_text(yaml.safe_dump(fields))
    return path


@pytest.mark.parametrize("by_camchain", [False, True])
def test_eurocs_cameras_are_a_pair_where_they_look_the_same_way(tmp_path, camchain, by_camchain):
    path = write_euroc(tmp_path / "mav0", [None] * 3 if by_camchain else [np.eye(4), ASKEW, BEHIND])
    recording = open_recording(path, calibration=camchain if by_camchain else None)
    frame, other = next(recording.frames()), recording.other_cameras["cam2"]
    assert (frame.rgb.max(), frame.right.max(), frame.stereo.camera) == (1, 2, RIGHT)
    assert frame.stereo.left_T_right == pytest.approx(ASKEW)
    assert [(one.source, one.rgb.max()) for one in other.frames()] == [("cam2", 3)] * len(STAMPS)
    assert other.base_T_camera(0) == pytest.approx(BODY_T_OPTICAL @ BEHIND) and not recording.unused


def test_a_second_euroc_camera_that_looks_back_is_no_partner(tmp_path):
    recording = open_recording(write_euroc(tmp_path, [np.eye(4), BEHIND]), mount=camera_mount(1.0))
    assert next(recording.frames()).right is None
    assert recording.other_cameras["cam1"].base_T_camera(0) == pytest.approx(camera_mount(1.0) @ BEHIND)


def test_a_kitti_pair(tmp_path):
    for number in range(4):
        (tmp_path / f"image_{number}").mkdir()
        cv2.imwrite(str(tmp_path / f"image_{number}/000000.png"), grey(number + 1))
    (tmp_path / "times.txt").write_text("0.0\n")
    (tmp_path / "calib.txt").write_text(
        "P0: 50 0 32 0 0 50 24 0 0 0 1 0\nP1: 50 0 32 -27 0 50 24 0 0 0 1 0\n"
    )
    (frame,) = (recording := open_recording(tmp_path)).frames()
    assert frame.right.max() == 2 and frame.stereo.left_T_right[:3, 3] == pytest.approx([0.54, 0, 0])
    assert set(recording.unused) == {"image_2", "image_3"}


def test_folders_named_left_and_right_with_the_files_of_ross_calibrator(tmp_path):
    for side, position_m in ("left", 0), ("right", 0.1):
        (tmp_path / side).mkdir()
        cv2.imwrite(str(tmp_path / side / "0.png"), grey(len(side)))
        projection = np.c_[CAMERA.matrix, [-CAMERA.fx * position_m, 0, 0]].ravel().tolist()
        fields = {"camera_matrix": CAMERA.matrix.ravel().tolist(), "projection_matrix": projection}
        (tmp_path / f"{side}.yaml").write_text(yaml.safe_dump(fields))
    (frame,) = open_recording(tmp_path).frames()
    assert (frame.rgb.max(), frame.right.max()) == (4, 5) and frame.stereo.left_T_right == pytest.approx(
        BESIDE
    )
    (tmp_path / "right.yaml").unlink()
    assert "--right-camera" in open_recording(tmp_path).unused["right"]
