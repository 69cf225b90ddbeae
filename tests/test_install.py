"""pip's two routes, away from the checkout. colcon's is in tests/ros, and training's in training/tests."""

import json
import re
import runpy
import subprocess
import sys
from importlib.metadata import distributions, packages_distributions
from pathlib import Path

import pytest
from packaging.utils import canonicalize_name

from epivot.retrieval.backbone import open_backbone
from tests.manual.installs import copy_checkout, files, lend_compiled_loops, offline, track_and_identify
from tests.manual.pages import ROOT

PIP = [sys.executable, "-m", "pip", "--quiet"]
INSTALL = [*PIP, "install", "--no-deps", "--no-compile", "--target"]


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    clone = copy_checkout(tmp_path_factory.mktemp("install") / "clone")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=test"]):
        subprocess.run([*git, *step], cwd=clone, check=True, capture_output=True)
    return clone


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "site"


def test_a_wheel_compiles_and_runs_without_torch_or_the_network(clone, site):
    subprocess.run([*PIP, "wheel", "--no-deps", clone], check=True)
    subprocess.run([*INSTALL, site, *Path().glob("*.whl")], check=True)
    track_and_identify(site / "bin/epivot", site)
    assert list(site.glob("epivot/odometry/**/*.nbi")), "the checkout ran, not the installed copy"

    # A robot that was never online has the weights in a folder, and nothing in the hub's cache.
    Path("weights").mkdir()
    Path("weights/model.safetensors").symlink_to(open_backbone().weights)
    identify = [site / "bin/epivot", "identify", "home.db", "query.jpg", "--json"]
    never_online = offline(site, HF_HUB_CACHE=str(site / "empty"))
    found = subprocess.check_output([*identify, "--model", "weights"], env=never_online)
    assert json.loads(found)["object"] == "blue mug"
    assert subprocess.run(identify, env=never_online).returncode == 99, "a download must be noticed"

    [installed] = distributions(name="epivot", path=[str(site)])
    required = {canonicalize_name(re.match(r"[\w-]+", line)[0]) for line in installed.requires}
    imported = runpy.run_path(str(ROOT / "tests/test_imports.py"))["imported_packages"]("epivot")
    providers = packages_distributions()
    for package in imported - set(sys.stdlib_module_names) - {"epivot", "google"}:  # onnx brings protobuf
        assert package not in providers or required & set(map(canonicalize_name, providers[package])), package
    assert not required & {"torch", "timm"}


def test_both_packages_install_from_git(clone, site):
    address = f"git+{clone.as_uri()}"
    subprocess.run([*INSTALL, site, address, f"{address}#subdirectory=training"], check=True)
    lend_compiled_loops(site)
    track_and_identify(site / "bin/epivot", site)
    assert files(site / "epivot_training") == files(ROOT / "training/epivot_training")
    collect = [site / "bin/epivot-train", "collect", "my_bag", "--truth", "map", "--output", "shards"]
    subprocess.run(collect, env=offline(site), check=True)
    assert list(Path("shards").iterdir())
