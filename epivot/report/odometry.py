"""The sections about a run of the odometry: its path, its error, its sensors and its timing."""

from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from epivot.frame import Sensors
from epivot.geometry import Array
from epivot.report import charts
from epivot.report.accuracy import FIT_NOTE
from epivot.report.charts import Floor, Highlights, figure_chart, styled_figure
from epivot.report.page import Chart, Charts, Section
from epivot.report.paths import Mount, compared_paths, lone_path, path_charts
from epivot.track_log import TrackLog
from epivot.trajectory import Comparison, Trajectory, compare

_SENSOR_NAMES = {Sensors.RGBD: "colour and depth", Sensors.RGB: "colour only", Sensors.DEPTH: "depth only"}
_BAND_COLOURS = {
    "colour and depth": "#b9cdf8",
    "colour only": "#facc15",
    "depth only": charts.VIOLET,
    "tracking": "#a9e0d0",
    "coasting": "#f97316",
    "lost": charts.RED,
}


def odometry_sections(
    log: TrackLog,
    truth: Trajectory | None,
    floor: Floor | None = None,
    marks: Mapping[str, Sequence[float]] | None = None,
    fit_scale: bool = False,
    mount: Mount = lambda _: None,
    numbered: Sequence[int] = (),
) -> list[Section]:
    """The path, the time line and the timing.

    `floor` and `marks` are in the frame of the ground truth, whose z is then taken to be up. With a `mount`,
    the path is that of the robot's base. The frames in `numbered` are marked on it.
    """
    comparison = compare(log.trajectory, truth, fit_scale=fit_scale) if truth else None
    if comparison:
        drawn = compared_paths(("ground truth", comparison.truth), {"estimate": comparison}, mount)
    else:
        drawn = lone_path(log.trajectory, mount)
    scaled = f" The estimate is scaled by {comparison.scale:.3f}." if comparison and fit_scale else ""
    plans = path_charts(drawn, _highlights(log, numbered), floor, marks)
    return [
        Charts("Path", plans, f"{drawn.note}{scaled} A large dot marks the start."),
        Charts(
            "Error and sensors" if comparison else "Sensors",
            [_timeline(log, comparison)],
            FIT_NOTE * bool(comparison),
        ),
        Charts("Timing", [_timing(log)]),
    ]


def _highlights(log: TrackLog, numbered: Sequence[int]) -> Highlights:
    # A trajectory is sorted by stamp, which is another order if the clock was set back.
    place = np.argsort(np.argsort([stamp_ns for stamp_ns, _ in log.poses], kind="stable"))
    groups: dict[str, tuple[str, list[int]]] = {
        state: (_BAND_COLOURS[state], place[np.array(log.states) == state].tolist())
        for state in ("coasting", "lost")
        if state in log.states
    }
    return Highlights(groups, place[list(numbered)].tolist())


def _timeline(log: TrackLog, comparison: Comparison | None) -> Chart:
    stamps_ns = np.array([stamp_ns for stamp_ns, _ in log.poses])
    seconds = (stamps_ns - stamps_ns.min()) / 1e9
    edges = np.append(seconds, seconds[-1] + (np.median(np.diff(seconds)) if len(seconds) > 1 else 1.0))
    curves = {"position σ (cm)": log.position_sigmas_cm} if log.covariances and not comparison else {}
    curves |= {"masked (%)": 100 * np.array(log.masked)} if any(log.masked) else {}
    heights = [*[4] * bool(comparison), *[2] * len(curves), 1]
    with styled_figure(charts.FULL_WIDTH_IN, 1.0 + 0.43 * sum(heights)) as figure:
        *panels, bands = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[
            :, 0
        ]
        for axes, (name, values) in zip(panels[bool(comparison) :], curves.items(), strict=True):
            axes.plot(seconds, values, linewidth=1.0)
            axes.set(ylabel=name.replace(" (", "\n("), ylim=(0, None))
        if comparison:
            errors = panels[0]
            times = (comparison.estimate.stamps_ns - stamps_ns.min()) / 1e9
            errors.plot(times, 100 * comparison.errors_m, linewidth=1.2)
            errors.fill_between(times, 100 * comparison.errors_m, color=charts.BLUE, alpha=0.08, linewidth=0)
            errors.axhline(
                100 * comparison.ate_m, color=charts.GREY, linestyle="--", linewidth=1, label="ATE"
            )
            errors.set(ylabel="position error (cm)", ylim=(0, None))
            errors.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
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
