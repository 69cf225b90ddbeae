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
from epivot.camchain import ImuCalibration
from epivot.camera import Camera
from epivot.documents import read_calibration_fields
from epivot.errors import InputError
from epivot.frame import Frame
from epivot.geometry import Pose
from epivot.recordings.depth_scale import (
    DepthScale,
    evident_scale,
    fitted_scale,
    stated_scale,
    units_per_metre,
)
from epivot.recordings.hints import Hints
from epivot.recordings.layouts import Layout
from epivot.recordings.pairing import AnyStream, Side, Stream
from epivot.recordings.pixels import MAX_IMAGE_BYTES, decompress, fit_camera, to_metres, to_rgb
from epivot.recordings.recording import Recording, Shot, join
from epivot.recordings.stereo import left_T_right
from epivot.sensors.imu import Imu
from epivot.sensors.stereo import StereoCamera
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
            f"{path} is a folder, which has no topics or TF",
            "colour_topic",
            "depth_topic",
            "right_topic",
            "base_frame",
        )
        self._layout, self._rows = layout, layout.rows
        self.facts, self.unused = layout.facts, layout.unused
        if isinstance(layout.calibration, Path) and not (hints.calibration or hints.fov_deg):
            hints = replace(hints, calibration=layout.calibration)
        calibration = self._calibration(hints)
        self.camera = calibration.camera(hints.distortion == "removed")
        self._question(calibration.doubt)
        self._stereo = self._find_stereo(hints, calibration)
        self.image_counts = {stream: len(rows) for stream, rows in self._rows.items()}
        self._others, self._place = self._open_others(), np.eye(4)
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
    def imu_calibration(self) -> ImuCalibration | None:
        if self._hints.imu or not self._layout.imu_calibration:
            return self._hints.imu
        with suppress(InputError):  # it need not state any noise
            return ImuCalibration.read(self._layout.imu_calibration)
        return None

    @property
    def other_cameras(self) -> dict[str, Recording]:
        return dict(self._others)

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

    def _first_T_camera(self, stamp_ns: int) -> Pose:
        return self._place

    def _open_others(self) -> dict[str, "Folder"]:
        others, hints = {}, Hints(distortion=self._hints.distortion, stereo=self._hints.stereo)
        for name, (layout, first_T_camera) in self._layout.others.items():
            try:
                if not self._hints.other_cameras:
                    raise InputError("other cameras are turned off")
                other = others[name] = Folder(self.path, layout, hints)
            except InputError as error:
                self.unused[name] = str(error)
                continue
            other.source, other._first, other._place = name, self, first_T_camera
            self.unused |= other.unused
            self.facts[f"Camera {name}"] = "a stereo pair" if other._stereo else "one image"
        return others

    def _find_stereo(self, hints: Hints, left: Calibration) -> StereoCamera | None:
        """Right images that cannot be used are named, and leave the rows."""
        if Side.RIGHT not in self._rows:
            hints.refuse(f"{self.path} has no right images", "right_calibration")
            return None
        folder = Path(self._rows[Side.RIGHT][0].rest).parts[0]
        try:
            if not hints.stereo:
                raise InputError("stereo is turned off")
            stereo = self._right_camera(hints, left)
        except InputError as error:
            if hints.right_calibration:
                raise
            self.unused[folder] = str(error)
            del self._rows[Side.RIGHT]
            return None
        self.facts |= {"Right": folder, "Stereo baseline": f"{100 * stereo.baseline_m:.1f} cm"}
        return stereo

    def _right_camera(self, hints: Hints, left: Calibration) -> StereoCamera:
        right, pose = hints.right_calibration or self._layout.right_calibration, self._layout.left_T_right
        if len(chain := hints.camchain) > 1 and not hints.right_calibration and pose is None:
            right, pose = chain[1].calibration, chain[1].first_T_camera
        if right is None:
            raise InputError(
                "it has no calibration: pass --right-camera FILE, or Kalibr's camchain as --camera"
            )
        right = right if isinstance(right, Calibration) else Calibration.read(Path(right))
        right, rectified = right.sized(*self._image_size(Side.RIGHT)), hints.distortion == "removed"
        return StereoCamera(
            right.camera(rectified), left_T_right(left, right, rectified, None) if pose is None else pose
        )

    def _shots(self, streams: Collection[AnyStream]) -> Iterator[Shot]:
        return self._shots_at(self.depth_scale.units_per_m if Stream.DEPTH in streams else 0.0, streams)

    def _shots_at(self, units_per_m: float, streams: Collection[AnyStream]) -> Iterator[Shot]:
        listed = ([(stream, row) for row in self._rows[stream]] for stream in streams)
        for stream, row in heapq.merge(*listed, key=lambda entry: (entry[1].lap, entry[1].stamp_ns)):
            yield Shot(stream, row.stamp_ns, partial(self._frame, stream, row, units_per_m))

    def _frame(self, stream: AnyStream, row: Row, units_per_m: float) -> Frame:
        try:
            image = self._read(row)
            if stream is Stream.DEPTH:
                fit_camera(self.camera, image, "depth")
                return Frame(row.stamp_ns, self.camera, depth_m=to_metres(image, units_per_m))
            if stream is Side.RIGHT and self._stereo:
                stereo = replace(
                    self._stereo, camera=fit_camera(self._stereo.camera, image, "the right image")
                )
                return Frame(row.stamp_ns, self.camera, right=to_rgb(image), stereo=stereo)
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
            shots = (
                s
                for s in self._shots_at(units_per_m, [one for one in Stream if one in self._rows])
                if first_ns <= s.stamp_ns <= last_ns
            )
            for pair in self._pairs(shots, [*Stream]):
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
        width, height = self._image_size(next(iter(self._rows)))
        if given := hints.given_calibration(width, height):
            return given
        if isinstance(self._layout.calibration, Calibration):
            return self._layout.calibration.sized(width, height)
        if not self._tum_name:
            raise InputError(
                f"{self.path} has no camera.yaml: put a calibration file there, pass --camera FILE, "
                "or pass --fov with the degrees that the images see from left to right"
            )
        self.facts["Calibration"] = f"TUM's published values for freiburg{self._tum_name[-1]}"
        return Calibration.from_camera(_TUM_CAMERAS[self._tum_name[-1]])

    def _image_size(self, stream: AnyStream) -> tuple[int, int]:
        failures = []
        for row in self._rows[stream]:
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
