import logging
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import settings

from epivot.geometry import exp
from epivot.trajectory import Trajectory

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
cv2.setNumThreads(1)  # as in the commands and the nodes: its idle threads spin
# retrieval_node lowers its priority to this, and would starve beside tests that run at a higher one.
os.nice(max(10 - os.nice(0), 0))

# `make test` leaves out the public data, installs, launchers, TensorRT's builds, the manual and the demo.
SLOW_FIXTURES = {"data", "clone", "workspace", "rtx", "habitat_sim"}
SLOW_FILES = {"tests/test_docs.py", "tests/ros/test_demo.py", "tests/ros/test_restarts.py"}


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES & set(item.fixturenames) or item.nodeid.partition("::")[0] in SLOW_FILES:
            item.add_marker(pytest.mark.slow)
    # The nodes' tests mostly wait, so they start first and the others fill the cores meanwhile.
    items.sort(key=lambda item: not item.nodeid.startswith("tests/ros/"))


@pytest.fixture(scope="session")
def data():
    """The folder of public recordings, bags, photographs and buildings (docs/benchmarks.md)."""
    if "EPIVOT_DATA" not in os.environ:
        pytest.skip("set EPIVOT_DATA to a folder of the public data sets")
    return Path(os.environ["EPIVOT_DATA"]).resolve(strict=True)


@pytest.fixture
def slide(tmp_path):
    """A camera that slides to the right along a mottled wall, 2 m away: a pixel, or 1 cm, a frame."""
    folder = tmp_path / "slide"
    folder.mkdir()
    wall = cv2.resize(np.random.default_rng(0).integers(0, 256, (30, 45, 3), np.uint8), (360, 240))
    cv2.imwrite(str(folder / "depth.png"), np.full((240, 320), 10000, np.uint16))
    for index in range(12):
        cv2.imwrite(str(folder / f"{index}.png"), wall[:, index : index + 320])
    (folder / "rgb.txt").write_text("".join(f"{1 + i / 25} {i}.png\n" for i in range(12)))
    (folder / "depth.txt").write_text(
        "# 5000 per metre\n" + "".join(f"{1 + i / 25} depth.png\n" for i in range(12))
    )
    (folder / "camera.yaml").write_text(
        "{image_width: 320, image_height: 240, camera_matrix: {data: [200, 0, 160, 0, 200, 120, 0, 0, 1]}}"
    )
    truth = ((10**9 + i * 40_000_000, exp([i * 0.01, 0, 0, 0, 0, 0])) for i in range(12))
    Trajectory.from_poses(truth).write(folder / "groundtruth.txt")
    return folder


@pytest.fixture(autouse=True)
def log_levels():
    """`epivot doctor` silences a logger, which would outlast its test in this process."""
    yield
    logging.getLogger("epivot.engines.loading").setLevel(logging.NOTSET)
