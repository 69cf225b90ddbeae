"""The guided network, from `collect` to the engine, through the commands that users run."""

import contextlib
import math
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

from epivot.errors import InputError, ModelError
from epivot.odometry.preprocess import ViewSettings
from epivot.odometry.propose import NO_ACTION, Vot
from epivot.settings import updated
from epivot_training import epipolar, loop, tensor_file
from epivot_training.checkpoint import CHECKPOINT_FILE, Checkpoint
from epivot_training.cli import main
from epivot_training.step import Step
from epivot_training.vot import evaluate, guided_losses, recipe, shards
from epivot_training.vot.augment import AugmentSettings, augment
from epivot_training.vot.pool import Pool, pairs_at, to_tensors

SMALL = {"loop.batch_size": 2, "pool_views": 200, "guided.layers": 1, "loop.save_every_s": 0}


def arguments(data, output, **values):
    settings = SMALL | {f"loop.{name}": value for name, value in values.items()}
    return [
        "vot",
        str(data),
        "--output",
        str(output),
        *(f"--set={name}={value}" for name, value in settings.items()),
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    options = ["--views", "96", "--seed", "7", "--conditions", "clean", "--workers", "1"]
    assert main(["collect", "--output", str(folder), *options]) == 0
    return folder


@pytest.fixture(scope="module")
def shard(folder):
    return shards.read(shards.find([folder])[0], ViewSettings())


@pytest.fixture(scope="module")
def pairs(shard):
    key = torch.arange(0, 96, 8)
    return pairs_at(to_tensors(shard), key, torch.ones_like(key))


@pytest.fixture(scope="module")
def shipped():
    return recipe.load(recipe.SHIPPED_WEIGHTS)


def test_a_pool_smaller_than_its_data_pairs_only_views_of_one_walk(tmp_path, shard):
    for number in range(3):
        walk = 6 * number + np.arange(96) // 16
        labels = np.stack([walk, np.arange(96) % 16, 0 * walk, 0 * walk], 1).astype(np.float32)
        shards.write(tmp_path / f"{number}.shard", shard._replace(intrinsics=labels), ViewSettings())
    pool, walks = Pool([tmp_path], ViewSettings(), 130, torch.device("cpu"), seed=0), set()
    while len(walks) < 18:
        key, new = pool.draw(32, (0, 0.5, 0.5)).intrinsics.chunk(2)
        assert (key[:, 0] == new[:, 0]).all()
        assert set((new - key)[:, 1].tolist()) <= {0, 1, 2}
        walks.update(key[:, 0].tolist())


def test_augmenting_leaves_each_view_a_sensor_and_keeps_the_truth(pairs):
    torch.manual_seed(0)
    varied = augment(pairs, AugmentSettings(colour_only=0.45, depth_only=0.45, mixed=0.5, hide_action=1))
    assert {tuple(row) for row in varied.sensors.tolist()} == {(1, 0), (0, 1), (1, 1)}
    assert (varied.action == NO_ACTION).all()
    assert torch.equal(varied.true_depth_m, pairs.depth_m)
    assert (varied.depth_m == 0).sum() > (pairs.depth_m == 0).sum()


@torch.no_grad()
def test_a_dropped_sensor_does_not_reach_the_output(shipped, pairs):
    for flags, image in (([1, 0], "depth_m"), ([0, 1], "rgb")):
        cut = pairs._replace(sensors=pairs.sensors * torch.tensor(flags))
        spoilt = cut._replace(**{image: torch.rand_like(getattr(cut, image))})
        torch.testing.assert_close(shipped.predict(spoilt)["key_T_new"], shipped.predict(cut)["key_T_new"])


@torch.no_grad()
def test_each_frame_may_have_its_own_sensors(shipped, pairs):
    for flags in ([1, 0], [0, 1]):
        sensors = torch.tensor([[1, 1]] * 12 + [flags] * 12).float()
        outputs = shipped.predict(pairs._replace(sensors=sensors, action=torch.full((12,), NO_ACTION)))
        errors = guided_losses.pose_error(outputs["motions"][:, -1], pairs.key_T_new)
        assert errors[:, :3].norm(dim=1).median() < 0.02


@torch.no_grad()
def test_unrelated_views_are_said_not_to_overlap(shipped, pairs):
    def shuffled(views):
        return torch.cat([views[:12], views[12:].roll(4, 0)])

    free = pairs._replace(action=torch.full((12,), NO_ACTION))
    apart = free._replace(rgb=shuffled(pairs.rgb), depth_m=shuffled(pairs.depth_m))
    assert shipped.predict(free)["overlap"].median() > 0.9
    assert (shipped.predict(apart)["overlap"] < 0.5).sum() >= 9


@torch.no_grad()
def test_epipolar_lines_guide_pairs_that_have_no_depth(shipped, pairs):
    blind = pairs._replace(true_depth_m=0 * pairs.depth_m, sensors=pairs.sensors * torch.tensor([1, 0]))
    with_depth, without = shipped.losses(pairs), shipped.losses(blind)
    assert with_depth["epipolar"] == without["attention"] == without["matches"] == 0
    assert (
        0
        < without["epipolar"]
        < shipped.losses(blind._replace(key_T_new=pairs.key_T_new.roll(4, 0)))["epipolar"]
    )


def test_the_epipolar_loss_has_a_gradient_when_its_input_is_recomputed_with_other_rounding():
    """As a compiled backward pass may do."""
    logits, on_line = torch.randn(2, 5, 7, requires_grad=True), torch.ones(2, 5, 7, dtype=torch.bool)

    def rounded(saved):
        return (
            saved.nextafter(saved + 1) if saved.shape == logits.shape and saved.is_floating_point() else saved
        )

    with torch.autograd.graph.saved_tensors_hooks(rounded, lambda saved: saved):
        loss = epipolar.max_epi_loss(logits, on_line).sum()
    loss.backward()
    assert ((logits.grad < 0).sum(2) == 1).all()


def test_cells_that_move_are_taught_as_such_and_get_no_match(pairs):
    network = recipe.build(updated(recipe.Recipe(), SMALL))
    still, moving, unknown = (
        network.losses(pairs._replace(static=torch.full_like(pairs.static, label)))
        for label in (1, 0, shards.UNKNOWN)
    )
    assert unknown["static"] == 0 < still["static"] < moving["static"]
    assert moving["matches"] == 0 < still["matches"] == unknown["matches"]


@pytest.mark.parametrize("optimiser", ["muon", "adamw"])
def test_a_run_of_format_1_resumes_with_each_state_at_its_parameter(optimiser, pairs):
    old, new = (recipe.build(updated(recipe.Recipe(), SMALL)) for _ in range(2))
    for matcher in old.matchers:
        matcher.static.requires_grad_(False)
    first, second = (Step(network, optimiser, 0, mixed_precision=False) for network in (old, new))
    first(pairs)
    checkpoint = Checkpoint(
        {}, {name: value for name, value in old.state_dict().items() if ".static." not in name}
    )
    checkpoint.keep_optimisers(first.optimisers)
    checkpoint.load_weights(new)
    checkpoint.load_optimisers(second.optimisers, new)
    for before, after in zip(first.optimisers, second.optimisers, strict=True):
        for saved, loaded in zip(old.parameters(), new.parameters(), strict=True):
            torch.testing.assert_close(after.state.get(loaded, {}), before.state.get(saved, {}))
    assert new.predict(pairs)["key_static"].min() > 0.9


def test_a_killed_run_resumes_and_learns(folder, pairs, tmp_path, caplog):
    command = arguments(folder, tmp_path, steps=60)
    with subprocess.Popen([sys.executable, "-m", "epivot_training", *command]) as process:
        while not (tmp_path / CHECKPOINT_FILE).exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    killed = Checkpoint.read(tmp_path)
    assert main(command) == 0
    assert f"Resuming after step {killed.step}" in caplog.text
    finished = Checkpoint.read(tmp_path)
    assert killed.step < finished.step == finished.optimiser_state["1.0.step"] == 60
    assert list(tmp_path.glob("events.out.tfevents.*"))
    with torch.no_grad():
        untrained = recipe.build(updated(recipe.Recipe(), SMALL)).losses(pairs)
        assert recipe.load(tmp_path).losses(pairs)["attention"] < 0.85 * untrained["attention"]
    assert main(arguments(folder, tmp_path, steps=60, learning_rate=0.1)) == 1
    assert Checkpoint.read(tmp_path).step == 60


@pytest.mark.parametrize(("spoilt", "stops"), [([5], False), (range(3, 20), True)])
def test_a_run_outlives_one_bad_gradient_but_not_many(spoilt, stops, tmp_path):
    class Line(torch.nn.Linear):
        def forward(self, batch):
            return {"loss": super().forward(batch).square().mean()}

    batches = (torch.full((1, 4), math.nan if step in spoilt else 1.0) for step in range(20))
    settings = loop.LoopSettings(steps=20)
    with pytest.raises(ModelError, match="not finite") if stops else contextlib.nullcontext():
        loop.train(Line(4, 16), batches.__next__, settings, tmp_path, settings)
    assert (tmp_path / CHECKPOINT_FILE).exists() != stops


def test_two_processes_train_one_network_on_different_batches(folder, tmp_path):
    script = tmp_path / "run.py"
    script.write_text(
        "import os, sys\n"
        "from pathlib import Path\n"
        "from epivot_training.vot import recipe\n"
        f"chosen = recipe.configured(None, {SMALL | {'loop.steps': 3}})\n"
        "data, run = map(Path, sys.argv[1:])\n"
        "recipe.train(chosen, [data], run).write(run / os.environ.get('RANK', 'alone'))\n"
    )
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    subprocess.run([*launch, script, folder, tmp_path / "two"], check=True)
    first, second = (Checkpoint.read(tmp_path / "two" / rank).weights for rank in "01")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert main(arguments(folder, tmp_path / "one", steps=3)) == 0
    assert not torch.allclose(first["roles"], Checkpoint.read(tmp_path / "one").weights["roles"], atol=1e-4)


def test_fine_tuned_weights_export_and_run_like_the_shipped_model(folder, shard, tmp_path, capsys):
    run, model, weights = (str(tmp_path / name) for name in ("run", "model", "weights"))
    tune = [*arguments(folder, run, steps=2, learning_rate=1e-6), "--set=guided.layers=5", "--init=shipped"]
    assert main(tune) == 0
    assert main(["export", run, "--output", model, "--copies", "fp16", "int8", "--weights", weights]) == 0
    printed = capsys.readouterr().out
    assert printed.count("from PyTorch") == 6
    assert "instead" not in printed
    sizes = [(tmp_path / "model" / part / "motion.onnx").stat().st_size for part in ("int8", "fp16", "")]
    assert sizes == sorted(sizes)
    assert Checkpoint.read(tmp_path / "weights").weights["roles"].dtype == torch.float16
    assert __file__.split("training")[0].encode() not in (tmp_path / "model" / "motion.onnx").read_bytes()

    keys = np.arange(0, 96, 8)
    tuned, original = (
        evaluate.engine_predictor(Vot(path))(shard, keys, keys + 1, shard.action[keys + 1])["key_T_new"]
        for path in (tmp_path / "model", None)
    )
    assert np.median(np.abs(tuned - original).max((1, 2))) < 1e-3


def test_bad_files_name_the_cause(folder, tmp_path, monkeypatch):
    (path,) = shards.find([folder])
    (tmp_path / "cut").write_bytes(recipe.SHIPPED_WEIGHTS.read_bytes()[:-9])
    with pytest.raises(InputError, match="cut off"):
        Checkpoint.read(tmp_path / "cut")
    with pytest.raises(InputError, match="not an epivot checkpoint"):
        Checkpoint.read(path)
    with pytest.raises(InputError, match="was collected as"):
        shards.read(path, ViewSettings(height=80))
    with pytest.raises(InputError, match="holds no shards"):
        shards.find([tmp_path])
    with pytest.raises(InputError, match="for another network"):
        Checkpoint.read(recipe.SHIPPED_WEIGHTS).load_weights(recipe.build(updated(recipe.Recipe(), SMALL)))
    monkeypatch.setitem(tensor_file.FORMAT_VERSIONS, "shard", 0)
    with pytest.raises(InputError, match="needs a newer epivot"):
        shards.read(path, ViewSettings())
