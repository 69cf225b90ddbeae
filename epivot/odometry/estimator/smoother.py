"""A fixed-lag smoother: a joint Gaussian prior over a window of variables, and the factors still open.

Most factors are linearised once and absorbed into the prior. An open one is linearised again at each solve,
and can be withdrawn. The prior is kept as a covariance, so marginalising a variable is deleting its rows, and
the uncertainty between any two poses is a look-up.
"""

from collections.abc import Callable, Sequence

import numpy as np

from epivot.geometry import Array
from epivot.odometry import tuning
from epivot.odometry.estimator.covariance import augment, condition, projected, retract, subtract
from epivot.odometry.estimator.state import BodyState, Factor, OpenFactor, Variable
from epivot.odometry.gaussian import UncertainPose
from epivot.odometry.se3 import adjoint, invert

_VECTOR_ROWS = 6 * 5  # two velocities, the calibration, and a scale for each keyframe of bundle adjustment
_NONE = np.zeros(0, np.int64)
_EXACT = 1e-12 * np.eye(6)  # keeps a covariance invertible


class Smoother:
    def __init__(self) -> None:
        slots = tuning.LOCAL_MAP_KEYFRAMES + tuning.BUNDLE_KEYFRAMES + 6
        rows = _VECTOR_ROWS + 6 * slots
        self._values, self._poses = np.zeros(_VECTOR_ROWS), np.tile(np.eye(4), (slots, 1, 1))
        self._used, self._size = np.zeros(rows, bool), _VECTOR_ROWS
        # The prior's mean is an error of the current estimate. It is zero unless a factor is open.
        self._mean, self._prior = np.zeros(rows), np.zeros((rows, rows))
        self._posterior, self._scratch = self._prior, np.zeros((rows, rows))
        self.states: list[BodyState] = []  # oldest first; the first is held fixed
        self.open: list[OpenFactor] = []

    def add(
        self,
        variables: Sequence[Variable],
        noise: Array,
        parents: Sequence[Variable] = (),
        jacobian: Array | None = None,
        offset: Array | float = 0.0,
    ) -> None:
        """New variables, whose errors are `jacobian @ the parents' errors + offset + noise`."""
        for variable in variables:
            self._allocate(variable)
        new, old = _rows(variables), _rows(parents)
        jacobian = np.zeros((len(new), 0)) if jacobian is None else jacobian
        self._mean[new] = jacobian @ self._mean[old] + offset
        for covariance in self._both():
            augment(covariance, self._size, new, old, jacobian, noise)

    def absorb(self, factor: Factor) -> None:
        """It takes effect on the estimate at the next solve."""
        condition(self._mean, self._prior, self._size, *factor.linearise())

    def diffuse(self, variables: Sequence[Variable], covariance: Array) -> None:
        """Adds process noise."""
        rows = _rows(variables)
        self._prior[rows[:, None], rows] += covariance

    def solve(self, damping: Callable[[Array], float] | None = None) -> None:
        """One step of Gauss-Newton. `damping` gives the share of it to take."""
        step = self.next_step()
        if damping:
            step *= damping(step)
        self._mean -= step
        self._values += step[:_VECTOR_ROWS]
        retract(self._poses, step[_VECTOR_ROWS : self._size].reshape(-1, 6))
        for factor in self.open:
            factor.moved(step)

    def next_step(self) -> Array:
        """Updates the covariance, and returns the step without taking it."""
        size, step, self._posterior = self._size, self._mean.copy(), self._prior
        if self.open:
            self._posterior = self._scratch
            self._posterior[:size, :size] = self._prior[:size, :size]
            for factor in self.open:
                condition(step, self._posterior, size, *factor.linearise())
        return step

    def marginalise(self, variable: Variable) -> None:
        """No open factor may depend on it. It keeps its last value."""
        if isinstance(variable, BodyState):
            was_fixed = variable is self.states[0]
            self.states.remove(variable)
            if was_fixed:
                self._fix(self.states[0])
        self._clear(variable)
        self._used[variable.rows], variable.value = False, variable.value.copy()
        while self._size > _VECTOR_ROWS and not self._used[self._size - 1]:
            self._size -= 6

    def covariance(self, rows: np.ndarray, jacobian: Array) -> Array:
        """Of `jacobian @ errors[rows]`, as of the last solve."""
        return projected(self._posterior, self._size, rows, jacobian)[1]

    def marginal(self, variable: Variable) -> Array:
        own = slice(variable.rows[0], variable.rows[-1] + 1)
        return self._posterior[own, own].copy()

    def relative(self, start: BodyState, end: BodyState) -> UncertainPose:
        """`start_T_end`, of the body."""
        a, b = slice(start.rows[0], start.rows[0] + 6), slice(end.rows[0], end.rows[0] + 6)
        joint, to_end = self._posterior, adjoint(invert(end.value))
        covariance = to_end @ (joint[a, a] - joint[a, b] - joint[b, a] + joint[b, b]) @ to_end.T
        return UncertainPose(invert(start.value) @ end.value, covariance + _EXACT)

    def _allocate(self, variable: Variable) -> None:
        if isinstance(variable, BodyState):
            slot, count = int(self._used[_VECTOR_ROWS::6].argmin()), 6
            first, store = _VECTOR_ROWS + 6 * slot, self._poses[slot]
            self.states.append(variable)
        else:
            count, used = len(variable.value), self._used[:_VECTOR_ROWS].tobytes()
            # Scalars are taken from the far end, so that they never split the room for a velocity.
            first = used.rindex(0) if count == 1 else used.index(bytes(count))
            store = self._values[first : first + count]
        store[:] = variable.value
        variable.value, variable.rows = store, np.arange(first, first + count)
        self._used[first : first + count], self._size = True, max(self._size, first + count)

    def _fix(self, state: BodyState) -> None:
        """Relative to the oldest pose the covariance stays small, so that its sums keep their digits."""
        firsts = np.array([each.rows[0] for each in self.states])
        for mean, covariance in zip((self._mean, np.zeros_like(self._mean)), self._both(), strict=False):
            subtract(mean, covariance, self._size, firsts, int(state.rows[0]))
        self._clear(state)

    def _clear(self, variable: Variable) -> None:
        own, size = slice(variable.rows[0], variable.rows[-1] + 1), self._size
        self._mean[own] = 0
        for covariance in self._both():
            covariance[own, :size] = covariance[:size, own] = 0

    def _both(self) -> list[Array]:
        return [self._prior] if self._posterior is self._prior else [self._prior, self._posterior]


def _rows(variables: Sequence[Variable]) -> np.ndarray:
    return np.concatenate([variable.rows for variable in variables]) if variables else _NONE
