"""`--rerun`, by reading the file back with Rerun's own reader."""

import sys
from collections import defaultdict

import cv2
import numpy as np
import pytest
from rerun.chunk import RrdReader

from epivot.cli import main
from epivot.trajectory import Trajectory

CAMERA = "/world/odom/camera"


def read(path):
    """Each entity's values of each component, in the order of time."""
    rows = defaultdict(list)
    for chunk in RrdReader(path).stream().to_chunks():
        batch = chunk.to_record_batch()
        times = [0] * len(chunk) if chunk.is_static else batch["time"].cast("int64").to_pylist()
        for name in (name for name in batch.schema.names if ":" in name):
            values = zip(times, batch[name].to_pylist(), strict=True)
            rows[chunk.entity_path, name] += [(at, value) for at, value in values if value]
    return {key: [value for _, value in sorted(found, key=lambda row: row[0])] for key, found in rows.items()}


def test_track_writes_images_masks_poses_states_and_a_cloud(slide, tmp_path):
    cv2.imwrite(str(slide / "11.png"), np.zeros((240, 320, 3), np.uint8))
    (slide / "depth.txt").write_text(
        "".join((slide / "depth.txt").read_text().splitlines(keepends=True)[:-1])
    )
    cv2.imwrite(str(tmp_path / "mask.png"), np.repeat([[0, 255, 255, 255]], 3, axis=0).astype(np.uint8))
    (tmp_path / "rig.yaml").write_text(f"method: geometry\nrig: {{mask: {tmp_path / 'mask.png'}}}")
    options = [
        "-o",
        tmp_path / "path.txt",
        "--config",
        tmp_path / "rig.yaml",
        "--rerun",
        tmp_path / "run.rrd",
    ]
    assert main(["track", *map(str, [slide, *options])]) == 0

    file, path = read(tmp_path / "run.rrd"), Trajectory.read(tmp_path / "path.txt")
    assert np.array(file[CAMERA, "Transform3D:translation"])[:, 0] == pytest.approx(path.positions, abs=1e-5)
    colours, depths = (
        file[f"{CAMERA}/colour", "EncodedImage:blob"],
        file[f"{CAMERA}/depth", "EncodedDepthImage:blob"],
    )
    assert (len(colours), len(depths)) == (12, 11)
    shown = cv2.imdecode(np.array(colours[3][0], np.uint8), cv2.IMREAD_COLOR)
    assert cv2.absdiff(shown, cv2.imread(str(slide / "3.png"))).mean() < 8
    assert np.median(cv2.imdecode(np.array(depths[0][0], np.uint8), cv2.IMREAD_UNCHANGED)) == 2000
    mask = np.reshape(file[f"{CAMERA}/mask", "SegmentationImage:buffer"][3], (240, 320))
    assert mask[:, :70].all() and not mask[:, 120:].any()
    assert file["/state", "TextLog:text"] == [["tracking, rgbd"], ["coasting, blank, rgb"]]
    assert np.array(file["/world/odom/cloud/1", "Points3D:positions"][0])[:, 2] == pytest.approx(2)
    # The world's x is ahead and its y to the left, so the slide to the right ends at a negative y.
    for name in ("path", "ground_truth"):
        assert file[f"/world/{name}", "LineStrips3D:strips"][0][0][-1] == pytest.approx(
            [0, -0.11, 0], abs=0.015
        )


def test_a_wrong_name_or_a_missing_sdk_is_refused_before_the_work(slide, tmp_path, capsys, monkeypatch):
    arguments = ["track", str(slide), "-o", str(tmp_path / "path.txt"), "--rerun"]
    assert main([*arguments, str(slide / "0.png")]) == 1
    assert ".rrd" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "rerun", None)
    assert main([*arguments, str(tmp_path / "run.rrd")]) == 1
    assert "pip install" in capsys.readouterr().err and not (tmp_path / "path.txt").exists()
