"""pip's two routes, away from the checkout. colcon's is in tests/ros."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import PIL.Image
import pytest

from epivot.cli import main
from epivot.sim import photograph

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet"]


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The working tree as a repository of its own, so that uncommitted changes are tested too."""
    clone = tmp_path_factory.mktemp("install") / "clone"
    leave_out = shutil.ignore_patterns(".*", "__pycache__", "build", "install", "log", "out", "*.egg-info")
    shutil.copytree(ROOT, clone, ignore=leave_out)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=test"]):
        subprocess.run([*git, *step], cwd=clone, check=True, capture_output=True)
    return clone


def files(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.*") if "__pycache__" not in path.parts}


def test_an_installed_copy_is_whole_and_runs_without_the_network(clone, slide, tmp_path):
    site, from_git = tmp_path / "site", tmp_path / "from_git"
    subprocess.run(
        [*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, clone, clone / "training"], check=True
    )
    install = [*PIP, "install", "--no-deps", "--no-compile", "--target"]
    subprocess.run([*install, site, *tmp_path.glob("*.whl")], check=True)
    subprocess.run([*install, from_git, f"git+{clone.as_uri()}"], check=True)
    assert files(site / "epivot") == files(from_git / "epivot") == files(ROOT / "epivot")
    assert files(site / "epivot_training") == files(ROOT / "training/epivot_training")
    (metadata,) = site.glob("epivot-*/METADATA")
    assert "torch" not in metadata.read_text()

    def epivot(*arguments):
        offline = {**os.environ, "PYTHONPATH": str(site), "HF_HUB_OFFLINE": "1"}
        command = [site / "bin/epivot", *arguments, "--json"]
        return json.loads(subprocess.check_output(command, cwd=tmp_path, env=offline))

    assert main(["engine", "build"]) == 0  # the one step that needs the network
    for name in ("teddy_bear", "toy_truck"):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for side, rgb in enumerate(photograph(name)):
            PIL.Image.fromarray(rgb).save(tmp_path / (f"photos/{name}/{side}.png" if side else f"{name}.png"))
    assert epivot("gallery", "add", "gallery.db", "photos")["added"] == 14
    assert epivot("identify", "gallery.db", "toy_truck.png")["object"] == "toy_truck"
    tracked = epivot("track", slide, "--output", "path.txt")
    assert (tracked["frames"], tracked["lost"]) == (12, 0)
    assert list(site.glob("epivot/odometry/**/*.nbi")), "the checkout ran, not the installed copy"
