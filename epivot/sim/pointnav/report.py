"""The results of a navigation run as tables and figures."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from epivot.frame import Action
from epivot.report import Chart, Charts, Facts, Floor, Headline, Table, figure_chart, plan_chart, write_report
from epivot.report.charts import FULL_WIDTH_IN, HALF_WIDTH_IN, styled_figure
from epivot.sim import open_simulator
from epivot.sim.pointnav.metrics import CONFIDENCE, Steps, errors_by_action, score, steps_of, summarise
from epivot.sim.pointnav.rollout import Rollout
from epivot.sim.settings import SimulatorSettings
from epivot.sim.simulator import TopDown

_MAPS = 6
_MARGIN_M = 2.0
_PERCENTAGES = {"success": "Success", "spl": "SPL", "soft_spl": "SoftSPL"}


def score_table(rollouts: Sequence[Rollout]) -> Table:
    rows = []
    for name, (value, low, high) in summarise(rollouts).items():
        if name in _PERCENTAGES:
            rows.append([_PERCENTAGES[name], f"{100 * value:.1f} %", f"{100 * low:.1f} to {100 * high:.1f}"])
        else:
            rows.append(["Distance to goal", f"{value:.2f} m", f"{low:.2f} to {high:.2f}"])
    return Table(
        "Navigation", [f"{len(rollouts)} episodes", "Mean", f"{100 * CONFIDENCE:.0f} % interval"], rows
    )


def error_table(steps: Steps) -> Table:
    rows = [
        [action, "yes" if collided else "no", count, f"{100 * error_m:.2f} cm", f"{error_deg:.2f}°"]
        for action, collided, count, error_m, error_deg in errors_by_action(steps)
    ]
    return Table(
        "Mean pose error of a step", ["Action", "Collided", "Steps", "Translation", "Rotation"], rows
    )


def write_navigation_report(
    path: Path, runs: Mapping[SimulatorSettings, Sequence[Rollout]], facts: Mapping[str, object]
) -> None:
    rollouts = [rollout for run in runs.values() for rollout in run]
    scores, steps = score_table(rollouts), steps_of(rollouts)
    sections = (
        Headline({str(name): str(value) for name, value, _ in scores.rows}),
        Charts("Paths", _maps(runs, rollouts), "Episodes at even ranks, from the best SoftSPL to the worst."),
        Charts("Drift", [_drift_chart(rollouts)], "Of the episodes that are still running at each step."),
        Charts("Error against step size", _error_charts(steps), "The mean and middle half of the errors."),
        scores,
        error_table(steps),
        Facts("Run", facts),
    )
    write_report(path, "PointNav", sections, f"{len(rollouts)} episodes, {len(steps.action)} steps")


def _maps(runs: Mapping[SimulatorSettings, Sequence[Rollout]], rollouts: Sequence[Rollout]) -> list[Chart]:
    ranked = sorted(rollouts, key=lambda rollout: -score(rollout).soft_spl)
    shown = [ranked[rank] for rank in np.unique(np.linspace(0, len(ranked) - 1, _MAPS).round().astype(int))]
    charts = {}
    for settings, run in runs.items():
        if here := [rollout for rollout in shown if rollout in run]:
            with closing(open_simulator(settings)) as simulator:
                for rollout in here:
                    charts[rollout] = _map(rollout, simulator.floor.top_down(rollout.true_poses[0, 2, 3]))
    return [charts[rollout] for rollout in shown]


def _map(rollout: Rollout, top_down: TopDown) -> Chart:
    paths = {
        "shortest": rollout.shortest_path[:, :2],
        "true": rollout.true_poses[:, :2, 3],
        "believed": rollout.believed_poses[:, :2, 3],
    }
    scores = score(rollout)
    verdict = "success" if scores.success else "failure"
    title = f"Episode {rollout.episode.name}: {verdict}, {scores.distance_to_goal:.2f} m from the goal"
    floor = _around(top_down, np.concatenate(list(paths.values())))
    return plan_chart(paths, floor, {"goal": rollout.episode.goal_m.tolist()}, title)


def _around(top_down: TopDown, points: np.ndarray) -> Floor:
    """The part of a map near some points."""
    free, (x0, x1, y0, _) = top_down
    cell_m, corner = (x1 - x0) / free.shape[1], np.array([x0, y0])
    reach = np.array([points.min(axis=0) - _MARGIN_M, points.max(axis=0) + _MARGIN_M])
    cells = np.clip((reach - corner) / cell_m, 0, free.shape[::-1]).astype(int)
    (left, bottom), (right, top) = cells
    return Floor(free[bottom:top, left:right], tuple((corner + cell_m * cells).T.ravel()))


def _drift_chart(rollouts: Sequence[Rollout]) -> Chart:
    errors_cm = np.full((len(rollouts), max(len(rollout.true_poses) for rollout in rollouts)), np.nan)
    for row, rollout in zip(errors_cm, rollouts, strict=True):
        misses_m = (rollout.believed_poses - rollout.true_poses)[:, :3, 3]
        row[: len(misses_m)] = 100 * np.linalg.norm(misses_m, axis=1)
    low, median, high = np.nanpercentile(errors_cm, [10, 50, 90], axis=0)
    with styled_figure(FULL_WIDTH_IN, 2.6) as figure:
        axes = figure.subplots()
        axes.plot(median, linewidth=1.3, label="median")
        axes.fill_between(range(len(median)), low, high, alpha=0.15, linewidth=0, label="10 to 90 %")
        axes.set(xlabel="step", ylabel="position error (cm)", ylim=(0, None), xmargin=0)
        axes.legend(loc="upper left")
        return figure_chart(figure, reflows=True)


def _error_charts(steps: Steps) -> list[Chart]:
    forward = steps.action == Action.FORWARD
    return [
        _error_chart("Translation", "cm", 100 * steps.size_m, 100 * steps.error_m, forward),
        _error_chart("Rotation", "°", steps.size_deg, steps.error_deg, forward),
    ]


def _error_chart(title: str, unit: str, sizes: np.ndarray, errors: np.ndarray, forward: np.ndarray) -> Chart:
    with styled_figure(HALF_WIDTH_IN, 3.2) as figure:
        axes = figure.subplots()
        for label, chosen in (("forward", forward), ("turn", ~forward)):
            order = np.flatnonzero(chosen)[np.argsort(sizes[chosen])]
            groups = np.array_split(order, np.clip(len(order) // 15, 1, 20)) if len(order) else []
            middles = [sizes[group].mean() for group in groups]
            axes.plot(middles, [errors[group].mean() for group in groups], marker=".", label=label)
            quartiles = np.reshape([np.quantile(errors[group], (0.25, 0.75)) for group in groups], (-1, 2))
            axes.fill_between(middles, *quartiles.T, alpha=0.15, linewidth=0)
        axes.set(xlabel=f"true step ({unit})", ylabel=f"error ({unit})", ylim=(0, None))
        axes.legend()
        return figure_chart(figure, title)
