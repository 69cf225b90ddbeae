import json

import cv2
import numpy as np
import pytest
import torch

from epivot import cli
from epivot.engines import ModelFile, load_engine
from epivot.engines.model_file import SHIPPED_MODELS
from epivot.retrieval.alignment import SIDE_PX
from epivot.sim.homes import textures
from epivot_training.checkpoint import Checkpoint
from epivot_training.cli import main
from epivot_training.retrieval import edits
from epivot_training.retrieval.augment import with_sheen
from epivot_training.retrieval.change_detector import STRIDE, ChangeDetector, exported_detector


def poster(seed):
    return textures.poster(np.random.default_rng(seed))


def opaque_pair(seed):
    rgba = np.dstack([cv2.resize(poster(seed), (SIDE_PX, SIDE_PX)), np.full((SIDE_PX, SIDE_PX), 255)])
    return np.stack([rgba, rgba]) / np.float32(255)


@pytest.mark.slow
def test_a_verifier_is_trained_exported_and_names_objects(tmp_path, capsys):
    photos, run, gallery = (tmp_path / name for name in ("photos", "run", "gallery.db"))
    for seed in range(3):
        (photos / str(seed)).mkdir(parents=True)
        for degrees in (0, 8, 16):
            turned = cv2.warpAffine(
                poster(seed), cv2.getRotationMatrix2D((128, 128), degrees, 0.8), (256, 256)
            )
            cv2.imwrite(str(photos / f"{seed}/{degrees}.png"), turned)
    options = "--workers=1", "--init=shipped", "--set=loop.steps=5", "--set=loop.learning_rate=1e-4"
    assert main(["verifier", str(photos), "--output", str(run), *options]) == 0

    detector, model = ChangeDetector().eval(), ModelFile.open(run / "verifier.onnx")
    Checkpoint.read(run / "change_detector").load_weights(detector)
    shipped = exported_detector(ModelFile.open(SHIPPED_MODELS / "dinov2/verifier.onnx"))
    assert 0 < (detector.head.weight - shipped.head.weight).abs().max() < 0.01
    images = 255 * np.stack([opaque_pair(0)[0], opaque_pair(1)[0]]).transpose(0, 3, 1, 2).astype("f")
    with torch.no_grad():
        expected = detector.changes(torch.from_numpy(images)[None] / 255)[0]
    np.testing.assert_allclose(load_engine(model).run({"images": images})["changes"], expected, atol=0.01)

    assert cli.main(["gallery", "add", str(gallery), str(photos)]) == 0
    capsys.readouterr()
    assert cli.main(["identify", str(gallery), str(photos / "1/8.png"), "--model", str(run), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["candidates"][0]["object"] == "1"


def test_the_shipped_detector_marks_an_edit_where_it_is():
    engine, rng = (
        load_engine(ModelFile.open(SHIPPED_MODELS / "dinov2/verifier.onnx")),
        np.random.default_rng(0),
    )
    on_the_edit, alarms = [], []
    for seed in range(30):
        pair, changed = edits.edited(opaque_pair(seed).astype("f"), opaque_pair(seed + 1).astype("f"), rng)
        changes = engine.run({"images": 255 * pair.transpose(0, 3, 1, 2)})["changes"]
        if changed.any():
            near = cv2.dilate(changed.astype(np.uint8), np.ones((9, 9), np.uint8))[2::STRIDE, 2::STRIDE]
            on_the_edit.append(near.ravel()[changes.argmax()])
        else:
            alarms.append(np.logaddexp.reduce(changes.ravel()) > 0)
    assert len(on_the_edit) > 10 and np.mean(on_the_edit) > 0.8 and np.mean(alarms) < 0.2


def test_the_shipped_detector_takes_most_sheen_for_no_change():
    engine = load_engine(ModelFile.open(SHIPPED_MODELS / "dinov2/verifier.onnx"))
    rng, logits = np.random.default_rng(0), []
    for seed in range(30):
        pair = opaque_pair(seed).astype("f")
        pair[0, ..., :3] = with_sheen(pair[0, ..., :3], rng)
        changes = engine.run({"images": 255 * pair.transpose(0, 3, 1, 2)})["changes"]
        logits.append(np.logaddexp.reduce(changes.ravel()))
    assert np.mean(np.array(logits) > 0) < 0.4
