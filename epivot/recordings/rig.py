"""Turns a camera's messages into frames, using its latest camera info and TF. Bags and nodes share it."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from epivot.calibration import Calibration
from epivot.camera import Camera
from epivot.errors import InputError
from epivot.frame import Frame
from epivot.geometry import BODY_T_OPTICAL, Pose, invert
from epivot.range_limits import RangeLimits
from epivot.recordings.decoding import (
    Distortion,
    decode_colour,
    decode_depth,
    frame_id,
    is_rectified,
    stamp_ns,
)
from epivot.recordings.pairing import AnyStream, Side, Stream
from epivot.recordings.pixels import fit_camera
from epivot.recordings.recording import join
from epivot.recordings.registration import register_depth
from epivot.recordings.stereo import left_T_right
from epivot.recordings.transforms import TransformTree
from epivot.sensors.stereo import StereoCamera


class _Sensor(NamedTuple):
    camera: Camera
    frame: str
    calibration: Calibration
    rectified: bool


class Rig:
    """Frames are in the colour camera's optical frame, or in the depth camera's if there is no other."""

    def __init__(
        self,
        transforms: TransformTree | None = None,
        depth_scale: float = 0.0,
        distortion: Distortion = "auto",
        body_axes: bool | None = None,
    ) -> None:
        self.transforms = transforms or TransformTree()
        self.depth_scale = depth_scale  # units a metre; 0 follows the encoding
        self.body_axes = body_axes  # whether the images' frame has x forward; None leaves it to `mount`
        self.left_T_right: Pose | None = None  # of a stereo pair, in place of what camera info and TF say
        self._distortion = distortion
        # Replaced and never changed, so that a shallow copy of the rig keeps the calibration of its moment.
        self._sensors: dict[AnyStream, _Sensor] = {}
        self._image_frames: dict[AnyStream, str] = {}

    def set_info(self, stream: AnyStream, message: Any, image_topic: str = "") -> None:
        """An empty or invalid `CameraInfo` raises, and leaves the last good one in use."""
        self.set_calibration(stream, Calibration.from_message(message), frame_id(message), image_topic)

    def set_calibration(
        self, stream: AnyStream, calibration: Calibration, frame: str, image_topic: str
    ) -> None:
        rectified = is_rectified(image_topic, calibration, self._distortion)
        sensor = _Sensor(calibration.camera(rectified), frame, calibration, rectified)
        self._sensors = {**self._sensors, stream: sensor}

    def set_image_frame(self, stream: AnyStream, frame: str) -> None:
        """It stands in where the camera info names no frame."""
        self._image_frames = {**self._image_frames, stream: frame}

    @property
    def optical_frame(self) -> str | None:
        """None until there is camera info."""
        return self._reference().frame if self._sensors.keys() - {Side.RIGHT} else None

    @property
    def doubts(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (one.calibration.doubt for one in self._sensors.values()))))

    def mount(self, base: str, at_ns: int | None = None) -> Pose | None:
        """`base_T_camera` at that stamp, or else the newest. None while TF does not connect the two."""
        frame = self.optical_frame
        if frame is not None and len(self.transforms.ancestors(frame)) == 1 and frame != base:
            frame = self._image_frames.get(Stream.COLOUR) or frame  # a camera info may keep a default name
        if frame is None or (base_T_frame := self.transforms.lookup(base, frame, at_ns)) is None:
            return None
        if self.body_axes is None:  # decided once, since an arm may later point the camera anywhere
            self.body_axes = self.transforms.has_body_axes(base, frame)
        return base_T_frame @ BODY_T_OPTICAL if self.body_axes else base_T_frame

    def stereo(self) -> StereoCamera:
        """The right camera. It raises while the camera infos and TF do not describe a stereo pair."""
        left, right = self._sensor(Stream.COLOUR), self._sensor(Side.RIGHT)
        if left is None or right is None:
            raise InputError(f"no camera info for the {'right' if left else 'left'} images")
        if self.left_T_right is not None:
            return StereoCamera(right.camera, self.left_T_right)
        by_tf = self.transforms.lookup(left.frame, right.frame)
        if by_tf is not None and self.body_axes:
            by_tf = invert(BODY_T_OPTICAL) @ by_tf @ BODY_T_OPTICAL
        rectified = left.rectified or right.rectified
        return StereoCamera(right.camera, left_T_right(left.calibration, right.calibration, rectified, by_tf))

    def frame(self, colour: Any | None, depth: Any | None, right: Any | None = None) -> Frame:
        joined = join(
            None if colour is None else self._colour(colour),
            None if depth is None else self._depth(depth),
            None if right is None else self._right(right),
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

    def _right(self, message: Any) -> Frame:
        stereo, rgb = self.stereo(), decode_colour(message)
        if (camera := fit_camera(stereo.camera, rgb, "the right image")) is not stereo.camera:
            stereo = replace(stereo, camera=camera)
        return Frame(stamp_ns(message), self._reference().camera, right=rgb, stereo=stereo)

    def _depth(self, message: Any) -> Frame:
        reference = self._reference()
        depth_m = decode_depth(message, self.depth_scale)
        return Frame(
            stamp_ns(message), reference.camera, depth_m=self._registered(depth_m, frame_id(message))
        )

    def _registered(self, depth_m: NDArray[np.float32], frame: str) -> NDArray[np.float32]:
        colour, depth = self._reference(), self._sensor(Stream.DEPTH)
        # Drivers that register depth relabel its images, but not always its camera info.
        relabelled = depth is not None and frame == colour.frame != depth.frame
        if depth is None or relabelled or Stream.COLOUR not in self._sensors:
            if depth is None and frame and colour.frame and frame != colour.frame:
                raise InputError(
                    f"depth is in frame {frame!r} and colour in {colour.frame!r}: use the driver's aligned "
                    "depth, or supply the depth's camera info and the TF between the two"
                )
            fit_camera(colour.camera, depth_m, "depth")
            return depth_m
        camera = fit_camera(depth.camera, depth_m, "depth")
        # OAK's driver aligns depth with the colour image as it is, and states no distortion for it.
        unstated = depth.frame == colour.frame and not any(depth.calibration.d)
        same_lens = _same_matrix(camera, colour.camera) and (
            unstated or camera.distortion == colour.camera.distortion
        )
        colour_T_depth = self._extrinsics(colour.frame, depth.frame, same_lens)
        if same_lens and np.abs(colour_T_depth - np.eye(4)).max() <= 1e-5:
            return depth_m
        # From the side, readings that were clipped to the range would no longer be all the same.
        depth_m = RangeLimits().cleared(depth_m)
        registered = register_depth(depth_m, camera, colour.camera, colour_T_depth)
        if not registered.any() and np.count_nonzero(depth_m) > depth_m.size / 2:
            raise InputError(
                f"no depth lands in the colour image: check the TF from {depth.frame!r} to {colour.frame!r}, "
                "and the depth's unit"
            )
        return registered

    def _extrinsics(self, colour_frame: str, depth_frame: str, same_lens: bool) -> Pose:
        pose = self.transforms.lookup(colour_frame, depth_frame)
        # Two real lenses never share a calibration, so such depth was registered whatever its label says.
        if pose is None and not same_lens and colour_frame and depth_frame:
            raise InputError(f"no TF from {depth_frame!r} to {colour_frame!r} to register depth to colour")
        if pose is None or colour_frame == depth_frame:
            return np.eye(4)
        # Both lenses of one camera look the same way, which shows the axes of the depth's frame.
        pose = invert(BODY_T_OPTICAL) @ pose if self.body_axes else pose
        return pose @ BODY_T_OPTICAL if pose[2, 0] > 0.99 else pose

    def _sensor(self, stream: AnyStream) -> _Sensor | None:
        sensor = self._sensors.get(stream)
        return sensor and sensor._replace(frame=sensor.frame or self._image_frames.get(stream, ""))

    def _reference(self) -> _Sensor:
        if (sensor := self._sensor(Stream.COLOUR) or self._sensor(Stream.DEPTH)) is None:
            raise InputError("no camera info for the depth images")
        return sensor


@lru_cache(maxsize=16)
def _same_matrix(camera: Camera, other: Camera) -> bool:
    return np.allclose(camera.matrix, other.resized(camera.width, camera.height).matrix, rtol=0, atol=0.5)
