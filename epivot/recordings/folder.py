"""Folders of image files as recordings."""

import heapq
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epivot.calibration import Calibration
from epivot.camera import Camera
from epivot.documents import read_calibration_fields
from epivot.errors import InputError
from epivot.frame import Frame
from epivot.recordings.depth_scale import (
    DepthScale,
    evident_scale,
    fitted_scale,
    stated_scale,
    units_per_metre,
)
from epivot.recordings.hints import Hints
from epivot.recordings.layouts import Layout
from epivot.recordings.pairing import Stream
from epivot.recordings.pixels import MAX_IMAGE_BYTES, decompress, fit_camera, to_metres, to_rgb
from epivot.recordings.recording import Recording, Shot, join
from epivot.sensors.imu import Imu
from epivot.tables import Row
from epivot.trajectory import Trajectory

_TRIAL_FRAMES = 24

# The benchmark's downloads hold no calibration; these are the values that its authors publish.
_TUM_CAMERAS = {
    "1": Camera(640, 480, 517.3, 516.5, 318.6, 255.3, (0.2624, -0.9531, -0.0054, 0.0026, 1.1633)),
    "2": Camera(640, 480, 520.9, 521.0, 325.1, 249.7, (0.2312, -0.7849, -0.0033, -0.0001, 0.9172)),
    "3": Camera(640, 480, 535.4, 539.2, 320.1, 247.6),
}


class Folder(Recording):
    def __init__(self, path: Path, layout: Layout, hints: Hints) -> None:
        super().__init__(path, hints)
        hints.refuse(
            f"{path} is a folder, which has no topics or TF", "colour_topic", "depth_topic", "base_frame"
        )
        self._layout, self._rows = layout, layout.rows
        self.image_counts = {stream: len(rows) for stream, rows in self._rows.items()}
        self.facts, self.unused = layout.facts, layout.unused
        if isinstance(layout.calibration, Path) and not (hints.calibration or hints.fov_deg):
            hints = replace(hints, calibration=layout.calibration)
        calibration = self._calibration(hints)
        self.camera = calibration.camera(hints.distortion == "removed")
        self._question(calibration.doubt)
        self._given_scale = None
        if hints.depth_scale is not None:
            self._given_scale = DepthScale(units_per_metre(hints.depth_scale), "as given")
        elif Stream.DEPTH in self._rows:
            files = [file for file in (layout.calibration, hints.calibration) if isinstance(file, str | Path)]
            fields = {k: v for file in files for k, v in _fields_if_readable(Path(file)).items()}
            self._given_scale = stated_scale(
                fields, f"{layout.remarks.get(Stream.DEPTH, '')}\n{self._tum_name}"
            )

    @cached_property
    def ground_truth(self) -> Trajectory | None:
        return (self._layout.truth() or None) if self._layout.truth else None

    @cached_property
    def imu(self) -> Imu | None:
        return self._layout.imu() if self._layout.imu else None

    @cached_property
    def depth_scale(self) -> DepthScale:
        scale = self._given_scale or evident_scale(self._sample_depth()) or self._scale_by_truth()
        if scale is None:
            raise InputError(
                f"{self.path} does not state its depth scale, and nothing in it shows whether a reading of "
                "2000 is 2 m or 0.4 m: pass --depth-scale, or add `depth_scale: 1000` (millimetres) or "
                "`depth_scale: 5000` (TUM) to camera.yaml"
            )
        self.facts["Depth scale"] = f"{scale.units_per_m:g} a metre ({scale.source})"
        return scale

    def _shots(self, streams: Collection[Stream]) -> Iterator[Shot]:
        return self._shots_at(self.depth_scale.units_per_m if Stream.DEPTH in streams else 0.0, streams)

    def _shots_at(self, units_per_m: float, streams: Collection[Stream]) -> Iterator[Shot]:
        listed = ([(stream, row) for row in self._rows[stream]] for stream in streams)
        for stream, row in heapq.merge(*listed, key=lambda entry: (entry[1].lap, entry[1].stamp_ns)):
            yield Shot(stream, row.stamp_ns, partial(self._frame, stream, row, units_per_m))

    def _frame(self, stream: Stream, row: Row, units_per_m: float) -> Frame:
        try:
            image = self._read(row)
            if stream is Stream.DEPTH:
                fit_camera(self.camera, image, "depth")
                return Frame(row.stamp_ns, self.camera, depth_m=to_metres(image, units_per_m))
            return Frame(row.stamp_ns, fit_camera(self.camera, image, "colour"), rgb=to_rgb(image))
        except InputError as error:
            raise InputError(f"{row.place}: {row.rest}: {error}") from error

    def _read(self, row: Row) -> NDArray:
        path = self.path / row.rest.replace("\\", "/")
        try:
            if path.stat().st_size > MAX_IMAGE_BYTES:
                raise InputError(f"the file is larger than the limit of {MAX_IMAGE_BYTES >> 20} MiB")
            return decompress(path.read_bytes())
        except OSError as error:
            raise InputError(error.strerror) from error

    def _sample_depth(self) -> Iterator[NDArray]:
        rows = self._rows[Stream.DEPTH]
        for row in rows[:: max(1, len(rows) // 8)]:
            with suppress(InputError):  # reported when its frame is read
                image = self._read(row)
                to_metres(image)
                yield image

    def _scale_by_truth(self) -> DepthScale | None:
        """Tried on the stretch in which the camera gets furthest."""
        if (truth := self.ground_truth) is None:
            return None
        covered = Trajectory.from_poses(
            (row.stamp_ns, pose)
            for row in self._rows[Stream.DEPTH]
            if (pose := truth.at(row.stamp_ns)) is not None
        )
        if (span := min(_TRIAL_FRAMES, len(covered) - 1)) < 3:
            return None
        start = np.linalg.norm(covered.positions[span:] - covered.positions[:-span], axis=1).argmax()
        first_ns, last_ns = covered.stamps_ns[[start, start + span]]

        def frames_at(units_per_m: float) -> Iterator[Frame]:
            shots = (s for s in self._shots_at(units_per_m, self._rows) if first_ns <= s.stamp_ns <= last_ns)
            for pair in self._pairs(shots):
                with suppress(InputError):
                    if frame := join(pair.colour and pair.colour.load(), pair.depth and pair.depth.load()):
                        yield frame

        return fitted_scale(frames_at, truth)

    @property
    def _tum_name(self) -> str:
        text = " ".join([*self._layout.remarks.values(), self.path.resolve().name])
        match = re.search(r"rgbd_dataset_freiburg[123]", text)
        return match[0] if match else ""

    def _calibration(self, hints: Hints) -> Calibration:
        width, height = self._image_size()
        if given := hints.given_calibration(width, height):
            return given
        if isinstance(self._layout.calibration, Calibration):
            return replace(self._layout.calibration, width=width, height=height)
        if not self._tum_name:
            raise InputError(
                f"{self.path} has no camera.yaml: put a calibration file there, pass --camera FILE, "
                "or pass --fov with the degrees that the images see from left to right"
            )
        self.facts["Calibration"] = f"TUM's published values for freiburg{self._tum_name[-1]}"
        return Calibration.from_camera(_TUM_CAMERAS[self._tum_name[-1]])

    def _image_size(self) -> tuple[int, int]:
        stream, rows = next(iter(self._rows.items()))
        failures = []
        for row in rows:
            try:
                height, width = self._read(row).shape[:2]
                return width, height
            except InputError as error:
                failures.append(f"{row.place}: {row.rest}: {error}")
        raise InputError(f"no {stream.value} image could be read: {failures[0]}")


def _fields_if_readable(path: Path) -> dict[str, Any]:
    """A camera.yaml that is broken may be the very reason why another calibration was given."""
    with suppress(InputError):
        return read_calibration_fields(path)
    return {}
