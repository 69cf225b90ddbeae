"""A fixed-lag smoother: a joint Gaussian prior over a window of variables, and the factors still open.

Most factors are linearised once and absorbed into the prior. An open one is linearised again at each solve,
and can be withdrawn. The prior is kept as a covariance, so marginalising a variable is deleting its rows, and
the uncertainty between any two poses is a look-up.
"""

from collections.abc import Callable, Sequence

import numpy as np

from epivot.geometry import Array
from epivot.odometry.estimator.covariance import augment, condition, projected, retract, subtract
from epivot.odometry.estimator.state import BodyState, Factor, OpenFactor, Variable
from epivot.odometry.gaussian import UncertainPose
from epivot.odometry.se3 import adjoint, invert

_BLOCKS_AT_A_TIME = 8
_NONE = np.zeros(0, np.int64)
_EXACT = 1e-12 * np.eye(6)  # keeps a covariance invertible


class Smoother:
    def __init__(self) -> None:
        # Rows come in blocks of six. A pose takes a whole block, and vectors share the others.
        self._values, self._poses = np.zeros(0), np.zeros((0, 4, 4))
        self._used, self._size = bytearray(), 0
        self._variables: set[Variable] = set()
        # The prior's mean is an error of the current estimate. It is zero unless a factor is open.
        self._mean, self._prior = np.zeros(0), np.zeros((0, 0))
        self._posterior, self._scratch = self._prior, np.zeros((0, 0))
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
        """Variables whose errors are `jacobian @ the parents' errors + offset + noise`.

        One that is already there takes the place of its earlier self, which may be among the parents.
        """
        for variable in variables:
            if variable not in self._variables:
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

    def fix_unit(self, variable: Variable, entry: int) -> None:
        """Makes one length exact, as the definition of the unit. Its uncertainty passes to all the others."""
        origin, size, row = self.states[0].world_T_camera[:3, 3], self._size, variable.rows[entry]
        change = np.zeros(size)
        for each in self._variables:
            change[each.rows] = each.growth(origin) / variable.value[entry]
        self._mean[:size] -= change * self._mean[row]
        for covariance in self._both():
            used = covariance[:size, :size]
            used -= np.outer(change, used[row])
            used -= np.outer(used[:, row], change)

    def solve(self, damping: Callable[[Array], float] | None = None) -> None:
        """One step of Gauss-Newton. `damping` gives the share of it to take."""
        step = self.next_step()
        if damping:
            step *= damping(step)
        self._mean -= step
        self._values += step
        retract(self._poses, step, self._firsts())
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
        self._variables.remove(variable)
        self._used[variable.rows[0] : variable.rows[-1] + 1] = bytes(len(variable.rows))
        self._size, variable.value = self._used.rfind(1) + 1, variable.value.copy()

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
        is_pose = isinstance(variable, BodyState)
        count = 6 if is_pose else len(variable.value)
        first = next(
            row
            for row in range(0, len(self._used) + 6, 6 if is_pose else 1)
            if 1 not in self._used[row : row + count]
        )
        if first + count > len(self._used):
            self._grow(_BLOCKS_AT_A_TIME)
        self._used[first : first + count], self._size = b"\1" * count, max(self._size, first + count)
        variable.rows = np.arange(first, first + count)
        self._variables.add(variable)
        self._store(variable)
        if isinstance(variable, BodyState):
            self.states.append(variable)

    def _store(self, variable: Variable) -> None:
        first, end = variable.rows[0], variable.rows[-1] + 1
        store = self._poses[first // 6] if isinstance(variable, BodyState) else self._values[first:end]
        store[:], variable.value = variable.value, store

    def _grow(self, blocks: int) -> None:
        more, is_same = (0, 6 * blocks), self._posterior is self._prior
        self._values, self._mean = np.pad(self._values, more), np.pad(self._mean, more)
        self._prior, self._scratch = np.pad(self._prior, more), np.pad(self._scratch, more)
        self._posterior, self._poses = (
            self._prior if is_same else self._scratch,
            np.zeros((len(self._mean) // 6, 4, 4)),
        )
        self._used += bytes(6 * blocks)
        for variable in self._variables:
            self._store(variable)

    def _firsts(self) -> np.ndarray:
        return np.array([each.rows[0] for each in self.states], np.int64)

    def _fix(self, state: BodyState) -> None:
        """Relative to the oldest pose the covariance stays small, so that its sums keep their digits."""
        for mean, covariance in zip((self._mean, np.zeros_like(self._mean)), self._both(), strict=False):
            subtract(mean, covariance, self._size, self._firsts(), int(state.rows[0]))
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
