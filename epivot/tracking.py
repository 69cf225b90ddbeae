"""Runs the odometry over a whole recording, and measures the run."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from epivot import report
from epivot.errors import InputError
from epivot.frame import Frame, Sensors
from epivot.odometry import Odometry, State
from epivot.recordings import Recording
from epivot.recordings.readahead import ReadAhead
from epivot.trajectory import TUM_HEADER, Comparison, Trajectory, compare, tum_line

log = logging.getLogger(__name__)

_SAMPLE_VIEWS = 4


@dataclass
class TrackedRecording:
    recording: Recording
    truth: Trajectory | None
    engines: list[str]
    track: report.TrackLog = field(default_factory=report.TrackLog)
    samples: list[Frame] = field(default_factory=list)
    cpu_s: float = 0.0  # of every thread but the decoder's
    scale_measured: bool = False  # at any time

    @cached_property
    def comparison(self) -> Comparison | None:
        try:
            return compare(self.track.trajectory, self.truth) if self.truth else None
        except InputError as error:
            log.warning("No ATE: %s", error)
            return None

    def figures(self) -> dict[str, float]:
        figures = {
            "frames": len(self.track.states),
            "lost": self.track.states.count(State.LOST.value),
            "coasting": self.track.states.count(State.COASTING.value),
            "skipped": self.recording.skipped.total(),
            "cpu_ms_per_frame": round(1e3 * self.cpu_s / len(self.track.states), 3),
            "length_m": round(self.track.trajectory.length_m, 4),
            "scale_measured": self.scale_measured,
        }
        if self.comparison and self.truth:
            figures["ate_m"] = round(self.comparison.ate_m, 6)
            if not self.scale_measured:
                figures["ate_scaled_m"] = round(
                    compare(self.track.trajectory, self.truth, fit_scale=True).ate_m, 6
                )
        return figures

    def headline(self) -> dict[str, str]:
        figures = self.figures()
        errors = {"ATE": "ate_m", "ATE, scale fitted": "ate_scaled_m"}
        return {
            **{name: f"{100 * figures[key]:.2f} cm" for name, key in errors.items() if key in figures},
            "Path" if self.scale_measured else "Path, scale guessed": f"{figures['length_m']:.2f} m",
            "Frames": f"{figures['frames']}",
            "Lost": f"{figures['lost']}",
            "CPU a frame": f"{figures['cpu_ms_per_frame']:.1f} ms",
        }

    def write_report(self, path: Path, facts: Mapping[str, object]) -> None:
        start_ns = self.track.poses[0][0]
        pictures = [
            report.Picture(image, f"{name} at {(frame.stamp_ns - start_ns) / 1e9:.1f} s")
            for name, attribute in (("Colour", "rgb"), ("Depth", "depth_m"))
            for frame in self.samples
            if (image := getattr(frame, attribute)) is not None
        ]
        skipped = ", ".join(f"{count} × {what}" for what, count in self.recording.skipped.items())
        run = {**facts, "Engines": ", ".join(self.engines) or "none", "Skipped": skipped or "nothing"}
        truth = self.truth if self.comparison else None
        sections: list[report.Section] = [
            report.Headline(self.headline()),
            *report.odometry_sections(self.track, truth, fit_scale=not self.scale_measured),
            report.Views("Views", pictures),
            report.Facts("Run", {"Recording": self.recording.path, **self.recording.facts, **run}),
        ]
        report.write_report(path, self.recording.path.resolve().name, sections, "Visual odometry by epivot")


def track_recording(
    recording: Recording,
    odometry: Odometry,
    output: Path,
    sensors: Sensors = Sensors.RGBD,
    stride: int = 1,
    truth: Trajectory | None = None,
) -> TrackedRecording:
    """Writes a pose for every frame to `output`, in TUM's format."""
    engines = list(dict.fromkeys(engine.description for engine in odometry.engines))
    result = TrackedRecording(recording, truth, engines)
    frames, count = ReadAhead(recording.frames(sensors, stride)), recording.frame_count(sensors, stride)
    sampled = {(2 * part + 1) * count // (2 * _SAMPLE_VIEWS) for part in range(_SAMPLE_VIEWS)}
    with (
        _replacing(output) as file,
        tqdm(frames, total=count, unit="frame", leave=False, disable=None) as bar,
    ):
        started_cpu_s = time.process_time()
        for index, frame in enumerate(bar):
            started_s = time.perf_counter()
            estimate = odometry.track(frame)
            milliseconds = 1e3 * (time.perf_counter() - started_s)
            file.write(TUM_HEADER * (index == 0) + tum_line(frame.stamp_ns, estimate.odom_T_camera))
            result.track.add(
                frame.stamp_ns, estimate.odom_T_camera, frame.sensors, estimate.state.value, milliseconds
            )
            result.scale_measured |= bool(estimate.scale_measured)
            if index in sampled:
                result.samples.append(frame)
        result.cpu_s = time.process_time() - started_cpu_s - frames.cpu_s
        if not result.track.poses:
            raise InputError(f"{recording.path} gave no frames")
    return result


@contextmanager
def _replacing(path: Path) -> Iterator[TextIO]:
    """An earlier file stays until the new one is whole, and a run that fails keeps its poses beside it."""
    if path.exists() and not path.is_file():  # a pipe or a device
        with path.open("w") as file:
            yield file
        return
    target = path.resolve()
    partial = target.with_name(target.name + ".partial")
    file = partial.open("w", buffering=1)
    try:
        with file:
            yield file
    except BaseException:
        if partial.stat().st_size:
            log.warning("The poses so far are in %s", partial)
        else:
            partial.unlink()
        raise
    partial.replace(target)
