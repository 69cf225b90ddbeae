import re
import shutil
from contextlib import nullcontext

import cv2
import numpy as np
import pytest

from epivot.errors import InputError
from epivot.frame import Sensors
from epivot.recordings import open_recording
from epivot.tables import read_table

CALIBRATION = "image_width: 32\nimage_height: 24\ncamera_matrix: {data: [30, 0, 16, 0, 30, 12, 0, 0, 1]}\n"
STAMPS = [10**9 + index * 40_000_000 for index in range(12)]


def make_folder(path, remark="5000 per metre", reading=10000, depth_every=1, calibration=CALIBRATION):
    cv2.imwrite(str(path / "a view.png"), np.full((24, 32, 3), (10, 20, 30), np.uint8))
    cv2.imwrite(str(path / "depth.png"), np.full((24, 32), reading, np.uint16))
    (path / "rgb.txt").write_text("".join(f"{stamp / 1e9} a view.png\n" for stamp in STAMPS))
    rows = [f"{stamp / 1e9 + 0.01:.3f} depth.png\n" for stamp in STAMPS[depth_every - 1 :: depth_every]]
    (path / "depth.txt").write_text(f"# {remark}\n" + "".join(rows))
    (path / "camera.yaml").write_text(calibration)
    return path


def first_depth_m(path, **options):
    return float(next(open_recording(path, **options).frames()).depth_m[0, 0])


def test_frames_and_images(tmp_path):
    recording = open_recording(make_folder(tmp_path))
    frames = list(recording.frames())
    assert [(frame.stamp_ns, frame.depth_delay_s) for frame in frames] == [(stamp, 0.01) for stamp in STAMPS]
    assert frames[0].rgb[0, 0].tolist() == [30, 20, 10]
    assert [image.sensors for image in recording.images()] == 12 * [Sensors.RGB, Sensors.DEPTH]
    assert next(recording.frames(Sensors.DEPTH)).stamp_ns == STAMPS[0] + 10_000_000
    assert recording.ground_truth is None


@pytest.mark.parametrize(("depth_every", "stride", "kept"), [(1, 5, [0, 5, 10]), (2, 4, [1, 5, 9])])
def test_a_stride_keeps_pairs(tmp_path, depth_every, stride, kept):
    frames = open_recording(make_folder(tmp_path, depth_every=depth_every)).frames(stride=stride)
    assert [(frame.stamp_ns, frame.sensors) for frame in frames] == [(STAMPS[i], Sensors.RGBD) for i in kept]


@pytest.mark.parametrize(
    "save",
    [
        lambda rows: "\ufeff" + "\r\n".join(rows) + "\r\n\r\n",
        lambda rows: "timestamp,filename\n" + "\n".join(row.replace(" ", ",", 1) + ",," for row in rows),
        lambda rows: "\n\n".join('"' + row.replace(" ", '";"', 1) + '"' for row in reversed(rows)),
        lambda rows: "\n".join(" " + row.replace(" ", "\t", 1) + "  # kept" for row in rows),
        lambda rows: "\n".join(row.replace(".", ",", 1).replace(" ", ";", 1) for row in rows),
        lambda rows: "# format: timestamp filename\n" + "\n".join(rows),
        lambda rows: (
            "Filename,note,Timestamp\n" + "\n".join(",good,".join(row.split(" ", 1)[::-1]) for row in rows)
        ),
    ],
)
def test_lists_as_people_save_them(tmp_path, save):
    listing = make_folder(tmp_path) / "rgb.txt"
    listing.write_bytes(save(listing.read_text().splitlines()).encode())
    assert [frame.stamp_ns for frame in open_recording(tmp_path).frames(Sensors.RGB)] == STAMPS


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("rgb.txt", "#N/A,a view.png"),
        ("rgb.txt", '"1,305,031,102.17",a view.png'),
        ("rgb.txt", "N/A,a view.png"),
        ("rgb.txt", ",a view.png"),
        ("groundtruth.txt", "NaN 0 0 0 0 0 0 1"),
    ],
)
def test_a_first_row_without_its_time_is_not_taken_for_a_title(tmp_path, name, row):
    (make_folder(tmp_path) / name).write_text(f"{row}\n2 0 0 0 0 0 0 1\n")
    with pytest.raises(InputError, match=f"{name}, line 1: expected a time"):
        assert open_recording(tmp_path).ground_truth


def test_ground_truth_is_read_by_its_column_names(tmp_path):
    (make_folder(tmp_path) / "groundtruth.txt").write_text(
        "#timestamp,ty,tx,tz,qw,qx,qy,qz,quality\n1.5,2,1,3,1,0,0,0,0.9\n"
    )
    (pose,) = open_recording(tmp_path).ground_truth.poses
    assert pose[:3].tolist() == [[1, 0, 0, 1], [0, 1, 0, 2], [0, 0, 1, 3]]


@pytest.mark.parametrize(
    ("remark", "key", "reading"),
    [
        ("depth maps, 5000 per metre, 0 = no reading", "", 10000),
        ("depth maps, 1000 units per meter", "", 2000),
        ("depth in millimetres", "", 2000),
        ("depth (mm)", "", 2000),
        ("baseline 75 mm, scale 1, values in mm", "", 2000),
        ("unit: 0.25 mm", "", 8000),
        ("scale factor: 1000", "", 2000),
        ("5000 per metre", "depth_scale: 1000", 2000),
        ("depth maps", "depth_scale: 0.001", 2000),
        ("resized with scale 0.5; in mm", "", 2000),
    ],
)
def test_the_depth_scale_is_what_the_folder_states(tmp_path, remark, key, reading):
    assert first_depth_m(
        make_folder(tmp_path, remark, reading, calibration=CALIBRATION + key)
    ) == pytest.approx(2)


@pytest.mark.parametrize(
    "readings",
    [
        np.full(1, 1500, np.uint16),
        np.full(1, 10000, np.uint16),
        np.arange(3000, 3768, dtype=np.uint16),
        np.arange(3000, 9000, 10, dtype=np.uint16),
        np.arange(3000, 3768, dtype=np.float32),
    ],
)
def test_depth_that_may_be_millimetres_is_not_guessed(tmp_path, readings):
    listing = make_folder(tmp_path, "depth maps") / "depth.txt"
    listing.write_text(listing.read_text().replace("png", "tiff"))
    cv2.imwrite(str(tmp_path / "depth.tiff"), np.resize(readings, (24, 32)))
    with pytest.raises(InputError, match=r"does not state its depth scale.*--depth-scale"):
        first_depth_m(tmp_path)
    assert first_depth_m(tmp_path, depth_scale=1000) == pytest.approx(readings[0] / 1000)
    assert len(list(open_recording(tmp_path).frames(Sensors.RGB))) == 12


@pytest.mark.parametrize(("reading", "expected"), [(10000, 5000), (2000, 1000), (4000, None)])
def test_ground_truth_shows_a_scale_that_is_not_stated(slide, reading, expected):
    listing = slide / "depth.txt"
    listing.write_text(re.sub("#.*", "", listing.read_text()))
    cv2.imwrite(str(slide / "depth.png"), np.full((240, 320), reading, np.uint16))
    with nullcontext() if expected else pytest.raises(InputError, match="does not state"):
        assert open_recording(slide).depth_scale.units_per_m == expected


@pytest.mark.parametrize("name", ["tum_xyz", "tum_cabinet", "hololens"])
def test_real_depth_without_its_header_is_read_rightly_or_not_at_all(data, tmp_path, name):
    source = data / "recordings" / name
    rows = read_table(source / "depth.txt").rows[:24]
    shutil.copy(source / "camera.yaml", tmp_path)
    (tmp_path / "depth.txt").write_text(
        "".join(f"{row.stamp_ns / 1e9} {source / row.rest}\n" for row in rows)
    )
    assert open_recording(tmp_path).depth_scale.units_per_m == 5000

    (tmp_path / "depth").mkdir()
    (tmp_path / "depth.txt").write_text("".join(f"{row.stamp_ns / 1e9} {row.rest}\n" for row in rows))
    for row in rows:
        cv2.imwrite(str(tmp_path / row.rest), cv2.imread(str(source / row.rest), cv2.IMREAD_UNCHANGED) // 5)
    with pytest.raises(InputError, match="does not state"):
        first_depth_m(tmp_path)
    for kept in ("groundtruth.txt", "rgb.txt", "rgb"):
        (tmp_path / kept).symlink_to(source / kept)
    assert open_recording(tmp_path).depth_scale.units_per_m == 1000


def test_without_a_calibration_it_says_what_to_do_unless_the_camera_is_tums(tmp_path):
    (make_folder(tmp_path) / "camera.yaml").unlink()
    with pytest.raises(InputError, match=r"no camera\.yaml.*--camera FILE"):
        open_recording(tmp_path)
    (make_folder(tmp_path, "file: 'rgbd_dataset_freiburg3_cabinet.bag'", 2000) / "camera.yaml").unlink()
    frame = next(open_recording(tmp_path).frames(Sensors.DEPTH))
    assert (frame.camera.fx, frame.depth_m[0, 0]) == pytest.approx((535.4, 0.4))


def test_missing_and_corrupt_images_are_skipped_and_counted(tmp_path, caplog):
    listing = make_folder(tmp_path) / "rgb.txt"
    (tmp_path / "cut.png").write_bytes((tmp_path / "a view.png").read_bytes()[:-20])
    listing.write_text(listing.read_text().replace("a view", "gone", 1).replace("a view", "cut", 1))
    recording = open_recording(tmp_path)
    assert [frame.sensors for frame in recording.frames()] == 2 * [Sensors.DEPTH] + 10 * [Sensors.RGBD]
    assert recording.skipped == {"unreadable colour image": 2}
    assert "rgb.txt, line 1: gone.png: No such file" in caplog.text


@pytest.mark.parametrize(
    ("name", "image", "cause"),
    [
        ("depth.png", np.ones((24, 32), np.uint8), "not 1 of uint8"),
        ("depth.png", np.ones((18, 32), np.uint16), "depth is 32×18, but its calibration is 32×24"),
        ("a view.png", np.ones((36, 64, 3), np.uint8), "colour is 64×36, but its calibration is 32×24"),
    ],
)
def test_a_stream_with_no_usable_image_is_an_error(tmp_path, name, image, cause):
    cv2.imwrite(str(make_folder(tmp_path) / name), image)
    with pytest.raises(InputError, match=cause):
        list(open_recording(tmp_path).frames())


def test_every_image_of_a_real_unsynchronised_recording_finds_its_partner(data):
    frames = open_recording(data / "recordings/tum_xyz").frames()
    delays_s = [frame.depth_delay_s for frame in frames if frame.sensors is Sensors.RGBD]
    assert len(delays_s) == 399
    assert max(map(abs, delays_s)) < 0.021
