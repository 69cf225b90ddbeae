from dataclasses import replace

import cv2
import numpy as np
import pytest

from epivot.frame import Frame
from epivot.geometry import between
from epivot.mapping import Map, Mapper
from epivot.mapping.keyframe import Keyframe
from epivot.mapping.matching import match
from epivot.mapping.self_calibration import SelfCalibration, SensorTiming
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


def test_a_stored_calibration_corrects_every_distance_as_before(home, home_map):
    (learnt,) = home_map.calibrations.values()
    learnt, raw = replace(learnt, times_s=(0.03, 0.02, -0.01)), Keyframe.of(home.frames[40])
    stored = SelfCalibration.from_row(*learnt.row())
    before_m, after_m = (one.corrected(raw).frame.depth_m for one in (learnt, stored))
    assert np.abs(before_m - raw.frame.depth_m).max() > 0.02
    np.testing.assert_allclose(after_m, before_m, atol=1e-4)
    assert (stored.batch, stored.times_s) == (learnt.batch, learnt.times_s)


def test_an_odometry_that_has_just_begun_does_not_undo_the_maps_times():
    known = SelfCalibration(times_s=(0.03, 0.03, -0.015))
    assert known.timed(SensorTiming((0, 0, 0), (0.02, 0.02, 0.02))) is known
    assert known.timed(SensorTiming((0.029, 0.01, 0), (0.001, 0.002, 0.02))).times_s == (0.03, 0.01, -0.015)


def test_the_odometrys_readout_time_is_used_and_saved(home, tmp_path):
    """The camera turns at 2 rad/s, so each row of its colour is shifted by its own time."""
    frame, estimate = next(home.estimates([20]))
    camera, readout_s, twist = frame.camera, 0.03, np.array([0, 0, 0, 0, 2.0, 0])
    rows, columns = np.mgrid[: camera.height, : camera.width]
    x, y = (columns - camera.cx) / camera.fx, (rows - camera.cy) / camera.fy
    turn = twist[4] * readout_s * y
    source = columns + camera.fx * turn * (1 + x**2), rows + camera.fy * turn * x * y
    rgb = cv2.remap(frame.rgb, *np.float32(source), cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    errors = []
    for told_s in 0, readout_s:
        with Map(tmp_path / f"{told_s}.map", growing=True) as map_:
            mapper = Mapper(map_)
            mapper.timing = SensorTiming((told_s, 0, 0), (0.001,) * 3)
            mapper.update(frame, estimate)
        with Map(tmp_path / f"{told_s}.map") as map_:
            found = match(map_, 0, map_.view(replace(frame, rgb=rgb, depth_m=None), twist), np.eye(4))
        errors.append(np.linalg.norm(between(np.eye(4), found.key_T_camera)))
    assert errors[1] < min(errors[0] / 3, 0.005)
