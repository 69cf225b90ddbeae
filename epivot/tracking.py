"""Runs the odometry over a whole recording, and measures the run."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from epivot.errors import InputError
from epivot.evaluation import Consistency, error_figures, shown
from epivot.frame import Frame, Sensors
from epivot.geometry import BODY_T_OPTICAL
from epivot.incidents import Incidents
from epivot.odometry import State
from epivot.recording_odometry import RecordingOdometry
from epivot.recordings import Recording
from epivot.recordings.frame_reader import FrameReader
from epivot.track_csv import CSV_HEADER, csv_line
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
    incidents: Incidents = field(default_factory=Incidents)
    samples: list[Frame] = field(default_factory=list)  # spread evenly
    sample_masks: list[NDArray[np.bool_] | None] = field(default_factory=list)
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

    @cached_property
    def scaled_comparison(self) -> Comparison | None:
        """With a fitted scale if the run never measured one."""
        if self.comparison and self.truth and not self.scale_measured:
            return compare(self.track.trajectory, self.truth, fit_scale=True)
        return self.comparison

    @cached_property
    def consistency(self) -> Consistency | None:
        """Along the robot's axes, or else those of the camera's body."""
        if self.comparison is None or len(self.comparison.truth) < 2:
            return None
        by_stamp = dict(zip((stamp for stamp, _ in self.track.poses), self.track.covariances, strict=True))
        stamps_ns = self.comparison.truth.stamps_ns.tolist()
        mounts = [
            BODY_T_OPTICAL if one is None else one for one in map(self.recording.base_T_camera, stamps_ns)
        ]
        return Consistency.of(
            self.comparison, np.array([by_stamp[one] for one in stamps_ns]), np.array(mounts)
        )

    def figures(self) -> dict[str, Any]:
        figures: dict[str, Any] = {
            "frames": len(self.track.states),
            "lost": self.track.states.count(State.LOST.value),
            "coasting": self.track.states.count(State.COASTING.value),
            "reasons": {
                f"{state}: {why}": count for (state, why), count in self.track.reasons.items() if why
            },
            "rejected": dict(self.track.rejected),
            "skipped": self.recording.skipped.total(),
            "cpu_ms_per_frame": round(1e3 * self.cpu_s / len(self.track.states), 3),
            "length_m": round(self.track.length_m, 4),
            "scale_measured": self.scale_measured,
        }
        if self.comparison and self.scaled_comparison:
            figures["ate_m"] = round(self.comparison.ate_m, 6)
            if not self.scale_measured:
                figures["ate_scaled_m"] = round(self.scaled_comparison.ate_m, 6)
            figures |= error_figures(self.scaled_comparison)
        if self.consistency:
            figures["within_2_sigma"] = round(float(self.consistency.within_2_sigma.mean()), 4)
        return figures

    def headline(self) -> dict[str, str]:
        figures = self.figures()
        rejected = ", ".join(f"{count} {source}" for source, count in self.track.rejected.most_common())
        return {
            **shown(figures),
            **({"Error within 2σ": f"{100 * figures['within_2_sigma']:.0f} %"} if self.consistency else {}),
            "Path" if self.scale_measured else "Path, scale guessed": f"{figures['length_m']:.2f} m",
            "Frames": f"{figures['frames']}",
            "Tracking": f"{self.track.states.count(State.TRACKING.value)}",
            "Coasting": self.track.account(State.COASTING.value),
            "Lost": self.track.account(State.LOST.value),
            **({"Frozen or outvoted": f"{self.track.rejected.total()} ({rejected})"} if rejected else {}),
            "CPU a frame": f"{figures['cpu_ms_per_frame']:.1f} ms",
        }


def track_recording(
    odometry: RecordingOdometry,
    output: Path,
    sensors: Sensors = Sensors.RGBD,
    stride: int = 1,
    truth: Trajectory | None = None,
    csv: Path | None = None,
) -> TrackedRecording:
    """Writes a pose for every frame to `output`, in TUM's format, and its state and covariance to `csv`."""
    recording = odometry.recording
    result = TrackedRecording(recording, truth)
    reader = FrameReader(recording, sensors, stride)
    sampled = {(2 * part + 1) * reader.expected // (2 * _SAMPLE_VIEWS) for part in range(_SAMPLE_VIEWS)}
    with (
        _replacing(output) as file,
        _replacing(csv) if csv else nullcontext() as rows,
        closing(iter(reader)) as frames,
    ):
        for index, frame in enumerate(frames):
            started_s = time.perf_counter()
            estimate = odometry.track(frame)
            milliseconds = 1e3 * (time.perf_counter() - started_s)
            file.write(TUM_HEADER * (index == 0) + tum_line(frame.stamp_ns, estimate.odom_T_camera))
            if rows:
                rows.write(CSV_HEADER * (index == 0) + csv_line(estimate))
            result.track.add_estimate(estimate, milliseconds)
            result.incidents.add(frame, estimate)
            result.scale_measured |= bool(estimate.scale_measured)
            waiting = result.samples[len(result.later_samples) :]
            if waiting and frame.stamp_ns >= waiting[0].stamp_ns + _WIDE_STEP_NS:
                result.later_samples.append(frame)
            if index in sampled:
                result.samples.append(frame)
                result.sample_masks.append(estimate.mask)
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
