import json
import logging

import cv2
import numpy as np
import pytest

from epivot.cli import main
from epivot.geometry import invert, planar_pose, transform
from epivot.mapping import MapFile
from epivot.recordings import open_recording
from epivot.retrieval import Gallery
from epivot.sim import photograph
from epivot.trajectory import Trajectory, align
from tests.recordings.conftest import BagWriter


def write_recording(folder, home, numbers, depth=True):
    folder.mkdir()
    for number in numbers:
        frame = home.frames[number]
        images = {"rgb": frame.rgb[..., ::-1], "depth": np.rint(frame.depth_m * 1000).astype(np.uint16)}
        for name in ("rgb", "depth")[: 1 + depth]:
            cv2.imwrite(str(folder / f"{name}{number}.png"), images[name])
            with (folder / f"{name}.txt").open("a") as lines:
                print(f"{frame.stamp_ns / 1e9:.3f} {name}{number}.png", file=lines)
    camera = frame.camera
    matrix = {"data": camera.matrix.ravel().tolist()}
    calibration = {"image_width": camera.width, "image_height": camera.height, "camera_matrix": matrix}
    (folder / "camera.yaml").write_text(json.dumps(calibration))
    home.truth.write(folder / "groundtruth.txt")
    return [str(folder), "--depth-scale", "1000"]


def results(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def refusal(capsys, *arguments):
    assert main(list(map(str, arguments))) == 1
    return capsys.readouterr().err


@pytest.mark.slow
def test_map_extend_locate_where_and_export(home, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    first, second = (write_recording(tmp_path / f"run{a}", home, range(a, b)) for a, b in ((0, 30), (20, 60)))
    nearest = min(
        home.simulator.objects, key=lambda one: np.linalg.norm(one.position_m - home.poses[0][:3, 3])
    )
    with Gallery("things.db") as gallery:
        for view in photograph(nearest.name):
            gallery.add(nearest.name, view)

    outputs = ["--trajectory", "path.txt", "--grid", "out/grid.yaml", "--report", "map.html"]
    (made,) = results(capsys, "map", *first, "--output", "a.map", "--gallery", "things.db", *outputs)
    assert made["frames"] == made["located"] == len(Trajectory.read(tmp_path / "path.txt")) == 30
    assert made["ate_m"] < 0.03
    assert (tmp_path / "out/grid.pgm").exists()
    assert nearest.name in (tmp_path / "map.html").read_text()

    before = (tmp_path / "a.map").read_bytes()
    (grown,) = results(capsys, "map", *second, "--extend", "a.map", "--output", "b.map")
    assert grown["located"] == 40 and grown["keyframes"] > made["keyframes"]
    assert (tmp_path / "a.map").read_bytes() == before

    (where,) = results(capsys, "where", "b.map", nearest.name)
    assert where["position"] == pytest.approx(transform(home.map_T_world, nearest.position_m), abs=0.12)
    assert f"seen: {nearest.name}" in refusal(capsys, "where", "b.map", "unicorn")

    for options in ([], ["--each", "--stride", "8", "--sensors", "rgb"]):
        (located,) = results(capsys, "locate", "b.map", *second, "--output", "located.txt", *options)
        path = Trajectory.read(tmp_path / "located.txt")
        assert len(path) == located["located"] >= 0.6 * located["frames"]
        truth = [home.truth.at(stamp_ns)[:3, 3] for stamp_ns in path.stamps_ns]
        assert np.abs(path.positions - transform(home.map_T_world, truth)).max() < 0.15

    assert main(["export", "b.map", "--cloud", "cloud.ply", "--report", "later.html"]) == 0
    assert (tmp_path / "cloud.ply").stat().st_size > 10**5


@pytest.mark.slow
def test_map_and_locate_follow_a_bags_head_and_wheels(home, tmp_path, capsys, caplog):
    """The head looked aside before the first image. After the fifth, the camera is covered."""
    caplog.set_level(logging.INFO)
    bag, mount, frames = BagWriter("mcap", tmp_path), home.simulator.base_T_camera, home.frames[20:29]
    entries = [
        ("/camera_info", bag.info(frames[0].camera)),
        ("/tf", bag.tf("base_link", "colour", planar_pose(0, 0, 0.8) @ mount, 1)),
    ]
    for index, frame in enumerate(frames):
        at_ns, shown = frame.stamp_ns, index < 5
        entries += [
            ("/tf", bag.tf("base_link", "colour", mount, at_ns)),
            ("/odom", bag.odometry("base_link", home.poses[20 + index] @ invert(mount), at_ns)),
            ("/image", bag.image(frame.rgb * np.uint8(shown), "rgb8", at_ns)),
            ("/depth", bag.image(frame.depth_m * np.float32(shown), "32FC1", at_ns)),
        ]
    path, map_, poses = bag.write(entries), tmp_path / "a.map", tmp_path / "poses.txt"
    truth = mount @ invert(home.poses[20]) @ np.array(home.poses[20:29])
    results(capsys, "map", path, "-o", map_, "--trajectory", poses)
    np.testing.assert_allclose(Trajectory.read(poses).poses, truth, atol=0.03)
    caplog.clear()
    results(capsys, "locate", map_, path, "-o", poses)
    np.testing.assert_allclose(Trajectory.read(poses).poses[-1], truth[-1], atol=0.03)
    assert "Wheels: used in 9 of 9 frames" in caplog.text
    caplog.clear()
    results(capsys, "locate", map_, path, "-o", poses, "--no-wheels")
    assert "Wheels" not in caplog.text


@pytest.mark.slow
def test_no_map_or_input_is_replaced_and_a_failed_run_leaves_no_file(
    home, other_home, own_copy, tmp_path, capsys
):
    recording, new, before = (
        write_recording(tmp_path / "run", home, range(3)),
        tmp_path / "new",
        own_copy.read_bytes(),
    )
    assert "--extend" in refusal(capsys, "map", *recording, "--output", own_copy)
    assert "another input" in refusal(capsys, "locate", own_copy, *recording, "--output", own_copy)
    assert "another input" in refusal(
        capsys, "map", *recording, "-o", new, "--grid", tmp_path / "run/camera.yaml"
    )
    assert ".yaml" in refusal(capsys, "map", *recording, "-o", new, "--grid", tmp_path / "grid.pgm")
    assert "there is no map" in refusal(capsys, "map", *recording, "-o", new, "--extend", tmp_path / "none")
    colour = write_recording(tmp_path / "colour", home, range(3), depth=False)[0]
    assert "has no depth" in refusal(capsys, "map", colour, "--output", new)
    assert not new.exists() and own_copy.read_bytes() == before

    elsewhere = write_recording(tmp_path / "elsewhere", other_home, range(3))
    assert "nothing joins it" in refusal(capsys, "map", *elsewhere, "--output", new, "--extend", own_copy)
    with MapFile(new) as grown, MapFile(own_copy) as old:
        assert np.allclose(grown.poses()[: len(old.poses())], old.poses(), atol=0.02)


def test_a_real_desk_is_mapped_and_another_recording_of_it_is_located_with_each_sensor(
    data, tmp_path, capsys
):
    desk, xyz, path = data / "recordings/tum_desk", data / "recordings/tum_xyz", tmp_path / "path.txt"
    (made,) = results(capsys, "map", desk, "--output", tmp_path / "desk.map", "--trajectory", path)
    assert made["located"] == made["frames"] and made["ate_m"] < 0.02
    mapped, truth = Trajectory.read(path), open_recording(desk).ground_truth
    world_T_map, _ = align(mapped.positions, np.array([truth.at(at_ns)[:3, 3] for at_ns in mapped.stamps_ns]))
    truth = open_recording(xyz).ground_truth
    for sensors, least in (("rgbd", 13), ("rgb", 13), ("depth", 9)):
        options = ["--each", "--stride", 29, "--sensors", sensors]
        results(capsys, "locate", tmp_path / "desk.map", xyz, "--output", path, *options)
        found = Trajectory.read(path)
        true = [truth.at(at_ns)[:3, 3] for at_ns in found.stamps_ns]
        assert len(found) >= least
        assert np.linalg.norm(transform(world_T_map, found.positions) - true, axis=1).max() < 0.08
