import subprocess
import sys
from pathlib import Path

from tests.manual import stand_ins
from tests.manual.installs import copy_checkout, files, lend_compiled_loops, offline
from tests.manual.pages import ROOT


def test_wheels_fine_tune_the_shipped_weights_without_the_network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pip, clone, site = (
        [sys.executable, "-m", "pip", "--quiet"],
        copy_checkout(Path("clone")),
        tmp_path / "site",
    )
    subprocess.run([*pip, "wheel", "--no-deps", clone.resolve(), clone / "training"], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", site, *Path().glob("*.whl")], check=True)
    assert files(site / "epivot_training") == files(ROOT / "training/epivot_training")
    lend_compiled_loops(site)
    stand_ins.provide(["data/held_out"])
    tiny = ["--set=loop.steps=1", "--set=loop.batch_size=2", "--set=pool_views=16"]
    train = [site / "bin/epivot-train", "vot", "data/held_out", "--init", "shipped", "--output", "run", *tiny]
    assert "Trained for 1 steps" in subprocess.check_output(train, env=offline(site), text=True)


def test_the_odometry_network_exports_without_timm_and_a_backbone_says_that_it_needs_it(tmp_path):
    """timm is an extra, so that pip leaves a CPU build of PyTorch in place."""
    code = "import sys; sys.modules['timm'] = None; from epivot_training.cli import main; sys.exit(main())"
    train = [sys.executable, "-c", code]
    subprocess.run([*train, "export", "shipped", "--output", tmp_path / "model"], check=True)
    assert (tmp_path / "model/encoder.onnx").exists()
    refused = subprocess.run(
        [*train, "export", "dinov2", "--output", tmp_path], capture_output=True, text=True
    )
    assert refused.returncode == 1 and "needs timm" in refused.stderr.splitlines()[-1]
