"""Floors and walls keep their directions throughout a building, so they bound the drift of tilt and heading.

Each direction is a landmark in the smoother: the z axis of a pose. One residual is a large plane's normal
against it. The pose also lies on one of those planes, and the other residual is the distance from there.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from epivot.geometry import Array, make_pose
from epivot.odometry import tuning
from epivot.odometry.estimator.smoother import Smoother
from epivot.odometry.estimator.state import BodyState, Linearisation
from epivot.odometry.gaussian import along, gate
from epivot.odometry.kernels import inverse
from epivot.odometry.se3 import adjoint, invert

_MOST = 5  # the floor, two walls, and those of a wing at another angle


class Plane(NamedTuple):
    """In the camera's frame."""

    normal: Array
    covariance: Array  # of the normal
    centre: Array


@dataclass(frozen=True)
class _Seen:
    """The rows are the normal's tilt about the landmark's x and y, and the centre's distance along its z."""

    landmark: BodyState
    state: BodyState
    plane: Plane
    rows: slice

    def equations(self) -> tuple[np.ndarray, Array, Array, Array]:
        """The smoother's rows, the Jacobian, the error and its covariance."""
        landmark_T_world = invert(self.landmark.value)
        pose = landmark_T_world @ self.state.world_T_camera
        normal, centre = pose[:3, :3] @ self.plane.normal, pose[:3, :3] @ self.plane.centre + pose[:3, 3]
        across = math.copysign(1, normal[2]) * np.array([pose[1, :3], -pose[0, :3]])
        by_twist = np.array([[0, 0, 0, 1, 0, 0], [0, 0, 0, 0, 1, 0], [0, 0, 1, centre[1], -centre[0], 0]])
        jacobian, covariance = by_twist @ adjoint(landmark_T_world), np.zeros((3, 3))
        covariance[:2, :2] = across @ self.plane.covariance @ across.T
        covariance[2, 2] = covariance.trace() * (self.plane.centre @ self.plane.centre) / 2
        return (
            np.concatenate([self.state.rows, self.landmark.rows]),
            np.hstack([jacobian, -jacobian])[self.rows],
            np.append(across @ self.plane.normal, -centre[2])[self.rows],
            covariance[self.rows, self.rows],
        )

    def linearise(self) -> Linearisation:
        rows, jacobian, error, covariance = self.equations()
        information = inverse(covariance)
        return Linearisation(rows, jacobian, information, information @ error)


class PlaneLandmarks:
    def __init__(self, smoother: Smoother) -> None:
        self._smoother = smoother
        self.landmarks: dict[BodyState, float] = {}  # with how often each has been seen lately
        self._origin: list[BodyState] = []

    @property
    def states(self) -> list[BodyState]:
        """Those that must stay in the window. Its oldest is held fixed, and a first sighting may be askew."""
        return [*self._origin, *self.landmarks]

    def observe(self, state: BodyState, planes: list[Plane]) -> None:
        if not self.landmarks:
            self._origin = self._smoother.states[:1] if planes else []
        if (
            self._smoother.marginal(state).trace() > 1
        ):  # it says no more, and would cost the covariance digits
            self._origin = []
        for landmark in self.landmarks:
            self.landmarks[landmark] *= 1 - tuning.AID_FAULT_PROBABILITY
        for plane in planes:
            normal = state.world_T_camera[:3, :3] @ plane.normal
            # The oldest that fits has drifted least.
            for landmark in self.landmarks:
                if abs(normal @ landmark.value[:3, 2]) > math.cos(
                    2 * tuning.DEGENERATE_SIGMA
                ) and self._absorbed(_Seen(landmark, state, plane, slice(2))):
                    self.landmarks[landmark] += 1
                    self._follow(_Seen(landmark, state, plane, slice(2, 3)))
                    break
            else:
                self._add(state, plane)
            self._smoother.solve()

    def _follow(self, distance: _Seen) -> None:
        """Once drift could have led to another plane of that direction, the landmark moves to this one."""
        rows, jacobian, error, _ = distance.equations()
        if self._smoother.covariance(rows, jacobian).item() < tuning.DEGENERATE_SIGMA**2 / 4:
            self._absorbed(distance)
        else:
            shift = np.append(distance.landmark.value[:3, 2], np.zeros(3))
            self._smoother.diffuse([distance.landmark], along(shift) * 1e4 * (1 + error.item() ** 2))
            self._smoother.absorb(distance)

    def _absorbed(self, factor: _Seen) -> bool:
        rows, jacobian, error, covariance = factor.equations()
        surprise = error @ inverse(covariance + self._smoother.covariance(rows, jacobian)) @ error
        if fits := surprise < gate(tuning.AID_FAULT_PROBABILITY, len(error)):
            self._smoother.absorb(factor)
        return bool(fits)

    def _add(self, state: BodyState, plane: Plane) -> None:
        if len(self.landmarks) == _MOST:
            del self.landmarks[min(self.landmarks, key=self.landmarks.__getitem__)]
        axes = np.linalg.svd(plane.normal[None])[2][::-1].T
        axes[:, 0] *= np.linalg.det(axes)
        landmark = BodyState(state.world_T_camera @ make_pose(axes, plane.centre))
        # It starts out vague, and the first sighting places it.
        to_world = adjoint(landmark.value)[:, 2:5]
        self._smoother.add([landmark], to_world @ to_world.T, [state], np.eye(6))
        self._smoother.absorb(_Seen(landmark, state, plane, slice(3)))
        self.landmarks[landmark] = 1.0
