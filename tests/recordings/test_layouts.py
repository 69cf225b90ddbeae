"""The `slide` recording, as other tools would have left it."""

import shutil

import cv2
import numpy as np
import pytest

from epivot.errors import InputError
from epivot.frame import Sensors
from epivot.geometry import angle_rad, exp, invert
from epivot.recordings import open_recording

STAMPS = [10**9 + index * 40_000_000 for index in range(12)]


def summary(path, **hints):
    return [
        (f.stamp_ns, f.camera, f.rgb.sum(), f.depth_m.sum()) for f in open_recording(path, **hints).frames()
    ]


def restamp(folder, stamps, title=""):
    (folder / "rgb.txt").write_text(title + "".join(f"{at} {i % 12}.png\n" for i, at in enumerate(stamps)))
    (folder / "depth.txt").write_text(
        f"{title}# 5000 per metre\n" + "".join(f"{at} depth.png\n" for at in stamps)
    )


@pytest.mark.parametrize("line", ["{t} {i}.png {t} depth.png\n", "{t} depth.png {t} {i}.png\n"])
def test_associations_alone(slide, line):
    expected = summary(slide)
    for name in ("rgb.txt", "depth.txt"):
        (slide / name).unlink()
    (slide / "associations.txt").write_text("".join(line.format(t=1 + i / 25, i=i) for i in range(12)))
    assert summary(slide, depth_scale=5000) == expected


def test_the_parent_of_an_unpacked_folder(slide):
    assert summary(slide.parent) == summary(slide)


@pytest.mark.parametrize("name", ["frame{i}.png", "{seconds:.6f}.png", "{ns}.png"])
def test_folders_of_colour_and_depth_images(slide, tmp_path, name):
    start_ns = 1403636584 * 10**9
    for index in range(12):
        at_ns = start_ns + index * 40_000_000
        for folder, source in (("color", f"{index}.png"), ("depth", "depth.png")):
            (place := tmp_path / "plain" / folder).mkdir(parents=True, exist_ok=True)
            shutil.copy(slide / source, place / name.format(i=index, seconds=at_ns / 1e9, ns=at_ns))
    with pytest.raises(InputError, match=r"--camera FILE, or pass --fov"):
        open_recording(tmp_path / "plain")
    hints = {"rate_hz": 25} if "frame" in name else {}
    found = summary(tmp_path / "plain", calibration=slide / "camera.yaml", depth_scale=5000, **hints)
    assert [(at - found[0][0] + 10**9, *rest) for at, *rest in found] == summary(slide)


def test_a_video(slide, tmp_path):
    writer = cv2.VideoWriter(
        str(path := tmp_path / "walk.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 25, (320, 240)
    )
    for index in range(12):
        writer.write(cv2.imread(str(slide / f"{index}.png")))
    writer.release()
    with pytest.raises(InputError, match=r"--camera FILE, or --fov"):
        open_recording(path)
    frames = list(open_recording(path, fov_deg=90).frames())
    assert [frame.stamp_ns + 10**9 for frame in frames] == STAMPS
    assert frames[0].camera.fx == pytest.approx(160)
    for frame, original in zip(frames, open_recording(slide).frames(), strict=True):
        assert np.abs(frame.rgb - original.rgb.astype(int)).mean() < 8
    path.write_bytes(b"not a video")
    with pytest.raises(InputError, match="not a video"):
        open_recording(path, fov_deg=90)


def test_a_kitti_sequence(slide, tmp_path):
    (images := tmp_path / "dataset/sequences/04/image_2").mkdir(parents=True)
    for index in range(12):
        shutil.copy(slide / f"{index}.png", images / f"{index:06}.png")
    (images.parent / "times.txt").write_text("".join(f"{stamp / 1e9:e}\n" for stamp in STAMPS))
    (images.parent / "calib.txt").write_text(
        "P0: 1 0 1 0 0 1 1 0 0 0 1 0\nP2: 200 0 160 12 0 200 120 0 0 0 1 0\n"
    )
    (tmp_path / "dataset/poses").mkdir()
    (tmp_path / "dataset/poses/04.txt").write_text("".join(f"1 0 0 0 0 1 0 0 0 0 1 {i}\n" for i in range(12)))
    recording = open_recording(tmp_path / "dataset")
    assert [(f.stamp_ns, f.camera, f.rgb.sum()) for f in recording.frames()] == [
        row[:3] for row in summary(slide)
    ]
    assert recording.ground_truth.positions[3] == pytest.approx([-0.06, 0, 3])


def test_a_real_euroc_sequence_has_its_truth_and_imu_in_the_cameras_frame(data):
    recording = open_recording(data / "inertial/euroc_stereo")
    frame, imu, truth = next(recording.frames()), recording.imu, recording.ground_truth
    assert (frame.stamp_ns, frame.camera.fx, frame.sensors) == (1403636584763555584, 458.654, Sensors.RGBD)
    assert frame.stereo.left_T_right[:3, 3] == pytest.approx([0.11, 0, 0], abs=0.002) and not recording.unused
    turned = np.eye(4)
    for spin in (imu.gyro[100:160] - imu.gyro.mean(axis=0)) @ imu.camera_T_imu[:3, :3].T:
        turned = turned @ exp([0, 0, 0, *spin / 200])
    truly = invert(truth.at(imu.stamps_ns[100])) @ truth.at(imu.stamps_ns[160])
    assert angle_rad(invert(turned) @ truly) < 0.2 * angle_rad(truly)


@pytest.fixture
def euroc_imu(slide, tmp_path):
    """Reads an IMU's table from its rows."""
    (images := tmp_path / "mav0/cam0/data").mkdir(parents=True)
    (imu := tmp_path / "mav0/imu0").mkdir()
    shutil.copy(slide / "0.png", images)
    (images.parent / "data.csv").write_text("#timestamp [ns],filename\n1403638538477829376,0.png\n")
    for folder in (images.parent, imu):
        (folder / "sensor.yaml").write_text(f"T_BS: {{data: {np.eye(4).ravel().tolist()}}}")

    def read(*rows):
        (imu / "data.csv").write_text("".join(",".join(row) + "\n" for row in rows))
        return open_recording(tmp_path / "mav0", fov_deg=70).imu

    return read


IMU_TITLE = ["#timestamp [ns]", *(f"{kind}_RS_S_{axis} [rad s^-1]" for kind in "wa" for axis in "xyz")]
IMU_ROW = ["1403638538477829376", "0.1", "0.2", "0.3", "9.1", "-0.5", "-3.2"]


@pytest.mark.parametrize("order", [1, -1])
def test_the_columns_of_a_euroc_table_are_found_by_name(euroc_imu, order):
    imu = euroc_imu(IMU_TITLE[::order], IMU_ROW[::order])
    assert imu.stamps_ns.tolist() == [1403638538477829376]
    assert (imu.gyro.tolist(), imu.accel.tolist()) == ([[0.1, 0.2, 0.3]], [[9.1, -0.5, -3.2]])


@pytest.mark.parametrize(("column", "cell"), [(0, "1 403 638 538 477 829 376"), (2, "NaN"), (2, "")])
def test_a_spoilt_cell_of_a_euroc_table_is_named(euroc_imu, column, cell):
    with pytest.raises(InputError, match=r"data.csv, line 2: expected"):
        euroc_imu(IMU_TITLE, [*IMU_ROW[:column], cell, *IMU_ROW[column + 1 :]])


@pytest.mark.parametrize(("unit", "per_second"), [("ms", 10**3), ("us", 10**6), ("ns", 10**9)])
def test_stamps_in_another_unit_are_refused_until_it_is_named(slide, unit, per_second):
    expected, stamps = summary(slide), [stamp * per_second // 10**9 for stamp in STAMPS]
    restamp(slide, stamps)
    with pytest.raises(InputError, match=r"rgb.txt, line 1: .*--time-unit"):
        open_recording(slide)
    assert summary(slide, time_unit=unit) == expected
    restamp(slide, stamps, f"#timestamp [{unit}],filename\n")
    assert summary(slide) == expected


def test_frame_numbers_for_stamps_take_a_rate(slide):
    expected = summary(slide)
    restamp(slide, range(25, 37))
    assert summary(slide, rate_hz=25) == expected
    assert "frame numbers" in open_recording(slide).facts["Stamps"]


@pytest.mark.parametrize("back_s", [0.41, 1.01, 1.5])
def test_a_clock_that_is_set_back_keeps_the_order_of_recording(slide, caplog, back_s):
    stamps = [round(5 + index / 25 - back_s * (index >= 40), 3) for index in range(80)]
    restamp(slide, stamps)
    frames = list(open_recording(slide).frames())
    assert [(frame.stamp_ns / 1e9, frame.sensors) for frame in frames] == [
        (at, Sensors.RGBD) for at in stamps
    ]
    assert "jumps back" in caplog.text


def test_rows_that_were_only_moved_or_pasted_twice_are_sorted(slide):
    expected, rows = summary(slide), (slide / "rgb.txt").read_text().splitlines(keepends=True)
    for moved in (rows[6:] + rows[:6], rows[:3] + rows[5:] + rows[3:5], rows + rows):
        (slide / "rgb.txt").write_text("".join(moved))
        assert summary(slide) == expected


def test_depth_that_adds_nothing_is_named(slide, caplog):
    cv2.imwrite(str(slide / "depth.png"), np.zeros((240, 320), np.uint16))
    (slide / "depth.txt").write_text("# in mm\n" + "".join(f"{100 + i / 25} depth.png\n" for i in range(12)))
    list(open_recording(slide).frames())
    assert "within 50 ms of a colour image" in caplog.text and "has a single reading" in caplog.text


def test_clipped_depth_is_left_out(slide):
    ramp = np.tile(np.linspace(5000, 30000, 320), (240, 1))
    cv2.imwrite(str(slide / "depth.png"), np.uint16(np.minimum(ramp, 17500)))
    recording = open_recording(slide)
    assert all(np.array_equal(frame.depth_m > 0, ramp < 17500) for frame in recording.frames())
    assert "3.5 m" in recording.facts["Depth range"]
