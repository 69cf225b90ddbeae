"""What every way of installing epivot must give: whole, and working away from the checkout and offline."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from epivot.cli import main
from tests.manual import stand_ins
from tests.manual.pages import ROOT

# Python loads this at its start. An exception could be caught and taken for a network that is down.
OFFLINE = """
import os, sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        print("it used the network:", event, arguments, file=sys.stderr, flush=True)
        os._exit(99)

sys.addaudithook(refuse)
"""


def copy_checkout(folder):
    """With its uncommitted changes."""
    leave_out = shutil.ignore_patterns(".*", "__pycache__", "build", "install", "log", "out", "*.egg-info")
    return shutil.copytree(ROOT, folder, ignore=leave_out)


def files(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.*") if "__pycache__" not in path.parts}


def lend_compiled_loops(site):
    """Spares an installed copy the minute of its first start."""
    for cached in ROOT.glob("epivot/**/__pycache__/*.nb[ci]"):
        (site / cached.relative_to(ROOT)).parent.mkdir(exist_ok=True)
        shutil.copy(cached, site / cached.relative_to(ROOT))


def offline(site, **variables):
    """The environment of a robot that has only what is in `site`, and no network."""
    (site / "sitecustomize.py").write_text(OFFLINE)
    inherited = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
    return {**inherited, "PYTHONPATH": str(site), **variables}


def track_and_identify(program, site):
    """In the current folder."""

    def epivot(*arguments):
        return json.loads(subprocess.check_output([program, *arguments, "--json"], env=offline(site)))

    assert files(site / "epivot") == files(ROOT / "epivot")
    assert main(["engine", "build"]) == 0  # the one step that needs the network
    stand_ins.provide(["photos", "query.jpg", "my_bag"])
    Path("home.db").unlink(missing_ok=True)
    assert epivot("gallery", "add", "home.db", "photos")["added"] == 6
    assert epivot("identify", "home.db", "query.jpg")["object"] == "blue mug"
    tracked = epivot("track", "my_bag", "--output", "path.txt", "--truth", "/odom", "--report", "page.html")
    assert (tracked["frames"], tracked["lost"]) == (10, 0) and tracked["ate_m"] < 0.02
