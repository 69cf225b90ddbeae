"""Where and why tracking degraded: a row and a picture for each numbered mark on the path."""

import numpy as np

from epivot.evaluation import step_errors
from epivot.incidents import Incident, Incidents
from epivot.report.page import Section, Table, Views
from epivot.report.views import masked_pictures
from epivot.track_log import TrackLog
from epivot.trajectory import Comparison

MASK_NOTE = "Magenta is what the odometry ignored: parts of the robot, things that move, and the rig's mask."


def incident_sections(incidents: Incidents, log: TrackLog, comparison: Comparison | None) -> list[Section]:
    worst, start_ns = incidents.worst, log.poses[0][0]
    rows, pictures = [], []
    for number, incident in enumerate(worst, 1):
        assert incident.view is not None
        frame, estimate = incident.view
        first_s, last_s = (
            (log.poses[index][0] - start_ns) / 1e9 for index in (incident.first, incident.last)
        )
        when = "–".join(dict.fromkeys(f"{seconds:.1f}" for seconds in (first_s, last_s)))
        row = [number, when, incident.summary, f"{100 * estimate.masked:.0f}\N{NO-BREAK SPACE}%"]
        rows.append([*row, _error_across(incident, log, comparison)] if comparison else row)
        caption = f"{number}. {{}} at {(frame.stamp_ns - start_ns) / 1e9:.1f} s"
        pictures += masked_pictures(frame, estimate.mask, caption)
    columns = [
        "Mark",
        "Time (s)",
        "What, in how many frames",
        "Masked",
        *["Error across it"] * bool(comparison),
    ]
    title = "Where tracking degraded" + f": the worst {len(worst)} of {len(incidents)}" * (
        len(incidents) > len(worst)
    )
    sections: list[Section] = [Table(title, columns, rows), Views("The images there", pictures, MASK_NOTE)]
    return sections if worst else []


def _error_across(incident: Incident, log: TrackLog, comparison: Comparison) -> str:
    """From the frame before it to its last, if both have ground truth."""
    stamps_ns = [log.poses[index][0] for index in (max(incident.first - 1, 0), incident.last)]
    if not np.isin(stamps_ns, comparison.truth.stamps_ns).all():
        return ""
    start, end = np.searchsorted(comparison.truth.stamps_ns, stamps_ns)[:, None]
    [(metres, degrees)] = step_errors(comparison, start, end)
    return f"{100 * metres:.1f}\N{NO-BREAK SPACE}cm, {degrees:.1f}°"
