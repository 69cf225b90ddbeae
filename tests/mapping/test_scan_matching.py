from dataclasses import replace

import numpy as np
import pytest

from epivot.frame import Sensors
from epivot.geometry import invert, planar_pose
from epivot.mapping import Map, Mapper, scan_matching
from epivot.mapping.scan import Scan
from epivot.mapping.scan_matching import ScanMatcher
from epivot.mapping.voxels import Points
from epivot.odometry.gaussian import UncertainPose


def scan_of(home, map_, numbers, sensors=Sensors.RGBD):
    scan = Scan()
    for before, number in zip([numbers[0], *numbers], numbers, strict=False):
        scan.move(UncertainPose(invert(home.poses[before]) @ home.poses[number], np.zeros((6, 6))))
        scan.add(map_.view(home.frames[number].only(sensors)))
    return scan


@pytest.fixture(scope="module")
def turned_home(home):
    """A part of the tour, backwards and facing the other way."""
    simulator, frames, poses = home.simulator, [], []
    for seed, pose in enumerate(home.poses[100:60:-1]):
        simulator.reset(pose @ invert(simulator.base_T_camera) @ planar_pose(0, 0, np.pi), seed)
        frames.append(simulator.observe().frame)
        poses.append(simulator.world_T_camera)
    return replace(home, frames=frames, poses=poses)


@pytest.mark.parametrize("sensors", [Sensors.RGBD, Sensors.DEPTH])
def test_a_place_is_found_from_the_other_side(home, turned_home, home_map, sensors):
    numbers = range(0, 40, 3)
    pose, lead = scan_of(turned_home, home_map, numbers, sensors).locate(home_map.scan_matcher())
    true = home.map_T_world @ turned_home.poses[numbers[-1]]
    assert lead > 1 and np.abs(pose - true).max() < 0.15


@pytest.mark.slow
def test_another_home_has_no_place_that_leads(other_home, home_map):
    for first in range(0, len(other_home.frames) - 30, 40):
        found = scan_of(other_home, home_map, range(first, first + 30, 3)).locate(home_map.scan_matcher())
        assert found is None or found[1] < 0.6


def test_a_wrong_pose_is_contradicted(home, home_map):
    scan, pose = scan_of(home, home_map, range(60, 91, 3)), home.map_T_world @ home.poses[90]
    assert not scan.contradicts(home_map.scan_matcher(), pose)
    assert scan.contradicts(home_map.scan_matcher(), planar_pose(0.6, 0.6, 0) @ pose)


def test_only_a_wrong_pose_has_a_place_that_fits_better(home, home_map):
    scan, pose = scan_of(home, home_map, range(60, 91, 3)), home.map_T_world @ home.poses[90]
    assert not scan.fits_better_elsewhere(home_map.scan_matcher(), pose)
    assert scan.fits_better_elsewhere(home_map.scan_matcher(), home.map_T_world @ home.poses[20])


@pytest.mark.parametrize(("sensors", "gains"), [(Sensors.RGBD, True), (Sensors.DEPTH, False)])
def test_a_place_that_keeps_winning_leads_by_more_if_its_colours_agree(turned_home, home_map, sensors, gains):
    scan = scan_of(turned_home, home_map, range(0, 40, 3), sensors)
    first, *_, last = (scan.locate(home_map.scan_matcher())[1] for _ in range(4))
    assert (last > 1.5 * first) if gains else last == first


@pytest.mark.parametrize(("lead", "enough"), [(0.1, True), (-2.5, False)])
def test_agreeing_colours_do_not_make_up_for_a_wrong_shape(home, home_map, monkeypatch, lead, enough):
    scan, matcher = scan_of(home, home_map, range(60, 67, 3)), home_map.scan_matcher()
    monkeypatch.setattr(matcher, "locate", lambda *_: scan_matching.Located(np.eye(4), lead, 0.7))
    *_, last = (scan.locate(matcher)[1] for _ in range(4))
    assert (last > 1) == enough


def test_a_second_home_like_the_first_is_a_look_alike(home, home_map):
    views = [Points.of(home_map.keyframe(number)) for number in range(len(home_map))]
    poses = np.concatenate([home_map.poses, planar_pose(20, 3, np.pi / 2) @ home_map.poses])
    twice = ScanMatcher(home_map.building(), poses, views * 2)
    scan, pose = scan_of(home, home_map, range(60, 91, 3)), home.map_T_world @ home.poses[90]
    assert scan.has_look_alike(twice, pose) and scan.locate(twice)[1] < 0.6
    assert not scan.has_look_alike(home_map.scan_matcher(), pose)


def test_a_map_that_is_too_large_for_it_says_so_and_still_recognises_places(
    home, map_path, monkeypatch, caplog
):
    monkeypatch.setattr(scan_matching, "_MOST_KEYFRAMES", 10)
    with Map(map_path) as map_:
        assert map_.scan_matcher() is None and "too large for scan matching" in caplog.text
        assert home.error_m(home.drive(map_, range(10, 25))[0][-1].map_T_camera, 24) < 0.1


def test_a_robot_is_located_by_shape_alone_if_no_keyframe_is_recognised(
    home, turned_home, home_map, monkeypatch
):
    monkeypatch.setattr(home_map.index, "similarities", lambda _: np.zeros(len(home_map), np.float32))
    mapper = Mapper(home_map)
    for pair, pose in zip(turned_home.estimates(range(40)), turned_home.poses, strict=True):
        if location := mapper.update(*pair):
            assert np.abs(location.map_T_camera - home.map_T_world @ pose).max() < 0.25
    assert location
