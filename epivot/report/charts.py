"""Charts in one style, drawn without pyplot and its global state."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from epivot.report.page import Chart

GREY, BLUE, AMBER, GREEN, RED, VIOLET = "#98a2b0", "#2563eb", "#f59e0b", "#10a37f", "#dc2626", "#8b5cf6"
HALF_WIDTH_IN, FULL_WIDTH_IN = 5.4, 11.0
_PHONE_WIDTH_IN = 4.6
_LEGEND_CHARACTERS = 72  # in a row of a half-width chart
_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,
    "svg.hashsalt": "epivot",
    "legend.frameon": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c5ccd6",
    "axes.prop_cycle": f"cycler(color={[BLUE, AMBER, GREEN, VIOLET, RED, GREY]})",
    "grid.color": "#edf0f4",
    **dict.fromkeys(("axes.labelcolor", "xtick.color", "ytick.color"), "#5f6b7a"),
}
_NUMBER_LOOK: Any = {
    "ha": "center",
    "va": "center",
    "color": "white",
    "fontsize": 8,
    "fontweight": "bold",
    "bbox": {"boxstyle": "circle,pad=0.25", "facecolor": "#1c2430", "linewidth": 0},
    "arrowprops": {"arrowstyle": "-", "color": "#1c2430", "linewidth": 0.8, "shrinkA": 0, "shrinkB": 0},
}


class Floor(NamedTuple):
    free: NDArray[np.bool_]  # rows run along y, from its lowest value
    extent_m: tuple[float, float, float, float]  # x0, x1, y0, y1


class Highlights(NamedTuple):
    """Points of a chart's last path, by their indices."""

    groups: Mapping[str, tuple[str, Sequence[int]]]  # each name's colour and points
    numbered: Sequence[int] = ()  # labelled 1, 2, ...


@contextmanager
def styled_figure(width_in: float, height_in: float) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE):
        yield Figure((width_in, height_in), layout="constrained")


def figure_chart(figure: Figure, title: str = "", reflows: bool = False, narrow_aspect: float = 0) -> Chart:
    """Call it inside `styled_figure`. On a phone, a wide chart scrolls sideways unless it `reflows`.

    It then keeps its height, or takes `narrow_aspect` times its new width.
    """
    chart = Chart(_svg(figure), title, wide=figure.get_figwidth() > 1.5 * HALF_WIDTH_IN)
    if reflows:
        figure.set_size_inches(_PHONE_WIDTH_IN, narrow_aspect * _PHONE_WIDTH_IN or figure.get_figheight())
        return replace(chart, narrow_svg=_svg(figure))
    return chart


def plan_chart(
    paths: Mapping[str, ArrayLike],
    floor: Floor | None = None,
    marks: Mapping[str, Sequence[float]] | None = None,
    title: str = "",
    axis_names: Sequence[str] = "xy",
    highlights: Highlights | None = None,
) -> Chart:
    """(N, 2) paths to scale, each with a dot at its start. The first of several is drawn as the reference."""
    with styled_figure(HALF_WIDTH_IN, 4.2) as figure:
        axes = figure.subplots()
        if floor is not None:
            shades = ListedColormap(["#d9dee6", "white"])
            axes.imshow(floor.free, shades, vmin=0, vmax=1, origin="lower", extent=floor.extent_m)
            axes.grid(False)
        for index, (name, path) in enumerate(paths.items()):
            x, y = np.asarray(path, float).reshape(len(np.asarray(path)), -1).T[:2]
            look: dict[str, Any] = {"color": GREY, "linewidth": 3} if index == 0 and len(paths) > 1 else {}
            axes.plot(x, y, **{"linewidth": 1.3, **look}, label=name, marker="o", markevery=[0], markersize=6)
        if highlights:
            _highlight(axes, np.c_[x, y], highlights)
        for (name, place), colour in zip((marks or {}).items(), cycle([GREEN, AMBER, VIOLET, RED])):
            axes.plot(*place[:2], marker="D", markersize=6, color=colour, markeredgecolor="white")
            name_place(axes, name, place)
        axes.set_aspect("equal", adjustable="datalim" if floor is None else "box")
        axes.set(xlabel=f"{axis_names[0]} (m)", ylabel=f"{axis_names[1]} (m)")
        names = [*paths, *(highlights.groups if highlights else ())]
        columns = max(1, _LEGEND_CHARACTERS // (6 + max(map(len, names))))
        figure.legend(axes.lines[: len(names)], names, loc="outside upper right", ncol=columns)
        return figure_chart(figure, title)


def name_place(axes: Axes, name: str, place: ArrayLike) -> None:
    """On a white patch, so that it can be read over walls."""
    x, y = np.asarray(place, float)[:2]
    patch = {"boxstyle": "round,pad=0.2", "facecolor": "white", "alpha": 0.85, "linewidth": 0}
    axes.annotate(name, (x, y), (0, 8), textcoords="offset points", ha="center", fontsize=8, bbox=patch)


def _highlight(axes: Axes, points: NDArray, highlights: Highlights) -> None:
    for colour, indices in highlights.groups.values():
        axes.plot(*points[list(indices)].T, ".", color=colour, markersize=5)
    for number, index in enumerate(highlights.numbered, 1):
        angle = 2.4 * number  # so that labels of one place point different ways
        axes.annotate(
            str(number),
            tuple(points[index]),
            (22 * np.cos(angle), 22 * np.sin(angle)),
            textcoords="offset points",
            **_NUMBER_LOOK,
        )


def _svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()
