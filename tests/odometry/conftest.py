from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

from epivot.geometry import angle_rad, distance_m, invert, log
from epivot.odometry import Odometry, OdometrySettings, State
from epivot.sim import SensorFaults, SimulatorSettings, Tour, open_simulator

PERIOD_S = 1 / 15


class Drive(NamedTuple):
    frames: list
    truth: list  # first_T_camera
    base_T_camera: np.ndarray
    world_T_first: np.ndarray

    def world_T_base(self, number):
        return self.world_T_first @ self.truth[number] @ invert(self.base_T_camera)

    def part(self, start, stop):
        first = invert(self.truth[start])
        truth = [first @ pose for pose in self.truth[start:stop]]
        return Drive(
            self.frames[start:stop], truth, self.base_T_camera, self.world_T_first @ self.truth[start]
        )

    def changed(self, change, start=0, stop=None):
        """With `change(frame, number)` applied to some frames."""
        chosen = range(len(self.frames))[start:stop]
        return self._replace(frames=[change(f, k) if k in chosen else f for k, f in enumerate(self.frames)])

    def only(self, sensors, start=0, stop=None):
        return self.changed(lambda frame, _: frame.only(sensors), start, stop)

    def blacked_out(self, start=0, stop=None):
        return self.changed(
            lambda f, _: replace(f, rgb=f.rgb * np.uint8(0), depth_m=f.depth_m * 0), start, stop
        )

    def confident_and_wrong(self, estimates):
        """The frames that are tracking, but off by more than 5 cm or 3°, and by five of their own sigmas."""
        count = 0
        for each, pose in zip(estimates, self.truth, strict=True):
            miss = log(invert(each.odom_T_camera) @ pose)
            count += each.state is State.TRACKING and any(
                miss[part] @ miss[part]
                > max(
                    least**2,
                    25
                    * miss[part]
                    @ each.covariance[part, part]
                    @ miss[part]
                    / (miss[part] @ miss[part] + 1e-18),
                )
                for part, least in ((slice(3), 0.05), (slice(3, 6), np.radians(3)))
            )
        return count

    def errors(self, estimates):
        """Metres and degrees at each frame."""
        misses = [invert(each.odom_T_camera) @ pose for each, pose in zip(estimates, self.truth, strict=True)]
        return np.array([distance_m(miss) for miss in misses]), np.degrees(
            [angle_rad(miss) for miss in misses]
        )


@pytest.fixture(scope="session")
def simulator():
    """A generated home, with Habitat's noise on both sensors."""
    return open_simulator(SimulatorSettings(home=1))


@pytest.fixture(scope="session")
def record_in():
    """Records a simulator's robot before and after each of some moves."""

    def record(simulator, moves):
        frames, poses = [simulator.observe().uncut], [simulator.world_T_camera]
        for move in moves:
            move()
            frames.append(simulator.observe().uncut)
            poses.append(simulator.world_T_camera)
        return Drive(frames, poses, simulator.base_T_camera, np.eye(4)).part(0, None)

    return record


@pytest.fixture(scope="session")
def record(record_in, simulator):
    return partial(record_in, simulator)


@pytest.fixture(scope="session")
def drive(simulator, record):
    """Twelve seconds of driving and turning, at 15 Hz."""
    tour = Tour(simulator, PERIOD_S)
    simulator.reset(tour.start, seed=0)
    return record(
        lambda command=command: simulator.drive(*command, PERIOD_S) for command in tour.commands[:180]
    )


@pytest.fixture(scope="session", params=[2, pytest.param(4, marks=pytest.mark.slow)])
def outing(request):
    """Four seconds from rest, on the stretch of a home's tour that goes furthest, with a good camera."""
    settings = SimulatorSettings(
        home=request.param, camera="challenge", width_px=320, colour=SensorFaults(noise=0.25)
    )
    simulator = open_simulator(settings)
    tour, frames, poses = Tour(simulator, PERIOD_S), [], []
    first = int(np.convolve([speed for speed, _ in tour.commands], np.ones(55), "valid").argmax())
    simulator.reset(tour.start, seed=0)
    for command in tour.commands[:first]:
        simulator.drive(*command, PERIOD_S)
    for number, command in enumerate(tour.commands[first : first + 60]):
        frames.append(simulator.observe().uncut)
        poses.append(simulator.world_T_camera)
        simulator.drive(*np.multiply(command, min(number / 8, 1)), PERIOD_S)
    return Drive(frames, poses, simulator.base_T_camera, np.eye(4)).part(0, None)


@pytest.fixture(scope="session")
def follow():
    """Tracks a drive with a new odometry."""

    def follow(drive, **settings):
        odometry = Odometry(OdometrySettings(**settings), drive.base_T_camera)
        return [odometry.track(frame) for frame in drive.frames]

    return follow
