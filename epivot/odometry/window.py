"""Bundle adjustment over the last few views. What leaves the window stays as a prior on the rest."""

from dataclasses import dataclass

import numpy as np

from epivot.geometry import Array, Pose, adjoint, exp, invert, log
from epivot.odometry.landmarks import LANDMARK
from epivot.odometry.motion import Motion
from epivot.odometry.reprojection import UNKNOWNS, normal_equations
from epivot.odometry.view import View

_LARGEST_CHANGE = 0.7  # of the logarithm of a depth, in one iteration
_SCALE_DRIFT = 0.02
_TRUST = 0.25
_LINK_TAIL = 12.0


@dataclass(eq=False)
class Station:
    view: View
    map_T_view: Pose
    link: Motion  # from the station before, by evidence other than images
    nearer: float = 0.0  # than guessed, as a logarithm: its landmarks on the whole
    nearer_spread: float = 1.0
    expected: float = 0.0


class Window:
    def __init__(self, first: Station) -> None:
        self.stations = [first]
        self.landmarks = np.zeros(0, LANDMARK)  # in the order of their hosts
        self._anchors: list[Pose] = []  # the stations' poses when the prior was written
        self._prior = np.zeros((0, 0)), np.zeros(0)

    def iterate(self, chosen: np.ndarray) -> tuple[Array, float]:
        """One Gauss-Newton step. Returns what the sightings say about the last pose, given the others."""
        steps, change, information, _, spread = self._solve(self.landmarks, chosen)
        for station, step in zip(self.stations, steps.reshape(-1, UNKNOWNS), strict=True):
            station.map_T_view, station.nearer = station.map_T_view @ exp(step[:6]), station.nearer + step[6]
        self.landmarks["inverse_depth"] *= np.exp(change.clip(-_LARGEST_CHANGE, _LARGEST_CHANGE))
        return information, spread

    def loosen(self, spread: float) -> None:
        """Make the prior less sure of the scale."""
        (matrix, vector), origin = self._prior, self.stations[0].map_T_view
        growth = np.zeros(len(vector))
        for k, anchor in enumerate(self._anchors):
            growth[_twist(k)][:3] = (invert(anchor) @ origin)[:3, 3]
        force = matrix @ growth
        loss = force / (growth @ force + spread**-2)
        self._prior = matrix - np.outer(loss, force), vector - loss * (growth @ vector)

    def scale_without_floor(self, chosen: np.ndarray) -> tuple[float, float]:
        """How much nearer the chosen landmarks would be without the floor, and the spread of that."""
        landmarks = self.landmarks.copy()
        landmarks["on_floor"] = 0
        return self._solve(landmarks, chosen)[3:]

    def points(self, map_T_view: Pose) -> Array:
        """The landmarks whose depth is known, in a view's frame."""
        known = self.landmarks[self.landmarks["variance"] < 0.15**2]
        poses = (invert(map_T_view) @ np.array([each.map_T_view for each in self.stations]))[known["host"]]
        points = np.column_stack([known["ray"], np.ones(len(known))]) / known["inverse_depth"][:, None]
        return np.einsum("nij,nj->ni", poses[:, :3, :3], points) + poses[:, :3, 3]

    def _solve(self, landmarks: np.ndarray, chosen: np.ndarray) -> tuple[Array, Array, Array, float, float]:
        matrix, vector, followers, to_left = self._sightings(landmarks)
        information = matrix[-UNKNOWNS:-1, -UNKNOWNS:-1].copy()
        self._add_priors(matrix, vector, len(self.stations) - 1, len(self.stations))
        weights = chosen / (landmarks["variance"] + 0.1**2)
        scale = np.einsum("i,ij", weights / (weights.sum() + 1e-9), followers)[:-1] @ to_left
        steps, spread = np.zeros((2, len(vector)))
        steps[6:], spread[6:] = np.linalg.solve(
            matrix[6:, 6:], np.column_stack([vector, scale])[6:]
        ).T  # the oldest pose holds still
        change = float(scale @ steps)
        steps /= max(1.0, np.abs(steps).max() / 0.4)
        depths = np.einsum("ij,j", followers, np.append(to_left @ steps, 1))
        return (
            steps,
            depths,
            information,
            change,
            float(np.sqrt(abs(scale @ spread) + 1 / (weights.sum() + 1))),
        )

    def retire(self) -> None:
        """Fold the oldest station and its landmarks into the prior."""
        oldest = self.landmarks["host"] == 0
        matrix, vector, _, _ = self._sightings(self.landmarks[oldest])
        self._add_priors(matrix, vector, 1, 1)
        gone, rest = slice(UNKNOWNS), slice(UNKNOWNS, None)
        gain = np.linalg.solve(matrix[gone, gone], matrix[gone, rest]).T
        matrix, vector = matrix[rest, rest] - gain @ matrix[gone, rest], vector[rest] - gain @ vector[gone]
        del self.stations[0]
        self._prior = matrix, vector
        self._anchors = [station.map_T_view for station in self.stations]
        self.loosen(_SCALE_DRIFT)
        self.landmarks = self.landmarks[~oldest]
        self.landmarks["host"] -= 1
        self.landmarks["sightings"][:, :-1] = self.landmarks["sightings"][:, 1:]

    def _sightings(self, landmarks: np.ndarray) -> tuple[Array, Array, Array, Array]:
        """Normal equations for twists on the right; how depths follow; and what takes twists to the left."""
        poses = invert(self.stations[-1].map_T_view) @ np.array([each.map_T_view for each in self.stations])
        matrix, vector, followers = normal_equations(
            landmarks, poses, np.array([each.nearer for each in self.stations]), _TRUST
        )
        to_left = np.eye(len(vector))
        for k, pose in enumerate(poses):
            to_left[_twist(k), _twist(k)] = adjoint(pose)
        return to_left.T @ matrix @ to_left, to_left.T @ vector, followers, to_left

    def _add_priors(self, matrix: Array, vector: Array, links: int, guesses: int) -> None:
        for k in range(links):
            before, after = self.stations[k : k + 2]
            step = invert(before.map_T_view) @ after.map_T_view
            error = log(invert(after.link.pose) @ step)
            jacobian = np.zeros((6, 2 * UNKNOWNS))
            jacobian[:, _twist(0)], jacobian[:, _twist(1)] = -adjoint(invert(step)), np.eye(6)
            # Shrinking the world shrinks a link's noise too. This cancels that pull on the scale.
            jacobian[:3, 6] = error[:3]
            # Each direction gives way by itself: a blocked step says nothing against the floor.
            errors, jacobian = after.link.whitening @ error, after.link.whitening @ jacobian
            weighted = jacobian.T / (1 + errors**2 / _LINK_TAIL)
            both = slice(UNKNOWNS * k, UNKNOWNS * (k + 2))
            matrix[both, both] += weighted @ jacobian
            vector[both] -= weighted @ errors
        for k, station in enumerate(self.stations[:guesses]):
            matrix[UNKNOWNS * k + 6, UNKNOWNS * k + 6] += station.nearer_spread**-2
            vector[UNKNOWNS * k + 6] -= (station.nearer - station.expected) * station.nearer_spread**-2
        stiffness, pull = self._prior
        moved = np.zeros(len(pull))
        for k, anchor in enumerate(self._anchors):
            moved[_twist(k)] = log(invert(anchor) @ self.stations[k].map_T_view)
        matrix[: len(pull), : len(pull)] += stiffness
        vector[: len(pull)] += pull - stiffness @ moved


def _twist(station: int) -> slice:
    return slice(UNKNOWNS * station, UNKNOWNS * station + 6)
