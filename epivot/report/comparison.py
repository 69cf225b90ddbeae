"""The page of `epivot compare`."""

from collections.abc import Mapping
from pathlib import Path

from epivot.evaluation import shown
from epivot.report.accuracy import FIT_NOTE, errors_chart
from epivot.report.page import Charts, Section, Table, write_report
from epivot.report.paths import Mount, compared_paths, path_charts
from epivot.trajectory import Comparison, Trajectory


def write_comparison_report(
    path: Path,
    reference: tuple[str, Trajectory],
    comparisons: Mapping[str, Comparison],
    figures: Mapping[str, dict[str, float]],
    mount: Mount,
) -> None:
    name, whole = reference
    start_ns = min(one.truth.stamps_ns[0] for one in comparisons.values())
    end_ns = max(one.truth.stamps_ns[-1] for one in comparisons.values())
    during = (start_ns <= whole.stamps_ns) & (whole.stamps_ns <= end_ns)
    covered = Trajectory(whole.stamps_ns[during], whole.poses[during]) if during.any() else whole
    drawn = compared_paths((name, covered), comparisons, mount)
    columns = [{"Poses": f"{one['poses']}", **shown(one)} for one in figures.values()]
    rows = [[key, *(column.get(key, "") for column in columns)] for key in max(columns, key=len)]
    sections: list[Section] = [
        Table("Errors", ["", *figures], rows),
        Charts("Paths", path_charts(drawn), f"{drawn.note} A dot marks each start."),
        Charts("Position error", [errors_chart(comparisons)], FIT_NOTE),
    ]
    write_report(path, f"Runs against {name}", sections, "A comparison by epivot")
