import argparse
import json
import math

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from epivot import geometry
from epivot.engines import EngineSettings
from epivot.errors import InputError
from epivot.frame import Action
from epivot.odometry import Odometry, OdometrySettings
from epivot.odometry.preprocess import ViewSettings
from epivot.odometry.propose import NO_ACTION, Vot
from epivot.settings import updated
from epivot.sim import SimulatorSettings, open_simulator
from epivot_training.cli import main
from epivot_training.vot import paper_losses, recipe
from epivot_training.vot.network import Pairs
from epivot_training.vot.paper import PaperSettings, PaperVot, RunningStandardiser
from epivot_training.vot.paper_multimae import MultiMae, position_table

SMALL = PaperSettings(view=ViewSettings(32, 16), backbone="test_vit")  # timm's own miniature
STEPS = [(0.25, 0.02, 0.03), (0.05, 0, -0.05), (0.02, 0.04, 0.6), (-0.03, 0.01, -0.45)]
ACTIONS = [Action.FORWARD, Action.FORWARD, Action.LEFT, Action.RIGHT]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def noise_pairs(pitch_down_deg=0):
    mount = geometry.camera_mount(0.88, math.radians(pitch_down_deg))
    motions = np.array([geometry.invert(mount) @ geometry.planar_pose(*step) @ mount for step in STEPS])
    rgb, depth_m = torch.rand(8, 3, 16, 32), 5 * torch.rand(8, 1, 16, 32)
    return Pairs(
        rgb,
        depth_m,
        torch.ones(8, 4),
        torch.ones(8, 2),
        depth_m,
        torch.tensor(motions).float(),
        torch.tensor(ACTIONS),
        torch.ones(8, 1, 8),
    )


def test_each_loss_against_worked_values():
    steps, truth = (
        torch.tensor([[0.3, 0, 0], [1, 0, 1.5]]),
        torch.tensor([[0.2, 0, 0.2], [1, 0, math.pi / 2]]),
    )
    back = torch.tensor([[0.2, 0.6, -math.pi / 2]])  # the truth reversed is (0, 1, −90°)
    assert paper_losses.losses(steps, truth, back, torch.tensor([False, True])) == pytest.approx(
        {
            "regression": (0.1**2 + 0.2**2 + (math.pi / 2 - 1.5) ** 2) / 2,
            "reversed_regression": 0.2**2 + 0.4**2,
            "rotation_invariance": (math.pi / 2 - 1.5) ** 2,
            "translation_invariance": (0.2**2 + 0.4**2) / 2,  # (0.2, 0.6) + (0, −1), over two components
        },
        abs=1e-6,
    )


def test_true_steps_cost_nothing_with_or_without_turns():
    steps = torch.tensor(STEPS)
    undone = [geometry.invert(geometry.planar_pose(*step)) for step in STEPS]
    back = torch.tensor([(*pose[:2, 3], geometry.yaw_rad(pose)) for pose in undone]).float()
    for turns in (torch.ones(4, dtype=torch.bool), torch.zeros(4, dtype=torch.bool)):
        assert sum(paper_losses.losses(steps, steps, back[turns], turns).values()) < 1e-12


def test_only_turns_are_reversed_and_with_the_opposite_action():
    network, seen = PaperVot(SMALL), []
    network.backbone.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    network(noise_pairs())
    (rgb, _), _, actions = seen
    assert actions.argmax(1).tolist() == [*ACTIONS, Action.RIGHT, Action.LEFT]
    assert torch.equal(rgb[4:], rgb[2:4].roll(16, 2))


def test_a_camera_in_a_hand_teaches_nothing():
    pairs = noise_pairs(pitch_down_deg=40)._replace(action=torch.full((4,), NO_ACTION))
    pairs.key_T_new[:, 1, 3] = 0.3
    total = sum(PaperVot(SMALL)(pairs).values())
    total.backward()
    assert total == 0


@pytest.mark.parametrize("drop_by", ["batch", "sample"])
def test_sensors_are_dropped_as_often_as_in_the_paper(drop_by):
    network = PaperVot(updated(SMALL, {"drop_by": drop_by}))
    kept = torch.stack([network.dropped(torch.ones(8, 2)) for _ in range(1500)])
    assert (1 - kept.mean((0, 1))).tolist() == pytest.approx([0.3, 0.2], abs=0.04)
    assert kept.any(2).all()
    assert bool((kept == kept[:, :1]).all()) == (drop_by == "batch")
    assert all(network.dropped(torch.tensor([[1.0, 0]])).tolist() == [[1, 0]] for _ in range(30))


def test_hiding_a_sensor_equals_removing_its_tokens():
    both, depth_alone = MultiMae(["rgb", "depth"], 64, 2), MultiMae(["depth"], 64, 2)
    depth_alone.load_state_dict({k: v for k, v in both.state_dict().items() if ".rgb." not in k})
    images, action = [torch.rand(1, 3, 160, 160), torch.rand(1, 1, 160, 160)], torch.eye(5)[[1]]
    assert both.tokens(images, action).shape == (1, 201, 64)
    expected = depth_alone(images[1:], torch.ones(1, 1), action)
    torch.testing.assert_close(both(images, torch.tensor([[0.0, 1]]), action), expected)
    assert not torch.allclose(both(images, torch.ones(1, 2), action), expected)


@pytest.mark.parametrize("backbone", ["test_vit", "test_resnet"])
def test_a_missing_sensor_and_a_withheld_action_have_no_effect(backbone):
    network = PaperVot(updated(SMALL, {"backbone": backbone, "action_token": False})).eval()
    pairs = noise_pairs()._replace(sensors=torch.tensor(8 * [[1.0, 0]]))
    changed = pairs._replace(depth_m=pairs.depth_m + 1, action=pairs.action.flip(0))
    torch.testing.assert_close(network.predict(changed)["key_T_new"], network.predict(pairs)["key_T_new"])


def test_frames_that_share_no_sensor_are_not_trusted():
    sensors = torch.tensor(4 * [[1.0, 0]] + 2 * [[0, 1]] + 2 * [[1, 1]])
    assert PaperVot(SMALL).eval().predict(noise_pairs()._replace(sensors=sensors))["overlap"].tolist() == [
        0,
        0,
        1,
        1,
    ]


def test_running_statistics_cover_all_training_and_then_freeze():
    standardise, images = RunningStandardiser(1), 3 + 2 * torch.randn(10, 1, 8, 8)
    standardise(images[:3], torch.ones(3))
    standardise(torch.cat([images[3:], 99 + images[:1]]), torch.tensor(7 * [1.0] + [0]))
    standardise.eval()(images + 50, torch.ones(10))
    expected = (images - images.mean()) / images.std(correction=0)
    torch.testing.assert_close(standardise(images, torch.ones(10)), expected, atol=1e-4, rtol=0)


def test_the_position_table_runs_over_rows_first():
    values = position_table(8)[0, :, 3, 5].tolist()
    expected = [wave(place * rate) for place in (3, 5) for wave in (math.sin, math.cos) for rate in (1, 0.01)]
    assert values == pytest.approx(expected, abs=1e-6)


def published_layout(width=64):
    """The keys of MultiMAE's file, for one narrow layer."""
    shapes = {"global_tokens": (1, 1, width), "input_adapters.semseg.class_emb.weight": (133, 64)}
    shapes["output_adapters.rgb.mask_token"] = (1, 1, 256)
    layers = {
        f"input_adapters.{name}.proj": (width, count, 16, 16) for name, count in (("rgb", 3), ("depth", 1))
    }
    layers |= {"encoder.0.norm1": (width,), "encoder.0.norm2": (width,)}
    layers |= {"encoder.0.attn.qkv": (3 * width, width), "encoder.0.attn.proj": (width, width)}
    layers |= {"encoder.0.mlp.fc1": (4 * width, width), "encoder.0.mlp.fc2": (width, 4 * width)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    shapes |= {f"input_adapters.{name}.pos_emb": (1, width, 14, 14) for name in ("rgb", "depth")}
    return {name: torch.randn(shape) for name, shape in shapes.items()}


def test_multimae_loads_strictly_and_names_what_it_skips(tmp_path, caplog):
    path, weights, backbone = tmp_path / "multimae.pth", published_layout(), MultiMae(["depth"], 64, 1)
    torch.save({"model": weights, "args": argparse.Namespace(epochs=1600)}, path)
    with caplog.at_level("INFO", "epivot_training"):
        backbone.load_pretrained(str(path))
    assert torch.equal(backbone.encoder[0].attn.qkv.weight, weights["encoder.0.attn.qkv.weight"])
    assert (
        "skipped: global_tokens, input_adapters.rgb, input_adapters.semseg, output_adapters.rgb"
        in caplog.text
    )
    for content, cause in [
        ({k: v for k, v in weights.items() if "depth" not in k}, "lacks input_adapters.depth"),
        (weights | {"norm.weight": torch.ones(64)}, "has unknown norm.weight"),
        (published_layout(128), "has other shapes"),
        (weights | {"config": tmp_path}, "more than weights"),
    ]:
        torch.save({"model": content}, path)
        with pytest.raises(InputError, match=cause):
            backbone.load_pretrained(str(path))


def test_a_timm_file_is_fitted_to_the_stacked_frames(tmp_path):
    weights = timm.create_model("test_vit").state_dict()
    safetensors.torch.save_file(weights, tmp_path / "vit.safetensors")
    network = PaperVot(updated(SMALL, {"pretrained": str(tmp_path / "vit.safetensors")}))
    network.load_pretrained()
    assert torch.equal(network.backbone.blocks[0].attn.qkv.weight, weights["blocks.0.attn.qkv.weight"])


@pytest.mark.parametrize("change", [{"pitch_down_deg": 20}, {"backbone": "test_resnet", "sensors": "depth"}])
def test_it_fits_a_small_set(change):
    network = PaperVot(updated(SMALL, {"depth_only": 0, "colour_only": 0, **change}))
    pairs, optimiser = noise_pairs(change.get("pitch_down_deg", 0)), torch.optim.Adam(network.parameters())
    for step in range(200):
        optimiser.param_groups[0]["lr"] = 1e-3 * (1 - step / 200)
        optimiser.zero_grad()
        sum(network(pairs).values()).backward()
        optimiser.step()
    outputs = network.eval().predict(pairs)
    torch.testing.assert_close(outputs["key_T_new"], pairs.key_T_new, atol=0.04, rtol=0)
    untaught = network.predict(pairs._replace(action=torch.full((4,), NO_ACTION)))
    assert outputs["covariance"].max() < 0.02 < 0.2 < untaught["covariance"].max()


def test_choosing_the_network_brings_the_papers_recipe(tmp_path):
    (tmp_path / "run.yaml").write_text("network: paper\nloop: {batch_size: 48}")
    chosen = recipe.configured(tmp_path / "run.yaml", {"loop.seed": "7"})
    assert (chosen.loop.optimiser, chosen.loop.learning_rate, chosen.augment.camera_faults) == (
        "adamw",
        2e-4,
        False,
    )
    assert (chosen.loop.batch_size, chosen.loop.seed) == (48, 7)
    assert recipe.configured(None, {}) == recipe.Recipe()


def test_from_episodes_to_the_odometry(tmp_path, capsys):
    config, data, run, model = (str(tmp_path / name) for name in ("run.yaml", "data", "run", "model"))
    (tmp_path / "run.yaml").write_text(
        "network: paper\npaper: {backbone: test_vit, view: {width: 64, height: 32}}\npool_views: 40\n"
        "loop: {steps: 150, batch_size: 4, learning_rate: 1e-3, cool_down: 0.5, mixed_precision: false}"
    )
    assert main(["collect", "--config", config, "--views", "40", "--workers", "1", "--output", data]) == 0
    assert main(["vot", data, "--config", config, "--output", run]) == 0
    assert main(["export", run, "--output", model]) == 0
    capsys.readouterr()
    errors_deg = []
    for source in (run, model):
        assert main(["evaluate", source, data, "--json", "--report", str(tmp_path / "page.html")]) == 0
        errors_deg.append([json.loads(line)["yaw_deg"] for line in capsys.readouterr().out.splitlines()])
        assert ("Attention" in (tmp_path / "page.html").read_text(encoding="utf-8")) == (source == run)
    assert errors_deg[1] == pytest.approx(errors_deg[0], abs=0.5)

    simulator = open_simulator(SimulatorSettings())
    frames = [simulator.observe().frame]
    simulator.step(Action.LEFT)
    frames.append(simulator.observe().frame)
    vot = Vot(tmp_path / "model", EngineSettings())
    proposed = vot.propose(*map(vot.encode, frames), Action.LEFT).key_T_new
    assert math.degrees(geometry.log(proposed)[4]) == pytest.approx(-30, abs=10)
    odometry = Odometry(OdometrySettings(method="network", model=model))
    tracked = [odometry.track(frame) for frame in frames][-1].odom_T_camera
    assert geometry.angle_rad(geometry.invert(proposed) @ tracked) < math.radians(5)
