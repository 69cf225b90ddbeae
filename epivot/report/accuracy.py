"""Sections about a run against its ground truth: the error beside its sigma, and several runs together."""

from collections.abc import Mapping

import numpy as np

from epivot.evaluation import Consistency
from epivot.report import charts
from epivot.report.charts import figure_chart, styled_figure
from epivot.report.page import Chart, Charts, Section
from epivot.trajectory import Comparison

FIT_NOTE = "As for the ATE, the error is taken after fitting the whole path, so it need not start at zero."
_AXES = "x, ahead", "y, left", "z, up", "roll", "pitch", "yaw"


def consistency_section(consistency: Consistency, start_ns: int, body: str) -> Section:
    seconds = (consistency.stamps_ns - start_ns) / 1e9
    with styled_figure(charts.FULL_WIDTH_IN, 4.8) as figure:
        panels = figure.subplots(3, 2, sharex=True)
        for axis, axes in enumerate(panels.T.flat):
            factor, unit = (100, "cm") if axis < 3 else (180 / np.pi, "°")
            bound = 2 * factor * consistency.sigmas[:, axis]
            axes.fill_between(seconds, -bound, bound, color=charts.GREY, alpha=0.3, linewidth=0)
            axes.plot(seconds, factor * consistency.errors[:, axis], linewidth=1.1)
            share = 100 * consistency.within_2_sigma[axis]
            axes.set_title(f"{_AXES[axis]} ({unit}): {share:.0f} % inside", loc="left", fontsize=9)
            axes.set(xmargin=0, xlabel="time (s)" * (axis % 3 == 2))
        chart = figure_chart(figure, reflows=True)
    note = (
        f"The line is the error since the first pose, along the {body}'s axes. The band is ±2σ of the "
        "odometry's own covariance. Where the line leaves it, the odometry was overconfident."
    )
    return Charts("Error and uncertainty", [chart], note)


def errors_chart(comparisons: Mapping[str, Comparison]) -> Chart:
    start_ns = min(one.truth.stamps_ns[0] for one in comparisons.values())
    with styled_figure(charts.FULL_WIDTH_IN, 3.0) as figure:
        axes = figure.subplots()
        lines = [
            axes.plot((one.truth.stamps_ns - start_ns) / 1e9, 100 * one.errors_m, linewidth=1.2)[0]
            for one in comparisons.values()
        ]
        axes.set(xlabel="time (s)", ylabel="position error (cm)", ylim=(0, None), xmargin=0)
        figure.legend(lines, list(comparisons), loc="outside upper right", ncol=2)
        return figure_chart(figure, reflows=True)
