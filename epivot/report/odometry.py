"""The sections about a run of the odometry: its path, its error, its sensors and its timing."""

from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from epivot.frame import Sensors
from epivot.geometry import Array
from epivot.report import charts
from epivot.report.charts import Floor, figure_chart, plan_chart, styled_figure
from epivot.report.page import Chart, Charts, Section
from epivot.track_log import TrackLog
from epivot.trajectory import Comparison, Trajectory, compare

_SENSOR_NAMES = {Sensors.RGBD: "colour and depth", Sensors.RGB: "colour only", Sensors.DEPTH: "depth only"}
_BAND_COLOURS = {
    "colour and depth": "#b9cdf8",
    "colour only": charts.AMBER,
    "depth only": charts.VIOLET,
    "tracking": "#a9e0d0",
    "coasting": "#475569",
    "lost": charts.RED,
}


def odometry_sections(
    log: TrackLog,
    truth: Trajectory | None,
    floor: Floor | None = None,
    marks: Mapping[str, Sequence[float]] | None = None,
    fit_scale: bool = False,
) -> list[Section]:
    """`floor` and `marks` are in the frame of the ground truth, whose z is then taken to be up."""
    comparison = compare(log.trajectory, truth, fit_scale=fit_scale) if truth else None
    paths = {"estimate": log.trajectory.positions}
    note = "In the frame of the first pose."
    if comparison:
        paths = {"ground truth": comparison.truth.positions, "estimate": comparison.estimate.positions}
        scaled = f", and scaled by {comparison.scale:.3f}" if fit_scale else ""
        note = f"The estimate is aligned to the ground truth by least squares{scaled}. Dots mark the start."
    return [
        Charts("Path", _path_charts(paths, floor, marks), note),
        Charts("Error and sensors" if comparison else "Sensors", [_timeline(log, comparison)]),
        Charts("Timing", [_timing(log)]),
    ]


def _path_charts(
    paths: Mapping[str, Array], floor: Floor | None, marks: Mapping[str, Sequence[float]] | None
) -> list[Chart]:
    if floor is not None or marks:
        return [plan_chart(paths, floor, marks)]
    extent = np.ptp(next(iter(paths.values())), axis=0)
    longest, middle, shortest = np.argsort(-extent).tolist()
    views = [sorted([longest, middle])] + [[longest, shortest]] * bool(
        extent[shortest] > 0.02 * extent[longest]
    )
    return [
        plan_chart({name: path[:, axes] for name, path in paths.items()}, axis_names=["xyz"[i] for i in axes])
        for axes in views
    ]


def _timeline(log: TrackLog, comparison: Comparison | None) -> Chart:
    stamps_ns = np.array([stamp_ns for stamp_ns, _ in log.poses])
    seconds = (stamps_ns - stamps_ns.min()) / 1e9
    edges = np.append(seconds, seconds[-1] + (np.median(np.diff(seconds)) if len(seconds) > 1 else 1.0))
    with styled_figure(charts.FULL_WIDTH_IN, 3.1 if comparison else 1.4) as figure:
        if comparison:
            errors, bands = figure.subplots(2, sharex=True, height_ratios=[4, 1])
            times = (comparison.estimate.stamps_ns - stamps_ns.min()) / 1e9
            errors.plot(times, 100 * comparison.errors_m, linewidth=1.2)
            errors.fill_between(times, 100 * comparison.errors_m, color=charts.BLUE, alpha=0.08, linewidth=0)
            errors.axhline(
                100 * comparison.ate_m, color=charts.GREY, linestyle="--", linewidth=1, label="ATE"
            )
            errors.set(ylabel="position error (cm)", ylim=(0, None))
            errors.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
        else:
            bands = figure.subplots()
        rows = [log.states, [_SENSOR_NAMES[sensors] for sensors in log.sensors]]
        for height, labels in enumerate(rows):
            _draw_band(bands, height, labels, edges)
        bands.set_yticks([0, 1], ["state", "sensors"])
        bands.set(xlabel="time (s)", xlim=(0, edges.max()))
        bands.grid(False)
        shown = {*rows[0], *rows[1]}
        keys = [Patch(color=colour, label=name) for name, colour in _BAND_COLOURS.items() if name in shown]
        figure.legend(handles=keys, loc="outside lower right", ncol=min(len(keys), 3))
        return figure_chart(figure, reflows=True)


def _draw_band(axes: Axes, height: int, labels: Sequence[str], edges: Array) -> None:
    spans: dict[str, list[tuple[float, float]]] = {}
    for label, run in groupby(range(len(labels)), labels.__getitem__):
        frames = list(run)
        spans.setdefault(label, []).append((edges[frames[0]], edges[frames[-1] + 1] - edges[frames[0]]))
    for label, ranges in spans.items():
        axes.broken_barh(ranges, (height - 0.4, 0.8), facecolor=_BAND_COLOURS.get(label, charts.GREY))


def _timing(log: TrackLog) -> Chart:
    with styled_figure(charts.FULL_WIDTH_IN, 2.0) as figure:
        series, spread = figure.subplots(1, 2, sharey=True, width_ratios=[6, 1])
        series.plot(log.milliseconds, linewidth=0.8)
        series.set(xlabel="frame", ylabel="ms a frame", ylim=(0, None), xmargin=0)
        spread.hist(log.milliseconds, bins=40, orientation="horizontal")
        spread.set(xlabel="frames")
        median, slow = np.percentile(log.milliseconds, [50, 99])
        return figure_chart(figure, f"Median {median:.1f} ms, 99th percentile {slow:.1f} ms", reflows=True)
