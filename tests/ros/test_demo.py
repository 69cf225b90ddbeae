import json
import subprocess
import sys


def test_a_short_demo_tracks_through_both_cuts_finds_an_object_and_repeats_exactly(workspace, tmp_path):
    command = [*workspace, sys.executable, "-m", "habitat_bridge.demo", "--seconds", "6", "--json"]
    first, second = (json.loads(subprocess.check_output([*command, "--output", tmp_path])) for _ in range(2))
    assert first == second
    assert first["frames"] == 61
    assert first["without_depth"] == first["without_colour"] == 6
    assert first["length_m"] > 0.5
    assert first["end_error_m"] < 0.05 * first["length_m"]
    assert first["found_error_m"] and not first["mistakes"]
    page = (tmp_path / "report.html").read_text()
    assert all(name in page for name in first["found_error_m"])
    assert "retrieval_node" in page and "Action token at" in page and 'src="http' not in page
