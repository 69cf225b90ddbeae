"""Bundle adjustment over the last few views. What leaves the window stays as a prior on the rest."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from epivot.geometry import Array, Pose, adjoint, between, exp, invert
from epivot.odometry.bundle.landmarks import LANDMARK, WINDOW, sighted
from epivot.odometry.bundle.reprojection import UNKNOWNS, normal_equations
from epivot.odometry.motion import Motion, rigid
from epivot.odometry.view import View

_LARGEST_STEP, _LARGEST_DEPTH_STEP = 0.4, 0.7  # in one iteration: metres or radians, and a logarithm
_LINK_TAIL = 12.0  # the squared error, in standard deviations, at which a link counts half


@dataclass(eq=False)
class Station:
    view: View
    map_T_view: Pose
    link: Motion  # from the station before, by evidence other than landmarks
    nearer: float  # the logarithm of how much nearer than guessed its landmarks are, on the whole
    nearer_prior: tuple[float, float]  # mean and spread


class Solution(NamedTuple):
    steps: Array  # (stations, UNKNOWNS)
    depth_steps: Array
    information: Array  # what the sightings say about the last pose, given the others
    nearer: float  # the mean step of the landmarks in the last view,
    scale_spread: float  # and its uncertainty


class Window:
    def __init__(self, first: Station) -> None:
        self.stations = [first]
        self.landmarks = np.zeros(0, LANDMARK)  # in the order of their hosts
        self._anchors: list[Pose] = []  # the stations' poses when the prior was written
        self._prior = np.zeros((0, 0)), np.zeros(0)

    def hosted_by(self, station: int) -> np.ndarray:
        return self.landmarks[slice(*np.searchsorted(self.landmarks["host"], (station, station + 1)))]

    def points(self, map_T_view: Pose) -> Array:
        """The landmarks whose depth is known, in a view's frame."""
        known = self.landmarks[self.landmarks["variance"] < 0.15**2]
        poses = self._poses_from(map_T_view)[known["host"]]
        points = np.column_stack([known["ray"], np.ones(len(known))]) / known["inverse_depth"][:, None]
        return np.einsum("nij,nj->ni", poses[:, :3, :3], points) + poses[:, :3, 3]

    def solve(self) -> Solution:
        """One step of Gauss-Newton, not yet taken."""
        matrix, vector, followers, to_left = self._sightings(self.landmarks)
        information = matrix[-UNKNOWNS:-1, -UNKNOWNS:-1].copy()
        self._add_priors(matrix, vector, links=len(self.stations) - 1, stations=len(self.stations))
        weights = sighted(self.landmarks, len(self.stations) - 1) / (self.landmarks["variance"] + 0.1**2)
        scale = np.einsum("i,ij", weights / (weights.sum() + 1e-9), followers)[:-1] @ to_left
        steps, response = answers = np.zeros((2, len(vector)))
        answers[:, 6:] = np.linalg.solve(
            matrix[6:, 6:], np.array([vector, scale]).T[6:]
        ).T  # the first pose holds still
        nearer, spread = float(scale @ steps), float(np.sqrt(abs(scale @ response) + 1 / (weights.sum() + 1)))
        steps /= max(1.0, np.abs(steps).max() / _LARGEST_STEP)
        depth_steps = np.einsum("ij,j", followers, np.append(to_left @ steps, 1))
        return Solution(steps.reshape(-1, UNKNOWNS), depth_steps, information, nearer, spread)

    def take(self, solution: Solution) -> None:
        for station, step in zip(self.stations, solution.steps, strict=True):
            station.map_T_view, station.nearer = station.map_T_view @ exp(step[:6]), station.nearer + step[6]
        inverse_depth = self.landmarks["inverse_depth"] * np.exp(
            solution.depth_steps.clip(-_LARGEST_DEPTH_STEP, _LARGEST_DEPTH_STEP)
        )
        self.landmarks["inverse_depth"] = inverse_depth.clip(1e-3, 50)

    def add(self, station: Station) -> None:
        """When the window is full, its oldest station and that one's landmarks are folded into the prior."""
        self.stations.append(station)
        if len(self.stations) < WINDOW:
            return
        matrix, vector, _, _ = self._sightings(self.hosted_by(0))
        self._add_priors(matrix, vector, links=1, stations=1)
        gone, rest = slice(UNKNOWNS), slice(UNKNOWNS, None)
        gain = np.linalg.solve(matrix[gone, gone], matrix[gone, rest]).T
        self._prior = matrix[rest, rest] - gain @ matrix[gone, rest], vector[rest] - gain @ vector[gone]
        del self.stations[0]
        self._anchors = [station.map_T_view for station in self.stations]
        self.landmarks = self.landmarks[self.landmarks["host"] > 0]
        self.landmarks["host"] -= 1
        self.landmarks["sightings"][:, :-1] = self.landmarks["sightings"][:, 1:]

    def move(self, new_T_map: Pose) -> None:
        for station in self.stations:
            station.map_T_view = rigid(new_T_map @ station.map_T_view)
        self._anchors = [new_T_map @ anchor for anchor in self._anchors]

    def loosen(self, spread: float) -> None:
        """Make the prior less sure of the scale."""
        matrix, vector = self._prior
        growth = np.zeros(len(vector))
        for k, anchor in enumerate(self._anchors):
            growth[_twist(k)][:3] = (invert(anchor) @ self._anchors[0])[:3, 3]
        force = matrix @ growth
        loss = force / (growth @ force + spread**-2)
        self._prior = matrix - np.outer(loss, force), vector - loss * (growth @ vector)

    def _poses_from(self, map_T_view: Pose) -> Array:
        return invert(map_T_view) @ np.array([station.map_T_view for station in self.stations])

    def _sightings(self, landmarks: np.ndarray) -> tuple[Array, Array, Array, Array]:
        """Normal equations for twists on the right; how depths follow; and what takes twists to the left."""
        poses = self._poses_from(self.stations[-1].map_T_view)
        nearer = np.array([station.nearer for station in self.stations], float)
        matrix, vector, followers = normal_equations(landmarks, poses, nearer)
        to_left = np.eye(len(vector))
        for k, pose in enumerate(poses):
            to_left[_twist(k), _twist(k)] = adjoint(pose)
        return to_left.T @ matrix @ to_left, to_left.T @ vector, followers, to_left

    def _add_priors(self, matrix: Array, vector: Array, links: int, stations: int) -> None:
        """Those of the first few links and stations, and what has left the window."""
        for k in range(links):
            before, after = self.stations[k : k + 2]
            step = invert(before.map_T_view) @ after.map_T_view
            error = between(after.link.pose, step)
            jacobian = np.zeros((6, 2 * UNKNOWNS))
            jacobian[:, _twist(0)], jacobian[:, _twist(1)] = -adjoint(invert(step)), np.eye(6)
            jacobian[:3, 6] = error[:3]  # shrinking the world would shrink a link's noise: cancel that pull
            # Each direction gives way by itself: a blocked step says nothing against the floor.
            errors, jacobian = after.link.whitening @ error, after.link.whitening @ jacobian
            weighted, both = (
                jacobian.T / (1 + errors**2 / _LINK_TAIL),
                slice(UNKNOWNS * k, UNKNOWNS * (k + 2)),
            )
            matrix[both, both] += weighted @ jacobian
            vector[both] -= weighted @ errors
        for k, station in enumerate(self.stations[:stations]):
            (mean, spread), place = station.nearer_prior, UNKNOWNS * k + 6
            matrix[place, place] += spread**-2
            vector[place] += (mean - station.nearer) * spread**-2
        stiffness, pull = self._prior
        moved = np.zeros(len(pull))
        for k, anchor in enumerate(self._anchors):
            moved[_twist(k)] = between(anchor, self.stations[k].map_T_view)
        matrix[: len(pull), : len(pull)] += stiffness
        vector[: len(pull)] += pull - stiffness @ moved


def _twist(station: int) -> slice:
    return slice(UNKNOWNS * station, UNKNOWNS * station + 6)
