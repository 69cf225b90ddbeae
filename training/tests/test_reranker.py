import json

import numpy as np
import pytest
import torch

from epivot import settings
from epivot.engines import load_engine
from epivot.retrieval.backbone import open_backbone
from epivot.retrieval.evidence import Support
from epivot.retrieval.photos import read_photo
from epivot.retrieval.rerank import Reranker, batch
from epivot_training import tensor_file
from epivot_training.cli import main
from epivot_training.retrieval import evaluate, recipe
from epivot_training.retrieval.backbone import export_backbone
from epivot_training.retrieval.datasets import read_dataset
from epivot_training.retrieval.network import Scorer, Weighing
from epivot_training.retrieval.pairs import view_of

SMALL = {"network.layers": 1, "loop.steps": 60, "loop.batch_size": 16, "transformer_queries": 8}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Renders, and a run with a transformer, made from the command line."""
    folder = tmp_path_factory.mktemp("reranker")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("epivot_training.retrieval.pairs._FEWEST_VIEWS", 80)
        assert main(["collect", "--objects", "2", "--output", str(folder / "renders")]) == 0
        changes = [f"--set={name}={value}" for name, value in SMALL.items()]
        assert main(["reranker", str(folder / "renders/index.csv"), "--output", str(folder), *changes]) == 0
    return folder


def test_the_exported_model_scores_as_the_trained_network(run, tmp_path):
    assert main(["export", str(run), "--output", str(tmp_path)]) == 0
    reranker = Reranker(str(tmp_path))
    query, *views = (reranker.describer.describe(read_photo(path)) for path in sorted(run.glob("*/*/0.jpg")))
    inputs = {name: torch.from_numpy(array) for name, array in batch(query, views).items()}
    expected = Scorer(recipe.load(run))(inputs)["logits"].detach()[: len(views)]
    np.testing.assert_allclose(reranker.logits(query, views), expected, atol=0.05)


def test_evaluate_gives_figures_and_draws_the_attention(run, capsys):
    assert main(["evaluate", str(run), str(run / "renders"), "--json", "--report", str(run / "r.html")]) == 0
    rows = {row["method"]: row for row in map(json.loads, capsys.readouterr().out.splitlines())}
    assert 40 < rows["reranked"]["recall@1"] <= rows["reranked"]["recall@10"] <= rows["backbone"]["recall@50"]
    assert "epipolar line" in (run / "r.html").read_text()


def test_a_run_is_not_resumed_on_other_photographs(run, capsys):
    index = run / "renders/index.csv"
    assert main(["reranker", str(index), str(index), "--output", str(run)]) == 1
    assert "other photographs" in capsys.readouterr().err


def test_both_losses_draw_attention_to_the_epipolar_lines(run, tmp_path):
    header, pairs = tensor_file.read(run / recipe.PAIRS_FILE, "pairs")
    describer = Reranker(str(run)).describer
    views = [view_of(describer, photo) for photo in read_dataset(run / "renders/index.csv", "train")[::2]]
    shares = {}
    for guidance in ("none", "epi", "max_epi"):
        chosen = settings.updated(recipe.Recipe(), SMALL | {"network.guidance": guidance, "loop.steps": 150})
        transformer = recipe.train(chosen, header, pairs, tmp_path / guidance).transformer
        shares[guidance] = evaluate.attention_on_lines(transformer, views, 1 / 16)["on_lines"]
    assert min(shares["epi"], shares["max_epi"]) > 1.15 * shares["none"]


def test_more_support_never_lowers_the_score():
    torch.manual_seed(0)
    weighing, evidence = Weighing().eval(), torch.randn(200, 15)
    torch.nn.init.normal_(weighing.slopes), torch.nn.init.normal_(weighing.trust.weight)
    more = evidence + torch.rand(200, 15) * (torch.arange(15) < len(Support._fields))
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
    assert export_backbone(tmp_path, side_px=168).stat().st_size < 2e6
    engine = load_engine(open_backbone(str(tmp_path)))
    assert engine.run(engine.model.reference_inputs)["patches"].shape == (144, 384)
