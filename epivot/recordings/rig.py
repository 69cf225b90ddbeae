"""Turns a camera's messages into frames, using its latest camera info and TF. Bags and nodes share it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from epivot.camera import Camera
from epivot.errors import InputError
from epivot.frame import Frame
from epivot.geometry import Pose
from epivot.recordings.decoding import decode_camera, decode_colour, decode_depth, frame_id, stamp_ns
from epivot.recordings.pairing import Stream
from epivot.recordings.pixels import fit_camera
from epivot.recordings.recording import join
from epivot.recordings.registration import register_depth
from epivot.recordings.transforms import TransformTree


class _Sensor(NamedTuple):
    camera: Camera
    frame: str


class Rig:
    """Frames are in the colour camera's optical frame, or in the depth camera's if there is no other."""

    def __init__(self, transforms: TransformTree | None = None, depth_scale: float = 0.0) -> None:
        self.transforms = transforms or TransformTree()
        self.depth_scale = depth_scale  # units a metre; 0 follows the encoding
        self._sensors: dict[Stream, _Sensor] = {}

    def set_info(self, stream: Stream, message: Any, rectified: bool = False) -> None:
        """An empty or invalid `CameraInfo` raises, and leaves the last good one in use."""
        self.set_camera(stream, decode_camera(message, rectified), frame_id(message))

    def set_camera(self, stream: Stream, camera: Camera, frame: str) -> None:
        # A new dictionary, so that a shallow copy of the rig keeps the calibration of its moment.
        self._sensors = {**self._sensors, stream: _Sensor(camera, frame)}

    @property
    def optical_frame(self) -> str | None:
        """None until there is camera info."""
        return self._reference().frame if self._sensors else None

    def frame(self, colour: Any | None, depth: Any | None) -> Frame:
        joined = join(
            None if colour is None else self._colour(colour), None if depth is None else self._depth(depth)
        )
        if joined is None:
            raise InputError("a frame needs colour or depth")
        return joined

    def _colour(self, message: Any) -> Frame:
        sensor = self._sensors.get(Stream.COLOUR)
        if sensor is None:
            raise InputError("no camera info for the colour images")
        rgb = decode_colour(message)
        return Frame(stamp_ns(message), fit_camera(sensor.camera, rgb, "colour"), rgb=rgb)

    def _depth(self, message: Any) -> Frame:
        reference = self._reference()
        depth_m = decode_depth(message, self.depth_scale)
        return Frame(
            stamp_ns(message), reference.camera, depth_m=self._registered(depth_m, frame_id(message))
        )

    def _registered(self, depth_m: NDArray[np.float32], frame: str) -> NDArray[np.float32]:
        colour, depth = self._reference(), self._sensors.get(Stream.DEPTH)
        # Drivers that register depth relabel its images, but not always its camera info.
        relabelled = depth is not None and frame == colour.frame != depth.frame
        if depth is None or relabelled or depth is colour:
            if depth is None and frame and colour.frame and frame != colour.frame:
                raise InputError(
                    f"depth is in frame {frame!r} and colour in {colour.frame!r}: use the driver's aligned "
                    "depth, or supply the depth's camera info and the TF between the two"
                )
            fit_camera(colour.camera, depth_m, "depth")
            return depth_m
        camera = fit_camera(depth.camera, depth_m, "depth")
        same_lens = _same_view(camera, colour.camera)
        colour_T_depth = self._extrinsics(colour.frame, depth.frame, same_lens)
        if same_lens and np.allclose(colour_T_depth, np.eye(4), atol=1e-5):
            return depth_m
        return register_depth(depth_m, camera, colour.camera, colour_T_depth)

    def _extrinsics(self, colour_frame: str, depth_frame: str, same_lens: bool) -> Pose:
        pose = self.transforms.lookup(colour_frame, depth_frame)
        # Two real lenses never share a calibration, so such depth was registered whatever its label says.
        if pose is None and not same_lens and colour_frame and depth_frame:
            raise InputError(f"no TF from {depth_frame!r} to {colour_frame!r} to register depth to colour")
        return np.eye(4) if pose is None else pose

    def _reference(self) -> _Sensor:
        if not self._sensors:
            raise InputError("no camera info for the depth images")
        return self._sensors.get(Stream.COLOUR) or self._sensors[Stream.DEPTH]


def _same_view(camera: Camera, other: Camera) -> bool:
    matrix = other.resized(camera.width, camera.height).matrix
    return camera.distortion == other.distortion and np.allclose(camera.matrix, matrix, rtol=0, atol=0.5)
