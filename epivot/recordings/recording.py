"""What folders and bags have in common: stamped images become frames, and nothing is lost unsaid."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from statistics import median
from typing import NamedTuple, TypeAlias

from epivot.camchain import ImuCalibration
from epivot.errors import InputError
from epivot.frame import Frame, Sensors
from epivot.geometry import BODY_T_OPTICAL, Array, Pose, invert
from epivot.range_limits import RangeLimits
from epivot.recordings.depth_scale import implausible
from epivot.recordings.hints import Hints
from epivot.recordings.pairing import AnyStream, Pair, Side, Stream, pairer_for
from epivot.sensors.imu import Imu
from epivot.trajectory import Trajectory

log = logging.getLogger(__name__)

_STREAMS: dict[Sensors, tuple[AnyStream, ...]] = {
    Sensors.RGBD: (*Stream, Side.RIGHT),
    Sensors.RGB: (Stream.COLOUR,),
    Sensors.DEPTH: (Stream.DEPTH,),
}
_SAME_EXPOSURE_NS = 3_000_000  # at 1 rad/s and a focal length of 300 px, the disparity is a pixel off
_HOPELESS = 100  # unreadable images of a stream before its first good one

Mapper: TypeAlias = Callable[[Callable, Iterable], Iterator]


class Shot(NamedTuple):
    """One image, decoded only if it is needed."""

    stream: AnyStream
    stamp_ns: int
    load: Callable[[], Frame]


class Recording(ABC):
    def __init__(self, path: Path, hints: Hints) -> None:
        self.path, self._hints = path, hints
        self.unused: dict[str, str] = {}  # streams that `frames` leaves out, with the reason
        self.image_counts: dict[AnyStream, int] = {}  # of the streams that it has
        self.source = ""  # of its frames: empty, unless it is one of another recording's other cameras
        self._first: Recording | None = None  # that other recording
        self.facts: dict[str, str] = {}  # what was found or assumed on opening it, for people to read
        self.skipped: Counter[str] = Counter()  # why the latest pass left images out
        self._first_errors: dict[str, InputError] = {}
        self._readable: set[AnyStream] = set()
        self._range, self._has_readings = RangeLimits(), False

    @property
    def ground_truth(self) -> Trajectory | None:
        """Poses of the colour camera's optical frame."""
        return None

    @property
    def wheels(self) -> Trajectory | None:
        """Wheel odometry's poses of the base."""
        return None

    def wheel_covariance(self, stamp_ns: int) -> Array | None:
        """The 6×6 covariance of the wheels' twist at that time, if the recording states one."""
        return None

    @property
    def other_cameras(self) -> dict[str, "Recording"]:
        """By name, which is the `source` of their frames. Each has its own `base_T_camera`."""
        return {}

    @property
    def imu(self) -> Imu | None:
        return None

    @property
    def imu_calibration(self) -> ImuCalibration | None:
        return self._hints.imu

    def imu_T_camera(self, stamp_ns: int) -> Pose | None:
        """At that time: a joint may lie between the two."""
        return self.imu and invert(self.imu.camera_T_imu)

    @property
    def mount_moves(self) -> bool:
        return False

    def poses(self, source: str) -> Trajectory:
        """True poses from a source that the user names: a TUM file."""
        if poses := Trajectory.read(Path(source), self._hints.time_unit or "s"):
            return poses
        raise InputError(f"{source} holds no poses")

    def base_T_camera(self, stamp_ns: int) -> Pose | None:
        """The camera's place on the robot at that time, if it is known.

        That of another camera always is: without a robot, the first camera's body stands in for the base.
        """
        if self._first is None:
            return self._mount(stamp_ns)
        base_T_first = self._first.base_T_camera(stamp_ns)
        return (BODY_T_OPTICAL if base_T_first is None else base_T_first) @ self._first_T_camera(stamp_ns)

    def frames(
        self, sensors: Sensors = Sensors.RGBD, stride: int = 1, mapper: Mapper = map
    ) -> Generator[Frame, None, None]:
        """Every frame, or one in `stride`. Stamps ascend, except where a bag's clock jumped back.

        With `ReadAhead.map` as the `mapper`, the next ones are read and decoded meanwhile.
        """
        streams = self._start_pass(sensors)
        pairs = _every(stride, self._pairs(self._shots(streams), streams))
        for images in mapper(lambda pair: [*map(_decode, (pair.colour, pair.depth, pair.right))], pairs):
            if frame := join(*map(self._usable, _STREAMS[Sensors.RGBD], images)):
                yield frame
        self._end_pass()

    def images(self) -> Iterator[Frame]:
        """Each colour, depth or right image as a frame of its own, in the order of recording."""
        shots = self._shots(self._start_pass(Sensors.RGBD))
        yield from filter(None, (self._usable(shot.stream, _decode(shot)) for shot in shots))
        self._end_pass()

    def frame_count(self, sensors: Sensors = Sensors.RGBD, stride: int = 1) -> int:
        """Roughly, without reading: images that find no partner add to it."""
        return -(-max(self.image_counts.get(stream, 0) for stream in _STREAMS[sensors]) // stride)

    def _mount(self, stamp_ns: int) -> Pose | None:
        return self._hints.mount

    def _first_T_camera(self, stamp_ns: int) -> Pose:
        """Of another camera than the first."""
        raise NotImplementedError

    @abstractmethod
    def _shots(self, streams: Collection[AnyStream]) -> Iterator[Shot]: ...

    def _pairs(self, shots: Iterable[Shot], streams: Collection[AnyStream]) -> Iterator[Pair[Shot]]:
        pairer = pairer_for(streams)
        kinds: set[tuple[bool, bool]] = set()
        apart_ns = []  # between left and right
        for shot in chain(shots, [None]):
            for pair in pairer.add(shot.stream, shot.stamp_ns, shot) if shot else pairer.flush():
                kinds.add((bool(pair.colour or pair.right), pair.depth is not None))
                if pair.colour and pair.right:
                    apart_ns.append(abs(pair.right.stamp_ns - pair.colour.stamp_ns))
                yield pair
        if kinds == {(True, False), (False, True)}:
            log.warning(
                "No depth image of %s is within 50 ms of a colour image: check their stamps", self.path
            )
        if Side.RIGHT in streams and not apart_ns:
            self._question("no right image is within 50 ms of a left one: check their stamps")
        elif apart_ns and median(apart_ns) > _SAME_EXPOSURE_NS:
            self._question(
                f"left and right images are stamped {median(apart_ns) / 1e6:.0f} ms apart. Unless they are "
                "exposed together, depth is wrong while the camera moves: pass --no-stereo"
            )
        for (stream, reason), count in pairer.dropped.items():
            self.skipped[f"{stream.value} image with a {reason} stamp"] += count
        if pairer.restarts:
            log.warning("The clock of %s jumps back (%d ×), and so do the stamps", self.path, pairer.restarts)

    def _usable(self, stream: AnyStream, image: Frame | InputError | None) -> Frame | None:
        if isinstance(image, InputError):
            self._unreadable(_unreadable_image(stream), image)
            if self.skipped[_unreadable_image(stream)] == _HOPELESS and stream is not Side.RIGHT:
                self._require_some(stream)
            return None
        if image is not None and stream not in self._readable:
            self._readable.add(stream)
            if doubt := implausible(image.depth_m):
                log.warning("In the first image %s: check --depth-scale", doubt)
        if image is not None and self.source:
            image = replace(image, source=self.source)
        if image is None or image.depth_m is None:
            return image
        self._has_readings = self._has_readings or bool(image.depth_m.any())
        return replace(image, depth_m=self._range.cleared(image.depth_m))

    def _question(self, doubt: str | None) -> None:
        if doubt:
            log.warning("%s: %s", self.path, doubt)

    def _unreadable(self, what: str, error: InputError) -> None:
        self._first_errors.setdefault(what, error)
        self.skipped[what] += 1

    def _require_some(self, stream: AnyStream) -> None:
        """A stream with no usable image is a mistake in the set-up, not damage to step over."""
        if stream not in self._readable and (error := self._first_errors.get(_unreadable_image(stream))):
            raise InputError(f"no {stream.value} image could be read: {error}")

    def _start_pass(self, sensors: Sensors) -> list[AnyStream]:
        self.skipped, self._first_errors, self._readable = Counter(), {}, set()
        self._range, self._has_readings = RangeLimits(), False
        streams = [stream for stream in _STREAMS[sensors] if stream in self.image_counts]
        if not streams:
            raise InputError(f"{self.path} has no {_STREAMS[sensors][0].value} images")
        return streams

    def _end_pass(self) -> None:
        for stream in Stream:
            self._require_some(stream)
        if Stream.DEPTH in self._readable and not self._has_readings:
            self._question("no depth image has a single reading")
        if limits := " and ".join(f"{limit_m:g} m" for limit_m in self._range.found_m):
            self.facts["Depth range"] = (
                f"readings of exactly {limits} are the sensor's limit, and are left out"
            )
        for what, count in self.skipped.items():
            first = f" (first: {self._first_errors[what]})" if what in self._first_errors else ""
            log.warning("Skipped %d × %s%s", count, what, first)


def join(colour: Frame | None, depth: Frame | None, right: Frame | None = None) -> Frame | None:
    """One frame from the frames of its images."""
    if right is not None:
        colour = right if colour is None else replace(colour, right=right.right, stereo=right.stereo)
    if colour is None or depth is None:
        return colour or depth
    return replace(colour, depth_m=depth.depth_m, depth_delay_s=(depth.stamp_ns - colour.stamp_ns) / 1e9)


def _decode(shot: Shot | None) -> Frame | InputError | None:
    """Touches nothing of the recording, so it runs in any thread."""
    try:
        return shot.load() if shot else None
    except InputError as error:
        return error


def _every(stride: int, pairs: Iterable[Pair[Shot]]) -> Iterator[Pair[Shot]]:
    """One of each `stride` frames: the first that has both images, so that no stride loses a slow stream."""
    pairs = iter(pairs)
    for chosen in pairs:
        for pair in islice(pairs, stride - 1):
            if _is_whole(pair) and not _is_whole(chosen):
                chosen = pair
        yield chosen


def _is_whole(pair: Pair[Shot]) -> bool:
    return bool(pair.colour and (pair.depth or pair.right))


def _unreadable_image(stream: AnyStream) -> str:
    return f"unreadable {stream.value} image"
