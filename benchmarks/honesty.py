"""Whether the odometry knows how wrong it is: on real recordings, under faults and on simulated steps.

python benchmarks/honesty.py DATA/recordings
"""

import sys
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from odometry import ACCURACY, Case, header, row, run

from epivot.frame import Action, Frame, Sensors
from epivot.geometry import Pose, adjoint, distance_m, exp, invert, log, transform_covariance
from epivot.odometry import Estimate, Odometry, State
from epivot.sim import Simulator, SimulatorSettings, open_simulator
from epivot.sim.pointnav.episodes import sample_episodes
from epivot.sim.pointnav.policy import Follower
from epivot.sim.pointnav.robots import OracleRobot
from epivot.sim.pointnav.rollout import run_episode
from epivot.trajectory import Trajectory

CHI_SQUARED_95 = {3: 7.81, 6: 12.59}  # by the number of axes
SENSOR_NAMES = {Sensors.RGBD: "RGB-D", Sensors.RGB: "colour only", Sensors.DEPTH: "depth only"}
HOMES, EPISODES_A_HOME = (3, 4, 5, 6), 3
# Motion capture's markers are good to about this, and their clock to a few milliseconds of the camera's.
TRUTH_ERROR = np.diag(np.repeat([0.003, np.radians(0.3)], 3) ** 2)


def covered(frame: Frame, number: int, time_s: float) -> Frame:
    """For a second in every four: a dark, noisy blur, too near for depth."""
    if not 2 < time_s % 4 < 3 or frame.rgb is None:
        return frame
    rng = np.random.default_rng(number)
    blur = cv2.resize(rng.uniform(5, 60, (3, 4, 3)), frame.rgb.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    rgb = (blur + rng.normal(0, 3, blur.shape)).clip(0, 255).astype(np.uint8)
    return replace(frame, rgb=rgb, depth_m=None if frame.depth_m is None else np.zeros_like(frame.depth_m))


def flashing(frame: Frame, number: int, time_s: float) -> Frame:
    """The exposure jumps between a third and double."""
    assert frame.rgb is not None
    return replace(frame, rgb=(frame.rgb * (1.0, 0.33, 2.0)[int(time_s) % 3]).clip(0, 255).astype(np.uint8))


def crossed(frame: Frame, number: int, time_s: float) -> Frame:
    """A boldly patterned board, a third of the view wide and half a metre away, crosses in three seconds."""
    height, width = frame.camera.height, frame.camera.width
    pattern = np.random.default_rng(0).integers(0, 255, (18, 8, 3), np.uint8)
    board = cv2.resize(pattern, (width // 3, height), interpolation=cv2.INTER_NEAREST)
    columns = np.arange(width // 3) + round((time_s % 4 - 1) / 3 * width * 4 / 3) - width // 3
    shown = (columns >= 0) & (columns < width)
    rgb, depth_m = copy(frame.rgb), copy(frame.depth_m)
    if rgb is not None:
        rgb[:, columns[shown]] = board[:, shown]
    if depth_m is not None:
        depth_m[:, columns[shown]] = 0.5
    return replace(frame, rgb=rgb, depth_m=depth_m)


HONESTY = (
    *(ACCURACY[row] for row in (0, 5, 7, 4, 9)),
    Case("tum_xyz, lens covered 1 s in 4", "tum_xyz", change=covered),
    Case("tum_xyz, exposure jumps", "tum_xyz", change=flashing),
    Case("tum_xyz, a board crosses", "tum_xyz", change=crossed),
    Case("tum_xyz, colour only, a board crosses", "tum_xyz", Sensors.RGB, change=crossed),
    Case("tum_desk_rgb, colour only, a board crosses", "tum_desk_rgb", Sensors.RGB, change=crossed),
)


def honesty(folder: Path) -> None:
    header("Case", "ATE, cm", "Tracking, %", "Errors over 1 s inside the 95 % region, %", "Largest step, cm")
    for case in HONESTY:
        estimates, truth = run(Odometry(), case.frames(folder))[0], case.truth(folder)
        a_second = max(1, round(1e9 / np.median(np.diff([each.stamp_ns for each in estimates]))))
        pairs = zip(estimates, estimates[a_second:], strict=False)
        inside = [surprise(*pair, truth) < CHI_SQUARED_95[6] for pair in pairs]
        poses = [each.odom_T_camera for each in estimates]
        longest_m = max(distance_m(invert(a) @ b) for a, b in pairwise(poses))
        tracking = np.mean([each.state is State.TRACKING for each in estimates])
        row(
            case.name,
            case.ate_cm(folder, estimates),
            f"{100 * tracking:.0f}",
            f"{100 * np.mean(inside):.0f}",
            100 * longest_m,
        )


def surprise(start: Estimate, end: Estimate, truth: Trajectory) -> float:
    """The squared Mahalanobis length of the error in the motion between two estimates."""
    true_start, true_end = truth.at(start.stamp_ns), truth.at(end.stamp_ns)
    assert true_start is not None and true_end is not None
    end_T_start = invert(end.odom_T_camera) @ start.odom_T_camera
    error = log(end_T_start @ invert(true_start) @ true_end)
    covariance = end.covariance - transform_covariance(end_T_start, start.covariance)
    return float(error @ np.linalg.solve(covariance + TRUTH_ERROR, error))


def honesty_of_steps() -> None:
    """The simulated floor is perfect, so the three axes that it holds hardly err and flatter the test."""
    header(
        "PointNav steps",
        "Steps",
        "Tracking, %",
        "Inside the 95 % region on x, y and yaw, %",
        "On all six axes, %",
    )
    rows: dict[Sensors, list[list[bool]]] = {sensors: [] for sensors in Sensors}
    for home in HOMES:
        simulator = open_simulator(SimulatorSettings(home=home))
        trackers = {sensors: Odometry(base_T_camera=simulator.base_T_camera) for sensors in Sensors}
        for walk in walks(simulator):
            for sensors, odometry in trackers.items():
                odometry.reset()
                estimates = run(odometry, (frame.only(sensors) or frame for frame, _ in walk))[0]
                for pair, (before, after) in zip(pairwise(estimates), pairwise(walk), strict=True):
                    inside = step_inside(*pair, invert(before[1]) @ after[1], simulator.base_T_camera)
                    rows[sensors].append([pair[1].state is State.TRACKING, *inside])
    for sensors, steps in rows.items():
        row(SENSOR_NAMES[sensors], len(steps), *(f"{100 * share:.1f}" for share in np.mean(steps, 0)))


def walks(simulator: Simulator) -> Iterator[list[tuple[Frame, Pose]]]:
    """Each episode's frames with their `world_T_camera`, for a robot that knows where it is."""
    for episode in sample_episodes(simulator.floor, EPISODES_A_HOME, seed=0):
        rollout = run_episode(episode, OracleRobot(simulator), Follower(simulator.floor), simulator.floor)
        simulator.reset(episode.world_T_start, episode.seed)
        walk = [(simulator.observe().uncut, simulator.world_T_camera)]
        for action in rollout.actions:
            simulator.step(Action(action))
            walk.append((simulator.observe().uncut, simulator.world_T_camera))
        yield walk


def step_inside(start: Estimate, end: Estimate, true_step: Pose, base_T_camera: Pose) -> list[bool]:
    """Whether the step's error is in its 95 % region: on the axes that a floor leaves free, and on all."""
    elapsed_s, to_base = (end.stamp_ns - start.stamp_ns) / 1e9, adjoint(base_T_camera)
    error = log(exp(-end.twist * elapsed_s) @ true_step)
    covariance = end.twist_covariance * elapsed_s**2
    return [
        bool(
            axes @ error @ np.linalg.solve(axes @ covariance @ axes.T, axes @ error)
            < CHI_SQUARED_95[len(axes)]
        )
        for axes in (to_base[[0, 1, 5]], to_base)
    ]


if __name__ == "__main__":
    honesty(Path(sys.argv[1]))
    honesty_of_steps()
