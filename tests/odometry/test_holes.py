"""Colour's edges where depth has no readings."""

import numpy as np
import pytest

from epivot.odometry import Odometry, OdometrySettings, Rig
from epivot.odometry.frontend.holes import filled
from epivot.sim import SimulatorSettings, Tour, open_simulator


def floor_up_to(range_m):
    """The inverse depth that a level camera sees from 1 m up."""
    rows = np.float32(np.arange(240) - 120)[:, None] / 240 * np.ones(320, np.float32)
    return np.where(rows > 1 / range_m, rows, np.float32(np.nan))


def test_what_lies_past_the_last_reading_is_farther_even_beside_a_near_thing():
    image = floor_up_to(4)
    image[:, 100:130] = 1.0
    dense, sigma = filled(image, of_sensor=True)
    assert 1 / dense[60, [80, 150, 300]] == pytest.approx(6, rel=0.05)
    assert sigma[60, 150] >= 0.5
    assert dense[60, 110] == 1


def test_a_hole_among_near_readings_stays_near():
    image = floor_up_to(10)
    image[190:230, 100:200] = np.nan
    assert 1 / filled(image, of_sensor=True)[0][210, 150] == pytest.approx(240 / 90, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("home", [1, 5])
def test_a_hall_that_is_wider_than_the_depth_range_does_not_shorten_the_path(home):
    simulator = open_simulator(SimulatorSettings(building="hall", home=home))
    tour, odometry = Tour(simulator, 0.1), Odometry(OdometrySettings(rig=Rig(max_depth_m=4)))
    simulator.reset(tour.start, seed=0)
    first = simulator.world_T_camera
    for command in tour.commands[:100]:
        estimate = odometry.track(simulator.observe().uncut)
        moved_m = np.linalg.solve(first, simulator.world_T_camera)[:3, 3]
        simulator.drive(*command, 0.1)
    assert np.linalg.norm(estimate.odom_T_camera[:3, 3] - moved_m) < 0.018 * np.linalg.norm(moved_m)
