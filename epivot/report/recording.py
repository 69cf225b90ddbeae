"""The page of `epivot track`."""

from pathlib import Path

from epivot.odometry import Odometry
from epivot.report.attention import attention_sections
from epivot.report.odometry import odometry_sections
from epivot.report.page import Facts, Headline, Picture, Section, Views, write_report
from epivot.tracking import TrackedRecording


def write_recording_report(path: Path, run: TrackedRecording, odometry: Odometry, output: Path) -> None:
    recording, start_ns = run.recording, run.track.poses[0][0]
    pictures = [
        Picture(image, f"{name} at {(frame.stamp_ns - start_ns) / 1e9:.1f} s")
        for name, attribute in (("Colour", "rgb"), ("Depth", "depth_m"))
        for frame in run.samples
        if (image := getattr(frame, attribute)) is not None
    ]
    facts = {
        "Recording": recording.path,
        **recording.facts,
        "Method": odometry.settings.method,
        "Trajectory": output,
        "Engines": "; ".join(engine.description for engine in odometry.engines) or "none",
        "Skipped": ", ".join(f"{count} × {what}" for what, count in recording.skipped.items()) or "nothing",
    }
    pairs = list(zip(run.samples, run.later_samples, strict=False))[::2]
    sections: list[Section] = [
        Headline(run.headline()),
        *odometry_sections(
            run.track, run.truth if run.comparison else None, fit_scale=not run.scale_measured
        ),
        Views("Views", pictures),
        *attention_sections(odometry.settings, pairs, start_ns),
        Facts("Run", facts),
    ]
    write_report(path, recording.path.resolve().name, sections, "Visual odometry by epivot")
