import itertools

import cv2
import numpy as np
import pytest

from epivot import geometry
from epivot.camera import Camera
from epivot.frame import Frame
from epivot.odometry.preprocess import ViewSettings
from epivot.trajectory import Trajectory
from epivot_training.cli import main
from epivot_training.vot import shards
from epivot_training.vot.recorded import walks

TICK_NS = 40_000_000


def sliding(places_m):
    return Trajectory.from_poses(
        (i * TICK_NS, geometry.exp([x, 0, 0, 0, 0, 0])) for i, x in enumerate(places_m)
    )


def dealt(truth, count):
    camera, depth_m = Camera.from_fov(4, 3, 60), np.ones((3, 4), np.float32)
    frames = (Frame(index * TICK_NS, camera, depth_m=depth_m) for index in range(count))
    return list(walks(frames, truth, np.random.default_rng(0)))


def test_steps_are_of_many_sizes_and_never_span_a_jump():
    found = dealt(sliding([0.02 * index + 5 * (index > 200) for index in range(400)]), 450)
    steps_m = [
        b.world_T_camera[0, 3] - a.world_T_camera[0, 3] for walk in found for a, b in itertools.pairwise(walk)
    ]
    stamps = [sample.frame.stamp_ns for walk in found for sample in walk]
    assert len(set(stamps)) == len(stamps) > 250
    assert max(stamps) < 400 * TICK_NS
    assert 0 < min(steps_m) < 0.05 < 0.4 < max(steps_m) <= 0.9


def test_standing_still_adds_nothing():
    assert dealt(sliding([0] * 100), 100) == []


@pytest.fixture
def folder(tmp_path):
    """Colour alone, with each frame's number as its shade."""
    for index in range(40):
        cv2.imwrite(str(tmp_path / f"{index}.png"), np.full((24, 32, 3), index, np.uint8))
    (tmp_path / "rgb.txt").write_text("".join(f"{index / 25} {index}.png\n" for index in range(40)))
    calibration = "{image_width: 32, image_height: 24, camera_matrix: {data: [30,0,16,0,30,12,0,0,1]}}"
    (tmp_path / "camera.yaml").write_text(calibration)
    sliding(0.05 * np.arange(40)).write(tmp_path / "mocap.txt")
    return tmp_path


def test_a_recording_becomes_shards_whose_poses_belong_to_their_images(folder, capsys):
    command = ["collect", str(folder), "--output", str(folder / "shards")]
    assert main(command) == 1
    assert "--truth" in capsys.readouterr().err
    for _ in range(2):
        assert main([*command, "--truth", str(folder / "mocap.txt")]) == 0
    (path,) = shards.find([folder / "shards"])
    shard = shards.read(path, ViewSettings())
    within_walk = shard.remaining[:-1] > 0
    numbers, places_m = shard.rgb[:, 0, 0, 0].astype(float), shard.start_T_camera[:, 0, 3]
    assert within_walk.sum() > 15
    np.testing.assert_allclose(
        np.diff(places_m)[within_walk], 0.05 * np.diff(numbers)[within_walk], atol=1e-5
    )
    assert (shard.sensors == (1, 0)).all()
