import math
from dataclasses import dataclass, replace

import numpy as np
import pytest

from epivot.frame import Sensors
from epivot.geometry import between, exp, invert, transform_covariance
from epivot.mapping import Map, Mapper
from epivot.mapping.path import PathLog
from epivot.odometry import Estimate, State
from epivot.sim import BuiltinSimulator, SensorFaults, SimulatorSettings, Tour
from epivot.trajectory import Trajectory

PERIOD_S = 0.2
STEP_COVARIANCE = np.diag([0.004**2] * 3 + [0.002**2] * 3)


@dataclass
class Home:
    """A generated home, and the frames of its tour."""

    simulator: BuiltinSimulator
    frames: list
    poses: list  # world_T_camera

    @property
    def truth(self):
        return Trajectory.from_poses(
            (frame.stamp_ns, pose) for frame, pose in zip(self.frames, self.poses, strict=True)
        )

    def estimates(self, numbers, drift=0.0, start_ns=0):
        """The frames with those numbers, and an odometry that turns `drift` too far for each metre.

        It misses a jump in the numbers, as a real one misses being carried.
        """
        pose, covariance = np.eye(4), np.zeros((6, 6))
        for index, (before, number) in enumerate(zip([numbers[0], *numbers], numbers, strict=False)):
            carried = abs(number - before) > 1
            twist = np.zeros(6) if carried else between(self.poses[before], self.poses[number])
            step = exp(twist) @ exp([0, 0, 0, 0, drift * np.linalg.norm(twist[:3]), 0])
            pose, covariance = pose @ step, transform_covariance(invert(step), covariance) + STEP_COVARIANCE
            frame = replace(self.frames[number], stamp_ns=start_ns + round((1 + index * PERIOD_S) * 1e9))
            state = State.COASTING if carried else State.TRACKING
            rest = twist / PERIOD_S, STEP_COVARIANCE, state, Sensors.RGBD, True, False
            yield frame, Estimate(frame.stamp_ns, pose, covariance, *rest)

    def drive(self, map_, numbers, sensors=Sensors.RGBD, **options):
        """Each frame's location, and the log of the path."""
        mapper, log, locations = Mapper(map_, self.simulator.base_T_camera), PathLog(), []
        for frame, estimate in self.estimates(numbers, **options):
            locations.append(mapper.update(frame.only(sensors), estimate))
            log.add(estimate, mapper)
        mapper.finish()
        return locations, log

    @property
    def map_T_world(self):
        """For a map that was begun at the first frame."""
        return self.simulator.base_T_camera @ invert(self.poses[0])

    def error_m(self, map_T_camera, number):
        return math.dist(map_T_camera[:3, 3], (self.map_T_world @ self.poses[number])[:3, 3])


def make_home(seed):
    simulator = BuiltinSimulator(
        SimulatorSettings(home=seed, camera="challenge", width_px=320, colour=SensorFaults(noise=0.3))
    )
    tour = Tour(simulator, PERIOD_S)
    simulator.reset(tour.start)
    frames, poses = [], []
    for command in tour.commands:
        frames.append(simulator.observe().frame)
        poses.append(simulator.world_T_camera)
        simulator.drive(*command, PERIOD_S)
    return Home(simulator, frames, poses)


@pytest.fixture(scope="session")
def home():
    return make_home(2)


@pytest.fixture(scope="session")
def other_home():
    return make_home(5)


@pytest.fixture(scope="session")
def map_path(home, tmp_path_factory):
    """Of the whole tour. Tests that change it take `own_copy`."""
    path = tmp_path_factory.mktemp("maps") / "home.map"
    with Map(path, growing=True) as map_:
        home.drive(map_, range(len(home.frames)))
    return path


@pytest.fixture(scope="session")
def home_map(map_path):
    with Map(map_path) as map_:
        yield map_


@pytest.fixture
def own_copy(map_path, tmp_path):
    (path := tmp_path / "copy.map").write_bytes(map_path.read_bytes())
    return path
