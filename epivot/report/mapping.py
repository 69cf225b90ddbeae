"""The page of a map: its grid, the path before and after optimisation, the loops and the objects."""

from pathlib import Path

import numpy as np
from matplotlib.colors import ListedColormap

from epivot.geometry import Array, invert
from epivot.mapping import Grid, Map
from epivot.mapping.grid import FREE, OCCUPIED
from epivot.mapping.objects import ObjectPlaces, seen_at
from epivot.mapping.offline import Run
from epivot.report.charts import (
    AMBER,
    BLUE,
    FULL_WIDTH_IN,
    GREEN,
    RED,
    figure_chart,
    name_place,
    styled_figure,
)
from epivot.report.page import Chart, Charts, Facts, Headline, Picture, Section, Views, write_report
from epivot.retrieval.memory import Remembered

_SHADES = ListedColormap(["#d9dee6", "white", "#1f2937"])  # unknown, free, occupied
_MOST_LOOPS_SHOWN = 6


def write_map_report(path: Path, map_: Map, grid: Grid, made_by: Run | None = None) -> None:
    free_m2 = np.count_nonzero(grid.cells == FREE) * grid.resolution_m**2
    figures = made_by.headline() if made_by else {"Keyframes": f"{len(map_)}", "Loops": f"{len(map_.loops)}"}
    facts = {
        "File": f"{map_.file.path}, {map_.file.path.stat().st_size / 1e6:.1f} MB",
        "Grid": f"{grid.cells.shape[1]}×{grid.cells.shape[0]} cells of {100 * grid.resolution_m:g} cm",
        "Keyframes not joined to the map": np.count_nonzero(~map_.joined),
    }
    sections = [
        Headline({**figures, "Free floor": f"{free_m2:.0f} m²"}),
        *map_sections(map_, grid, _paths(made_by)),
        Facts("Map", facts),
    ]
    write_report(path, map_.file.path.name, sections, "A map by epivot")


def map_sections(map_: Map, grid: Grid, paths: dict[str, Array]) -> list[Section]:
    """Each path is (N, 3) in the map's frame. The last is drawn as the result."""
    places = ObjectPlaces(map_.file)
    objects = sorted(places.objects(), key=lambda one: one.name)
    sections: list[Section] = [Charts("The map", [_plan(map_, grid, paths, objects)])]
    if loops := map_.loops[:: 1 + len(map_.loops) // (_MOST_LOOPS_SHOWN + 1)]:
        pictures = [
            _picture(map_, number, f"{when}: keyframe {number}")
            for edge in loops
            for number, when in ((edge.a, "Before"), (edge.b, "Again"))
        ]
        sections.append(Views("Loops", pictures, "Each pair is a place that was recognised."))
    pictures = [
        Picture(
            rgb, f"{one.name} at {', '.join(f'{m:.2f}' for m in one.position_m)} m, last seen {seen_at(one)}"
        )
        for one in objects
        if (rgb := places.picture(one.id)) is not None
    ]
    return sections + [Views("Objects in the map", pictures)] * bool(pictures)


def _paths(made_by: Run | None) -> dict[str, Array]:
    if made_by is None or made_by.odometry is None:
        return {}
    odom_T_first = made_by.odometry.at(made_by.path.stamps_ns[0])
    assert odom_T_first is not None
    before = made_by.path.poses[0] @ invert(odom_T_first) @ made_by.odometry.poses
    return {"Odometry": before[:, :3, 3], "After optimisation": made_by.path.positions}


def _plan(map_: Map, grid: Grid, paths: dict[str, Array], objects: list[Remembered]) -> Chart:
    aspect = max(grid.cells.shape[0] / grid.cells.shape[1], 0.3)
    with styled_figure(FULL_WIDTH_IN, FULL_WIDTH_IN * min(aspect, 0.75)) as figure:
        axes = figure.subplots()
        shades = (grid.cells == FREE) + 2 * (grid.cells == OCCUPIED)
        axes.imshow(
            shades, _SHADES, vmin=0, vmax=2, origin="lower", extent=grid.extent_m, interpolation="none"
        )
        for left, (name, path) in zip(range(len(paths), 0, -1), paths.items(), strict=True):
            axes.plot(*path[:, :2].T, color=BLUE if left == 1 else AMBER, linewidth=1.2, label=name)
        axes.plot(*map_.poses[map_.joined, :2, 3].T, ".", color=BLUE, markersize=3, label="Keyframes")
        for number, edge in enumerate(map_.loops):
            ends = map_.poses[[edge.a, edge.b], :2, 3]
            axes.plot(*ends.T, "o-", color=RED, markersize=5, label=None if number else "Loops")
        for one in objects:
            axes.plot(*one.position_m[:2], marker="D", markersize=6, color=GREEN, markeredgecolor="white")
            name_place(axes, one.name, one.position_m)
        axes.grid(False)
        axes.set(xlabel="x (m)", ylabel="y (m)")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncol=2, borderaxespad=0)
        title = "White is free, black is occupied and grey has not been seen"
        return figure_chart(figure, title, reflows=True, narrow_aspect=min(aspect, 1.5) + 0.15)


def _picture(map_: Map, number: int, caption: str) -> Picture:
    frame = map_.keyframe(number).frame
    image = frame.depth_m if frame.rgb is None else frame.rgb
    assert image is not None
    return Picture(image, caption)
