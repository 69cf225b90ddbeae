"""Errors by action and by size of step, as the paper plots them, and their distribution."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from epivot import geometry
from epivot.geometry import Array
from epivot.report import Chart, Charts, Section, figure_chart
from epivot.report.charts import FULL_WIDTH_IN, styled_figure
from epivot_training.vot.evaluate import ACTION_NAMES, Results

_UNITS = ("translation (cm)", "rotation (°)")
_MAX_DOTS = 300


def error_sections(results: Mapping[str, Results]) -> list[Section]:
    errors = {name: _sizes(np.linalg.inv(r.motions) @ r.truth) for name, r in results.items()}
    return [
        Charts(
            "Error by action and size of step", [_by_step(results, errors)], "Dots are pairs; lines, means."
        ),
        Charts("Share of pairs within an error", [_shares(errors)]),
    ]


def _by_step(results: Mapping[str, Results], errors: Mapping[str, Array]) -> Chart:
    actions = sorted({action for result in results.values() for action in result.actions.tolist()})
    with styled_figure(FULL_WIDTH_IN, 5.0) as figure:
        rows, keys = figure.subplots(2, len(actions), sharey="row", squeeze=False), {}
        for number, (name, result) in enumerate(results.items()):
            sizes = _sizes(result.truth)
            for (row, column), axes in np.ndenumerate(rows):
                if (members := result.actions == actions[column]).any():
                    _draw(axes, sizes[members, row], errors[name][members, row], f"C{number}")
                    keys[name] = axes.lines[-1]
        for (row, column), axes in np.ndenumerate(rows):
            axes.set(
                xlabel=f"true {_UNITS[row]}", yscale="log", title=ACTION_NAMES[actions[column]] * (row == 0)
            )
            _label_plainly(axes.yaxis)
            rows[row, 0].set_ylabel(f"error in {_UNITS[row]}")
        figure.legend(keys.values(), keys, loc="outside upper right", ncol=len(keys))
        return figure_chart(figure)


def _draw(axes: Axes, sizes: Array, errors: Array, colour: str) -> None:
    order = np.argsort(sizes)
    bins = np.array_split(order, min(8, max(1, len(order) // 10)))
    axes.plot(
        [sizes[part].mean() for part in bins], [errors[part].mean() for part in bins], ".-", color=colour
    )
    shown = order[:: -(-len(order) // _MAX_DOTS)]
    axes.scatter(sizes[shown], errors[shown], 4, colour, alpha=0.25, linewidths=0)


def _shares(errors: Mapping[str, Array]) -> Chart:
    shares = np.linspace(0, 100, 201)
    with styled_figure(FULL_WIDTH_IN, 2.8) as figure:
        for index, axes in enumerate(figure.subplots(1, 2)):
            for name, error in errors.items():
                axes.semilogx(np.percentile(error[:, index], shares), shares, label=name)
            axes.set(xlabel=f"error in {_UNITS[index]}", ylabel="pairs (%)")
            _label_plainly(axes.xaxis)
            axes.legend()
        return figure_chart(figure)


def _label_plainly(logarithmic: Axis) -> None:
    logarithmic.set_major_formatter("{x:g}")
    logarithmic.set_minor_formatter("")


def _sizes(motions: Array) -> Array:
    """(N, 2) in _UNITS, and never zero, for the logarithmic axes."""
    sizes = [
        (100 * geometry.distance_m(motion), np.degrees(geometry.angle_rad(motion))) for motion in motions
    ]
    return np.maximum(sizes, 0.01)
