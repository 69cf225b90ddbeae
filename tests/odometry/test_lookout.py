from dataclasses import replace

import numpy as np
import pytest

from epivot.frame import Sensors
from epivot.geometry import invert, log
from epivot.odometry import State

FAR_OUTSIDE = 50  # twice as far out as the 95 % region reaches


def with_board(frame, left, width=114, distance_m=0.6):
    """A boldly patterned one, which keeps its distance from the camera."""
    board = (
        np.random.default_rng(0).integers(0, 255, (12, width // 19, 3), np.uint8).repeat(16, 0).repeat(19, 1)
    )
    columns = np.arange(width) + left
    shown = (columns >= 0) & (columns < 341)
    rgb, depth_m = frame.rgb.copy(), frame.depth_m.copy()
    rgb[:, columns[shown]], depth_m[:, columns[shown]] = board[:, shown], distance_m
    return replace(frame, rgb=rgb, depth_m=depth_m)


def crossed(frame, number, width=114, distance_m=0.6, pixels_a_frame=10):
    return with_board(frame, pixels_a_frame * (number - 5) + 4 - width, width, distance_m)


def confident_and_wrong(drive, estimates):
    def surprise(estimate, pose):
        miss = log(invert(estimate.odom_T_camera) @ pose)
        return miss @ np.linalg.solve(estimate.covariance + 1e-6 * np.eye(6), miss)

    return sum(
        each.state is State.TRACKING and surprise(each, pose) > FAR_OUTSIDE
        for each, pose in zip(estimates, drive.truth, strict=True)
    )


@pytest.mark.parametrize("sensors", [Sensors.RGBD, Sensors.DEPTH])
@pytest.mark.parametrize(("start", "distance_m", "pixels_a_frame"), [(90, 0.6, 10), (115, 1.2, 6)])
def test_an_object_that_crosses_a_third_of_the_view_is_ignored(
    drive, follow, sensors, start, distance_m, pixels_a_frame
):
    part = drive.part(start, start + 55)
    undisturbed_m = part.errors(follow(part.only(sensors)))[0].max()
    estimates = follow(
        part.changed(lambda f, k: crossed(f, k, 114, distance_m, pixels_a_frame)).only(sensors)
    )
    assert part.errors(estimates)[0].max() < undisturbed_m + 0.1
    assert not confident_and_wrong(part, estimates)


def test_colour_alone_ignores_an_object_that_crosses_against_the_scene(drive, follow):
    part = drive.part(125, 175)
    mirrored = part.changed(lambda frame, number: with_board(frame, 380 - 10 * number))
    estimates = follow(mirrored.only(Sensors.RGB, 3))
    metres, degrees = part.errors(estimates)
    assert metres.max() < 0.8 and degrees.max() < 4
    assert not confident_and_wrong(part, estimates)


def test_colour_alone_is_not_confident_when_an_object_carries_it_off(drive, follow):
    part = drive.part(115, 170)
    assert not confident_and_wrong(part, follow(part.changed(crossed).only(Sensors.RGB, 3)))


def test_an_object_that_leads_the_way_from_the_start_is_found_out(drive, follow):
    part = drive.part(120, 160)
    estimates = follow(part.changed(lambda frame, _: with_board(frame, 120, distance_m=0.9)))
    speeds = [np.linalg.norm(each.twist[:3]) for each in estimates[20:]]
    assert np.median(speeds) > 0.4  # rather than none, as the board would have it
    assert State.COASTING in {each.state for each in estimates[:12]}


@pytest.mark.parametrize(("sensors", "width"), [(Sensors.RGB, 114), (Sensors.RGBD, 209)])
def test_an_object_that_may_sway_the_pose_is_reported_and_the_covariance_covers_it(
    drive, follow, sensors, width
):
    part = drive.part(90, 180)
    estimates = follow(part.changed(lambda f, k: crossed(f, k, width)).only(sensors, 3))
    assert all(each.state is State.COASTING for each in estimates[26:40])
    assert estimates[-1].state is State.TRACKING
    for estimate, pose in zip(estimates[10:], part.truth[10:], strict=True):
        miss = log(invert(estimate.odom_T_camera) @ pose)
        assert miss @ np.linalg.solve(estimate.covariance, miss) < 22.5  # 99.9 %


def test_a_still_scene_is_not_taken_for_a_moving_object(drive, follow):
    estimates = follow(drive.part(90, 150).only(Sensors.RGB, 3))
    assert all(each.state is State.TRACKING for each in estimates)
