"""The page of `epivot track`."""

from pathlib import Path

from epivot.recording_odometry import RecordingOdometry
from epivot.report.accuracy import consistency_section
from epivot.report.attention import attention_sections
from epivot.report.incidents import MASK_NOTE, incident_sections
from epivot.report.odometry import odometry_sections
from epivot.report.page import Facts, Headline, Section, Views, write_report
from epivot.report.views import masked_pictures
from epivot.tracking import TrackedRecording


def write_recording_report(
    path: Path, run: TrackedRecording, odometry: RecordingOdometry, output: Path
) -> None:
    recording, start_ns = run.recording, run.track.poses[0][0]
    pictures = [
        picture
        for frame, mask in zip(run.samples, run.sample_masks, strict=True)
        for picture in masked_pictures(frame, mask, f"{{}} at {(frame.stamp_ns - start_ns) / 1e9:.1f} s")
    ]
    facts = {
        "Recording": recording.path,
        **recording.facts,
        **odometry.facts,
        **{f"Not used: {name}": reason for name, reason in recording.unused.items()},
        **({"Calibration": "; ".join(odometry.problems)} if odometry.problems else {}),
        "Method": odometry.settings.method,
        "Trajectory": output,
        "Engines": "; ".join(engine.description for engine in odometry.engines) or "none",
        "Skipped": ", ".join(f"{count} × {what}" for what, count in recording.skipped.items()) or "nothing",
    }
    on_path, timeline, timing = odometry_sections(
        run.track,
        run.truth if run.comparison else None,
        fit_scale=not run.scale_measured,
        mount=recording.base_T_camera,
        numbered=[incident.first for incident in run.incidents.worst],
    )
    body = "camera" if odometry.base_T_camera is None else "robot"
    pairs = list(zip(run.samples, run.later_samples, strict=False))[::2]
    sections: list[Section] = [
        Headline(run.headline()),
        on_path,
        timeline,
        *incident_sections(run.incidents, run.track, run.scaled_comparison),
        *([consistency_section(run.consistency, start_ns, body)] if run.consistency else []),
        timing,
        Views("Views", pictures, MASK_NOTE),
        *attention_sections(odometry.settings, pairs, start_ns),
        Facts("Run", facts),
    ]
    write_report(path, recording.path.resolve().name, sections, "Visual odometry by epivot")
