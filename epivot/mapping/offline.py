"""Maps a whole recording, or locates it in a map, and measures the run."""

import time
from contextlib import suppress
from dataclasses import dataclass

from epivot.errors import InputError
from epivot.frame import Frame, Sensors
from epivot.geometry import Pose
from epivot.mapping.map import Map
from epivot.mapping.mapper import Mapper
from epivot.mapping.objects import ObjectPlaces
from epivot.mapping.path import PathLog
from epivot.mapping.relocaliser import locate_frame
from epivot.mapping.self_calibration import SensorTiming
from epivot.mapping.settings import MappingSettings
from epivot.odometry import Odometry, OdometrySettings
from epivot.recordings import Recording
from epivot.recordings.frame_reader import FrameReader
from epivot.retrieval import RetrievalSettings
from epivot.retrieval.spotter import Spotter
from epivot.sensors.stereo_depth import with_stereo_depth
from epivot.settings import Settings
from epivot.trajectory import Trajectory, compare

_SAVE_EVERY_S = 1.0
_SPOT_EVERY_NS = 180_000_000


class RunSettings(Settings, frozen=True):
    mapping: MappingSettings = MappingSettings()
    odometry: OdometrySettings = OdometrySettings()
    retrieval: RetrievalSettings = RetrievalSettings()


@dataclass(frozen=True, eq=False)
class Run:
    frames: int
    path: Trajectory  # in the map's frame, of the frames whose place is known
    odometry: Trajectory | None  # of every frame
    truth: Trajectory | None
    cpu_s: float  # of every thread but those that read and decode
    keyframes: int  # in the map
    loops: int

    def figures(self) -> dict[str, float]:
        figures = {
            "frames": self.frames,
            "located": len(self.path),
            "keyframes": self.keyframes,
            "loops": self.loops,
            "length_m": round(self.path.length_m, 4),
            "cpu_ms_per_frame": round(1e3 * self.cpu_s / self.frames, 3),
        }
        for name, path in (("ate_m", self.path), ("odometry_ate_m", self.odometry)):
            if self.truth and path:
                with suppress(InputError):  # the ground truth covers none of it
                    figures[name] = round(compare(path, self.truth).ate_m, 6)
        return figures

    def headline(self) -> dict[str, str]:
        figures = self.figures()
        errors = {"ATE": "ate_m", "ATE of the odometry": "odometry_ate_m"}
        return {
            **{name: f"{100 * figures[key]:.2f} cm" for name, key in errors.items() if key in figures},
            "Frames located": f"{figures['located']} of {self.frames}",
            "Path": f"{figures['length_m']:.2f} m",
            "Keyframes": f"{self.keyframes}",
            "Loops": f"{self.loops}",
            "CPU a frame": f"{figures['cpu_ms_per_frame']:.1f} ms",
        }


def timing_of(odometry: Odometry) -> SensorTiming:
    """For `Mapper.timing`."""
    calibration = odometry._cameras[""]._calibration
    assert calibration
    times = *calibration.readouts_s, calibration._offset_s
    sigmas_s = tuple(calibration._smoother.marginal(one).item() ** 0.5 for one in times)
    return SensorTiming(tuple(float(one.value[0]) for one in times), sigmas_s)


def map_recording(
    recording: Recording,
    odometry: Odometry,
    map_: Map,
    sensors: Sensors = Sensors.RGBD,
    stride: int = 1,
    spotter: Spotter | None = None,
    truth: Trajectory | None = None,
) -> Run:
    """Adds to the map, whose file is written as it grows. With a spotter, it remembers objects too."""
    frames, mapper, path = FrameReader(recording, sensors, stride), Mapper(map_), PathLog()
    places, spotted_ns, saved_s = ObjectPlaces(map_.file), 0, time.monotonic()
    for frame in frames:
        estimate = odometry.track(frame)
        mapper.base_T_camera = odometry.base_T_camera  # the camera may move on the robot
        mapper.timing = timing_of(odometry)
        location = mapper.update(frame, estimate)
        path.add(estimate, mapper, frame)
        if spotter and location and frame.stamp_ns - spotted_ns >= _SPOT_EVERY_NS:
            spot_objects(spotter, places, map_, frame, location.map_T_camera)
            spotted_ns = frame.stamp_ns
        if time.monotonic() - saved_s > _SAVE_EVERY_S:
            map_.save()
            saved_s = time.monotonic()
    mapper.finish()
    places.save()
    return Run(
        frames.count, path.in_map(map_), path.odometry, truth, frames.cpu_s, len(map_), len(map_.loops)
    )


def spot_objects(spotter: Spotter, places: ObjectPlaces, map_: Map, frame: Frame, map_T_camera: Pose) -> None:
    frame = with_stereo_depth(frame)
    map_.save()  # objects hang on the file's keyframes
    places.recall(spotter.memory)
    spotter.look(frame, map_T_camera)
    places.remember(spotter.memory.objects, frame, map_T_camera)


def locate_recording(
    recording: Recording,
    odometry: Odometry | None,
    map_: Map,
    sensors: Sensors = Sensors.RGBD,
    stride: int = 1,
    truth: Trajectory | None = None,
) -> Run:
    """The poses as a robot would have had them. Without an odometry, each frame is located by itself."""
    frames, mapper, poses = FrameReader(recording, sensors, stride), Mapper(map_), []
    for frame in frames:
        if odometry is None:
            pose = locate_frame(map_, frame)
        else:
            estimate, mapper.timing = odometry.track(frame), timing_of(odometry)
            location = mapper.update(frame, estimate)
            pose = location.map_T_camera if location else None
        if pose is not None:
            poses.append((frame.stamp_ns, pose))
    return Run(
        frames.count, Trajectory.from_poses(poses), None, truth, frames.cpu_s, len(map_), len(map_.loops)
    )
