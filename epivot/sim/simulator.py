"""A robot with a camera in a building. Subclasses supply the building; motion and noise are shared."""

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from epivot.errors import InputError
from epivot.frame import Action, Frame
from epivot.geometry import Array, Pose, exp, make_pose, planar_pose, yaw_rad
from epivot.sensors.imu import Imu
from epivot.sensors.stereo import StereoCamera
from epivot.sim import noise
from epivot.sim.inertial import SimulatedImu
from epivot.sim.path import SmoothPath
from epivot.sim.renderer import View
from epivot.sim.scene import PlacedObject
from epivot.sim.settings import OptionalSensor, SimulatorSettings
from epivot.sim.wheels import SimulatedWheels, WheelReading

ACTION_S = 1.0  # how long a discrete action takes
SECOND_CAMERA = "second"  # the `source` of its frames
_LAG_S = 0.1  # with an IMU, the robot follows its commands this much later, and smoothly
_START_NS = 1_000_000_000  # ROS reads a stamp of zero as "unset"
_MAX_DRIVE_S = 3600.0
_MAX_SPEED = 1000.0  # m/s and rad/s
OFF_FLOOR_M = 0.5  # a start or goal may be this far from free floor


class TopDown(NamedTuple):
    free: NDArray[np.bool_]  # rows run along y, from its lowest value
    extent_m: tuple[float, float, float, float]  # x0, x1, y0, y1


class Floor(Protocol):
    """Where the robot's centre can be. Points are (x, y, z) in the world."""

    def random_point(self, rng: np.random.Generator) -> Array: ...

    def snap(self, point: ArrayLike) -> Array:
        """The nearest free point."""

    def advance(self, start: ArrayLike, end: ArrayLike) -> tuple[Array, bool]:
        """Where a straight move stops, and whether it hit something. The robot does not slide along walls."""

    def shortest_path(self, start: ArrayLike, goal: ArrayLike) -> Array | None:
        """(N, 3) corners from start to goal, or None if there is no way."""

    def top_down(self, z_m: float) -> TopDown: ...


@dataclass(frozen=True, eq=False)
class Observation:
    frame: Frame | None  # what the robot's sensors deliver: None when all its images are cut
    uncut: Frame  # the same before the cuts
    boxes: dict[str, tuple[int, int, int, int]]  # x0, y0, x1, y1 of what shows of each placed object
    # Each of these is None when the robot lacks the sensor, or it is cut.
    imu: Imu | None = None  # the samples since the previous observation
    wheels: WheelReading | None = None
    second: Frame | None = None  # of the second camera, and a little older than `frame`


class Simulator(abc.ABC):
    floor: Floor
    objects: Sequence[PlacedObject]
    _depth_distortion: NDArray | None = None

    def __init__(self, settings: SimulatorSettings) -> None:
        """Subclasses call this once they have a floor."""
        self.settings, self.camera, self.base_T_camera = settings, settings.intrinsics, settings.base_T_camera
        stereo = settings.stereo
        self.stereo = StereoCamera(self.camera, stereo.left_T_right) if stereo.enabled else None
        self.stamp_ns = _START_NS  # never goes back, even at a reset
        self.reset()
        self.observe()  # loads the compiled loops now, so that no frame waits for them

    @abc.abstractmethod
    def render(self, world_T_camera: Pose) -> View:
        """The view from any pose, without noise."""

    def close(self) -> None:  # noqa: B027 (the built-in simulator holds nothing to release)
        """Release the renderer."""

    @property
    def world_T_camera(self) -> Pose:
        return self.world_T_base @ self.base_T_camera

    def reset(self, world_T_base: Pose | None = None, seed: int | None = None) -> None:
        """Put the robot down, at random by default. The same pose, seed and commands give the same images."""
        self._seed = self.settings.seed if seed is None else seed
        self._motors = np.random.default_rng([self._seed, 0])
        if world_T_base is None:
            rng = np.random.default_rng([self._seed, 1])
            world_T_base = on_floor(self.floor.random_point(rng), rng.uniform(-math.pi, math.pi))
        if not np.isfinite(world_T_base).all():
            raise InputError("the robot's start pose is not finite")
        wanted = world_T_base[:3, 3]
        if not math.dist(position := self.floor.snap(wanted), wanted) < OFF_FLOOR_M:
            raise InputError(f"the robot cannot stand at {wanted.round(2).tolist()}: no free floor is near")
        self.world_T_base = self._commanded = on_floor(position, yaw_rad(world_T_base))
        self._reset_ns = self.stamp_ns
        self._action: Action | None = None
        imu, wheels = self.settings.imu, self.settings.wheels
        self._lag_s = _LAG_S * imu.enabled
        self.path = SmoothPath(self.world_T_base, self._lag_s)
        self.imu = SimulatedImu(imu, self.base_T_camera, self.stamp_ns, self._seed) if imu.enabled else None
        self.wheels = SimulatedWheels(wheels, self.stamp_ns, self._seed) if wheels.enabled else None
        self._samples: list[Imu] = []
        self._wait(self.stamp_ns)

    def step(self, action: Action) -> bool:
        """Carry out a discrete action with motor noise. Returns whether the robot hit something."""
        self._action, end_ns = action, self.stamp_ns + round(ACTION_S * 1e9)
        motion = noise.noisy_motion(action, self._motors, self.settings.motor_noise)
        collided = self._move(motion, end_ns - round(2e9 * self._lag_s))  # at rest by the end
        self._wait(end_ns)
        return collided

    def drive(self, speed_m_s: float, turn_rad_s: float, duration_s: float) -> bool:
        """Follow an arc exactly; against an obstacle the robot only turns. Returns whether it hit one."""
        if not (abs(speed_m_s) + abs(turn_rad_s) <= _MAX_SPEED and 0 <= duration_s <= _MAX_DRIVE_S):
            raise InputError(f"cannot drive at {speed_m_s} m/s and {turn_rad_s} rad/s for {duration_s} s")
        self._action, start_ns, duration_ns = None, self.stamp_ns, round(duration_s * 1e9)
        twist = np.array([speed_m_s, 0, 0, 0, 0, turn_rad_s]) * duration_s
        chords = min(math.ceil(abs(twist[5]) / 0.1), 1000) or 1
        ends_ns = [start_ns + duration_ns * (chord + 1) // chords for chord in range(chords)]
        collisions = [self._move(exp(twist / chords), end_ns) for end_ns in ends_ns]
        return any(collisions)

    def observe(self) -> Observation:
        """Noise and cuts depend on the seed and the time alone, so not on how often anyone looks."""
        elapsed_ns, colour, depth = self.stamp_ns - self._reset_ns, self.settings.colour, self.settings.depth
        rng = np.random.default_rng([self._seed, 2, elapsed_ns])
        colour_cut, depth_cut = (faults.is_cut(elapsed_ns / 1e9, rng.random()) for faults in (colour, depth))
        view = self.render(self.world_T_camera)
        rgb = noise.noisy_colour(view.rgb, rng, colour.noise)
        depth_m = noise.noisy_depth(view.depth_m, rng, depth.noise, self._depth_distortion)
        uncut = Frame(self.stamp_ns, self.camera, rgb, depth_m, action=self._action)
        right_cut = True
        if self.stereo:
            faults, rng = self.settings.stereo, np.random.default_rng([self._seed, 7, elapsed_ns])
            right_cut = faults.is_cut(elapsed_ns / 1e9, rng.random())
            right = self.render(self.world_T_camera @ self.stereo.left_T_right).rgb
            uncut = replace(uncut, right=noise.noisy_colour(right, rng, faults.noise), stereo=self.stereo)
        frame = _without(uncut, colour_cut, depth_cut, right_cut)
        others = self._take_samples(), self._read_wheels(), self._second_frame()
        return Observation(frame, uncut, self._boxes(view), *others)

    def _move(self, before_T_after: Pose, end_ns: int) -> bool:
        wanted = self._commanded @ before_T_after
        position, collided = self.floor.advance(self._commanded[:3, 3], wanted[:3, 3])
        self._commanded = on_floor(position, yaw_rad(wanted))
        self.path.extend(self.stamp_ns, end_ns, self._commanded)
        self._wait(end_ns)
        return collided

    def _wait(self, until_ns: int) -> None:
        self.stamp_ns = until_ns
        self.world_T_base = self.path([until_ns])[0] if self._lag_s else self._commanded
        if self.imu:
            self._samples.append(self.imu.read(self.path, until_ns))
        if self.wheels:
            self.wheels.roll(self.path, until_ns)

    def _take_samples(self) -> Imu | None:
        batches, self._samples = [batch for batch in self._samples if len(batch.stamps_ns)], []
        if not batches:
            return None
        stamps_ns, gyro, accel, mounts = zip(*batches, strict=True)
        return Imu(np.concatenate(stamps_ns), np.concatenate(gyro), np.concatenate(accel), mounts[0])

    def _read_wheels(self) -> WheelReading | None:
        if self.wheels is None or self._draws(self.settings.wheels, 5) is None:
            return None
        return self.wheels.at(self.stamp_ns)

    def _second_frame(self) -> Frame | None:
        second = self.settings.second_camera
        stamp_ns = self.stamp_ns - round(second.earlier_s * 1e9)
        if stamp_ns < self._reset_ns or (rng := self._draws(second, 6)) is None:
            return None
        view = self.render(self.path([stamp_ns])[0] @ second.base_T_camera)
        rgb = noise.noisy_colour(view.rgb, rng, second.noise)
        depth_m = noise.noisy_depth(view.depth_m, rng, second.noise, self._depth_distortion)
        return Frame(stamp_ns, self.camera, rgb, depth_m if second.depth else None, source=SECOND_CAMERA)

    def _draws(self, sensor: OptionalSensor, stream: int) -> np.random.Generator | None:
        """The source of a sensor's noise at this time, or None if the sensor delivers nothing."""
        if not sensor.enabled:
            return None
        elapsed_ns = self.stamp_ns - self._reset_ns
        rng = np.random.default_rng([self._seed, stream, elapsed_ns])
        return None if sensor.is_cut(elapsed_ns / 1e9, rng.random()) else rng

    def _boxes(self, view: View) -> dict[str, tuple[int, int, int, int]]:
        names = {placed.instance: placed.name for placed in self.objects}
        spans = ndimage.find_objects(view.instance) if names else []
        return {
            names[instance]: (span[1].start, span[0].start, span[1].stop, span[0].stop)
            for instance, span in enumerate(spans, 1)
            if span
        }


def _without(frame: Frame, colour: bool, depth: bool, right: bool) -> Frame | None:
    if colour and depth and right:
        return None
    return replace(
        frame,
        rgb=None if colour else frame.rgb,
        depth_m=None if depth else frame.depth_m,
        right=None if right else frame.right,
    )


def on_floor(position: ArrayLike, heading_rad: float) -> Pose:
    """`world_T_base` for a level robot."""
    return make_pose(planar_pose(0, 0, heading_rad)[:3, :3], position)
