"""One self-contained HTML page, built from sections: no scripts, and nothing to fetch."""

from epivot.report.charts import Floor, figure_chart, plan_chart
from epivot.report.odometry import odometry_sections
from epivot.report.page import (
    Chart,
    Charts,
    Facts,
    Headline,
    Match,
    Objects,
    Picture,
    Section,
    Table,
    Views,
    write_report,
)
from epivot.track_log import TrackLog

__all__ = [
    "Chart",
    "Charts",
    "Facts",
    "Floor",
    "Headline",
    "Match",
    "Objects",
    "Picture",
    "Section",
    "Table",
    "TrackLog",
    "Views",
    "figure_chart",
    "odometry_sections",
    "plan_chart",
    "write_report",
]
