"""The episodes of `epivot navigate`, through the bridge and `vot_node` in lock-step."""

import json
import logging
from pathlib import Path
from typing import Annotated

import numpy as np
import rclpy
from msgspec import Meta
from rclpy.node import Node

from epivot.errors import InputError
from epivot.frame import Action, Frame
from epivot.geometry import Pose
from epivot.settings import Settings
from epivot.sim import Simulator, open_simulator
from epivot.sim.noise import nominal_motion
from epivot.sim.pointnav.episodes import sample_episodes
from epivot.sim.pointnav.metrics import summarise
from epivot.sim.pointnav.policy import load_policy
from epivot.sim.pointnav.report import write_navigation_report
from epivot.sim.pointnav.robots import OracleRobot, Outcome
from epivot.sim.pointnav.rollout import run_episode
from epivot_ros.parameters import Parameters
from epivot_ros.process import Finished, log_to_ros, run
from habitat_bridge.remote import Remote

log = logging.getLogger(__name__)


class NavigatorSettings(Settings, frozen=True):
    episodes: Annotated[int, Meta(ge=1, le=100_000, description="Drawn from the bridge's seed.")] = 10
    policy: Annotated[str, Meta(description="`module:Class` or `file.py:Class`; empty for the follower.")] = (
        ""
    )
    report: Annotated[str, Meta(description="An HTML file for maps and errors; empty for none.")] = ""


class RemoteRobot:
    """A `Robot` whose simulator and odometry are nodes. `twin` gives a policy its images, which are uncut."""

    def __init__(self, remote: Remote, twin: Simulator) -> None:
        self._remote, self._twin = remote, OracleRobot(twin)
        self._believed: Pose = np.eye(4)
        self._origin: Pose | None = None

    def reset(self, world_T_base: Pose, seed: int) -> Outcome:
        self._twin.reset(world_T_base, seed)
        self._remote.reset(world_T_base, seed)
        self._believed, self._origin = np.eye(4), None
        return self._receive()

    def step(self, action: Action) -> Outcome:
        self._twin.step(action)
        self._remote.act(action)
        self._believed = self._believed @ nominal_motion(action)  # unless the odometry has something to say
        return self._receive()

    def look(self) -> Frame:
        return self._twin.look()

    def _receive(self) -> Outcome:
        reading = self._remote.receive()
        if reading.odom_T_base is not None:
            if self._origin is None:  # the odometry starts at the first frame that it gets
                self._origin = self._believed
            self._believed = self._origin @ reading.odom_T_base
        return Outcome(reading.world_T_base, self._believed, reading.collided)


def navigate() -> Node:
    node = Node("navigator")
    log_to_ros(node)
    settings = Parameters(node, NavigatorSettings(), lambda _: "restart the navigator").read()
    make_policy, remote = load_policy(settings.policy), Remote(node, _check)
    bridge = remote.bridge_settings()
    if not bridge.followers:
        raise InputError("episodes need lock-step: set lockstep:=true")
    twin = open_simulator(bridge)
    remote.receive()
    robot, policy, rollouts = RemoteRobot(remote, twin), make_policy(twin.floor), []
    for episode in sample_episodes(twin.floor, settings.episodes, bridge.seed):
        rollouts.append(run_episode(episode, robot, policy, twin.floor))
        log.info("Episode %s ended %.2f m from its goal", episode.name, rollouts[-1].distance_left_m)
    twin.close()
    print(json.dumps({name: mean.value for name, mean in summarise(rollouts).items()}), flush=True)
    if settings.report:
        facts = {"simulator": bridge.simulator, "odometry": "vot_node", "seed": bridge.seed}
        write_navigation_report(Path(settings.report).expanduser(), {bridge: rollouts}, facts)
    raise Finished


def _check() -> None:
    if not rclpy.ok():
        raise Finished


def main() -> int:
    return run(navigate)
