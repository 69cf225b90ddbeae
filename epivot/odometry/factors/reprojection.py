"""Bundle adjustment as one factor: the landmarks' observations in the last few keyframes.

The residual is each observed ray less the projection of its landmark. Depths are eliminated by the Schur
complement, so the smoother sees only the keyframes' poses and the scales of their guessed depths.
"""

import math

import numpy as np

from epivot.geometry import Array, Pose
from epivot.odometry import tuning
from epivot.odometry.estimator.smoother import Smoother
from epivot.odometry.estimator.state import BodyState, Linearisation, LogScale, Variable
from epivot.odometry.factors.ground_plane import floor_weights
from epivot.odometry.factors.landmark import LANDMARK, observed
from epivot.odometry.factors.reprojection_kernels import UNKNOWNS, normal_equations
from epivot.odometry.se3 import adjoint, invert


class Reprojection:
    def __init__(self, smoother: Smoother, first: BodyState, readout_s: Variable) -> None:
        self._smoother, self.states, self.readout_s = smoother, [first], readout_s
        self._twists = np.zeros((1, 6))  # of each keyframe's camera
        self.log_scales: list[Variable] = []  # for each keyframe that hosts landmarks
        self.landmarks = np.zeros(0, LANDMARK)  # in the order of their hosts
        self.scale_sigma = 0.0  # of the landmarks in the last keyframe, relative to the first one's gauge
        self._has_slid = False
        self._held_sigma = 0.0  # the part of it that the smoother does not know of
        self._linearisation: Linearisation | None = None
        self._back_substitution = np.zeros((0, 1))

    def hosted_by(self, host: int) -> slice:
        return slice(*np.searchsorted(self.landmarks["host"], (host, host + 1)))

    def poses_from(self, world_T_camera: Pose) -> Array:
        return invert(world_T_camera) @ np.array([state.world_T_camera for state in self.states])

    def points(self, state: BodyState) -> Array:
        """The landmarks whose depth is known, in a state's camera."""
        known = self.landmarks[self.landmarks["variance"] < 2 * tuning.KNOWN_DEPTH_SIGMA**2]
        poses = self.poses_from(state.world_T_camera)[known["host"]]
        points = np.column_stack([known["ray"], np.ones(len(known))]) / known["inverse_depth"][:, None]
        return np.einsum("nij,nj->ni", poses[:, :3, :3], points) + poses[:, :3, 3]

    def add_landmarks(self, new: np.ndarray, log_scale: float, mean: float, sigma: float) -> None:
        """To the last keyframe, with their guesses, and with a start and a prior for the scale of those."""
        self.log_scales.append(LogScale(np.array([log_scale])))
        self._smoother.add(self.log_scales[-1:], np.array([[sigma**2]]), offset=mean - log_scale)
        new["host"], new["inverse_depth"] = len(self.states) - 1, new["guess"] * math.exp(log_scale)
        new["variance"] = 1 / new["guess_weight"]
        new["tracked"] = np.column_stack([new["inverse_depth"], new["variance"]])
        self.landmarks = np.concatenate([self.landmarks, new])

    def add_keyframe(self, state: BodyState, twists: Array, floor: Array | None, metric: bool) -> None:
        """Solves the window, and slides it if it is full. The new observations are in the next slot."""
        if self not in self._smoother.open:
            self._smoother.open.append(self)
        landmarks, in_view = self.landmarks, observed(self.landmarks, len(self.states))
        self.states.append(state)
        self._twists = twists
        landmarks["inverse_depth"][in_view] = landmarks["tracked"][in_view, 0]
        self._iterate()
        if floor is not None:
            # Which landmarks lie on the floor is decided anew, with no say for the last decision.
            landmarks["floor"] = np.maximum(landmarks["ray"] @ floor[:2] + floor[2], 1e-3)
            weights = landmarks["floor_weight"].copy()
            landmarks["floor_weight"], self._linearisation = 0, self._linearised(landmarks)
            change = self._scale_row() @ self._smoother.next_step()[self._linearisation.rows]
            weights[in_view] = floor_weights(landmarks[in_view], float(change), self._scale_sigma())
            landmarks["floor_weight"] = weights
        self._iterate()
        if len(self.states) == tuning.BUNDLE_KEYFRAMES:
            if not metric:
                self._hold_scale()
            self._marginalise_oldest()
        self._iterate()
        self.scale_sigma = math.hypot(self._scale_sigma(), self._held_sigma)
        self.landmarks["tracked"] = np.column_stack(
            [self.landmarks["inverse_depth"], self.landmarks["variance"]]
        )

    def unbias_scale(self) -> None:
        """After a commanded step. Steps scatter about the command, and less so in a smaller world.

        So the likelihood has the scale as a factor for each dimension that is measured: under two, for noise.
        """
        rows, by_scale = self.linearise().rows, self._scale_row()[None]
        self._smoother.absorb(Linearisation(rows, by_scale, np.zeros((1, 1)), np.array([-1.5])))

    def close(self) -> None:
        """Leaves what it knows in the smoother's prior."""
        if self in self._smoother.open:
            self._smoother.absorb(self)
            self._smoother.open.remove(self)
        for variable in self.log_scales:
            self._smoother.marginalise(variable)

    def loosen_scale(self, sigma: float) -> None:
        """Process noise on the window's size, so that the floor, commands or wheels can correct it."""
        origin = self.states[0].world_T_camera[:3, 3]
        moving = self._smoother.states[self._smoother.states.index(self.states[0]) :]
        growth = np.concatenate([state.growth(origin) for state in moving])
        self._smoother.diffuse(moving, (sigma**2 + self._held_sigma**2) * np.outer(growth, growth))
        self._held_sigma = 0.0

    def add_scale(self, scale: Variable) -> None:
        """To the smoother: the factor by which the landmarks in view are further away than they are now."""
        if self in self._smoother.open and len(self.states) > 1:
            parents = [each for pair in zip(self.states, self.log_scales, strict=False) for each in pair]
            parents = [*parents[: 2 * len(self.states) - 2], self.states[-1], self.readout_s]
            noise = np.array([[1 / (self._weights().sum() + 1)]])
            self._smoother.add([scale], noise, parents, -self._scale_row()[None])
        else:
            self._smoother.add([scale], np.array([[self.scale_sigma**2]]))

    def stretch_newest(self, factor: float) -> None:
        """The last keyframe's landmarks are not yet adjusted with the others, so they are told the scale."""
        newest = self.landmarks[self.hosted_by(len(self.states) - 1)]
        for inverse_depth in newest["inverse_depth"], newest["guess"], newest["tracked"][:, 0]:
            inverse_depth /= factor

    def linearise(self) -> Linearisation:
        """Between keyframes it stays as it was last linearised."""
        assert self._linearisation
        return self._linearisation

    def moved(self, errors: Array) -> None:
        rows, jacobian, information, pull = self.linearise()
        change = jacobian @ errors[rows]
        self._linearisation = Linearisation(rows, jacobian, information, pull - information @ change)
        steps = np.einsum("ij,j", self._back_substitution, np.append(change, 1)).clip(-1, 1)
        self._back_substitution[:, -1] = 0
        inverse_depth = self.landmarks["inverse_depth"][: len(steps)]
        inverse_depth[:] = (inverse_depth * np.exp(steps)).clip(1e-3, 1e2)

    def _iterate(self) -> None:
        self._linearisation = self._linearised(self.landmarks)
        rows, scale_row = self._linearisation.rows, self._scale_row()
        # Poses change with the scale linearly, and depths by its exponential.
        self._smoother.solve(
            lambda step: min(1.0, tuning.GUESSED_SCALE_SIGMA / (abs(float(scale_row @ step[rows])) + 1e-9))
        )

    def _linearised(self, landmarks: np.ndarray) -> Linearisation:
        """The kernel's twists are in the last keyframe's frame, near the landmarks, to keep their digits."""
        world_T_last, count = self.states[-1].world_T_camera, len(self.states)
        log_scales = np.array([*(variable.value[0] for variable in self.log_scales), 0.0])
        poses = self.poses_from(world_T_last)
        twists = np.array(
            [adjoint(pose) @ twist for pose, twist in zip(poses, self._twists[-count:], strict=True)]
        )
        matrix, pull, self._back_substitution = normal_equations(
            landmarks, poses, log_scales, twists, self.readout_s.value[0]
        )
        if not self._has_slid:  # until then the poses and velocities are too vague to tell the readout time
            matrix[-1] = matrix[:, -1] = pull[-1] = self._back_substitution[:, -2] = 0
        jacobian, to_last = np.eye(UNKNOWNS * count), adjoint(invert(world_T_last))
        for first in range(0, UNKNOWNS * count, UNKNOWNS):
            jacobian[first : first + 6, first : first + 6] = to_last
        rows = [each.rows for pair in zip(self.states, self.log_scales, strict=False) for each in pair]
        return Linearisation(
            np.concatenate([*rows, self.states[-1].rows, self.readout_s.rows]), jacobian, matrix, pull
        )

    def _weights(self) -> Array:
        adjusted = self.landmarks[: len(self._back_substitution)]
        in_view = observed(adjusted, len(self.states) - 1)
        return np.asarray(in_view / (adjusted["variance"] + tuning.KNOWN_DEPTH_SIGMA**2))

    def _scale_row(self, weights: Array | None = None) -> Array:
        """How the mean log inverse depth of the landmarks in view follows from the states."""
        weights = self._weights() if weights is None else weights
        row = np.einsum("i,ij", weights / (weights.sum() + 1e-9), self._back_substitution[:, :-1])
        return np.asarray(row @ self.linearise().jacobian)

    def _scale_sigma(self) -> float:
        variance = self._smoother.covariance(self.linearise().rows, self._scale_row()[None]).item()
        return math.sqrt(abs(variance) + 1 / (self._weights().sum() + 1))

    def _hold_scale(self) -> None:
        """Makes the oldest landmarks' depth the unit of length.

        The prior is linear in lengths, so any conflict with it is smaller in a smaller world. With nothing to
        measure lengths, the world would shrink at every keyframe.
        """
        adjusted, rows = self.landmarks[: len(self._back_substitution)], self.linearise().rows
        weights = (adjusted["host"] <= 1) / (adjusted["variance"] + (tuning.KNOWN_DEPTH_SIGMA / 2) ** 2)
        row, noise = self._scale_row(weights)[None], 1 / (weights.sum() + 1)
        variance = abs(self._smoother.covariance(rows, row).item())
        self._smoother.absorb(Linearisation(rows, row, np.array([[1 / noise]]), np.zeros(1)))
        self._held_sigma = math.sqrt(self._held_sigma**2 + variance**2 / (variance + noise))

    def _marginalise_oldest(self) -> None:
        self._linearisation = self._linearised(self.landmarks[self.hosted_by(0)])
        self._smoother.absorb(self)
        self._smoother.marginalise(self.log_scales.pop(0))
        del self.states[0]
        self._has_slid = True
        self.landmarks = self.landmarks[self.landmarks["host"] > 0]
        self.landmarks["host"] -= 1
        self.landmarks["observations"][:, :-1] = self.landmarks["observations"][:, 1:]
