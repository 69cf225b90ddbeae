"""What goes wrong in front of a camera, drawn into five-second clips of real and simulated motion."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import cv2
import numpy as np

from epivot.camera import Camera
from epivot.frame import Frame
from epivot.geometry import Pose, invert, make_pose
from epivot.recordings import open_recording
from epivot.sim import SimulatorSettings, Tour, open_simulator
from epivot.sim.homes import textures
from epivot.sim.noise import noisy_colour, noisy_depth
from epivot.sim.renderer import Renderer
from epivot.sim.scene import Image, Mesh, Scene

CLIP_S, START_S = 5.0, 0.7  # every fault starts this far into its clip
_HOME_PERIOD_S, _REAL_NOISE = 1 / 15, 0.08


@dataclass(frozen=True)
class Clip:
    name: str
    frames: list[Frame]
    truth: list[Pose]  # `world_T_camera`
    distance_m: float  # of the scene, typically
    noise: float  # of its colour, as a multiple of Habitat's
    base_T_camera: Pose | None = None

    @property
    def times_s(self) -> list[float]:
        """Since the fault's start."""
        return [(frame.stamp_ns - self.frames[0].stamp_ns) / 1e9 - START_S for frame in self.frames]


def real_clip(folder: Path, name: str, first: int) -> Clip:
    """At half size, which is what the odometry would shrink it to."""
    recording, frames = open_recording(folder / name), []
    for frame in islice(recording.frames(), first, first + round(30 * CLIP_S)):
        assert frame.rgb is not None
        camera = frame.camera.resized(frame.camera.width // 2, frame.camera.height // 2)
        rgb = np.asarray(cv2.resize(frame.rgb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), np.uint8)
        depth_m = None if frame.depth_m is None else frame.depth_m[::2, ::2].copy()
        frames.append(replace(frame, camera=camera, rgb=rgb, depth_m=depth_m))
    assert recording.ground_truth is not None
    truth = [pose for frame in frames if (pose := recording.ground_truth.at(frame.stamp_ns)) is not None]
    return Clip(f"{name} from frame {first}", frames, truth, _distance_m(frames), _REAL_NOISE)


def home_clip(home: int) -> Clip:
    """The stretch of a home's tour that goes furthest."""
    simulator, count = open_simulator(SimulatorSettings(home=home)), round(CLIP_S / _HOME_PERIOD_S)
    tour = Tour(simulator, _HOME_PERIOD_S)
    first = int(np.convolve([speed for speed, _ in tour.commands], np.ones(count), "valid").argmax())
    simulator.reset(tour.start, seed=0)
    frames, truth = [], []
    for number, command in enumerate(tour.commands[: first + count]):
        if number >= first:
            frames.append(simulator.observe().uncut)
            truth.append(simulator.world_T_camera)
        simulator.drive(*command, _HOME_PERIOD_S)
    return Clip(f"home {home}", frames, truth, _distance_m(frames), 1.0, simulator.base_T_camera)


def _distance_m(frames: list[Frame]) -> float:
    """Without depth, that of a desk."""
    medians = [np.median(f.depth_m[f.depth_m > 0]) for f in frames[::10] if f.depth_m is not None]
    return float(np.median(medians)) if medians else 1.1


Fault: TypeAlias = Callable[[Clip], list[Frame]]


def for_a_while(spoil: Callable[[Frame, np.random.Generator], Frame], duration_s: float) -> Fault:
    def fault(clip: Clip) -> list[Frame]:
        rng = np.random.default_rng(0)
        return [
            spoil(frame, rng) if 0.5 < time_s < 0.5 + duration_s else frame
            for frame, time_s in zip(clip.frames, clip.times_s, strict=True)
        ]

    return fault


def _flat(frame: Frame, grey: np.ndarray | float, rng: np.random.Generator) -> Frame:
    """With no depth readings."""
    rgb = noisy_colour(np.full((frame.camera.height, frame.camera.width, 3), grey, np.uint8), rng, 0.12)
    return replace(frame, rgb=rgb, depth_m=None if frame.depth_m is None else np.zeros_like(frame.depth_m))


def _blank_wall(clip: Clip) -> list[Frame]:
    """For a second, the camera moves in front of nothing else."""
    camera, world_T_wall = clip.frames[0].camera, clip.truth[np.searchsorted(clip.times_s, 1.0)]
    rays = camera.rays(np.indices((camera.height, camera.width))[::-1].reshape(2, -1).T)
    poses = {frame: invert(world_T_wall) @ pose for frame, pose in zip(clip.frames, clip.truth, strict=True)}

    def facing_it(frame: Frame, rng: np.random.Generator) -> Frame:
        depth_m = ((1.0 - poses[frame][2, 3]) / (rays @ poses[frame][2, :3])).astype(np.float32)
        readings = None if frame.depth_m is None else noisy_depth(depth_m.reshape(camera.height, -1), rng)
        return replace(_flat(frame, 150, rng), depth_m=readings)

    return for_a_while(facing_it, 1.0)(clip)


def _covered(frame: Frame, rng: np.random.Generator) -> Frame:
    """A dark blur, too near for depth."""
    size = frame.camera.width, frame.camera.height
    blur = cv2.resize(rng.uniform(5, 60, (3, 4, 3)), size, interpolation=cv2.INTER_CUBIC)
    return _flat(frame, blur.clip(0), rng)


def _exposed(gain: float) -> Callable[[Frame, np.random.Generator], Frame]:
    return lambda frame, _: replace(frame, rgb=cv2.convertScaleAbs(frame.rgb, alpha=gain))  # type: ignore[arg-type]


def _bold(rng: np.random.Generator) -> Image:
    return rng.integers(0, 255, (16, 16, 3), np.uint8).repeat(16, 0).repeat(16, 1)


@dataclass(frozen=True)
class Passer:
    """A column that is a third of the view wide at the middle of its way, lit and textured."""

    texture: Callable[[np.random.Generator], Image]
    # Seconds; how far right, where ±1 is just out of view; distance, as a share of the scene's.
    way: tuple[tuple[float, float, float], ...]
    thickness: float = 0.6  # over its width
    carried: bool = False  # its way is fixed to the camera; otherwise, to the world
    turned: bool = False  # by a quarter, so that right is down
    width: float = 1 / 3

    def __call__(self, clip: Clip) -> list[Frame]:
        camera, rng = clip.frames[0].camera, np.random.default_rng(0)
        times_s, rights, shares = np.array(self.way).T
        half_view = (camera.height if self.turned else camera.width) / 2 / camera.fx
        distances_m = shares * clip.distance_m
        radius_m = self.width * half_view * distances_m.mean()
        rights_m = rights * (half_view * distances_m + 1.2 * radius_m)
        renderer, pixels = Renderer(Scene([self._column(radius_m, rng)])), _undistorted_pixels(camera)
        turn = make_pose([[0, -1, 0], [1, 0, 0], [0, 0, 1]], np.zeros(3)) if self.turned else np.eye(4)
        middle = clip.truth[np.searchsorted(clip.times_s, times_s.mean())]
        frames = []
        for frame, world_T_camera, time_s in zip(clip.frames, clip.truth, clip.times_s, strict=True):
            right_m, distance_m = (np.interp(time_s, times_s, each) for each in (rights_m, distances_m))
            # Before and after its way it hurries off, since the camera may be looking there.
            early_s, late_s = max(times_s[0] - time_s, 0), max(time_s - times_s[-1], 0)
            right_m += 1.5 * clip.distance_m * (rights[0] * early_s + rights[-1] * late_s)
            world_T_way = (world_T_camera if self.carried else middle) @ turn
            world_T_thing = world_T_way @ make_pose(np.eye(3), [right_m, 0, distance_m])
            rgb, depth_m, _ = renderer.render(camera.pinhole, invert(world_T_thing) @ world_T_camera)
            rgb = noisy_colour(cv2.remap(rgb, pixels, None, cv2.INTER_LINEAR), rng, clip.noise)  # type: ignore[call-overload]
            frames.append(_in_front(frame, rgb, cv2.remap(depth_m, pixels, None, cv2.INTER_NEAREST), rng))  # type: ignore[call-overload]
        return frames

    def _column(self, radius_m: float, rng: np.random.Generator, sides: int = 32) -> Mesh:
        along, angle = np.repeat([-8.0, 8.0], sides + 1), np.tile(np.linspace(0, math.tau, sides + 1), 2)
        vertices = radius_m * np.column_stack([np.sin(angle), along, self.thickness * np.cos(angle)])
        faces = (np.arange(sides)[:, None] + [0, 1, sides + 1, 1, sides + 2, sides + 1]).reshape(-1, 3)
        uv = np.column_stack([vertices[:, 0] / radius_m + 1, along]) / 3
        light = np.outer(0.7 - 0.2 * np.cos(angle + 0.6), np.ones(3))
        return Mesh(vertices, faces, uv, light, self.texture(rng), two_sided=True)


def _undistorted_pixels(camera: Camera) -> np.ndarray:
    pixels = np.indices((camera.height, camera.width))[::-1].reshape(2, -1).T
    return camera.pinhole.project(camera.rays(pixels)).reshape(camera.height, -1, 2).astype(np.float32)


def _in_front(frame: Frame, rgb: Image, depth_m: np.ndarray, rng: np.random.Generator) -> Frame:
    assert frame.rgb is not None
    shown, readings = depth_m > 0, None
    if frame.depth_m is not None:
        shown &= (depth_m < frame.depth_m) | (frame.depth_m == 0)
        readings = np.where(shown, noisy_depth(depth_m, rng), frame.depth_m)
    return replace(frame, rgb=np.where(shown[..., None], rgb, frame.rgb), depth_m=readings)


SPOILERS: dict[str, Fault] = {
    "lens covered for 1 s": for_a_while(_covered, 1.0),
    "black for 0.3 s": for_a_while(lambda frame, rng: _flat(frame, 0, rng), 0.3),
    "blank wall for 1 s": _blank_wall,
    "exposure cut to a third": for_a_while(_exposed(1 / 3), 1.5),
    "exposure doubled": for_a_while(_exposed(2), 1.5),
}
PASSERS: dict[str, Fault] = {
    "bold board, carried across": Passer(_bold, ((0, -1, 0.45), (3, 1, 0.45)), 0.02, carried=True),
    "walks across": Passer(textures.collage, ((0, 1, 0.6), (2, -1, 0.6))),
    "hurries across": Passer(textures.poster, ((0.6, -1, 0.4), (1.4, 1, 0.4))),
    "creeps in and out": Passer(textures.rug, ((0, 1, 0.7), (2, 0.4, 0.7), (4, 1, 0.7))),
    "stops, then goes on": Passer(textures.bricks, ((0, -1, 0.6), (1, 0, 0.6), (2, 0, 0.6), (3, 1, 0.6))),
    "plain, walks across": Passer(textures.plaster, ((0, -1, 0.5), (2.5, 1, 0.5))),
    "comes nearer": Passer(textures.motif, ((0, 1, 0.9), (3, -1, 0.4))),
    "sweeps down": Passer(textures.planks, ((0, -1, 0.5), (2, 1, 0.5)), turned=True),
    "keeps pace ahead": Passer(
        textures.collage, ((0, 1, 0.5), (0.8, 0.2, 0.5), (2.2, 0, 0.55), (3, -1, 0.5)), carried=True
    ),
    "creeping from the start": Passer(textures.rug, ((-1, 0, 0.7), (1, 0.4, 0.7), (3, 1, 0.7))),
    "ahead from the start": Passer(textures.poster, ((-1, 0.2, 0.5), (2, 0, 0.6), (3, 1, 0.6)), carried=True),
}


def clips(folder: Path) -> Iterator[Clip]:
    for name, first in ("tum_xyz", 200), ("tum_desk_rgb", 0), ("tum_desk_rgb", 150):
        yield real_clip(folder, name, first)
    yield from map(home_clip, (3, 4, 5))
