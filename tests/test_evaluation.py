"""The errors of a run: against evo, and against noise of a known covariance."""

import json

import numpy as np
import pytest
from evo.core import metrics
from evo.tools.file_interface import read_tum_trajectory_file

from epivot import geometry
from epivot.cli import main
from epivot.evaluation import Consistency
from epivot.trajectory import Trajectory, compare

RATE_HZ, STEP_SIGMAS = 20, np.array([3e-3, 1e-3, 2e-3, 1e-3, 2e-3, 5e-4])


def drive(count, seed, scale=1.0):
    """The truth, an odometry in another frame whose steps are noisy, and that odometry's covariances."""
    rng = np.random.default_rng(seed)
    truth, estimate, covariances = [geometry.exp([1, 2, 3, 0.3, -1, 2])], [np.eye(4)], [np.zeros((6, 6))]
    for index in range(1, count):
        step = np.array([0.01, 0, 0.03 + 0.01 * np.sin(index / 9), 0.005, 0.03 * np.cos(index / 30), 0])
        truth.append(truth[-1] @ geometry.exp(step))
        measured = geometry.exp(step * np.repeat([scale, 1], 3)) @ geometry.exp(rng.normal(0, STEP_SIGMAS))
        estimate.append(estimate[-1] @ measured)
        carried = geometry.transform_covariance(geometry.invert(measured), covariances[-1])
        covariances.append(carried + np.diag(STEP_SIGMAS**2))
    stamps_ns = 10**9 + np.arange(count) * (10**9 // RATE_HZ)
    return *(Trajectory(stamps_ns, np.array(poses)) for poses in (truth, estimate)), np.array(covariances)


def rmse(metric, truth, estimate):
    metric.process_data((truth, estimate))
    return metric.get_statistic(metrics.StatisticsType.rmse)


@pytest.mark.parametrize("fit_scale", [False, True])
def test_the_figures_are_evos(tmp_path, capsys, fit_scale):
    files = tmp_path / "truth.txt", tmp_path / "run.txt"
    for path, file in zip(drive(200, 0, scale=1.2), files, strict=False):
        path.write(file)
    assert (
        main(["compare", str(files[1]), "--truth", str(files[0]), "--json", *["--fit-scale"] * fit_scale])
        == 0
    )
    figures = json.loads(capsys.readouterr().out)

    truth, estimate = map(read_tum_trajectory_file, files)
    metres, degrees = metrics.PoseRelation.translation_part, metrics.PoseRelation.rotation_angle_deg
    estimate.align(truth, correct_scale=fit_scale)
    expected = {"ate_scaled_m" if fit_scale else "ate_m": rmse(metrics.APE(metres), truth, estimate)}
    for relation, names in ((metres, ("rpe_m", "drift_m_per_m")), (degrees, ("rpe_deg", "drift_deg_per_m"))):
        a_second = metrics.RPE(relation, RATE_HZ, metrics.Unit.frames, all_pairs=True)
        a_metre = metrics.RPE(relation, 1, metrics.Unit.meters, all_pairs=True, pairs_from_reference=True)
        expected |= {
            name: rmse(one, truth, estimate) for name, one in zip(names, (a_second, a_metre), strict=True)
        }
    estimate.align_origin(truth)
    expected["rotation_error_deg"] = rmse(metrics.APE(degrees), truth, estimate)
    assert {name: figures[name] for name in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("truth_from", [0, 14])
def test_an_honest_covariance_holds_95_percent_and_an_overconfident_one_does_not(truth_from):
    shares = {1: [], 0.25: []}
    mounts = np.tile(geometry.camera_mount(1.0, 0.4), (20 - truth_from, 1, 1))
    for seed in range(400):
        truth, estimate, covariances = drive(20, seed)
        comparison = compare(estimate, Trajectory(truth.stamps_ns[truth_from:], truth.poses[truth_from:]))
        for factor, found in shares.items():
            found.append(Consistency.of(comparison, factor * covariances[truth_from:], mounts).within_2_sigma)
    assert np.mean(shares[1], axis=0) == pytest.approx(np.full(6, 0.954), abs=0.025)
    assert np.mean(shares[0.25], axis=0) == pytest.approx(np.full(6, 0.683), abs=0.06)


def test_runs_are_laid_over_each_other_and_without_truth_over_the_first(tmp_path, capsys):
    files = [tmp_path / name / "path.txt" for name in ("a", "_b<i>")]
    for seed, file in enumerate(files):
        file.parent.mkdir()
        truth, estimate, _ = drive(60, seed)
        estimate.write(file)
    truth.write(tmp_path / "truth.txt")
    page = tmp_path / "page.html"
    arguments = ["compare", *map(str, files), "--json"]
    assert main([*arguments, "--truth", str(tmp_path / "truth.txt"), "--report", str(page)]) == 0
    runs = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [one["run"] for one in runs] == ["a/path.txt", "_b<i>/path.txt"]
    text = page.read_text(encoding="utf-8")
    assert all(f"<td>{100 * one['ate_m']:.2f} cm</td>" in text for one in runs) and "<i>" not in text
    assert main(arguments) == 0
    assert json.loads(capsys.readouterr().out)["against"] == "a/path.txt"


def test_runs_that_cannot_be_compared_get_one_line(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth, estimate, _ = drive(9, 0)
    estimate.write(tmp_path / "run.txt")
    Trajectory(truth.stamps_ns + 10**12, truth.poses).write(tmp_path / "later.txt")
    (tmp_path / "empty.txt").write_text("# nothing\n")
    for arguments, cause in [
        ("run.txt", "needs ground truth"),
        ("run.txt ./run.txt", "named twice"),
        ("run.txt empty.txt", "empty.txt holds no poses"),
        ("run.txt --truth later.txt", "run.txt has no pose in the time of ground truth"),
        ("run.txt --truth later.txt --report run.txt", ".html"),
    ]:
        assert main(["compare", *arguments.split()]) == 1
        assert cause in capsys.readouterr().err
