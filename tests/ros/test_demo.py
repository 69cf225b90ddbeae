import json
import subprocess
import sys


def test_a_short_demo_tracks_through_each_cut_restarts_in_its_map_and_knows_an_object(workspace, tmp_path):
    command = [*workspace, sys.executable, "-m", "habitat_bridge.demo", "--seconds", "6", "--json"]
    (tmp_path / "demo_home.map").write_text("from an earlier run")
    figures = json.loads(subprocess.check_output([*command, "--output", tmp_path]))
    assert figures["frames"] == 61
    assert figures["without_depth"] == figures["without_colour"] == figures["without_images"] == 6
    assert figures["blind"]["error_m"] < 0.02 and figures["blind"]["moved_m"] > 0.05
    assert figures["length_m"] > 0.5
    assert figures["end_error_m"] < 0.05 * figures["length_m"]
    assert figures["restart"]["error_m"] < 0.05
    assert figures["found_error_m"] and not figures["mistakes"]
    assert figures["restart"]["objects_ahead_left_m"].keys() == figures["found_error_m"].keys()
    page = (tmp_path / "report.html").read_text()
    assert all(name in page for name in figures["found_error_m"])
    assert "map_node" in page and "Action token at" in page and 'src="http' not in page
