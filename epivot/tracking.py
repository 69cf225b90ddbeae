"""Runs the odometry over a whole recording, and measures the run."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TextIO

from epivot.errors import InputError
from epivot.frame import Frame, Sensors
from epivot.odometry import State
from epivot.recording_odometry import RecordingOdometry
from epivot.recordings import Recording
from epivot.recordings.frame_reader import FrameReader
from epivot.track_log import TrackLog
from epivot.trajectory import TUM_HEADER, Comparison, Trajectory, compare, tum_line

log = logging.getLogger(__name__)

_SAMPLE_VIEWS = 4
_WIDE_STEP_NS = 300_000_000


@dataclass
class TrackedRecording:
    recording: Recording
    truth: Trajectory | None
    track: TrackLog = field(default_factory=TrackLog)
    samples: list[Frame] = field(default_factory=list)  # spread evenly
    later_samples: list[Frame] = field(default_factory=list)  # a wide step after each of those
    cpu_s: float = 0.0  # of every thread but those that read and decode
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
            "length_m": round(self.track.length_m, 4),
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
        rejected = ", ".join(f"{source} in {count}" for source, count in self.track.rejected.most_common())
        return {
            **{name: f"{100 * figures[key]:.2f} cm" for name, key in errors.items() if key in figures},
            "Path" if self.scale_measured else "Path, scale guessed": f"{figures['length_m']:.2f} m",
            "Frames": f"{figures['frames']}",
            "Coasting": self.track.account(State.COASTING.value),
            "Lost": self.track.account(State.LOST.value),
            **({"Frozen or outvoted": rejected} if rejected else {}),
            "CPU a frame": f"{figures['cpu_ms_per_frame']:.1f} ms",
        }


def track_recording(
    odometry: RecordingOdometry,
    output: Path,
    sensors: Sensors = Sensors.RGBD,
    stride: int = 1,
    truth: Trajectory | None = None,
) -> TrackedRecording:
    """Writes a pose for every frame to `output`, in TUM's format."""
    recording = odometry.recording
    result = TrackedRecording(recording, truth)
    reader = FrameReader(recording, sensors, stride)
    sampled = {(2 * part + 1) * reader.expected // (2 * _SAMPLE_VIEWS) for part in range(_SAMPLE_VIEWS)}
    with _replacing(output) as file, closing(iter(reader)) as frames:
        for index, frame in enumerate(frames):
            started_s = time.perf_counter()
            estimate = odometry.track(frame)
            milliseconds = 1e3 * (time.perf_counter() - started_s)
            file.write(TUM_HEADER * (index == 0) + tum_line(frame.stamp_ns, estimate.odom_T_camera))
            result.track.add(
                frame.stamp_ns, estimate.odom_T_camera, frame.sensors, estimate.state.value, milliseconds
            )
            result.track.reasons[estimate.state.value, estimate.reason.value] += 1
            result.track.rejected.update(source.value for source in estimate.rejected)
            result.scale_measured |= bool(estimate.scale_measured)
            waiting = result.samples[len(result.later_samples) :]
            if waiting and frame.stamp_ns >= waiting[0].stamp_ns + _WIDE_STEP_NS:
                result.later_samples.append(frame)
            if index in sampled:
                result.samples.append(frame)
        result.cpu_s = reader.cpu_s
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
