"""Colour alone: follow landmarks into each view, and adjust the last few views together.

The first landmarks take remembered depth, and hand its scale on to those in places that depth never saw.
"""

import numpy as np

from epivot.geometry import Array, Pose, distance_m, invert
from epivot.odometry.floor import floor_weights
from epivot.odometry.kernels import Image
from epivot.odometry.keyframe import Keyframe, splat
from epivot.odometry.landmarks import LANDMARK, WINDOW, corners, follow
from epivot.odometry.motion import STILL
from epivot.odometry.prediction import Expectation
from epivot.odometry.view import View
from epivot.odometry.window import Station, Window

_LANDMARKS = (100, 60)  # a view, at the two finest levels
_ITERATIONS = 3
_NEAR = 0.85
_PARALLAX = 0.06
_REACH = 2
_PW = 0.25
_FLOOR = True
_KEPT = 0.8
_SHAPE = 0.6
_GUESS = 1.0, 2.0


class Bundle:
    def __init__(self, key: Keyframe, expected: Expectation) -> None:
        self._window = Window(Station(key.view, key.map_T_key, STILL, nearer_spread=0.01))
        self._link, self._assumed = STILL, not key.scale_measured
        self._plant(key, trusted=key.scale_measured)

    def adjust(
        self, view: View, starts: list[Pose], costs: list[float], expected: Expectation, wide: bool
    ) -> tuple[Pose, Array, float]:
        """Place a view, from the best of `starts`. Returns its pose, information and agreement."""
        window, self._link = self._window, self._link.then(expected.evidence)
        self._newest = newest = Station(view, starts[0], self._link)
        last = len(window.stations) - 1
        if len(starts) > 1:
            newest.map_T_view = starts[
                np.argmax(
                    [self._follow(last, 1, start, 2)[1] - _PW * cost for start, cost in zip(starts, costs)]
                )
            ]
        self._scaled = expected.metric or expected.floor is not None
        newest.nearer_spread = _GUESS[0] if self._scaled else _GUESS[1]
        if self._assumed and self._scaled:
            window.stations[0].nearer_spread = _GUESS[0]
        if expected.floor is not None:
            window.landmarks["floor"] = window.landmarks["ray"] @ expected.floor[:2] + expected.floor[2]
        window.stations.append(newest)
        for reach_px in (_REACH, 1) if wide or len(starts) > 1 else (1,):
            counts = [
                [self._follow(host, level, newest.map_T_view, reach_px, last + 1) for level in (0, 1)]
                for host in range(last + 1)
            ]
            for k in range(_ITERATIONS):
                if k == 1 and reach_px == 1 and expected.floor is not None and _FLOOR:
                    live = window.landmarks["sightings"][:, last + 1, 2:4].any(1)
                    window.landmarks["on_floor"][live] = floor_weights(
                        window.landmarks[live], *window.scale_without_floor()
                    )
                information = window.iterate()
        window.stations.pop()
        sought, found = np.sum(counts[-1], axis=0)
        return newest.map_T_view, information, found / (sought + 3)

    def keep(self, expected: Expectation, agreement: float, scale_measured: bool) -> tuple[Keyframe, bool]:
        """The newest view as a keyframe for the next frame. It joins the window if it adds a viewpoint."""
        window, newest = self._window, self._newest
        key = Keyframe(newest.map_T_view, newest.view, self._readings(), scale_measured)
        last_T_new = invert(window.stations[-1].map_T_view) @ newest.map_T_view
        parallax = distance_m(last_T_new) * float(np.median(key.depth))
        joins = key.nearness(last_T_new) < _NEAR or agreement < 0.4 or parallax > _PARALLAX
        if joins:
            window.stations.append(newest)
            self._link = STILL
            if len(window.stations) == WINDOW:
                window.retire(_KEPT if self._scaled else 1.0)
            self._plant(key, trusted=False)
        return key, joins

    def _plant(self, key: Keyframe, trusted: bool) -> None:
        """New landmarks in the last station."""
        planted = [self._window.landmarks]
        for level, count in enumerate(_LANDMARKS):
            pixels = corners(key.view.contrast[level], count)
            inverse_depth, spread = key.depth_at(pixels, level)
            fx, fy, cx, cy = key.view.lenses[level]
            new = np.zeros(len(pixels), LANDMARK)
            new["host"], new["level"], new["pixel"] = len(self._window.stations) - 1, level, pixels
            new["ray"], new["inverse_depth"], new["guess"] = (
                (pixels - (cx, cy)) / (fx, fy),
                inverse_depth,
                inverse_depth,
            )
            new["variance"] = np.where(trusted & (spread < 0.05), 0.02, _SHAPE) ** 2
            new["firmness"] = 1 / new["variance"]
            planted.append(new)
        self._window.landmarks = np.concatenate(planted)

    def _follow(
        self, host: int, level: int, map_T_view: Pose, reach_px: int, slot: int = WINDOW - 1
    ) -> tuple[int, float]:
        view, station, landmarks = self._newest.view, self._window.stations[host], self._window.landmarks
        hosted = landmarks[slice(*np.searchsorted(landmarks["host"], (host, host + 1)))]
        images, new_T_host = (
            (station.view.contrast[level], view.contrast[level]),
            invert(map_T_view) @ station.map_T_view,
        )
        return follow(hosted, level, *images, view.lenses[level], new_T_host, slot, reach_px)

    def _readings(self) -> Image:
        """The landmarks whose depth is known, as the newest view sees them."""
        newest, marks = self._newest, self._window.landmarks
        marks = marks[marks["variance"] < 0.15**2]
        poses = (invert(newest.map_T_view) @ np.array([each.map_T_view for each in self._window.stations]))[
            marks["host"]
        ]
        points = np.column_stack([marks["ray"], np.ones(len(marks))]) / marks["inverse_depth"][:, None]
        return splat(np.einsum("nij,nj->ni", poses[:, :3, :3], points) + poses[:, :3, 3], newest.view)
