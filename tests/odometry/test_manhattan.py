import math
from functools import partial

import numpy as np
import pytest

from epivot.frame import Action, Frame, Sensors
from epivot.geometry import exp, planar_pose, yaw_rad
from epivot.odometry.estimator.smoother import Smoother
from epivot.odometry.estimator.state import BodyState
from epivot.odometry.factors.manhattan import ManhattanHeading
from epivot.odometry.frontend.edges import Edges
from epivot.odometry.gaussian import diagonal
from epivot.sim import SimulatorSettings, open_simulator


@pytest.fixture(scope="module", params=["paper", "challenge"])
def robot(request):
    return open_simulator(SimulatorSettings(home=1, camera=request.param))


def heading_errors_deg(robot, believed_deg, true_deg, sigmas_deg, pitch_error_deg=0):
    """The robot stands in one spot. From one view to the next, its belief is as uncertain as given."""
    robot.reset(seed=3)
    start, mount = (
        robot.world_T_base,
        robot.base_T_camera @ exp([0, 0, 0, math.radians(pitch_error_deg), 0, 0]),
    )
    smoother, previous, edges, errors = Smoother(), BodyState(np.eye(4)), Edges(), []
    smoother.add([previous], np.zeros((6, 6)))
    heading = ManhattanHeading(smoother)
    for believed, true, sigma in zip(believed_deg, np.cumsum(true_deg), sigmas_deg, strict=True):
        state = BodyState(previous.value @ planar_pose(0, 0, math.radians(believed)))
        smoother.add([state], diagonal(0.01, math.radians(sigma)), [previous], np.eye(6))
        heading.turn(math.radians(sigma) ** 2)
        robot.reset(start @ planar_pose(0, 0, math.radians(true)), seed=len(errors))
        heading.observe(state, *edges.headings(robot.observe().uncut, mount))
        errors.append((math.degrees(yaw_rad(state.value)) - true + 180) % 360 - 180)
        previous = state
    return np.array(errors)


@pytest.mark.parametrize("pitch_error_deg", [0, 1])
def test_an_uncertain_turn_is_mended(robot, pitch_error_deg):
    sigmas = [0.1] * 12 + [5] + [0.1] * 11
    errors = heading_errors_deg(robot, [30] * 24, [30] * 12 + [37] + [30] * 11, sigmas, pitch_error_deg)
    assert abs(errors[-1]) < 1


def test_a_wing_at_another_angle_does_not_turn_a_sure_heading(robot):
    """A sure turn that is 12° off looks just like walls that are."""
    errors = heading_errors_deg(robot, [30] * 36, [30] * 12 + [42] + [30] * 23, [0.1] * 36)
    assert errors[12:] == pytest.approx(-12, abs=1)


def test_an_image_without_edges_gives_no_heading(robot):
    grey = Frame(0, robot.camera, np.full((robot.camera.height, robot.camera.width, 3), 128, np.uint8))
    assert len(Edges().headings(grey, robot.base_T_camera)[0]) == 0


@pytest.mark.slow
def test_turns_in_the_dark_leave_no_error_of_heading(simulator, record, follow):
    errors_deg = []
    for seed in range(5):
        simulator.reset(seed=seed)
        drive = record([partial(simulator.step, Action.LEFT)] * 14).blacked_out(5, 9).only(Sensors.RGB)
        errors_deg.append(drive.errors(follow(drive))[1])
    assert np.median(errors_deg, 0)[8] > 3
    assert np.median(errors_deg, 0)[-1] < 1
