"""One episode, from its start until the policy stops."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from epivot.errors import InputError
from epivot.frame import Action
from epivot.geometry import Array, invert, transform
from epivot.sim.pointnav.episodes import Episode, length_m
from epivot.sim.pointnav.policy import Policy, Situation
from epivot.sim.pointnav.robots import Robot
from epivot.sim.simulator import OFF_FLOOR_M, Floor

MAX_STEPS = 500


@dataclass(frozen=True, eq=False)
class Rollout:
    episode: Episode
    shortest_path: Array  # (M, 3) corners
    true_poses: Array  # (N + 1, 4, 4), world_T_base
    believed_poses: Array  # the same by odometry, which shares the first
    actions: NDArray[np.int64]  # (N,), without the stop
    collided: NDArray[np.bool_]  # (N,)
    stopped: bool  # False if the steps ran out
    distance_left_m: float  # by the shortest way


def run_episode(episode: Episode, robot: Robot, policy: Policy, floor: Floor) -> Rollout:
    actions: list[Action] = []
    outcomes, stopped = [robot.reset(episode.world_T_start, episode.seed)], False
    start, goal_m = outcomes[0], floor.snap(episode.goal_m)
    on_the_floor = math.dist(goal_m, episode.goal_m) < OFF_FLOOR_M
    shortest = floor.shortest_path(start.world_T_base[:3, 3], goal_m) if on_the_floor else None
    if shortest is None or not length_m(shortest):
        raise InputError(f"episode {episode.name} has no way from its start to its goal in this simulator")
    world_T_odom = start.world_T_base @ invert(start.odom_T_base)
    policy.reset()
    while not stopped and len(actions) < MAX_STEPS:
        world_T_base, odom_T_base, _ = outcomes[-1]
        believed_goal_m = transform(invert(world_T_odom @ odom_T_base), goal_m)[:2]
        action = _checked(policy.act(Situation(believed_goal_m, robot.look, world_T_base)))
        if not (stopped := action is Action.STOP):
            actions.append(action)
            outcomes.append(robot.step(action))
    true_poses, odom_poses, collided = map(np.array, zip(*outcomes, strict=True))
    way_left = floor.shortest_path(true_poses[-1, :3, 3], goal_m)
    # A path finder can miss a way from the very edge of its map. Back to the start and on from there is one.
    left_m = length_m(true_poses[:, :3, 3]) + length_m(shortest) if way_left is None else length_m(way_left)
    believed_poses = world_T_odom @ odom_poses
    return Rollout(
        episode, shortest, true_poses, believed_poses, np.array(actions, int), collided[1:], stopped, left_m
    )


def _checked(action: Action) -> Action:
    try:
        return Action(action)
    except ValueError as error:
        raise InputError(f"the policy returned {action!r}, not an Action or 0 to 3") from error
