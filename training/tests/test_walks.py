"""Each condition of the varied walks shows in the images, and leaves the labels true."""

import numpy as np
import pytest
import torch

from epivot.camera import Camera
from epivot.odometry.preprocess import ViewSettings
from epivot.sim import BUILDINGS, View
from epivot_training.cli import main
from epivot_training.vot import cameras, collect, guided_losses, shards
from epivot_training.vot.augment import AugmentSettings, augment
from epivot_training.vot.encoder import cell_centres_px, to_rays
from epivot_training.vot.pool import pairs_at, to_tensors
from epivot_training.vot.solver import invert_pose

CAMERA = Camera.from_fov(160, 120, 70)


@pytest.fixture(scope="module")
def walked():
    walker = collect.walker(None, "office", 0)
    return lambda *conditions, walks=3: shards.pack(
        [walker.walk(conditions) for _ in range(walks)], ViewSettings()
    )


def neighbours(shard):
    (keys,) = map(torch.from_numpy, np.nonzero(shard.remaining))
    return pairs_at(to_tensors(shard), keys, torch.ones_like(keys))


def colour_changes(shard):
    """Between each cell and where the camera's motion puts it: for the static cells, and for the others."""
    pairs, centres_px = neighbours(shard), cell_centres_px(ViewSettings())
    other_T_own = torch.cat([invert_pose(pairs.key_T_new), pairs.key_T_new[:, :3]])
    rays = to_rays(centres_px, pairs.intrinsics)
    match_px, _, _, visible = guided_losses.true_matches(pairs.depth_m, other_T_own, rays, pairs.intrinsics)

    def colours(rgb, pixels):
        grid = (pixels.mT[:, None] + 0.5) / torch.tensor([80, 56]) - 1
        return torch.nn.functional.grid_sample(rgb, grid, align_corners=False)[:, :, 0]

    own = colours(pairs.rgb, centres_px.expand_as(match_px))
    change = (own - colours(pairs.rgb.roll(len(pairs.action), 0), match_px)).abs().mean(1, keepdim=True)
    return change[visible & (pairs.static == 1)], change[visible & (pairs.static == 0)]


@pytest.mark.parametrize("condition", ["people", "attachment"])
def test_only_static_cells_follow_the_cameras_motion(walked, condition):
    shard = walked(condition)
    static, moving = colour_changes(shard)
    assert 0.02 < (shard.static == 0).mean() < 0.6
    assert static.median() < 0.01 and moving.median() > 0.03


def test_a_rolled_camera_keeps_true_poses(walked):
    shard = walked("rolled")
    assert colour_changes(shard)[0].median() < 0.01
    assert (shard.static == 1).all()


def test_a_revisit_changes_the_light_and_has_no_actions(walked):
    shard = walked("revisit")
    assert colour_changes(shard)[0].median() > 0.03
    assert len(set(shard.action)) == 1


@pytest.mark.parametrize("condition", ["grey", "infrared"])
def test_grey_views_stay_grey_through_augmentation(walked, condition):
    rgb = augment(neighbours(walked(condition, walks=1)), AugmentSettings()).rgb
    assert torch.equal(rgb[:, 0], rgb[:, 2])


def wall(distance_m):
    return View(
        np.full((120, 160, 3), 128, np.uint8),
        np.full((120, 160), distance_m, "f4"),
        np.zeros((120, 160), "i4"),
    )


def test_a_projectors_dots_stay_in_the_image_and_fade_with_distance():
    infrared = cameras.Infrared(CAMERA, np.random.default_rng(0))
    near, again, far = (infrared(wall(distance_m)).rgb for distance_m in (1.5, 1.5, 6))
    assert np.array_equal(near, again)
    assert near.std() > 5 * far.std() > 0


def test_a_rolling_shutter_leans_an_edge_about_the_middle_row_and_blurs_it():
    view, shutter = wall(2), cameras.Shutter(CAMERA, np.random.default_rng(0))
    view.rgb[:, 80:], view.instance[:, 80:] = 0, 1
    views = [shutter(view) for _ in range(8)]
    edges = np.array([each.instance.argmax(1) for each in views])
    assert (edges[:, 60] == 80).all()
    assert np.abs(edges[:, 10] - edges[:, 110]).max() >= 2
    assert any(((each.rgb[60] > 20) & (each.rgb[60] < 108)).any() for each in views)


def test_collection_mixes_every_kind_of_building_and_refuses_unknown_names(tmp_path):
    assert {collect.building_of(seed) for seed in range(10)} == set(BUILDINGS)
    command = ["collect", "--output", str(tmp_path), "--views", "16", "--workers", "1"]
    assert main([*command, "--building", "castle"]) == main([*command, "--conditions", "people,rain"]) == 1
    assert main([*command, "--building", "hall", "--conditions", "grey,people"]) == 0
    (path,) = shards.find([tmp_path])
    shard = shards.read(path, ViewSettings())
    assert (np.ptp(shard.rgb, axis=3) == 0).all() and (shard.static == 0).any()
