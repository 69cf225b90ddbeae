import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from epivot import cli, settings
from epivot.engines import load_engine
from epivot.errors import ModelError
from epivot.retrieval.backbone import open_backbone
from epivot.retrieval.describe import VERSION
from epivot.retrieval.evidence import GATING_FEATURES, SIMILARITY_FEATURES
from epivot.retrieval.foreground import unit
from epivot.retrieval.head import EMBEDDINGS
from epivot.retrieval.photos import read_photo
from epivot.retrieval.rerank import Reranker, batch
from epivot_training import tensor_file
from epivot_training.checkpoint import CHECKPOINT_FILE
from epivot_training.cli import main
from epivot_training.retrieval import backbone, evaluate, recipe
from epivot_training.retrieval.datasets import read_dataset
from epivot_training.retrieval.head_fit import fit_head
from epivot_training.retrieval.network import AdditiveModel, Scorer

SMALL = {"matcher.name": "sift", "loop.steps": 30, "loop.batch_size": 16, "transformer_queries": 8}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Renders, and a run with a transformer, made from the command line."""
    folder = tmp_path_factory.mktemp("reranker")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("epivot_training.retrieval.pairs._FEWEST_VIEWS", 80)
        assert main(["collect", "--objects", "2", "--output", str(folder / "renders")]) == 0
        changes = [f"--set={name}={value}" for name, value in SMALL.items()]
        assert (
            main(
                [
                    "reranker",
                    str(folder / "renders/index.csv"),
                    "--output",
                    str(folder),
                    "--workers=2",
                    *changes,
                ]
            )
            == 0
        )
    return folder


def test_the_exported_model_scores_as_the_trained_network(run, tmp_path):
    assert main(["export", str(run), "--output", str(tmp_path)]) == 0
    reranker = Reranker(str(tmp_path))
    query, *views = (reranker.describer.describe(read_photo(path)) for path in sorted(run.glob("*/*/0.jpg")))
    assert_scores_alike(reranker, run, query, views)


def test_the_shipped_checkpoint_is_the_shipped_model(run):
    reranker = Reranker()
    query, *views = (reranker.describer.describe(read_photo(path)) for path in sorted(run.glob("*/*/0.jpg")))
    assert_scores_alike(reranker, evaluate.SHIPPED_RUN, query, views)


def assert_scores_alike(reranker, checkpoint, query, views):
    scorer = Scorer(recipe.load(checkpoint))
    with torch.no_grad():
        scores = scorer({name: torch.from_numpy(x) for name, x in batch(query, views, scorer.inputs).items()})
    np.testing.assert_allclose(
        reranker.logits(query, views), scores["logits"][: len(views)].numpy(), atol=0.02
    )


def test_evaluate_gives_figures_and_draws_the_attention(run, capsys):
    index = (run / "renders/index.csv").read_text()
    (run / "renders/test.csv").write_text(index.replace(",train,", ",test,"))
    assert (
        main(["evaluate", str(run), str(run / "renders/test.csv"), "--json", "--report", str(run / "r.html")])
        == 0
    )
    rows = {row["method"]: row for row in map(json.loads, capsys.readouterr().out.splitlines())}
    assert 40 < rows["reranked"]["recall@1"] <= rows["reranked"]["recall@10"] <= rows["backbone"]["recall@50"]
    assert "epipolar line" in (run / "r.html").read_text()


def test_a_run_is_not_resumed_on_other_photographs(run, capsys):
    index = run / "renders/index.csv"
    assert main(["reranker", str(index), str(index), "--output", str(run)]) == 1
    assert "other photographs" in capsys.readouterr().err
    assert main(["reranker", str(index), "--output", str(run), "--set=backbone.side_px=168"]) == 1
    assert "another backbone" in capsys.readouterr().err


def test_both_losses_draw_attention_to_the_epipolar_lines(run, tmp_path):
    header, pairs = tensor_file.read(run / recipe.PAIRS_FILE, "pairs")
    describer = Reranker(str(run)).describer
    photos = read_dataset(run / "renders/index.csv", "train")[::2]
    views = [describer.describe(read_photo(photo.path)) for photo in photos]
    shares = {}
    for guidance in ("none", "epi", "max_epi"):
        changes = {"network.guidance": guidance, "network.guidance_weight": 1, "loop.learning_rate": 0.02}
        chosen = settings.updated(recipe.Recipe(), SMALL | changes | {"loop.steps": 120})
        scorer = Scorer(recipe.train(chosen, header, pairs, tmp_path / guidance))
        attention = list(evaluate.cross_attention(scorer, photos, views, header["patches"]))
        shares[guidance] = evaluate.attention_on_lines(attention)["on_lines"]
    assert min(shares["epi"], shares["max_epi"]) > 1.15 * shares["none"]


def test_more_similarity_never_lowers_the_score():
    torch.manual_seed(0)
    weighing, evidence = (
        AdditiveModel(VERSION).eval(),
        torch.randn(200, len(SIMILARITY_FEATURES + GATING_FEATURES)),
    )
    torch.nn.init.normal_(weighing.slopes), torch.nn.init.normal_(weighing.trust.weight)
    more = evidence + torch.rand_like(evidence) * (torch.arange(evidence.shape[1]) < len(SIMILARITY_FEATURES))
    assert (weighing(more)[1] > weighing(evidence)[1]).all()


def test_figures_count_ranks_and_leave_out_objects_seen_once():
    angles = np.array([0.0, 0.1, 0.3, 2.0])
    vectors, instances = np.column_stack([np.cos(angles), np.sin(angles)]), ["a", "b", "a", "c"]
    assert evaluate.figures(vectors, instances) == {
        "recall@1": 0,
        "recall@10": 100,
        "recall@50": 100,
        "mAP": 50,
    }
    assert evaluate.figures(vectors, instances, lambda _, shortlist: -(shortlist % 2))["recall@1"] == 100


def test_the_backbone_exports_at_another_size_without_its_weights(tmp_path):
    assert backbone.export_backbone(tmp_path, side_px=168).stat().st_size < 2e6
    engine = load_engine(open_backbone(str(tmp_path)))
    assert engine.run(engine.model.reference_inputs)["patches"].shape == (144, 384)


def test_the_head_plays_down_what_changes_between_views():
    rng, objects = np.random.default_rng(0), np.arange(200).repeat(5)
    vectors = rng.normal(size=(200, 20))[objects] + rng.normal(size=(1000, 20)) * np.repeat([5, 0.3], 10)
    head = fit_head(dict.fromkeys(EMBEDDINGS, vectors[:800].astype("f")), objects[:800])
    embedded = head.apply({"whitened_token": vectors[800:]})["whitened_token"]
    before, after = (
        evaluate.figures(unit(one), objects[800:])["recall@1"] for one in (vectors[800:], embedded)
    )
    assert before < 10 and after > 40


def test_another_backbone_is_fine_tuned_exported_and_names_objects(run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("epivot_training.retrieval.pairs._FEWEST_VIEWS", 1)
    photos, trained, model, gallery = (tmp_path / name for name in ("photos", "run", "model", "gallery.db"))
    for name in ("00000-0", "00001-0"):
        shutil.copytree(run / "renders" / name, photos / name)
    chosen = SMALL | {"loop.steps": 5, "network.reads": "features", "backbone.name": "resnet18.a1_in1k"}
    chosen |= {"backbone.side_px": 96, "backbone.fine_tune": True, "backbone.loop.steps": 3}
    changes = [f"--set={name}={value}" for name, value in chosen.items()]
    assert main(["reranker", str(photos), "--output", str(trained), "--workers=1", *changes]) == 0
    tuned = safetensors.torch.load_file(trained / "model.safetensors")["conv1.weight"]
    assert 0 < (tuned - backbone.create("resnet18.a1_in1k", 96)[0].conv1.weight).abs().max() < 1e-3

    assert main(["export", str(trained), "--output", str(model)]) == 0
    assert cli.main(["gallery", "add", str(gallery), str(photos), "--model", str(model)]) == 0
    capsys.readouterr()
    query = photos / "00001-0/2.jpg"
    assert cli.main(["identify", str(gallery), str(query), "--model", str(model), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["object"] == "00001-0"
    (model / "reranker.onnx").unlink()
    with pytest.raises(ModelError, match="another backbone"):
        Reranker(str(model))


def test_an_unknown_backbone_is_refused_by_name(run, tmp_path, capsys):
    chosen = ["--set=backbone.name=no_such_net", "--set=matcher.name=sift"]
    assert main(["reranker", str(run / "renders"), "--output", str(tmp_path), *chosen]) == 1
    assert "timm cannot load no_such_net" in capsys.readouterr().err


def test_a_run_of_the_first_release_scores_as_it_did_and_exports(run, tmp_path):
    shutil.copy(Path(__file__).with_name("reranker_0.1.0.safetensors"), tmp_path / CHECKPOINT_FILE)
    network = recipe.load(tmp_path)

    def waves(*shape):
        return torch.arange(np.prod(shape)).reshape(shape).sin()

    evidence = network.weighing.mean + network.weighing.deviation * waves(3, 15)
    scores = Scorer(network)(
        {"evidence": evidence, "patches": 20 * waves(4, 64, 384), "cells": waves(4, 64, 2)}
    )
    assert scores["logits"].tolist() == pytest.approx([-1.1554, -0.5627, -2.6898], abs=1e-3)

    header, pairs = recipe.read_pairs(run)
    kept = {name: pairs[name] for name in ("patches", "cells", "partners", "same", "partner_F_view")}
    kept["evidence"] = pairs["evidence"][
        ..., [*range(10), *range(len(SIMILARITY_FEATURES), len(SIMILARITY_FEATURES) + 5)]
    ]
    tensor_file.write(
        tmp_path / recipe.PAIRS_FILE, "pairs", {"foreground": header["foreground"], "patches": 256}, kept
    )
    assert main(["export", str(tmp_path), "--output", str(tmp_path)]) == 0
    reranker = Reranker(str(tmp_path))
    view = reranker.describer.describe(read_photo(run / "renders/00000-0/0.jpg"))
    assert np.isfinite(reranker.logits(view, [view])).all()
    longer = settings.updated(recipe.recipe_of(tmp_path), {"loop.steps": 3})
    assert recipe.train(longer, *recipe.read_pairs(tmp_path), tmp_path / "again").version == 2
