"""Colour alone: the last few views and the depths of their landmarks, adjusted together.

What leaves the window is kept as a prior on what stays, so the scale that depth gave is handed on.
"""

from dataclasses import dataclass

import numpy as np

from epivot.geometry import Array, Pose, adjoint, exp, invert, log
from epivot.odometry.kernels import Image
from epivot.odometry.keyframe import Keyframe, splat
from epivot.odometry.landmarks import LANDMARK, WINDOW, corners, follow
from epivot.odometry.motion import STILL, Motion
from epivot.odometry.prediction import Expectation
from epivot.odometry.reprojection import normal_equations
from epivot.odometry.view import View

_LANDMARKS = (100, 60)  # a view, at the two finest levels
_DAMPING = 1.0
_ITERATIONS = 3
_NEAR = 0.85
_PARALLAX = 0.06
_REACH = 2


@dataclass(eq=False)
class _Station:
    view: View
    map_T_view: Pose
    link: Motion  # from the station before, by evidence other than images
    anchor: Pose  # where it was when the prior was last written


class Bundle:
    def __init__(self, key: Keyframe, expected: Expectation) -> None:
        self._stations = [_Station(key.view, key.map_T_key, STILL, key.map_T_key)]
        self._landmarks = np.zeros(0, LANDMARK)
        self._prior = np.zeros((6, 6)), np.zeros(6)
        self._link = STILL
        self._plant(key, expected, first=True)

    def adjust(
        self, view: View, map_T_view: Pose, expected: Expectation, wide: bool
    ) -> tuple[Pose, Array, float]:
        """Place a view, starting from `map_T_view`. Returns its pose, information and agreement."""
        self._link = self._link.then(expected.evidence)
        self._newest = _Station(view, map_T_view, self._link, map_T_view)
        stations = [*self._stations, self._newest]
        for reach_px in (_REACH, 1) if wide else (1,):
            agreement = self._follow(reach_px)
            for _ in range(_ITERATIONS):
                information = self._iterate(stations)
        return self._newest.map_T_view, information, agreement

    def keep(self, expected: Expectation, agreement: float, scale_measured: bool) -> tuple[Keyframe, bool]:
        """The newest view as a keyframe for the next frame. It joins the window if it adds a viewpoint."""
        newest = self._newest
        key = Keyframe(newest.map_T_view, newest.view, self._readings(), scale_measured)
        nearness = key.nearness(invert(self._stations[-1].map_T_view) @ newest.map_T_view)
        baseline = np.linalg.norm(self._stations[-1].map_T_view[:3, 3] - newest.map_T_view[:3, 3])
        joins = nearness < _NEAR or agreement < 0.5 or baseline * np.median(key.depth) > _PARALLAX
        if joins:
            self._stations.append(newest)
            self._link = STILL
            self._prior = np.pad(self._prior[0], (0, 6)), np.pad(self._prior[1], (0, 6))
            if len(self._stations) == WINDOW:
                self._retire()
            self._plant(key, expected, first=False)
        return key, joins

    def _plant(self, key: Keyframe, expected: Expectation, first: bool) -> None:
        """New landmarks in the last station."""
        planted = [self._landmarks]
        for level, count in enumerate(_LANDMARKS):
            pixels = corners(key.view.contrast[level], count)
            inverse_depth, spread = key.depth_at(pixels, level)
            fx, fy, cx, cy = key.view.lenses[level]
            new = np.zeros(len(pixels), LANDMARK)
            new["host"], new["level"], new["pixel"] = len(self._stations) - 1, level, pixels
            new["ray"], new["inverse_depth"] = (pixels - (cx, cy)) / (fx, fy), inverse_depth
            new["variance"] = 1 / _DAMPING
            if first and (key.scale_measured or not expected.metric):
                new["prior"][:, 0], new["prior"][:, 1] = (
                    inverse_depth,
                    np.where(spread < 0.05, 0.02 * inverse_depth, inverse_depth * 0.5) ** -2.0,
                )
            planted.append(new)
        self._landmarks = np.concatenate(planted)

    def _follow(self, reach_px: int) -> float:
        newest, counts = self._newest, np.zeros(2)
        ends = np.searchsorted(self._landmarks["host"], np.arange(len(self._stations) + 1))
        for station, start, end in zip(self._stations, ends, ends[1:], strict=False):
            new_T_host = invert(newest.map_T_view) @ station.map_T_view
            counts = np.zeros(2)
            for level in range(len(_LANDMARKS)):
                images = station.view.contrast[level], newest.view.contrast[level]
                lens = newest.view.lenses[level]
                counts += follow(
                    self._landmarks[start:end],
                    level,
                    *images,
                    lens,
                    new_T_host,
                    len(self._stations),
                    reach_px,
                )
        return counts[1] / (counts[0] + 3)

    def _equations(
        self, stations: list[_Station], landmarks: np.ndarray, links: int, damping: float
    ) -> tuple[Array, Array, Array, Array]:
        """For twists on the right of every station: sightings, the first `links` links, and the prior."""
        last_T_map = invert(stations[-1].map_T_view)
        poses = np.array([last_T_map @ station.map_T_view for station in stations])
        matrix, vector, followers = normal_equations(landmarks, poses, damping)
        to_left = np.zeros_like(matrix)
        for k, pose in enumerate(poses):
            to_left[6 * k : 6 * k + 6, 6 * k : 6 * k + 6] = adjoint(pose)
        matrix, vector = to_left.T @ matrix @ to_left, to_left.T @ vector
        self._seen = matrix[-6:, -6:].copy()
        for k in range(links):
            link, step = stations[k + 1].link, invert(poses[k]) @ poses[k + 1]
            error = log(invert(link.pose) @ step)
            jacobian = np.hstack([-adjoint(invert(step)), np.eye(6)])
            weighted = jacobian.T @ link.information / (1 + error @ link.information @ error / 12)
            both = slice(6 * k, 6 * k + 12)
            matrix[both, both] += weighted @ jacobian
            vector[both] -= weighted @ error
        stiffness, pull = self._prior
        moved = np.concatenate([log(invert(each.anchor) @ each.map_T_view) for each in self._stations])
        matrix[: len(pull), : len(pull)] += stiffness
        vector[: len(pull)] += pull - stiffness @ moved
        return matrix, vector, followers, to_left

    def _iterate(self, stations: list[_Station]) -> Array:
        matrix, vector, followers, to_left = self._equations(
            stations, self._landmarks, len(stations) - 1, _DAMPING
        )
        twists = np.zeros(len(vector))
        twists[6:] = np.linalg.solve(matrix[6:, 6:], vector[6:])  # the oldest station holds still
        for station, twist in zip(stations, twists.reshape(-1, 6), strict=True):
            station.map_T_view = station.map_T_view @ exp(twist)
        change = np.einsum("ij,j", followers, np.append(to_left @ twists, 1))
        self._landmarks["inverse_depth"] = np.clip(self._landmarks["inverse_depth"] + change, 0.01, 10)
        return self._seen

    def _retire(self) -> None:
        """Fold the oldest station and its landmarks into the prior."""
        oldest = self._landmarks["host"] == 0
        matrix, vector, _, _ = self._equations(self._stations, self._landmarks[oldest], 1, 1e-2)
        gain = np.linalg.solve(matrix[:6, :6], matrix[:6, 6:]).T
        self._prior = matrix[6:, 6:] - gain @ matrix[:6, 6:], vector[6:] - gain @ vector[:6]
        del self._stations[0]
        for station in self._stations:
            station.anchor = station.map_T_view
        self._landmarks = self._landmarks[~oldest]
        self._landmarks["host"] -= 1
        self._landmarks["sightings"][:, :-1] = self._landmarks["sightings"][:, 1:]

    def _readings(self) -> Image:
        """The landmarks whose depth is known, as the newest view sees them."""
        newest, marks = self._newest, self._landmarks
        marks = marks[marks["variance"] < (0.15 * marks["inverse_depth"]) ** 2]
        poses = (invert(newest.map_T_view) @ np.array([each.map_T_view for each in self._stations]))[
            marks["host"]
        ]
        points = np.column_stack([marks["ray"], np.ones(len(marks))]) / marks["inverse_depth"][:, None]
        return splat(np.einsum("nij,nj->ni", poses[:, :3, :3], points) + poses[:, :3, 3], newest.view)
