"""The paper's data: every noisy step of a shortest-path follower, collisions included."""

from collections.abc import Iterator
from contextlib import closing

from epivot.frame import Action
from epivot.geometry import Pose
from epivot.settings import updated
from epivot.sim import Simulator, SimulatorSettings, open_simulator
from epivot.sim.pointnav.episodes import sample_episodes
from epivot.sim.pointnav.policy import Follower
from epivot.sim.pointnav.robots import OracleRobot, Outcome
from epivot.sim.pointnav.rollout import run_episode
from epivot.sim.settings import Building
from epivot_training.vot.collect import building_of
from epivot_training.vot.shards import Sample


def follower_walks(
    settings: SimulatorSettings, building: Building | None, seed: int, views: int
) -> Iterator[list[Sample]]:
    """A walk for each episode. Without a scene file, each seed has a generated building of its own."""
    settings = updated(settings, {"building": building or building_of(seed), "home": seed})
    with closing(open_simulator(settings)) as simulator:
        robot, floor, number = _Recorder(simulator), simulator.floor, 0
        while views > 0:
            (episode,) = sample_episodes(floor, 1, seed << 16 | number)
            run_episode(episode, robot, Follower(floor), floor)
            yield robot.samples[:views]
            views, number = views - len(robot.samples), number + 1


class _Recorder(OracleRobot):
    def __init__(self, simulator: Simulator) -> None:
        super().__init__(simulator)
        self.samples: list[Sample] = []

    def reset(self, world_T_base: Pose, seed: int) -> Outcome:
        self.samples = []
        return self._noted(super().reset(world_T_base, seed))

    def step(self, action: Action) -> Outcome:
        return self._noted(super().step(action))

    def _noted(self, outcome: Outcome) -> Outcome:
        self.samples.append(Sample(self.look(), self._simulator.world_T_camera, outcome.collided))
        return outcome
