"""Shards from a recording with poses: one's own camera, for fine-tuning or for measuring."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from epivot import geometry
from epivot.errors import InputError
from epivot.frame import Frame
from epivot.odometry.preprocess import ViewSettings
from epivot.readahead import ReadAhead, cores
from epivot.recordings import Recording
from epivot.trajectory import Trajectory
from epivot_training.vot import shards
from epivot_training.vot.shards import Sample

_WIDEST_M, _WIDEST_RAD = 0.6, np.radians(45)
_TOO_WIDE = 1.5  # times the widest step that the network is meant for
_OPEN_WALKS = 8
_WALK_LENGTH = 16
_WALKS_PER_SHARD = 32


@dataclass(eq=False)
class _Walk:
    samples: list[Sample]
    next_step: float  # as a share of the widest

    def step_to(self, sample: Sample) -> float:
        motion = geometry.invert(self.samples[-1].world_T_camera) @ sample.world_T_camera
        return max(geometry.distance_m(motion) / _WIDEST_M, geometry.angle_rad(motion) / _WIDEST_RAD)


def collect_recording(
    recording: Recording, truth: Trajectory | None, folder: Path, view: ViewSettings, seed: int
) -> int:
    """Returns the number of views. Shards are named after the recording, so many can share a folder."""
    if truth is None:
        raise InputError(f"{recording.path} has no ground truth: say where its poses are with --truth")
    source = recording.path.resolve()
    prefix = f"recording-{hashlib.sha256(bytes(source)).hexdigest()[:8]}"
    frames = tqdm(
        recording.frames(mapper=ReadAhead(cores(4)).map),
        total=recording.frame_count(),
        unit="frame",
        disable=None,
    )
    remaining = walks(frames, truth, np.random.default_rng(seed))
    written, views = set(), 0
    for index, first in enumerate(remaining):
        shard = shards.pack(itertools.chain([first], itertools.islice(remaining, _WALKS_PER_SHARD - 1)), view)
        path = folder / f"{prefix}-{index:05d}{shards.SUFFIX}"
        shards.write(path, shard, view)
        written.add(path)
        views += len(shard.remaining)
    if not views:
        raise InputError(f"{recording.path} gives no pairs: its poses do not cover its frames, or never move")
    for stale in set(folder.glob(f"{prefix}-*{shards.SUFFIX}")) - written:
        stale.unlink()
    return views


def walks(frames: Iterable[Frame], truth: Trajectory, rng: np.random.Generator) -> Iterator[list[Sample]]:
    """Deals the frames out to several walks, each of which waits for a step of a random size.

    Consecutive frames of a camera are too alike to teach anything, and a robot that stands still adds none.
    """
    unfinished: list[_Walk] = []
    for frame in frames:
        if (pose := truth.at(frame.stamp_ns)) is None:
            continue
        sample = Sample(frame, pose)
        for walk in [
            w for w in unfinished if len(w.samples) == _WALK_LENGTH or w.step_to(sample) > _TOO_WIDE
        ]:
            unfinished.remove(walk)
            if len(walk.samples) > 1:
                yield walk.samples
        next_step = rng.uniform(0.1, 0.9) ** 2
        if taker := next((walk for walk in unfinished if walk.step_to(sample) >= walk.next_step), None):
            taker.samples.append(sample)
            taker.next_step = next_step
        elif len(unfinished) < _OPEN_WALKS:
            unfinished.append(_Walk([sample], next_step))
    yield from (walk.samples for walk in unfinished if len(walk.samples) > 1)
