import base64
import csv
import json
import math
import os
import re
import shutil

import cv2
import numpy as np
import pytest

from epivot.cli import main
from epivot.odometry import Odometry
from epivot.trajectory import Trajectory, compare


def track(recording, output, *options):
    return main(["track", str(recording), "--output", str(output), *map(str, options)])


def test_a_pose_for_every_frame_with_figures_and_a_report(slide, tmp_path, capsys):
    output, page = tmp_path / "new/path.txt", tmp_path / "page.html"
    assert track(slide, output, "--method", "geometry", "--json", "--report", page) == 0
    figures, path = json.loads(capsys.readouterr().out), Trajectory.read(output)
    assert (figures["frames"], figures["lost"], len(path)) == (12, 0, 12)
    assert figures["cpu_ms_per_frame"] > 0
    assert figures["ate_m"] < 0.005
    assert path.positions[-1] == pytest.approx([0.11, 0, 0], abs=0.015)
    assert "5000 a metre" in page.read_text(encoding="utf-8")
    assert list(output.parent.iterdir()) == [output]


def test_the_report_shows_where_the_network_looks(slide, tmp_path):
    assert track(slide, tmp_path / "path.txt", "--report", tmp_path / "page.html") == 0
    assert "Found at 0.4 s" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_stride_sensors_and_a_configuration_file(slide, tmp_path, capsys):
    (tmp_path / "settings.yaml").write_text("method: geometry")
    options = ("--stride", 5, "--sensors", "rgb", "--config", tmp_path / "settings.yaml", "--json")
    assert track(slide, tmp_path / "path.txt", *options) == 0
    assert Trajectory.read(tmp_path / "path.txt").stamps_ns.tolist() == [10**9, 12 * 10**8, 14 * 10**8]
    figures = json.loads(capsys.readouterr().out)
    assert not figures["scale_measured"]
    assert figures["ate_scaled_m"] <= figures["ate_m"]


def test_bad_input_gets_one_line_and_touches_nothing(slide, tmp_path, capsys):
    output = tmp_path / "path.txt"
    output.write_text("earlier")
    (tmp_path / "settings.yaml").write_text("metod: geometry")
    shutil.copytree(slide, tmp_path / "empty", ignore=shutil.ignore_patterns("*.png"))
    for arguments, cause in [
        ((tmp_path / "absent", output), "does not exist"),
        ((tmp_path / "settings.yaml", output), "neither a TUM folder"),
        ((tmp_path, output), "holds 2 recordings; name one of them: empty, slide"),
        ((tmp_path / "empty", output, "--method", "geometry"), "no colour image could be read"),
        ((slide, output, "--stride", 0), "--stride"),
        ((slide, output, "--depth-scale", 0), "positive"),
        ((slide, output, "--config", tmp_path / "settings.yaml"), "metod"),
        ((slide, output, "--report", output), "another input or output"),
        ((slide, slide / "groundtruth.txt"), "another input or output"),
        ((slide, slide), "is a folder"),
    ]:
        assert track(*arguments) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert cause in line
    assert [path.read_text() for path in tmp_path.glob("path*")] == ["earlier"]


def test_an_interrupted_run_keeps_the_old_file_and_the_new_poses(slide, tmp_path, monkeypatch):
    real_track = Odometry.track

    def interrupted(self, frame, *aids):
        if frame.stamp_ns == 1_200_000_000:
            raise KeyboardInterrupt
        return real_track(self, frame, *aids)

    monkeypatch.setattr(Odometry, "track", interrupted)
    (tmp_path / "path.txt").write_text("earlier")
    assert track(slide, tmp_path / "path.txt", "--method", "geometry") == 130
    assert (tmp_path / "path.txt").read_text() == "earlier"
    assert len(Trajectory.read(tmp_path / "path.txt.partial")) == 5


def test_a_pipe_is_written_to_and_not_replaced(slide, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        assert track(slide, tmp_path / "pipe", "--method", "geometry") == 0
        assert len(pipe.readlines()) == 13


def test_broken_ground_truth_does_not_stop_the_tracking(slide, tmp_path, capsys, caplog):
    (slide / "groundtruth.txt").write_text("1 2 3")
    assert track(slide, tmp_path / "path.txt", "--method", "geometry", "--json") == 0
    assert "ate_m" not in json.loads(capsys.readouterr().out)
    assert "groundtruth.txt, line 1" in caplog.text


def test_accuracy_on_a_real_recording(data, tmp_path, capsys):
    recording = data / "recordings/tum_xyz"
    assert track(recording, tmp_path / "path.txt", "--json") == 0
    figures = json.loads(capsys.readouterr().out)
    ate_m = compare(
        Trajectory.read(tmp_path / "path.txt"), Trajectory.read(recording / "groundtruth.txt")
    ).ate_m
    assert (figures["frames"], figures["lost"]) == (399, 0)
    assert figures["ate_m"] == pytest.approx(ate_m, abs=1e-5)
    assert ate_m <= 0.02


def test_a_flat_floor_is_used_with_a_mount_and_named_without(slide, tmp_path, caplog):
    (tmp_path / "flat.yaml").write_text("planar: true\nmethod: geometry")
    options = ("--config", tmp_path / "flat.yaml", "--sensors", "rgb", "--depth-scale", 1000)
    assert track(slide, tmp_path / "path.txt", *options) == 0
    assert "Not used: planar" in caplog.text and "Not used: --depth-scale" in caplog.text
    caplog.clear()
    roll = 0.1  # the slide to the right then leaves the floor, which `planar` forbids
    assert track(slide, tmp_path / "path.txt", *options[:2], "--mount", 0, 0, 1, roll, 0, 0) == 0
    x, y, _ = Trajectory.read(tmp_path / "path.txt").positions[-1]
    assert "Not used" not in caplog.text
    assert x > 0.05 and abs(x * math.sin(roll) + y * math.cos(roll)) < 0.002


def test_a_covered_camera_is_counted_logged_and_shown_with_its_reason(slide, tmp_path, capsys):
    cv2.imwrite(str(slide / "black.png"), np.zeros((240, 320, 3), np.uint8))
    for index in (5, 6, 7):
        shutil.copy(slide / "black.png", slide / f"{index}.png")
    lines = (slide / "depth.txt").read_text().splitlines(keepends=True)
    (slide / "depth.txt").write_text("".join(lines[:6] + lines[9:]))
    cv2.imwrite(str(tmp_path / "mask.png"), np.repeat([[0, 255, 255, 255]], 3, axis=0).astype(np.uint8))
    (tmp_path / "rig.yaml").write_text(f"method: geometry\nrig: {{mask: {tmp_path / 'mask.png'}}}")
    log, page = tmp_path / "frames.csv", tmp_path / "page.html"
    options = ("--config", tmp_path / "rig.yaml", "--log", log, "--report", page)
    assert track(slide, tmp_path / "path.txt", *options, "--mount", 0, 0, 1, 0, 0, 0) == 0
    assert "Tracking: 9\nCoasting: 3 (3 blank)\nLost: 0" in capsys.readouterr().out

    rows = list(csv.DictReader(log.read_text().splitlines()))
    assert [row["reason"] for row in rows] == 5 * [""] + 3 * ["blank"] + 4 * [""]
    assert float(rows[3]["masked"]) == pytest.approx(0.25, abs=0.05)
    variances = np.array([float(row["cov_x_x"]) for row in rows])
    assert variances[7] - variances[4] > 3 * (variances[4] - variances[1]) > 0
    positions = [[float(row[axis]) for axis in ("tx", "ty", "tz")] for row in rows]
    assert positions == pytest.approx(Trajectory.read(tmp_path / "path.txt").positions, abs=1e-6)

    text = page.read_text(encoding="utf-8")
    assert "<td>1</td><td>0.2–0.3</td><td>coasting (blank) in 3</td>" in text
    assert "robot&#39;s base" in text and "Error and uncertainty" in text
    jpeg = re.search(r'base64,([^"]+)" alt="1. Colour at', text)[1]
    blue, _, red = cv2.imdecode(np.frombuffer(base64.b64decode(jpeg), np.uint8), 1)[120].T
    assert min(red[30], blue[30]) > 90 and red[120:].max() < 20
