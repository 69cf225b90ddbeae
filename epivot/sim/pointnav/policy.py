"""What chooses a robot's next action."""

import math
import pkgutil
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from epivot.errors import InputError
from epivot.frame import Action, Frame
from epivot.geometry import Array, Pose, transform, yaw_rad
from epivot.sim.noise import STEP_M, TURN_RAD
from epivot.sim.pointnav.episodes import length_m
from epivot.sim.simulator import Floor

STOP_WITHIN_M = 0.2
_LOOK_AHEAD_M = 1.5
_TURN_COST_M = 0.015  # of each turn, so that the follower does not dither between two fair headings
_COLLISION_COST_M = 0.05


@dataclass(frozen=True, eq=False)
class Situation:
    goal_m: Array  # (forward, left) from the base, as the odometry believes
    look: Callable[[], Frame]  # noisy colour and depth; as in the paper, cuts affect only the odometry
    world_T_base: Pose  # the truth, for a planner that stands in for obstacle avoidance


class Policy(Protocol):
    def __init__(self, floor: Floor) -> None:
        """Once for each scene and process."""

    def reset(self) -> None:
        """Before each episode."""

    def act(self, situation: Situation) -> Action: ...


class Follower:
    """Takes the shortest way to where the odometry believes the goal is, so only odometry fails it."""

    def __init__(self, floor: Floor) -> None:
        self._floor = floor

    def reset(self) -> None:
        pass

    def act(self, situation: Situation) -> Action:
        if math.hypot(*situation.goal_m) < STOP_WITHIN_M:
            return Action.STOP
        here = situation.world_T_base[:3, 3]
        path = self._path_towards(here, transform(situation.world_T_base, (*situation.goal_m, 0)))
        if path is None or length_m(path) < STOP_WITHIN_M * 0.75:
            return Action.STOP  # the believed goal is inside something, and this is as close as it gets
        turns = self._best_turns(here, yaw_rad(situation.world_T_base), self._waypoint(path))
        return Action.FORWARD if turns == 0 else Action.LEFT if turns > 0 else Action.RIGHT

    def _path_towards(self, here: Array, goal: Array) -> Array | None:
        """To the goal, or else to a reachable point in the smallest ring around it that has one."""
        for radius_m in (0, 0.3, 0.6, 1.2, 2.4, 4.8, 9.6):
            ring = [goal + radius_m * _direction(turn * TURN_RAD) for turn in range(12 if radius_m else 1)]
            points = [point for point in map(self._floor.snap, ring) if np.isfinite(point).all()]
            for point in sorted(points, key=lambda point: math.dist(point, goal)):
                if (path := self._floor.shortest_path(here, point)) is not None:
                    return path
        return None

    def _waypoint(self, path: Array) -> Array:
        """The first corner that is not close: headings are compared by short, quick searches to it."""
        along_m = np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum()
        return path[min(int(np.searchsorted(along_m, _LOOK_AHEAD_M)) + 1, len(path) - 1)]

    def _best_turns(self, here: Array, heading_rad: float, waypoint: Array) -> int:
        """How many left turns (right, if negative) come before the step that leaves the least way to go."""
        options = []
        for turns in range(-5, 7):
            end, collided = self._floor.advance(
                here, here + STEP_M * _direction(heading_rad + turns * TURN_RAD)
            )
            if math.dist(here, end) > 0.2 * STEP_M:
                extra_m = abs(turns) * _TURN_COST_M + collided * _COLLISION_COST_M
                options.append((math.dist(end, waypoint) + extra_m, extra_m, turns, end))
        best_m, best_turns = math.inf, 1
        for at_least_m, extra_m, turns, end in sorted(options, key=lambda option: option[0]):
            if at_least_m >= best_m:
                break
            path = self._floor.shortest_path(end, waypoint)
            if path is not None and (total_m := length_m(path) + extra_m) < best_m:
                best_m, best_turns = total_m, turns
        return best_turns


def load_policy(name: str) -> type[Policy]:
    """From `package.module:Class` or `file.py:Class`; the follower if `name` is empty."""
    if not name:
        return Follower
    source, _, attribute = name.rpartition(":")
    try:
        policy = runpy.run_path(source)[attribute] if source.endswith(".py") else pkgutil.resolve_name(name)
    except (ImportError, OSError, AttributeError, KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"cannot load the policy {name} ({type(error).__name__}: {error})") from error
    if not (isinstance(policy, type) and hasattr(policy, "act") and hasattr(policy, "reset")):
        raise InputError(
            f"{name} is not a policy: give module:Class or file.py:Class, with `reset` and `act`"
        )
    return policy


def _direction(heading_rad: float) -> Array:
    return np.array([math.cos(heading_rad), math.sin(heading_rad), 0])
