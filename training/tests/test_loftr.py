"""With LoFTR's network but random weights, which match only what is moved without change."""

import cv2
import numpy as np
import pytest
import torch
from transformers import EfficientLoFTRConfig, EfficientLoFTRForKeypointMatching

from epivot import settings
from epivot.errors import SetupError
from epivot_training.retrieval import recipe
from epivot_training.retrieval.loftr import MatcherSettings, open_loftr

NOISE = np.random.default_rng(0).integers(0, 255, (2, 416, 416, 3), np.uint8)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    torch.manual_seed(0)
    config = EfficientLoFTRConfig(
        stage_num_blocks=[1, 1, 1, 1],
        out_features=[8, 16, 32, 64],
        hidden_size=64,
        num_attention_layers=1,
        coarse_matching_temperature=1e-3,
        coarse_matching_threshold=0.01,
    )
    model = EfficientLoFTRForKeypointMatching(config)
    torch.optim.swa_utils.update_bn([torch.rand(2, 1, 128, 128)], model.efficientloftr.backbone)
    model.save_pretrained(folder := tmp_path_factory.mktemp("loftr"))
    return str(folder)


def test_matches_stay_paired_when_their_order_changes(weights):
    loftr = open_loftr(MatcherSettings("loftr", weights))
    points, moved = loftr.match(NOISE[0], np.roll(NOISE[0], (64, 160), axis=(0, 1)))
    right = np.abs((moved - points) % 2 - np.array([160, 64]) / 208).max(axis=1) < 0.01
    assert right.sum() >= 15 and right.mean() > 0.9


def test_photographs_without_poses_are_guided_by_its_matches(weights, tmp_path, monkeypatch):
    monkeypatch.setattr("epivot_training.retrieval.pairs._FEWEST_VIEWS", 1)
    monkeypatch.setattr("epivot_training.retrieval.guides.sift_matches", lambda *_: ([], []))
    # Two bands slide sideways by different amounts, as near and far things do.
    slid = np.vstack([np.roll(NOISE[0, :208], 32, axis=1), np.roll(NOISE[0, 208:], 96, axis=1)])
    for name, views in {"slid": (NOISE[0], slid), "blank": (0 * NOISE[1], 0 * NOISE[1] + 255)}.items():
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number, view in enumerate(views):
            cv2.imwrite(str(tmp_path / f"photos/{name}/{number}.png"), view)
    chosen = settings.updated(recipe.Recipe(), {"matcher.weights": weights})
    _, pairs = recipe.prepare(chosen, [tmp_path / "photos"], tmp_path / "run")
    assert pairs["partner_F_view"][:, 0].any(axis=(1, 2)).tolist() == [False, False, True, True]
    for y in (-0.5, 0.5):
        line = pairs["partner_F_view"][2, 0] @ (0, y, 1)
        assert abs(line @ (0.3, y, 1)) < 0.03 * np.linalg.norm(line[:2])


def test_without_weights_sift_is_used_unless_loftr_was_asked_for(tmp_path, caplog):
    assert open_loftr(MatcherSettings("auto", str(tmp_path))) is None
    assert "SIFT instead" in caplog.text
    with pytest.raises(SetupError, match="cannot load LoFTR"):
        open_loftr(MatcherSettings("loftr", str(tmp_path)))
