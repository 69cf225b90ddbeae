import math

import numpy as np
import pytest
import torch

from epivot import geometry
from epivot.errors import InputError
from epivot.frame import Action
from epivot.odometry.preprocess import ViewSettings
from epivot.odometry.propose import NO_ACTION
from epivot.settings import updated
from epivot.sim import SimulatorSettings
from epivot_training.vot import evaluate, inspection, shards
from epivot_training.vot.episodes import follower_walks
from epivot_training.vot.pool import pairs_at, to_tensors
from epivot_training.vot.recipe import Recipe, build


@pytest.fixture(scope="module")
def shard():
    return shards.pack(follower_walks(SimulatorSettings(), "home", seed=0, views=60), ViewSettings())


def off_by(twist, sigma, seen=None):
    def predict(shard, keys, news, actions):
        if seen is not None:
            seen.append((shard.sensors[0].tolist(), shard.rgb.any(), shard.depth_mm.any(), set(actions)))
        truth = np.linalg.inv(shard.start_T_camera[keys].astype(float)) @ shard.start_T_camera[news]
        return {
            "key_T_new": truth @ geometry.exp(twist),
            "covariance": np.tile(sigma**2 * np.eye(6), (len(keys), 1, 1)),
            "key_depth_m": 1.2e-3 * shard.depth_mm[keys, 4::8, 4::8]
            if shard.depth_mm.any()
            else np.ones((1, 14, 20)),
            "key_static": np.broadcast_to(np.arange(20) >= 5, (len(keys), 14, 20)),
        }

    return predict


def test_episodes_label_each_view_with_the_step_that_led_to_it(shard):
    results = evaluate.evaluate(off_by(np.zeros(6), 1), [shard])["actions alone"]
    assert len(shard.action) == 60
    for action, yaw_deg, ahead_m in [(Action.FORWARD, 0, 0.25), (Action.LEFT, -30, 0), (Action.RIGHT, 30, 0)]:
        mean = geometry.log(results.motions[results.actions == action][0])
        assert (math.degrees(mean[4]) / 100, mean[2]) == pytest.approx((yaw_deg / 100, ahead_m), abs=0.08)


def test_figures_of_known_errors(shard):
    near = evaluate.evaluate(off_by([0.03, 0, 0.04, 0, 0, 0], 0.02), [shard])["rgbd"].figures()
    assert (near["translation_m"], near["within"], near["coverage"]) == pytest.approx((0.05, 1, 1), abs=1e-5)
    far = evaluate.evaluate(off_by([0, 0, 0, *np.radians([8, 6, 0])], 0.02), [shard])["rgb"].figures()
    assert (far["yaw_deg"], far["rotation_deg"], far["within"], far["coverage"]) == pytest.approx(
        (6, 10, 0, 0), abs=1e-3
    )


def test_figures_of_known_depths_and_moving_cells(shard):
    assert evaluate.evaluate(off_by(np.zeros(6), 1), [shard])["rgbd"].figures()["moving_iou"] is None
    half_moving = shard._replace(static=np.broadcast_to(np.arange(20) >= 10, shard.static.shape))
    figures = evaluate.evaluate(off_by(np.zeros(6), 1), [half_moving])["rgbd"].figures()
    assert (figures["scale_error"], figures["moving_iou"]) == pytest.approx((0.2, 0.5))


def test_withheld_sensors_and_actions_do_not_reach_the_network(shard):
    seen = []
    evaluate.evaluate(off_by(np.zeros(6), 1, seen), [shard], use_actions=False)
    assert seen == [
        ([colour, depth], colour, depth, {NO_ACTION}) for colour, depth in [(1, 1), (0, 1), (1, 0)]
    ]


def test_pairs_stay_within_their_walks(shard):
    results = evaluate.evaluate(off_by(np.zeros(6), 1), [shard], gap=3)
    assert list(results) == ["rgbd", "depth", "rgb"]
    assert max(map(geometry.distance_m, results["rgbd"].truth)) < 1.5
    with pytest.raises(InputError, match="no pairs"):
        evaluate.evaluate(off_by(np.zeros(6), 1), [shard], gap=60)


@pytest.mark.parametrize("network", ["guided", "paper"])
def test_attention_maps_are_shares_that_depend_on_the_token(shard, network):
    torch.manual_seed(0)
    settings = {"network": network, "paper": {"backbone": "test_vit", "view.height": 112}}
    model = build(updated(Recipe(), settings)).eval()
    pair = pairs_at(to_tensors(shard), torch.tensor([0]), torch.tensor([1]))
    forward, left = (
        inspection.action_attention(model, pair, token) for token in (Action.FORWARD, Action.LEFT)
    )
    assert forward.shape == (1, 14, 10)
    assert 0.9 < forward.sum() < 1
    assert not torch.equal(forward, left)
