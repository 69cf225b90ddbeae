import numpy as np
import pytest

from epivot.cli import main
from epivot.geometry import invert, transform
from epivot.mapping import Map
from epivot.mapping.pose_graph import Edge
from epivot.report.rerun_file import RerunFile
from epivot.retrieval import Gallery
from epivot.sim import photograph
from epivot.trajectory import Trajectory
from tests.mapping.test_commands import write_recording
from tests.test_rerun import read

pytestmark = pytest.mark.slow


def test_map_writes_the_optimised_path_the_cloud_and_the_objects(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nearest = min(
        home.simulator.objects, key=lambda one: np.linalg.norm(one.position_m - home.poses[0][:3, 3])
    )
    with Gallery("things.db") as gallery:
        for view in photograph(nearest.name):
            gallery.add(nearest.name, view)
    options = ["-o", "a.map", "--gallery", "things.db", "--trajectory", "path.txt", "--rerun", "run.rrd"]
    assert main(["map", *write_recording(tmp_path / "run", home, range(30)), *options]) == 0
    file, path = read("run.rrd"), Trajectory.read(tmp_path / "path.txt")
    assert file["/world/path", "LineStrips3D:strips"][0][0] == pytest.approx(path.positions, abs=1e-4)
    assert len(file["/world/odom", "Transform3D:translation"]) == 30
    [entity] = [entity for (entity, name), values in file.items() if name == "Boxes3D:labels"]
    assert file[entity, "Boxes3D:labels"] == [[nearest.name]]
    place = transform(home.map_T_world, nearest.position_m)
    assert file[entity, "Boxes3D:centers"][0][0] == pytest.approx(place, abs=0.12)
    cloud = np.concatenate(
        [values[0] for (entity, name), values in file.items() if name == "Points3D:positions"]
    )
    assert np.percentile(cloud[:, 2], 2) == pytest.approx(0, abs=0.05)  # the floor


def test_a_loop_is_a_line_between_its_keyframes(home, own_copy, tmp_path):
    with Map(own_copy, growing=True) as map_:
        assert map_.close_loop(
            Edge(0, 30, invert(map_.poses[0]) @ map_.poses[30], 1e3 * np.eye(6), robust=True)
        )
        frame, estimate = next(home.estimates([0]))
        with RerunFile(tmp_path / "run.rrd") as rerun:
            rerun.add_frame(frame, estimate)
            rerun.add_map(map_, Trajectory.from_poses([(frame.stamp_ns, map_.poses[0])]), None)
        ends = [map_.poses[[edge.a, edge.b], :3, 3] for edge in map_.loops]
    file = read(tmp_path / "run.rrd")
    lines = [file[f"/world/loops/{number}", "LineStrips3D:strips"][0][0] for number in range(len(ends))]
    assert ends and np.array(lines) == pytest.approx(np.array(ends), abs=1e-4)
