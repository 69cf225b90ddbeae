"""All that is derived from a keyframe's images, each part when it is first needed."""

from functools import cached_property

import msgspec
import numpy as np

from epivot.frame import Sensors
from epivot.geometry import Array
from epivot.mapping.degeneracy import open_directions
from epivot.mapping.keyframe import Keyframe
from epivot.mapping.place_index import Descriptors, pooled
from epivot.mapping.registration import Pyramid
from epivot.mapping.self_calibration import SelfCalibration
from epivot.mapping.verification import Appearance
from epivot.odometry.propose import Encoding, Vot

_DESCRIPTION_VERSION = 1  # raise it when a description's content changes: maps are then described again


class Description(msgspec.Struct, array_like=True):
    """What a map needs of every keyframe at once. It is stored, so that opening a map decodes no image."""

    descriptors: dict[Sensors, bytes]  # half precision
    typical_depth_m: float
    field_of_view: tuple[float, float, float, float]  # the image's edges at z = 1: left, top, right, bottom
    planes: list[tuple[float, ...]]  # the normal and the distance


def model_id(network: Vot) -> str:
    return f"{_DESCRIPTION_VERSION}:{network.engines[0].model.sha256[:16]}"


class Features:
    def __init__(self, raw: Keyframe, network: Vot, calibration: SelfCalibration) -> None:
        self.raw, self.keyframe = raw, calibration.corrected(raw)
        self.calibration, self._network = calibration, network
        self._encodings: dict[Sensors, Encoding] = {}

    @cached_property
    def pyramid(self) -> Pyramid:
        return Pyramid(self.keyframe, self.calibration)

    @cached_property
    def usable(self) -> Keyframe | None:
        """The keyframe without a sensor that shows nothing, such as colour in the dark."""
        if self.pyramid.has_colour:
            return self.keyframe if self.pyramid.has_depth else self.keyframe.only(Sensors.RGB)
        return self.keyframe.only(Sensors.DEPTH) if self.pyramid.has_depth else None

    @cached_property
    def appearance(self) -> Appearance:
        return Appearance(self.usable or self.keyframe, self.calibration)

    @cached_property
    def openness(self) -> Array:
        return open_directions(self.appearance)

    def encoding(self, sensors: Sensors = Sensors.RGBD) -> Encoding:
        frame = (self.usable or self.keyframe).frame.only(sensors)
        assert frame is not None
        if frame.sensors not in self._encodings:
            self._encodings[frame.sensors] = self._network.encode(frame)
        return self._encodings[frame.sensors]

    @cached_property
    def descriptors(self) -> Descriptors:
        present = {Sensors.RGB: self.pyramid.has_colour, Sensors.DEPTH: self.pyramid.has_depth}
        return {sensor: pooled(self.encoding(sensor)) for sensor in present if present[sensor]}

    def planes(self) -> list[tuple[float, ...]]:
        planes = self.appearance.planes.largest() if self.pyramid.has_depth else []
        return [(*plane.normal.tolist(), plane.distance_m) for plane in planes]

    def description(self) -> Description:
        return Description(
            {sensor: descriptor.astype("<f2").tobytes() for sensor, descriptor in self.descriptors.items()},
            self.keyframe.typical_depth_m,
            self.keyframe.field_of_view,
            self.planes(),
        )


def descriptors_of(description: Description) -> Descriptors:
    return {sensor: np.frombuffer(content, "<f2") for sensor, content in description.descriptors.items()}
