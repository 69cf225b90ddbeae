"""Many episodes, spread over processes."""

import atexit
import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import TypeAlias

import cv2

from epivot.errors import EpivotError
from epivot.odometry import Odometry, OdometrySettings
from epivot.readahead import cores
from epivot.sim import open_simulator
from epivot.sim.pointnav.episodes import Episode
from epivot.sim.pointnav.policy import load_policy
from epivot.sim.pointnav.robots import Robot, TrackingRobot
from epivot.sim.pointnav.rollout import Rollout, run_episode
from epivot.sim.settings import SimulatorSettings
from epivot.sim.simulator import Simulator

RobotMaker: TypeAlias = Callable[[Simulator], Robot]  # a class, a module's function, or a partial of one

# Odometry goes on learning its camera from one episode to the next. So that a result does not depend on which
# process ran what, each robot starts afresh and drives this many episodes in a row.
EPISODES_PER_ROBOT = 20


def with_odometry(settings: OdometrySettings, simulator: Simulator) -> Robot:
    """A robot that tracks itself with epivot."""
    return TrackingRobot(simulator, Odometry(settings, simulator.base_T_camera))


def default_jobs() -> int:
    """One a core, but few enough for their scenes to fit in memory."""
    return cores(16)


@dataclass(frozen=True)
class Experiment:
    """What each process needs to build its own simulator, robot and policy."""

    simulator: SimulatorSettings
    make_robot: RobotMaker
    policy: str = ""  # for `load_policy`

    def run(self, episodes: Sequence[Episode], jobs: int = 1) -> Iterator[Rollout]:
        """In the order of `episodes`. The results do not depend on `jobs`."""
        shifts = [episodes[n : n + EPISODES_PER_ROBOT] for n in range(0, len(episodes), EPISODES_PER_ROBOT)]
        if min(jobs, len(shifts)) <= 1:
            with closing(_Runner(self)) as runner:
                yield from chain.from_iterable(map(runner.run, shifts))
            return
        # Neither OpenGL nor CUDA survives a fork.
        pool = ProcessPoolExecutor(min(jobs, len(shifts)), multiprocessing.get_context("spawn"))
        try:
            yield from chain.from_iterable(pool.map(_run_in_worker, [self] * len(shifts), shifts))
        except BrokenProcessPool as error:
            raise EpivotError("a simulator's process died, perhaps out of memory: try fewer jobs") from error
        finally:
            pool.shutdown(cancel_futures=True)


class _Runner:
    def __init__(self, experiment: Experiment) -> None:
        make_policy = load_policy(experiment.policy)
        self._simulator = open_simulator(experiment.simulator)
        self._make_robot, self._policy = experiment.make_robot, make_policy(self._simulator.floor)

    def run(self, episodes: Sequence[Episode]) -> Iterator[Rollout]:
        robot = self._make_robot(self._simulator)
        return (run_episode(episode, robot, self._policy, self._simulator.floor) for episode in episodes)

    def close(self) -> None:
        self._simulator.close()


_runner: _Runner | None = None  # a worker's own


def _run_in_worker(experiment: Experiment, episodes: Sequence[Episode]) -> list[Rollout]:
    """Opens the simulator here, since an error in a pool's initialiser would lose its message."""
    global _runner
    if _runner is None:
        cv2.setNumThreads(1)
        _runner = _Runner(experiment)
        atexit.register(_runner.close)
    return list(_runner.run(episodes))
