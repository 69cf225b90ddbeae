"""Colour alone: follow landmarks into each view, and adjust the last few views together.

The first landmarks take remembered depth, and hand its scale on to those in places that depth never saw.
"""

import cv2
import numpy as np

from epivot.geometry import Pose, distance_m, invert
from epivot.odometry.floor import floor_weights
from epivot.odometry.keyframe import Keyframe, splat
from epivot.odometry.landmarks import LANDMARK, WINDOW, corners, follow
from epivot.odometry.motion import STILL, Fix, Motion, diagonal, rigid
from epivot.odometry.prediction import Expectation
from epivot.odometry.refine import refine
from epivot.odometry.search import is_vague, propose, scatter
from epivot.odometry.view import View
from epivot.odometry.window import Station, Window

_LANDMARKS = (100, 60)  # a view, at the two finest levels
_ITERATIONS = 3
_NEAR = 0.85
_PARALLAX = 0.06
_REACH = 2
_STUCK = 0.015
_SHORT = 0.65
_FOUND = 0.1
_FEW = 6
_MEM = 0.9
_NSHAPE = 0.45
_FLOOR = True
_KEPT = 0.8
_SHAPE = 0.6
_GUESS = 1.0, 3.0
_ABS = 0.35
_STARTS = 24
_PW = 0.25
_CORRELATED = 2.5
_CREDIBLE = 0.15
_PROPOSAL_ERROR = diagonal(0.005, 0.002)
_DEPTH = True
_RESCALE = True
_LT = 0.03
_NET = 0.5
ASSUMED = 0.5


class Bundle:
    def __init__(self, key: Keyframe) -> None:
        self._window = Window(Station(key.view, key.map_T_key, STILL, nearer_spread=0.01))
        self._link, self._metric, self._assumed = STILL, False, key.scale_spread >= ASSUMED
        self._moved, self._ratios = False, []
        self._anchored = self._trusted = not self._assumed
        self._plant(key, trusted=not self._assumed)

    def locate(self, previous: Keyframe, view: View, prior: Motion, expected: Expectation) -> Fix | None:
        window, vague = self._window, is_vague(prior, view)
        likely, link = prior, expected.evidence
        station = window.stations[-1]
        fresh = _DEPTH and station.view is previous.view and not self._guessed
        if (vague or fresh) and (proposal := propose(previous, view)):
            pose = proposal.key_T_new.copy()
            nearer = self._compare(previous, proposal.key_depth_m)
            if fresh:
                self._guess(proposal.key_depth_m, nearer)
            if nearer is not None and _RESCALE:
                pose[:3, 3] *= np.exp(-nearer)
            stretch = np.concatenate([pose[:3, 3] @ pose[:3, :3], np.zeros(3)])
            covariance = proposal.covariance * 2 + _PROPOSAL_ERROR
            if vague:
                likely = prior.fused(pose, np.linalg.inv(covariance + np.outer(stretch, stretch) * 0.3**2))
                link = link.fused(
                    pose, np.linalg.inv(covariance * 2 + diagonal(_LT, 0) + np.outer(stretch, stretch) * 2**2)
                )
        self._guessed = True
        before, self._link = self._link, self._link.then(link)
        self._metric = expected.metric or expected.floor is not None
        if self._assumed and self._metric:
            window.stations[0].nearer_spread, self._assumed = _GUESS[0], False
        self._newest = newest = Station(
            view, np.eye(4), self._link, 0.0, _GUESS[0] if self._metric else _GUESS[1]
        )
        slot = len(window.stations)
        starts = [refine(previous, view, likely.pose, likely, range(len(view.lenses) - 1, 0, -1)).key_T_new]
        if vague:  # alignment is easily misled here, since the previous view's depth is only a sketch

            def merit(start: Pose) -> float:
                cost = min(likely.surprise(start), prior.surprise(start) + 16)
                return self._follow(slot - 1, 1, previous.map_T_key @ start, 2, slot)[1] - _PW * cost

            starts = [
                max([*starts, likely.pose, *scatter(prior, _STARTS if likely is prior else 0)], key=merit)
            ]
        newest.map_T_view = rigid(previous.map_T_key @ starts[0])
        if expected.floor is not None:
            window.landmarks["floor"] = window.landmarks["ray"] @ expected.floor[:2] + expected.floor[2]
        if len(expected.outcomes) > 1:
            if distance_m(starts[0]) * previous.typical_inverse_depth < _STUCK:
                self._link = newest.link = before.then(expected.outcomes[-1][1])
            else:
                self._moved = True
        window.stations.append(newest)
        for reach_px in (_REACH, 1) if vague else (1,):
            counts = [
                [self._follow(host, level, newest.map_T_view, reach_px, slot) for level in (0, 1)]
                for host in range(slot)
            ]
            live = window.landmarks["sightings"][:, slot, 2:4].any(1)
            for k in range(_ITERATIONS):
                if k == 1 and reach_px == 1 and expected.floor is not None and _FLOOR:
                    window.landmarks["on_floor"][live] = floor_weights(
                        window.landmarks[live], *window.scale_without_floor(live)
                    )
                information, scale_spread = window.iterate(live)
        window.stations.pop()
        if self._moved:
            self._moved, self._ratios = (
                False,
                [
                    *self._ratios[-1:],
                    distance_m(invert(previous.map_T_key) @ newest.map_T_view)
                    / distance_m(expected.step.pose),
                ],
            )
            if len(self._ratios) == 2 and (max(self._ratios) < _SHORT or min(self._ratios) > 1.45):
                window.loosen(1.0)
                window.landmarks["on_floor"] = 0
        sought, found = np.sum(counts[-1], axis=0)
        agreement, self._scale_spread = (
            found / (sought + 3),
            ASSUMED if self._assumed else min(scale_spread, ASSUMED),
        )
        pose = invert(previous.map_T_key) @ newest.map_T_view
        return (
            Fix(pose, information / _CORRELATED, agreement, self._scale_spread)
            if agreement > _CREDIBLE
            else None
        )

    def keep(self, fix: Fix | None) -> tuple[Keyframe, bool]:
        """The newest view as the next frame's keyframe, and whether its viewpoint earned it a station."""
        window, newest = self._window, self._newest
        key = Keyframe(
            newest.map_T_view,
            newest.view,
            splat(window.points(newest.map_T_view), newest.view),
            self._scale_spread,
        )
        last_T_new = invert(window.stations[-1].map_T_view) @ newest.map_T_view
        parallax = distance_m(last_T_new) * key.typical_inverse_depth
        joins = fix is None or fix.agreement < 0.4 or parallax > _PARALLAX or key.nearness(last_T_new) < _NEAR
        marks = window.landmarks
        anchored = (
            np.count_nonzero(
                marks["sightings"][:, len(window.stations), 2:4].any(1) & (marks["variance"] < _FOUND**2)
            )
            >= _FEW
        )
        if joins and self._metric and self._anchored and not anchored:
            nearer = window.stations[-1].nearer
            self._window, self._link = (
                Window(Station(key.view, key.map_T_key, STILL, nearer, _NET, nearer * _MEM)),
                STILL,
            )
            self._trusted = False
            self._plant(key, trusted=False)
        elif joins:
            window.stations.append(newest)
            self._link = STILL
            if len(window.stations) == WINDOW:
                window.retire()
            self._plant(key, trusted=False)
        if joins:
            self._anchored = anchored
        return key, bool(joins)

    def _plant(self, key: Keyframe, trusted: bool) -> None:
        """New landmarks in the last station."""
        self._guessed = False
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
        self._window.landmarks = marks = np.concatenate(planted)
        new = marks[len(planted[0]) :]
        if self._metric and len(new) and _ABS:
            self._window.stations[-1].nearer = nearer = float(np.log(new["guess"] / _ABS).mean())
            new["guess"] *= np.exp(-nearer)

    def _compare(self, key: Keyframe, depth_m: np.ndarray) -> float | None:
        """How much nearer a keyframe's known points are than the network thinks, as a logarithm."""
        v, u = np.nonzero(key.readings > 0)
        if len(u) < 12:
            return None
        (height, width), (rows, columns) = key.readings.shape, depth_m.shape
        return float(
            np.median(np.log(key.readings[v, u] * depth_m[v * rows // height, u * columns // width]))
        )

    def _guess(self, depth_m: np.ndarray, nearer: float | None) -> None:
        """Give the newest landmarks the network's depth."""
        stations, marks = self._window.stations, self._window.landmarks
        new = marks[np.searchsorted(marks["host"], len(stations) - 1) :]
        if len(stations) == 1 and self._trusted:
            return
        height, width = stations[-1].view.contrast[0].shape
        u, v = (new["pixel"] * 2 ** new["level"][:, None]).astype(int).T
        new["guess"] = 1 / cv2.resize(depth_m, (width, height))[v, u]
        before = stations[-2].nearer if len(stations) > 1 else stations[0].nearer
        stations[-1].nearer = before if nearer is None else nearer
        stations[-1].expected = before * _MEM
        if len(stations) > 1:
            stations[-1].nearer_spread = _NET
        new["inverse_depth"] = new["guess"] * np.exp(stations[-1].nearer)
        new["variance"], new["firmness"] = _NSHAPE**2, _NSHAPE**-2

    def _follow(self, host: int, level: int, map_T_view: Pose, reach_px: int, slot: int) -> tuple[int, float]:
        view, station, landmarks = self._newest.view, self._window.stations[host], self._window.landmarks
        hosted = landmarks[slice(*np.searchsorted(landmarks["host"], (host, host + 1)))]
        images, new_T_host = (
            (station.view.contrast[level], view.contrast[level]),
            invert(map_T_view) @ station.map_T_view,
        )
        return follow(hosted, level, *images, view.lenses[level], new_T_host, slot, reach_px)
