import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from epivot.camera import Camera
from epivot.errors import InputError
from epivot.frame import Sensors
from epivot.geometry import camera_mount, exp, planar_pose
from epivot.recordings import open_recording
from epivot.recordings.zstd import zstd

CAMERA = Camera.from_fov(160, 120, 70)
STAMPS = [10**9 + index * 33_000_000 for index in range(30)]
WALL = np.full((120, 160), 2000, np.uint16)


def shade(index):
    return np.full((120, 160, 3), (index, 100, 200), np.uint8)


def camera_topics(bag, name="/camera", stamps=STAMPS):
    entries = []
    for index, stamp in enumerate(stamps):
        entries.append((f"{name}/aligned_depth/image_raw", bag.image(WALL, "16UC1", stamp)))
        entries.append((f"{name}/color/image_raw", bag.image(shade(index), "rgb8", stamp)))
    entries.insert(5, (f"{name}/color/camera_info", bag.info(CAMERA)))  # late, and only once
    return entries


def test_topics_are_found_and_read(any_bag):
    recording = open_recording(any_bag.write(camera_topics(any_bag)))
    frames = list(recording.frames())
    assert [frame.stamp_ns for frame in frames] == STAMPS
    assert all(frame.camera == CAMERA and frame.depth_m[0, 0] == pytest.approx(2) for frame in frames)
    assert np.array_equal(frames[7].rgb, shade(7))
    assert len(list(recording.images())) == 60
    assert len(list(open_recording(any_bag.file).frames(Sensors.DEPTH, stride=10))) == 3


@pytest.mark.parametrize("kept", [0.3, 0.8])
def test_a_cut_off_bag_gives_what_it_holds(any_bag, kept, caplog):
    path = any_bag.write(camera_topics(any_bag))
    content = any_bag.file.read_bytes()
    any_bag.file.write_bytes(content[: int(kept * len(content))])
    stamps = [frame.stamp_ns for frame in open_recording(path).frames()]
    assert len(stamps) >= 30 * kept - 2
    assert stamps == STAMPS[: len(stamps)]
    assert "damaged" in caplog.text


def test_a_bag_without_its_metadata_is_read(bag):
    path = bag.write(camera_topics(bag))
    (path / "metadata.yaml").unlink()
    assert len(list(open_recording(path).frames())) == 30


@pytest.mark.parametrize("name", ["a.bag", "a.mcap", "a.db3"])
def test_a_file_that_is_no_bag_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes(b"not a bag\n" * 100)
    with pytest.raises(InputError, match="not a readable bag"):
        open_recording(tmp_path / name)


def test_a_corrupt_image_costs_only_itself(bag, caplog):
    entries = [("/camera_info", bag.info(CAMERA))]
    for index, stamp in enumerate(STAMPS[:4]):
        data = cv2.imencode(".jpg", shade(index))[1][: 50 if index == 0 else None]
        entries += [
            ("/image/compressed", bag.compressed(data, "jpeg", stamp)),
            ("/depth", bag.image(WALL, "16UC1", stamp)),
        ]
    sensors = [frame.sensors for frame in open_recording(bag.write(entries)).frames()]
    assert sensors == [Sensors.DEPTH] + 3 * [Sensors.RGBD]
    assert "Skipped 1 × unreadable colour image (first: /image/compressed" in caplog.text


def test_two_cameras_are_listed_and_can_be_chosen(bag):
    path = bag.write(camera_topics(bag, "/front", STAMPS[:3]) + camera_topics(bag, "/rear", STAMPS[:5]))
    with pytest.raises(InputError, match=r"--colour-topic: /front/color/image_raw \(rgb8\), /rear/color"):
        open_recording(path)
    with pytest.raises(InputError, match="no images on /side"):
        open_recording(path, colour_topic="/side")
    chosen = open_recording(
        path, colour_topic="rear/color/image_raw", depth_topic="/rear/aligned_depth/image_raw"
    )
    assert len(list(chosen.frames())) == 5


def test_one_cameras_many_topics_are_not_ambiguous(bag):
    others = [
        ("/camera/color/image_raw/compressed", bag.compressed(b"", "rgb8; jpeg compressed bgr8")),
        ("/camera/infra1/image_rect_raw", bag.image(shade(0)[..., 0], "mono8", frame="infra")),
        ("/camera/depth/image_rect_raw", bag.image(WALL, "16UC1", frame="depth")),
        ("/camera/ir/image_raw", bag.image(WALL, "16UC1", frame="depth")),
        ("/camera/color/image_raw/zstd", bag.compressed(b"", "zstd")),
        ("/camera/color/image_raw/camera_info", bag.info(CAMERA)),
        ("/camera/rgb_to_depth/image_raw", bag.image(shade(0), "rgb8", frame="depth")),
        ("/camera/rgb_to_depth/camera_info", bag.info(CAMERA, frame="depth")),
        ("/annotated_image", bag.image(shade(0), "rgb8")),
    ]
    assert open_recording(bag.write(camera_topics(bag, stamps=STAMPS[:3]) + others)).facts == {
        "Colour": "/camera/color/image_raw (rgb8)",
        "Depth": "/camera/aligned_depth/image_raw (16UC1)",
    }


def test_of_one_cameras_raw_and_rectified_images_the_rectified_are_taken(bag):
    rectified = [("/camera/color/image_rect", bag.image(shade(0), "rgb8"))]
    facts = open_recording(bag.write(camera_topics(bag, stamps=STAMPS[:3]) + rectified)).facts
    assert facts["Colour"] == "/camera/color/image_rect (rgb8)"


def test_depth_of_eight_bits_is_refused_unless_it_is_left_out(bag):
    entries = [entry for entry in camera_topics(bag, stamps=STAMPS[:3]) if "depth" not in entry[0]]
    recording = open_recording(bag.write([*entries, ("/camera/depth/image", bag.image(shade(0), "rgb8"))]))
    with pytest.raises(InputError, match="/camera/depth/image: depth has encoding 'rgb8'"):
        list(recording.frames())
    assert len(list(recording.frames(Sensors.RGB))) == 3


def test_unaligned_depth_is_registered_with_a_tf_that_comes_last(any_bag):
    path = any_bag.write(
        [
            ("/color/image", any_bag.image(shade(0), "rgb8")),
            ("/depth/image", any_bag.image(WALL, "16UC1", frame="depth")),
            ("/color/camera_info", any_bag.info(CAMERA)),
            ("/depth/camera_info", any_bag.info(Camera.from_fov(160, 120, 90), "depth")),
            ("/tf_static", any_bag.tf("colour", "depth", exp([0, 0, 0.25, 0, 0, 0]))),
        ]
    )
    (frame,) = open_recording(path).frames()
    assert np.median(frame.depth_m) == pytest.approx(2.25)


def test_changed_camera_info_applies_from_then_on(bag):
    zoomed, entries = replace(CAMERA, fx=300.0, fy=300.0), []
    for stamp, camera in zip(STAMPS, [CAMERA, CAMERA, zoomed], strict=False):
        entries += [("/camera_info", bag.info(camera)), ("/image", bag.image(shade(0), "rgb8", stamp))]
    assert [frame.camera for frame in open_recording(bag.write(entries)).frames()] == [CAMERA, CAMERA, zoomed]


def test_a_calibration_file_stands_in_for_camera_info(bag, tmp_path):
    path = bag.write([("/image", bag.image(shade(0), "rgb8"))])
    with pytest.raises(InputError, match=r"no camera info for /image.*--camera"):
        open_recording(path)
    calibration = tmp_path / "camera.yaml"
    calibration.write_text(
        "{image_width: 160, image_height: 120, camera_matrix: {data: [90,0,80,0,90,60,0,0,1]}}"
    )
    assert next(open_recording(path, calibration=calibration).frames()).camera.fx == 90


def test_images_without_stamps_take_the_time_of_recording(bag):
    frames = list(open_recording(bag.write(camera_topics(bag, stamps=[0] * 4))).frames())
    assert [frame.sensors for frame in frames] == 4 * [Sensors.RGBD]
    assert frames[0].stamp_ns == 10**12 + 10**6


def test_true_poses_come_from_odometry_or_tf_in_the_optical_frame(any_bag):
    mount, places = camera_mount(0.5, 0.1), [planar_pose(0.1 * index, 0, 0.05 * index) for index in range(3)]
    entries = [
        *camera_topics(any_bag, stamps=STAMPS[:3]),
        ("/tf_static", any_bag.tf("base", "colour", mount)),
    ]
    for stamp, place in zip(STAMPS, places, strict=False):
        entries.append(("/ground_truth", any_bag.odometry("base", place, stamp)))
        entries.append(("/tf", any_bag.tf("map", "odom", np.eye(4), stamp + 10**8)))
        entries.append(("/tf", any_bag.tf("odom", "base", place, stamp)))
    recording = open_recording(any_bag.write(entries))
    for truth in (recording.ground_truth, recording.poses("map")):
        assert truth.stamps_ns.tolist() == STAMPS[:3]
        np.testing.assert_allclose(truth.poses, places @ mount, atol=1e-12)
    with pytest.raises(InputError, match="/ground_truth"):
        recording.poses("mocap")


@pytest.mark.parametrize("kind", ["PoseStamped", "PoseWithCovarianceStamped", "TransformStamped"])
def test_motion_capture_serves_as_truth(bag, kind):
    places, marker_T_camera = [planar_pose(0.1 * i, 0, 0.2 * i) for i in range(3)], camera_mount(0.1)
    entries = [
        *camera_topics(bag, stamps=STAMPS[:3]),
        ("/tf_static", bag.tf("marker", "colour", marker_T_camera)),
    ]
    for stamp, place in zip(STAMPS, places, strict=False):
        odometry, (edge,) = bag.odometry("", place, stamp), bag.tf("world", "marker", place, stamp).transforms
        pose = odometry.pose if "Covariance" in kind else odometry.pose.pose
        message = edge if kind == "TransformStamped" else bag.make(f"geometry_msgs/{kind}", edge.header, pose)
        entries.append(("/mocap/pose", message))
    expected = places @ marker_T_camera if kind == "TransformStamped" else places
    np.testing.assert_allclose(
        open_recording(bag.write(entries)).poses("mocap/pose").poses, expected, atol=1e-12
    )


@pytest.mark.parametrize("mode", ["FILE", "MESSAGE"])
@pytest.mark.parametrize("any_bag", ["db3", "mcap"], indirect=True)
def test_a_compressed_bag_without_its_metadata_is_read(any_bag, mode):
    path = any_bag.write(camera_topics(any_bag), compression=mode)
    (path / "metadata.yaml").unlink()
    (file,) = path.iterdir()
    for source in (path, file, path.parent):
        assert [frame.stamp_ns for frame in open_recording(source).frames()] == STAMPS


@pytest.mark.parametrize("transports", [[""], ["/zstd"], ["", "/zstd"], ["/zstd", "/compressed"]])
def test_every_transport_of_one_camera_gives_the_same_frames(bag, transports):
    entries = [("/color/camera_info", bag.info(CAMERA))]
    for name, raw in (("color", bag.image(shade(3), "rgb8")), ("aligned", bag.image(WALL, "16UC1"))):
        lossy = bag.compressed(cv2.imencode(".jpg", shade(9))[1], f"{raw.encoding}; jpeg compressed")
        copies = {"": raw, "/zstd": bag.packed(raw, zstd.compress), "/compressed": lossy}
        entries += [(f"/{name}/image_raw{transport}", copies[transport]) for transport in transports]
    recording = open_recording(bag.write(entries))
    (frame,) = recording.frames()
    assert np.array_equal(frame.rgb, shade(3)) and frame.depth_m[0, 0] == pytest.approx(2)
    assert len(recording.unused) == 2 * (len(transports) - 1)


@pytest.mark.parametrize("newer_sdk", [False, True])
@pytest.mark.parametrize("any_bag", ["bag"], indirect=True)
def test_a_realsense_viewer_bag_has_its_own_calibration_extrinsics_and_depth_units(any_bag, newer_sdk):
    bag, colour, depth = any_bag, "/device_0/sensor_1/Color_0", "/device_0/sensor_0/Depth_0"
    entries = (
        []
        if newer_sdk
        else [("/device_0/sensor_0/option/Depth Units/value", bag.make("std_msgs/Float32", 1e-4))]
    )
    for name, camera, ahead_m, image in (
        (colour, CAMERA, 0.25, bag.image(shade(0), "rgb8", frame="0")),
        (depth, Camera.from_fov(160, 120, 90), 0, bag.image(10 * WALL, "mono16", frame="0")),
    ):
        info = replace(bag.info(camera, ""), distortion_model="Brown Conrady", P=np.zeros(12))
        (edge,) = bag.tf("", "", exp([0, 0, ahead_m, 0, 0, 0])).transforms
        entries += [
            (f"{name}/info/camera_info", info),
            (f"{name}/tf/0", edge.transform),
            (f"{name}/image/data", image),
        ]
    (frame,) = open_recording(bag.write(entries, tail=np.float32(1e-4).tobytes() * newer_sdk)).frames()
    assert frame.camera == CAMERA and np.median(frame.depth_m) == pytest.approx(2.25)


def test_a_real_realsense_viewer_bag(data):
    frames = list(open_recording(data / "bags/realsense_sdk.bag").frames())
    assert [frame.sensors for frame in frames] == [Sensors.RGB, Sensors.DEPTH, Sensors.DEPTH]
    assert frames[0].camera.fx == pytest.approx(613.2, abs=0.01)
    assert np.mean(frames[1].depth_m > 0) > 0.5


@pytest.mark.parametrize("topic", ["/color/image_raw", "/color/image_rect_color"])
def test_a_calibration_file_gives_the_camera_that_its_camera_info_gives(bag, tmp_path, topic):
    raw, rectified = replace(CAMERA, distortion=(0.1, 0, 0, 0, 0)), replace(CAMERA, fx=100.0, fy=101.0)
    info, image = bag.info(raw, rectified=rectified), bag.image(shade(0)[::2, ::2], "rgb8")
    path = bag.write([("/color/camera_info", info), (topic, image)])
    fields = {"image_width": 160, "image_height": 120, "camera_matrix": {"data": info.k.tolist()}}
    fields |= {
        "distortion_coefficients": {"data": info.d.tolist()},
        "projection_matrix": {"data": info.p.tolist()},
    }
    (tmp_path / "c.yaml").write_text(json.dumps(fields))
    cameras = [
        next(open_recording(path, calibration=file).frames()).camera for file in (None, tmp_path / "c.yaml")
    ]
    assert cameras == 2 * [(rectified if "rect" in topic else raw).resized(80, 60)]


def test_a_moving_head_the_wheels_and_the_imu_come_with_the_images(bag):
    head_T_camera, base_T_imu = camera_mount(0.9, 0.3), exp([0.1, 0, 0, 0, 0, 1])
    entries = [
        (name, replace(one, header=bag.header(1, "")) if "info" in name else one)
        for name, one in camera_topics(bag, stamps=STAMPS[:3])
    ]
    entries += [
        ("/tf_static", bag.tf("head", "colour", head_T_camera)),
        ("/tf_static", bag.tf("base_link", "imu", base_T_imu)),
    ]
    for index, stamp in enumerate([STAMPS[0], STAMPS[2]]):
        entries.append(("/tf", bag.tf("base_link", "head", planar_pose(0, 0, 0.4 * index), stamp)))
        entries.append(("/odom", bag.odometry("base_link", planar_pose(index, 0, 0), stamp)))
        entries.append(("/imu", bag.imu((0, 0, index), (0, 0, 9.8), stamp)))
    recording = open_recording(bag.write(entries))
    mount = planar_pose(0, 0, 0.2) @ head_T_camera
    np.testing.assert_allclose(recording.base_T_camera(STAMPS[1]), mount, atol=1e-9)
    assert recording.mount_moves
    assert recording.wheels.positions[:, 0].tolist() == recording.imu.gyro[:, 2].tolist() == [0, 1]


@pytest.mark.parametrize("period_ns", [33, 33 * 10**9])
def test_stamps_in_another_unit_give_way_to_the_times_of_recording(bag, period_ns):
    recording = open_recording(bag.write(camera_topics(bag, stamps=[period_ns * i for i in range(1, 9)])))
    assert "times of recording" in recording.facts["Colour"]
    assert np.median(np.diff([frame.stamp_ns for frame in recording.frames()])) == 2 * 10**6


def test_depth_by_another_clock_is_still_paired(bag, caplog):
    entries = [("/camera_info", bag.info(CAMERA))]
    for stamp in STAMPS:
        entries += [
            ("/image", bag.image(shade(0), "rgb8", stamp + 10**15)),
            ("/depth", bag.image(WALL, "16UC1", stamp)),
        ]
    assert [frame.sensors for frame in open_recording(bag.write(entries)).frames()] == 30 * [Sensors.RGBD]
    assert "another clock" in caplog.text
