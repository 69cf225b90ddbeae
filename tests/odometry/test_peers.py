"""The benchmark's runner, with the one other system that needs no environment of its own."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest

from epivot.frame import Sensors
from epivot.geometry import distance_m, invert


@pytest.fixture
def peers(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("peers")


def test_a_peer_follows_the_frames_that_have_its_sensors(peers, drive):
    part = drive.part(0, 20).only(Sensors.RGB, 5, 6)
    with peers.unpacked(part.frames, Sensors.RGBD) as folder:
        path, times_ms = peers.run_peer("SIFT-PnP", folder, Path(sys.executable))
    assert list(path.stamps_ns) == [frame.stamp_ns for frame in part.frames if frame.depth_m is not None]
    assert distance_m(invert(path.poses[-1]) @ part.truth[-1]) < 0.5 * distance_m(part.truth[-1])
    assert np.all(times_ms > 0)


def test_a_peer_that_fails_is_reported_and_the_benchmark_goes_on(peers, tmp_path, capsys):
    assert peers.run_peer("SIFT-PnP", tmp_path, Path(sys.executable)) is None
    assert "SIFT-PnP ended with status 1" in capsys.readouterr().err
