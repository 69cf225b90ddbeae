"""Mapping and locating in a generated home, with an odometry whose faults the tests choose."""

from dataclasses import replace

import numpy as np
import pytest

from epivot.frame import Sensors
from epivot.geometry import between, exp, invert, planar_pose
from epivot.mapping import Map, Mapper, locate_frame
from epivot.mapping.pose_graph import Edge
from epivot.odometry.gaussian import diagonal
from epivot.trajectory import Trajectory, compare


def there_and_back(home, count):
    """Backwards on the way back, so that the camera sees the same things again."""
    return [*range(count), *range(count - 2, -1, -1)]


def errors_m(home, locations, numbers):
    pairs = zip(locations, numbers, strict=True)
    return np.array(
        [home.error_m(found.map_T_camera, number) if found else np.nan for found, number in pairs]
    )


def test_a_map_has_its_origin_at_the_base_and_fits_the_truth(home, home_map):
    assert np.allclose(home_map.poses[0], home.simulator.base_T_camera)
    assert home_map.joined.all()
    stamps = [frame.stamp_ns for frame, _ in home.estimates(range(len(home.frames)))]
    numbers = [stamps.index(home_map.keyframe(key).frame.stamp_ns) for key in range(len(home_map))]
    assert max(map(home.error_m, home_map.poses, numbers)) < 0.1
    assert home_map.file.path.stat().st_size < 0.3e6 * home.truth.length_m


def test_without_a_mount_the_map_is_levelled_on_the_floor(home, tmp_path):
    with Map(tmp_path / "map", growing=True) as map_:
        mapper = Mapper(map_)
        for frame, estimate in home.estimates(range(60)):
            mapper.update(frame, estimate)
        mapper.finish()
        assert np.abs(between(map_.poses[0], home.simulator.base_T_camera)).max() < 0.04


@pytest.mark.slow
def test_a_loop_that_place_recognition_finds_takes_the_drift_out(home, tmp_path):
    """On the way back the camera is covered, so only the network can find the start again."""
    count = 110
    numbers = [*there_and_back(home, count), *range(1, 30)]
    with Map(tmp_path / "map", growing=True) as map_:
        mapper = Mapper(map_, home.simulator.base_T_camera)
        for index, (frame, estimate) in enumerate(home.estimates(numbers, drift=0.012)):
            if count <= index < 2 * count - 2:
                frame = replace(frame, rgb=np.zeros_like(frame.rgb), depth_m=None)
            location = mapper.update(frame, estimate)
        assert home.error_m(home.simulator.base_T_camera @ estimate.odom_T_camera, numbers[-1]) > 0.3
        assert home.error_m(location.map_T_camera, numbers[-1]) < 0.06
        assert map_.loops and map_.joined.all()


@pytest.mark.slow
def test_driving_a_route_again_adds_nothing_and_stays_on_it(home, tmp_path):
    with Map(tmp_path / "once", growing=True) as map_:
        home.drive(map_, range(50))
        once = len(map_)
    numbers = there_and_back(home, 50)[:-1] * 3
    with Map(tmp_path / "often", growing=True) as map_:
        _, log = home.drive(map_, numbers, drift=0.02)
        path = log.in_map(map_)
        assert len(map_) <= 1.3 * once
    truth = Trajectory(path.stamps_ns, np.array([home.poses[number] for number in numbers]))
    assert compare(path, truth).ate_m < 0.03 < compare(log.odometry, truth).ate_m / 3


@pytest.mark.parametrize(
    ("sensors", "least"), [(Sensors.RGBD, 0.8), (Sensors.RGB, 0.7), (Sensors.DEPTH, 0.4)]
)
@pytest.mark.slow
def test_single_frames_are_located_with_either_sensor_and_never_wrongly(home, home_map, sensors, least):
    numbers = range(3, len(home.frames), 16)
    found = {number: locate_frame(home_map, home.frames[number].only(sensors)) for number in numbers}
    errors = [home.error_m(pose, number) for number, pose in found.items() if pose is not None]
    assert len(errors) >= least * len(numbers)
    assert max(errors) < 0.15


def test_depth_locates_in_the_dark(home, home_map):
    numbers = range(40, 70)
    mapper = Mapper(home_map)
    for frame, estimate in home.estimates(numbers):
        location = mapper.update(replace(frame, rgb=frame.rgb // 100), estimate)
    assert home.error_m(location.map_T_camera, numbers[-1]) < 0.1


@pytest.mark.slow
def test_another_building_is_never_located(other_home, home_map):
    assert not any(other_home.drive(home_map, range(45))[0])
    for sensors in Sensors:
        assert all(locate_frame(home_map, frame.only(sensors)) is None for frame in other_home.frames[50::30])


def test_a_robot_that_is_carried_off_says_so_at_once_and_is_found_again(home, home_map):
    numbers = [*range(10, 30), *range(120, 150)]
    errors = errors_m(home, home.drive(home_map, numbers)[0], numbers)
    assert np.nanmax(errors) < 0.15
    assert np.isfinite(errors[15:20]).all() and np.isfinite(errors[-15:]).all()


@pytest.mark.slow
def test_a_robot_that_is_carried_out_of_the_map_has_no_place(home, other_home, home_map):
    mapper, elsewhere = Mapper(home_map), iter(other_home.frames)
    locations = [
        mapper.update(frame if index < 15 else replace(next(elsewhere), stamp_ns=frame.stamp_ns), estimate)
        for index, (frame, estimate) in enumerate(home.estimates([*range(10, 25), *range(120, 135)]))
    ]
    assert locations[14] and not any(locations[15:])


def test_something_that_hides_half_the_view_does_not_cost_the_place(home, home_map):
    mapper = Mapper(home_map)
    for index, (frame, estimate) in enumerate(home.estimates(range(10, 40))):
        if index >= 10:
            frame = replace(frame, rgb=frame.rgb.copy(), depth_m=frame.depth_m.copy())
            frame.rgb[:, :140], frame.depth_m[:, :140] = 90, 0.5
        location = mapper.update(frame, estimate)
        assert index < 10 or home.error_m(location.map_T_camera, 10 + index) < 0.15


def test_a_standing_robot_has_its_place_back_as_soon_as_the_view_is_clear(home, home_map):
    mapper = Mapper(home_map)
    for index, (frame, estimate) in enumerate(home.estimates([*range(10, 30), *[29] * 30])):
        if 22 <= index < 40:
            frame = replace(frame, rgb=frame.rgb[::-1].copy(), depth_m=np.full_like(frame.depth_m, 0.4))
        location = mapper.update(frame, estimate)
        assert index != 39 or location is None
    assert home.error_m(location.map_T_camera, 29) < 0.1


def test_after_a_long_blackout_nothing_is_added_to_the_map_at_a_guessed_place(home, tmp_path):
    with Map(tmp_path / "map", growing=True) as map_:
        mapper = Mapper(map_, home.simulator.base_T_camera)
        for index, (frame, estimate) in enumerate(home.estimates([*range(40), *range(130, 135)])):
            if index >= 40:
                coasted = estimate.odom_T_camera @ exp([5, 0, 0, 0, 0, 0])
                estimate = replace(
                    estimate, odom_T_camera=coasted, covariance=estimate.covariance + diagonal(2, 1)
                )
            assert (mapper.update(frame, estimate) is None) == (index >= 40)
        assert not map_.joined[-1]


def test_a_reset_of_the_odometry_is_noticed(home, home_map):
    mapper = Mapper(home_map)
    for numbers, start_ns in ((range(10, 40), 0), (range(40, 55), 10**10)):
        locations = [mapper.update(*pair) for pair in home.estimates(numbers, start_ns=start_ns)]
        errors = errors_m(home, locations, numbers)
        assert np.nanmax(errors) < 0.1 and np.isfinite(errors[-1])


def test_the_true_pose_lies_within_the_covariance(home, home_map):
    numbers = range(10, 70)
    for location, number in zip(home.drive(home_map, numbers, drift=0.01)[0], numbers, strict=True):
        if location:
            error = between(location.map_T_camera, home.map_T_world @ home.poses[number])
            assert error @ np.linalg.solve(location.covariance, error) < 22.5
            assert location.covariance[:3, :3].trace() < 0.15**2


def test_a_rough_initial_pose_counts_at_once_and_is_refined_and_a_wrong_one_is_dropped(home, home_map):
    base_T_camera = home.simulator.base_T_camera
    map_T_base = home.map_T_world @ home.poses[20] @ invert(base_T_camera)
    for told in (
        map_T_base @ planar_pose(0.3, 0.2, 0.15),
        home.map_T_world @ home.poses[130] @ invert(base_T_camera),
    ):
        mapper = Mapper(home_map)
        for index, (frame, estimate) in enumerate(home.estimates(range(20, 40))):
            if index == 0:
                mapper.move(estimate)
                mapper.place(told @ base_T_camera, diagonal(0.3, 0.2))
                assert np.allclose(mapper.location.map_T_camera, told @ base_T_camera)
            location = mapper.update(frame, estimate)
        assert home.error_m(location.map_T_camera, 39) < 0.1


@pytest.mark.slow
def test_a_later_run_that_starts_outside_the_map_joins_it_with_all_its_frames(home, tmp_path):
    with Map(tmp_path / "map", growing=True) as map_:
        home.drive(map_, range(50))
        before = map_.poses.copy()
    numbers = range(130, 20, -1)
    with Map(tmp_path / "map", growing=True) as map_:
        locations, log = home.drive(map_, numbers, start_ns=10**11)
        path = log.in_map(map_)
    assert locations[0] is None and locations[-1]
    assert len(path) == len(numbers)
    assert max(map(home.error_m, path.poses, numbers)) < 0.15
    with Map(tmp_path / "map") as map_:
        assert map_.joined.all() and len(map_) > len(before) + 5
        assert np.abs(map_.poses[: len(before)] - before).max() < 0.05


def test_a_loop_that_the_graph_would_have_to_bend_for_is_refused(own_copy):
    with Map(own_copy, growing=True) as map_:
        before, information = map_.poses.copy(), np.linalg.inv(diagonal(0.02, 0.01))
        true = Edge(0, 30, invert(before[0]) @ before[30], information, robust=True)
        assert not map_.close_loop(true._replace(a_T_b=true.a_T_b @ exp([2, 0, 0, 0, 0, 0])))
        assert np.array_equal(map_.poses, before)
        assert map_.close_loop(true) and map_.loops[-1] is true
