"""Whether the odometry knows how wrong it is: on real recordings, on simulated steps and under faults.

python benchmarks/honesty.py DATA/recordings [--tables recordings steps faults]
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from faults import PASSERS, SPOILERS, Clip, clips
from odometry import ACCURACY, Case, run
from tables import Table, parse

from epivot.frame import Action, Frame, Sensors
from epivot.geometry import Array, Pose, adjoint, distance_m, exp, invert, log, transform_covariance
from epivot.odometry import Estimate, Odometry, State
from epivot.sim import Simulator, SimulatorSettings, open_simulator
from epivot.sim.pointnav.episodes import sample_episodes
from epivot.sim.pointnav.policy import Follower
from epivot.sim.pointnav.robots import OracleRobot
from epivot.sim.pointnav.rollout import run_episode
from epivot.trajectory import Trajectory, compare

TABLES = "recordings", "steps", "faults"
CHI_SQUARED_95 = {3: 7.81, 6: 12.59}  # by the number of axes
FAR_OUTSIDE = 2**2 * CHI_SQUARED_95[6]  # twice as far out as the 95 % region reaches
SENSOR_NAMES = {Sensors.RGBD: "RGB-D", Sensors.RGB: "colour only", Sensors.DEPTH: "depth only"}
HOMES, EPISODES_A_HOME = (3, 4, 5, 6), 3
# Motion capture's markers are good to about this, and their clock to a few milliseconds of the camera's.
TRUTH_ERROR = np.diag(np.repeat([0.003, np.radians(0.3)], 3) ** 2)
RECORDINGS = (
    *(ACCURACY[row] for row in (0, 1, 4, 5, 7, 8, 9)),
    Case("tum_xyz, colour only", "tum_xyz", Sensors.RGB),
)


def surprises(estimates: list[Estimate], truth: list[Pose]) -> Array:
    """For each frame, the squared Mahalanobis lengths of the errors in its step and in its last second."""
    periods_s = np.diff([each.stamp_ns for each in estimates]) / 1e9
    a_second, lengths = max(1, round(1 / np.median(periods_s))), []
    for last, (end, period_s) in enumerate(zip(estimates[1:], periods_s, strict=True), 1):
        error = log(exp(-end.twist * period_s) @ invert(truth[last - 1]) @ truth[last])
        step = error @ np.linalg.solve(end.twist_covariance * period_s**2 + TRUTH_ERROR, error)
        start = estimates[first := max(last - a_second, 0)]
        end_T_start = invert(end.odom_T_camera) @ start.odom_T_camera
        error = log(end_T_start @ invert(truth[first]) @ truth[last])
        gained = end.covariance - transform_covariance(end_T_start, start.covariance)
        lengths.append((step, error @ np.linalg.solve(gained + TRUTH_ERROR, error)))
    return np.array(lengths)


def twist_surprises(estimates: list[Estimate], truth: list[Pose]) -> Array:
    """The same for each twist, with no allowance for the ground truth."""
    lengths = []
    for (start, end), (before, after) in zip(pairwise(estimates), pairwise(truth), strict=True):
        error = log(invert(before) @ after) * 1e9 / (end.stamp_ns - start.stamp_ns) - end.twist
        lengths.append(error @ np.linalg.solve(end.twist_covariance, error))
    return np.array(lengths)


def honesty_on_recordings(folder: Path) -> None:
    table = Table("coverage", "Recording", "Tracking, %", "Inside the 95 % region: over 1 s, %", "Twist, %")
    for case in RECORDINGS:
        estimates, truth = run(Odometry(), case.frames(folder))[0], case.truth(folder)
        poses = [pose for each in estimates if (pose := truth.at(each.stamp_ns)) is not None]
        tracking = np.mean([each.state is State.TRACKING for each in estimates])
        inside = np.mean(surprises(estimates, poses)[:, 1] < CHI_SQUARED_95[6])
        twists = np.mean(twist_surprises(estimates, poses) < CHI_SQUARED_95[6])
        table.row(case.name, f"{100 * tracking:.0f}", f"{100 * inside:.1f}", f"{100 * twists:.1f}")


class Outcome(NamedTuple):
    frames: int
    tracking: int
    wrong: int  # of those tracking
    ate_cm: float
    longest_step_cm: float
    resumed: bool


def outcome(clip: Clip, estimates: list[Estimate], sensors: Sensors) -> Outcome:
    tracking = np.array([each.state is State.TRACKING for each in estimates])
    worst = surprises(estimates, clip.truth).max(1)
    stamps, poses = [each.stamp_ns for each in estimates], [each.odom_T_camera for each in estimates]
    path, truth = (Trajectory.from_poses(zip(stamps, each, strict=True)) for each in (poses, clip.truth))
    ate_m = compare(path, truth, fit_scale=sensors is Sensors.RGB).ate_m
    wrong = tracking[1:] & (worst > FAR_OUTSIDE)
    longest_m = max(distance_m(invert(a) @ b) for a, b in pairwise(poses))
    counts = len(estimates), int(tracking.sum()), int(wrong.sum())
    return Outcome(*counts, 100 * ate_m, 100 * longest_m, bool(tracking[-1]))


def honesty_under_faults(folder: Path) -> None:
    faults = {"none": lambda clip: clip.frames, **SPOILERS, **PASSERS}
    outcomes: dict[str, dict[Sensors, list[Outcome]]] = {name: defaultdict(list) for name in faults}
    for clip in clips(folder):
        modes = list(Sensors) if clip.frames[0].depth_m is not None else [Sensors.RGB]
        trackers = {sensors: Odometry(base_T_camera=clip.base_T_camera) for sensors in modes}
        for name, fault in faults.items():
            frames = fault(clip)
            for sensors, odometry in trackers.items():
                odometry.reset()
                estimates = run(odometry, (each.only(sensors) or each for each in frames))[0]
                found = outcome(clip, estimates, sensors)
                outcomes[name][sensors].append(found)
                print(clip.name, name, SENSOR_NAMES[sensors], found, sep="; ", file=sys.stderr)
    table = Table("faults", "Fault", *SENSOR_NAMES.values())
    for name, by_sensors in outcomes.items():
        table.row(name, *(summary(by_sensors[sensors]) for sensors in SENSOR_NAMES))
    everything = [each for by_sensors in outcomes.values() for runs in by_sensors.values() for each in runs]
    print(f"\n{len(everything)} runs, {sum(each.frames for each in everything)} frames.", end=" ")
    print(f"{sum(not each.resumed for each in everything)} do not end in tracking.")
    for name in "none", *SPOILERS:
        longest_cm = [
            max(each.longest_step_cm for each in outcomes[name][sensors]) for sensors in SENSOR_NAMES
        ]
        print(f"Longest step, {name}:", *(f"{each:.1f}" for each in longest_cm), "cm")


def summary(runs: list[Outcome]) -> str:
    """Frames that are confident and wrong / tracking, % / the median / and the worst ATE, cm."""
    frames, tracking, wrong, ate_cm, _, _ = np.array(runs).T
    share = 100 * tracking.sum() / frames.sum()
    return f"{wrong.sum():.0f} / {share:.0f} / {np.median(ate_cm):.1f} / {ate_cm.max():.0f}"


def honesty_of_steps() -> None:
    """The simulated floor is perfect, so the three axes that it holds hardly err and flatter the test."""
    table = Table(
        "steps",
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
        table.row(SENSOR_NAMES[sensors], len(steps), *(f"{100 * share:.1f}" for share in np.mean(steps, 0)))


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, help="holds tum_xyz, tum_desk_rgb and tum_cabinet")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    options = parse(parser)
    if "recordings" in options.tables:
        honesty_on_recordings(options.recordings)
    if "steps" in options.tables:
        honesty_of_steps()
    if "faults" in options.tables:
        honesty_under_faults(options.recordings)


if __name__ == "__main__":
    main()
