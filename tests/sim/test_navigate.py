import gzip
import json

import pytest

from epivot.cli import main

POLICY = """
class Straight:
    def __init__(self, floor): pass
    def reset(self): pass
    def act(self, situation): return int(situation.goal_m[0] > 0.2)

class Confused(Straight):
    def act(self, situation): return "ahead"
"""


@pytest.fixture
def navigate(capsys):
    def run(*arguments):
        status = main(["navigate", "--jobs", "1", "--json", *map(str, arguments)])
        printed = capsys.readouterr()
        return json.loads(printed.out) if status == 0 else printed.err.splitlines()[-1]

    return run


@pytest.fixture
def episode_file(tmp_path, room_file):
    """Three times 3 m along +y, which is where an agent with no rotation faces."""
    entries = [
        {
            "episode_id": x,
            "scene_id": f"data/scene_datasets/{room_file.parent.name}/room.glb",
            "start_position": [x, 0.17, -1],
            "start_rotation": [0, 0, 0, 1],
            "goals": [{"position": [x, 0.17, -4]}],
        }
        for x in (1, 2, 6)
    ]
    (tmp_path / "val.json.gz").write_bytes(gzip.compress(json.dumps({"episodes": entries}).encode()))
    return tmp_path / "val.json.gz"


@pytest.fixture
def short_shifts(monkeypatch):
    monkeypatch.setattr("epivot.sim.pointnav.experiment.EPISODES_PER_ROBOT", 1)


@pytest.mark.slow
def test_the_result_does_not_depend_on_the_number_of_processes(navigate, kind, room_file, short_shifts):
    arguments = "--simulator", kind, "--scene", room_file, "--episodes", 3
    result = navigate(*arguments)
    assert result == navigate(*arguments, "--jobs", 2)
    assert result != navigate(*arguments, "--seed", 1)
    for name in ("success", "spl", "soft_spl", "distance_to_goal"):
        assert result["intervals"][name][0] <= result[name] <= result["intervals"][name][1]


@pytest.mark.slow
def test_epivot_beats_actions_alone(navigate, kind):
    def error_deg(*arguments):
        errors = navigate("--simulator", kind, "--episodes", 2, *arguments)["pose_error"]
        return sum(kind["steps"] * kind["rotation_deg"] for kind in errors) / sum(
            kind["steps"] for kind in errors
        )

    assert error_deg("--method", "geometry") < error_deg("--odometry", "actions") / 3


def test_a_users_policy_runs_habitat_labs_episodes(navigate, kind, room_file, episode_file, tmp_path):
    (tmp_path / "mine.py").write_text(POLICY)
    (tmp_path / "exact.yaml").write_text("sim: {motor_noise: 0}")
    arguments = "--simulator", kind, "--episode-file", episode_file, "--config", tmp_path / "exact.yaml"
    arguments += "--odometry", "oracle", "--policy", f"{tmp_path}/mine.py:Straight"
    result = navigate(*arguments, "--scene", room_file.parent.parent)
    assert (result["episodes"], result["spl"], result["distance_to_goal"]) == pytest.approx(
        (3, 1, 0), abs=1e-3
    )
    assert navigate(*arguments, "--scene", room_file, "--episodes", 2)["episodes"] == 2


def test_the_table_and_the_report_show_the_run(capsys, room_file, tmp_path):
    report = tmp_path / "new" / "run.html"
    arguments = "--scene", str(room_file), "--odometry", "oracle", "--episodes", "2", "--report", str(report)
    assert main(["navigate", "--jobs", "1", *arguments]) == 0
    assert capsys.readouterr().out.splitlines()[1].split() == ["Success", "100.0", "%", "34.2", "to", "100.0"]
    page = report.read_text(encoding="utf-8")
    assert page.count('src="data:image/svg+xml') == 5
    assert all(text in page for text in ("Episode 1: success", "Drift", "Error against step size", "SoftSPL"))


@pytest.mark.slow
def test_bad_options_get_one_line_that_names_the_cause(
    navigate, room_file, episode_file, tmp_path, short_shifts
):
    (tmp_path / "mine.py").write_text(POLICY)
    for arguments, cause in {
        ("--episodes", 0): "--episodes must be",
        ("--seed", -1): "seed",
        ("--report", room_file): "must name an .html file",
        ("--policy", "nowhere:Policy"): "cannot load the policy",
        ("--policy", "json:loads"): "is not a policy",
        ("--policy", f"{tmp_path}/mine.py:Confused", "--scene", room_file, "--jobs", 2): "returned 'ahead'",
        ("--episode-file", episode_file, "--scene", tmp_path): "give its folder as --scene",
        ("--episode-file", episode_file, "--scene", "other.glb"): "has no episode in other.glb",
    }.items():
        assert cause in navigate("--odometry", "oracle", "--episodes", 2, *arguments)
