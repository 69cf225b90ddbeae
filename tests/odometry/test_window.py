import numpy as np
import pytest

from epivot.geometry import exp, invert, transform
from epivot.odometry.bundle.floor import floor_weights
from epivot.odometry.bundle.landmarks import LANDMARK, WINDOW, guess
from epivot.odometry.bundle.window import Station, Window
from epivot.odometry.motion import Motion, diagonal


def test_the_first_views_depth_sets_the_scale_long_after_it_has_left_the_window():
    rng, step, unknown = (
        np.random.default_rng(0),
        exp([0.1, 0, 0.05, 0, 0.02, 0]),
        Motion(np.eye(4), diagonal(9, 9)),
    )
    window, pose, points = (
        Window(Station(None, np.eye(4), unknown, 0.0, (0.0, 0.01))),
        np.eye(4),
        np.zeros((0, 3)),
    )
    for number in range(3 * WINDOW):
        new, depths = np.zeros(50, LANDMARK), rng.uniform(2, 5, 50)
        new["host"], new["ray"] = len(window.stations) - 1, rng.uniform(-0.5, 0.5, (50, 2))
        guess(new, *((np.full(50, 0.5), 0.0, 0.6) if number else (1 / depths, 0.0, 0.01)))
        window.landmarks = np.concatenate([window.landmarks, new])
        points = np.vstack(
            [points, transform(pose, np.column_stack([new["ray"], np.ones(50)]) * depths[:, None])]
        )
        pose = pose @ step
        seen = transform(invert(pose), points[-len(window.landmarks) :])
        sightings = window.landmarks["sightings"][:, len(window.stations)]
        sightings[:, :2], sightings[:, 2:] = seen[:, :2] / seen[:, 2:], (2000, 0, 0, 2000)
        station = Station(None, pose @ exp(rng.normal(0, 0.002, 6)), unknown, 0.0, (0.0, 3.0))
        window.stations.append(station)
        for _ in range(6):
            window.take(window.solve())
        window.add(window.stations.pop())
    assert len(window.stations) < WINDOW
    assert station.map_T_view == pytest.approx(pose, abs=0.03)


def test_landmarks_on_the_floor_are_held_there_and_those_above_it_are_not():
    rng, landmarks = np.random.default_rng(0), np.zeros(80, LANDMARK)
    landmarks["floor"] = rng.uniform(0.2, 0.5, 80)
    above = np.concatenate([rng.normal(0, 0.01, 30), rng.uniform(0.2, 1.5, 50)])
    landmarks["triangulated"] = np.column_stack(
        [np.log(landmarks["floor"]) + above + 0.15, np.full(80, 0.02**2)]
    )
    weights = floor_weights(landmarks, 0.0, 0.2)
    assert weights[:30].sum() > 1 / 0.05**2 and weights[30:].sum() < 1
