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
