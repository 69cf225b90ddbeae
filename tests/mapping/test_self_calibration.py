from dataclasses import replace

import numpy as np
import pytest

from epivot.frame import Frame
from epivot.mapping import Map, Mapper
from epivot.mapping.keyframe import Keyframe
from epivot.mapping.rolling_shutter import unrolled
from epivot.sim.noise import noisy_depth


def test_the_map_learns_to_straighten_the_simulated_cameras_walls(home, home_map):
    camera = home.simulator.camera
    wall_m = noisy_depth(np.full((camera.height, camera.width), 3, np.float32), np.random.default_rng(0))
    view = home_map.view(Frame(0, camera, None, wall_m))
    raw_m, corrected_m = (
        np.median(one.frame.depth_m[20:-20, 10:-15], 0) for one in (view.raw, view.keyframe)
    )
    assert corrected_m.std() < 0.5 * raw_m.std()
    assert corrected_m.mean() == pytest.approx(3, rel=0.01)


def test_another_camera_is_left_as_it_is(home, home_map):
    frame = replace(home.frames[0], camera=replace(home.frames[0].camera, fx=230.0))
    assert np.array_equal(home_map.view(frame).keyframe.frame.depth_m, Keyframe.of(frame).frame.depth_m)


def test_a_turn_shears_the_rows_about_the_middle_one(home):
    camera = home.simulator.camera
    image = np.zeros((camera.height, camera.width, 3), np.uint8)
    image[:, 160] = 255
    columns = unrolled(image, camera, np.array([0, 0, 0, 0, 0.1, 0]), 2.0)[[20, 90, 160], :, 0].argmax(1)
    assert columns == pytest.approx(160 + 0.1 * camera.fx * np.array([-70, 0, 70]) / 180, abs=1)


def test_a_rolling_shutter_is_noticed_and_a_global_one_is_not(home, home_map, tmp_path):
    with Map(tmp_path / "map", growing=True) as map_:
        mapper = Mapper(map_, home.simulator.base_T_camera)
        for frame, estimate in home.estimates(range(110)):
            depth_m = Keyframe.of(frame).typical_depth_m
            rolled = unrolled(frame.rgb, frame.camera, -0.03 * estimate.twist, depth_m)
            mapper.update(replace(frame, rgb=rolled), estimate)
    (rolling,), (plain,) = map_.calibrations.values(), home_map.calibrations.values()
    assert 0.012 < rolling.readouts_s[0] < 0.04
    assert plain.readouts_s[0] == 0
