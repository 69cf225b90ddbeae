"""Habitat's navigation metrics, and the odometry's error in each step."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from epivot.frame import Action
from epivot.geometry import Array, Pose, angle_rad, distance_m, invert
from epivot.sim.pointnav.episodes import length_m
from epivot.sim.pointnav.rollout import Rollout

SUCCESS_WITHIN_M = 0.36
CONFIDENCE = 0.95


class Scores(NamedTuple):
    success: float
    spl: float
    soft_spl: float
    distance_to_goal: float  # metres


class Mean(NamedTuple):
    value: float
    low: float  # of its confidence interval
    high: float


class Steps(NamedTuple):
    """An entry for each step of some rollouts."""

    action: NDArray[np.int64]
    collided: NDArray[np.bool_]
    size_m: Array
    size_deg: Array
    error_m: Array
    error_deg: Array


class StepError(NamedTuple):
    action: str
    collided: bool
    steps: int
    translation_m: float
    rotation_deg: float


def score(rollout: Rollout) -> Scores:
    shortest_m, left_m = length_m(rollout.shortest_path), rollout.distance_left_m
    efficiency = shortest_m / max(shortest_m, length_m(rollout.true_poses[:, :3, 3]))
    success = float(rollout.stopped and left_m < SUCCESS_WITHIN_M)
    return Scores(success, success * efficiency, max(0.0, 1 - left_m / shortest_m) * efficiency, left_m)


def summarise(rollouts: Sequence[Rollout]) -> dict[str, Mean]:
    """By the names of `Scores`. Intervals are bootstrapped, but that of success would be empty at 100 %."""
    scores = np.array([score(rollout) for rollout in rollouts])
    rng, count = np.random.default_rng(0), len(scores)
    resampled = [scores[rng.integers(count, size=count)].mean(axis=0) for _ in range(2000)]
    intervals = np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0).T
    intervals[0] = wilson_interval(scores[:, 0].mean(), count)
    rows = np.column_stack([scores.mean(axis=0), intervals]).tolist()
    return {name: Mean(*row) for name, row in zip(Scores._fields, rows, strict=True)}


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    prior = ndtri((1 + CONFIDENCE) / 2) ** 2 / count
    centre, spread = share + prior / 2, math.sqrt(prior * share * (1 - share) + prior**2 / 4)
    return max((centre - spread) / (1 + prior), 0.0), min((centre + spread) / (1 + prior), 1.0)


def steps_of(rollouts: Sequence[Rollout]) -> Steps:
    rows = []
    for rollout in rollouts:
        true, believed = (
            np.linalg.inv(poses[:-1]) @ poses[1:] for poses in (rollout.true_poses, rollout.believed_poses)
        )
        for motion, estimate in zip(true, believed, strict=True):
            rows.append([*_size(motion), *_size(invert(motion) @ estimate)])
    actions = np.concatenate([rollout.actions for rollout in rollouts])
    collided = np.concatenate([rollout.collided for rollout in rollouts])
    return Steps(actions, collided, *np.reshape(rows, (-1, 4)).T)


def _size(motion: Pose) -> tuple[float, float]:
    return distance_m(motion), math.degrees(angle_rad(motion))


def errors_by_action(steps: Steps) -> list[StepError]:
    """Mean errors, with and without collisions, of each kind of step that occurred."""
    return [
        StepError(
            action.name.lower(),
            collided,
            int(chosen.sum()),
            float(steps.error_m[chosen].mean()),
            float(steps.error_deg[chosen].mean()),
        )
        for action in Action
        for collided in (False, True)
        if (chosen := (steps.action == action) & (steps.collided == collided)).any()
    ]
