"""Folders in the layout of the TUM RGB-D benchmark."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from epivot.camera import Camera
from epivot.errors import InputError
from epivot.frame import Frame
from epivot.recordings.depth_scale import (
    DepthScale,
    evident_scale,
    fitted_scale,
    stated_scale,
    units_per_metre,
)
from epivot.recordings.pairing import Stream
from epivot.recordings.pixels import MAX_IMAGE_BYTES, decompress, fit_camera, to_metres, to_rgb
from epivot.recordings.recording import Recording, Shot, join
from epivot.settings import read_yaml
from epivot.tables import Row, read_table
from epivot.trajectory import Trajectory

LISTS = {Stream.COLOUR: "rgb.txt", Stream.DEPTH: "depth.txt"}
_TRIAL_FRAMES = 24

# The benchmark's downloads hold no calibration; these are the values that its authors publish.
_TUM_CAMERAS = {
    "1": Camera(640, 480, 517.3, 516.5, 318.6, 255.3, (0.2624, -0.9531, -0.0054, 0.0026, 1.1633)),
    "2": Camera(640, 480, 520.9, 521.0, 325.1, 249.7, (0.2312, -0.7849, -0.0033, -0.0001, 0.9172)),
    "3": Camera(640, 480, 535.4, 539.2, 320.1, 247.6),
}


class Folder(Recording):
    def __init__(self, path: Path, calibration: Path | None = None, depth_scale: float | None = None) -> None:
        super().__init__(path)
        tables = {stream: read_table(path / name) for stream, name in LISTS.items() if (path / name).exists()}
        self._rows = {stream: table.rows for stream, table in tables.items() if table.rows}
        if not self._rows:
            raise InputError(f"{path} lists no images: rgb.txt and depth.txt need `timestamp filename` lines")
        self.image_counts = {stream: len(rows) for stream, rows in self._rows.items()}
        for stream in LISTS.keys() - self._rows.keys():
            self.facts[stream.value.capitalize()] = f"none, as there is no {LISTS[stream]} that lists any"
        if calibration is None and (path / "camera.yaml").exists():
            calibration = path / "camera.yaml"
        remarks = " ".join(table.remarks for table in tables.values())
        self.camera = Camera.from_yaml(calibration) if calibration else self._published_camera(remarks)
        self._given_scale = None
        if depth_scale is not None:
            self._given_scale = DepthScale(units_per_metre(depth_scale), "as given")
        elif Stream.DEPTH in self._rows:
            fields = read_yaml(calibration) if calibration else {}
            self._given_scale = stated_scale(fields, tables[Stream.DEPTH].remarks)

    @cached_property
    def ground_truth(self) -> Trajectory | None:
        path = self.path / "groundtruth.txt"
        return (Trajectory.read(path) or None) if path.exists() else None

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
        shots = [
            Shot(stream, row.stamp_ns, partial(self._frame, stream, row, units_per_m))
            for stream in streams
            for row in self._rows[stream]
        ]
        return iter(sorted(shots, key=lambda shot: shot.stamp_ns))

    def _frame(self, stream: Stream, row: Row, units_per_m: float) -> Frame:
        try:
            image = self._read(row)
            if stream is Stream.DEPTH:
                fit_camera(self.camera, image, "depth")
                return Frame(row.stamp_ns, self.camera, depth_m=to_metres(image, units_per_m))
            return Frame(row.stamp_ns, self.camera, rgb=to_rgb(image))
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

    def _published_camera(self, remarks: str) -> Camera:
        match = re.search(r"rgbd_dataset_freiburg([123])", f"{remarks} {self.path.resolve().name}")
        if not match:
            raise InputError(
                f"{self.path} has no camera.yaml: put the camera's ROS calibration file there (image_width, "
                "image_height, camera_matrix), or pass --camera FILE"
            )
        self.facts["Calibration"] = f"TUM's published values for freiburg{match[1]}"
        return _TUM_CAMERAS[match[1]]
