import math
from functools import partial

import numpy as np
import pytest

from epivot.frame import Action, Frame, Sensors
from epivot.geometry import exp, invert, planar_pose, yaw_rad
from epivot.odometry.compass import Compass
from epivot.odometry.motion import diagonal
from epivot.sim import SimulatorSettings, open_simulator


@pytest.fixture(scope="module", params=["paper", "challenge"])
def robot(request):
    return open_simulator(SimulatorSettings(home=1, camera=request.param))


def heading_errors_deg(robot, believed_deg, true_deg, doubt_deg, pitch_error_deg=0):
    """The robot stands in one spot. From one view to the next, its belief is as doubtful as given."""
    robot.reset(seed=3)
    start, mount = (
        robot.world_T_base,
        robot.base_T_camera @ exp([0, 0, 0, math.radians(pitch_error_deg), 0, 0]),
    )
    compass, map_T_camera, errors = Compass(), np.eye(4), []
    for believed, true, doubt in zip(believed_deg, np.cumsum(true_deg), doubt_deg, strict=True):
        step = invert(mount) @ planar_pose(0, 0, math.radians(believed)) @ mount
        compass.move(step, diagonal(0.01, math.radians(doubt)))
        robot.reset(start @ planar_pose(0, 0, math.radians(true)), seed=len(errors))
        map_T_camera = map_T_camera @ step
        map_T_camera = map_T_camera @ exp(compass.read(robot.observe().uncut, map_T_camera, mount))
        errors.append((math.degrees(yaw_rad(mount @ map_T_camera @ invert(mount))) - true + 180) % 360 - 180)
    return np.array(errors)


@pytest.mark.parametrize("pitch_error_deg", [0, 1])
def test_a_doubtful_turn_is_mended(robot, pitch_error_deg):
    doubt = [0.1] * 12 + [5] + [0.1] * 11
    errors = heading_errors_deg(robot, [30] * 24, [30] * 12 + [37] + [30] * 11, doubt, pitch_error_deg)
    assert abs(errors[-1]) < 1


def test_a_wing_at_another_angle_does_not_turn_a_sure_heading(robot):
    """To the compass, a sure turn that is 12° off looks just like walls that are."""
    errors = heading_errors_deg(robot, [30] * 36, [30] * 12 + [42] + [30] * 23, [0.1] * 36)
    assert errors[12:] == pytest.approx(-12, abs=1)


def test_an_image_without_edges_changes_nothing(robot):
    robot.reset(seed=3)
    compass, frame = Compass(), robot.observe().uncut
    compass.read(frame, np.eye(4), robot.base_T_camera)
    compass.move(np.eye(4), diagonal(0.01, 0.1))
    grey = Frame(0, frame.camera, np.full_like(frame.rgb, 128))
    assert compass.read(grey, np.eye(4), robot.base_T_camera) == pytest.approx(0, abs=1e-4)


def test_turns_in_the_dark_leave_no_error_of_heading(simulator, record, follow):
    simulator.reset(seed=3)
    drive = record([partial(simulator.step, Action.LEFT)] * 14).blacked_out(5, 9).only(Sensors.RGB)
    _, degrees = drive.errors(follow(drive))
    assert degrees[8] > 3
    assert degrees[-1] < 1
