"""Adds each frame's state to the smoother, with the factors that pass the test, and slides the window."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from epivot.geometry import Array, distance_m
from epivot.odometry import tuning
from epivot.odometry.estimate import Source
from epivot.odometry.estimator.consistency import ConsistencyTest, Verdict, as_steps
from epivot.odometry.estimator.smoother import Smoother
from epivot.odometry.estimator.state import BodyState, Variable
from epivot.odometry.factors.constant_velocity import ConstantVelocity, MotionPrior
from epivot.odometry.factors.relative_pose import RelativePose, ScaledPose
from epivot.odometry.gaussian import UncertainPose, along, gate, positive_part
from epivot.odometry.se3 import adjoint, between, invert

_CORRELATED_S = 0.5  # poses among the same landmarks are worth one independent measurement in this time


class Estimator:
    step: UncertainPose  # from the previous state to the newest, before any loop is closed
    measured_m: float  # its length by the landmarks alone, if they placed it
    growth: Array  # what that step added to the uncertainty of the pose in the window

    def __init__(self) -> None:
        self.smoother, self.test = Smoother(), ConsistencyTest()
        self.motion = ConstantVelocity(self.smoother)
        self._transient: list[RelativePose] = []  # open factors of frames that are not keyframes
        self._source: dict[BodyState, str] = {}  # the camera of each state that has images
        # Whether an IMU or another camera ties each step to metres. The landmarks' scale is then a variable.
        self.free_scale = False
        self.scales: dict[BodyState, Variable] = {}  # of the landmarks that a keyframe sees

    def start(self, first: BodyState, source: str) -> None:
        self._source[first] = source
        self.smoother.add([first], np.zeros((6, 6)))
        self.previous = self.newest = first

    def predict(self, priors: list[MotionPrior], aids: list[RelativePose]) -> UncertainPose:
        return self.test.predict(priors, as_steps(self.smoother, self.newest, aids, priors[0]))

    def update(
        self, new: BodyState, source: str | None, priors: list[MotionPrior], factors: list[RelativePose]
    ) -> Verdict:
        """`source` names the new state's camera, if it has images."""
        factors = [self._scaled(factor) for factor in factors]
        steps = as_steps(self.smoother, self.newest, factors, priors[0])
        verdict = self.test.judge(priors, steps)
        transient = [factor for factor in verdict.accepted if factor.scale_sigma is not None]
        # After a gap, most of the measured step corrects the previous pose.
        chained = not self.free_scale and (
            self.among_landmarks or any(factor.start is self.newest for factor in transient)
        )
        # Without a new one, the old ones are the last that is known of the velocity.
        older = self._of_camera(source)
        self._retire(older[:-1] if transient else older, priors[0].seconds if transient else math.inf)
        # Among landmarks, whatever pulls the path towards a guessed length would shrink the world with it.
        alone = source is not None and self._source.get(self.newest, source) == source
        scale_free = bool(transient) and alone and not verdict.prior.gives_length
        self.previous, self.newest = self.newest, new
        if source is not None:
            self._source[new] = source
        step = next((each.pose for each in steps if each.factor in transient and chained), verdict.step.pose)
        self.motion.advance(self.previous, new, verdict.prior, step, verdict.jolt, scale_free)
        for factor in verdict.accepted:
            if factor not in transient:
                self.smoother.absorb(
                    _scale_free(factor) if transient and factor.source is Source.NETWORK else factor
                )
        self._transient += transient
        self.smoother.open += transient
        self.measured_m = distance_m(step)
        self.smoother.solve()
        self.motion.learn(priors[0].seconds)
        found = self.smoother.relative(self.previous, new)
        # After a long blackout its covariance is a small difference of large ones.
        self.step, self.growth = UncertainPose(found.pose, positive_part(found.covariance)), self._growth()
        return verdict

    def close_loop(self, factors: list[RelativePose]) -> None:
        """Factors from an older keyframe, verified by alignment. The path since then gives way to them."""
        if not factors:
            return
        for factor in factors:
            believed = self.smoother.relative(factor.start, factor.end)
            if believed.chi_square(factor.start_T_end, factor.information) > gate(
                tuning.AID_FAULT_PROBABILITY
            ):
                error = adjoint(factor.end.value) @ between(believed.pose, factor.start_T_end)
                self.smoother.diffuse([factor.end], along(error))
                break
        self._withdraw(self._of_camera(self._source[self.newest]))
        for factor in factors:
            self.smoother.absorb(factor)
        self.smoother.solve()

    @property
    def among_landmarks(self) -> bool:
        """Whether the newest state was placed by the landmarks of bundle adjustment."""
        return bool(self._transient) and self._transient[-1].end is self.newest

    def adjust_bundle(self, adjust: Callable[[], None]) -> None:
        """The landmarks replace the poses that were measured from them. Only the last step stays."""
        last = self._transient[-1]
        self._withdraw(self._of_camera(self._source[self.newest]))
        if last.start is not self.previous and not self.free_scale:
            step = invert(self.previous.value) @ self.newest.value
            last = RelativePose(Source.COLOUR, self.previous, self.newest, step, last.information / 2)
            self._transient.append(last)
            self.smoother.open.append(last)
        adjust()
        self.step = UncertainPose(invert(self.previous.value) @ self.newest.value, self.step.covariance)

    def slide(self, needed: Iterable[BodyState | None]) -> None:
        keep = {self.previous, self.newest, *needed}
        keep.update(state for factor in self._transient for state in (factor.start, factor.end))
        for state in [state for state in self.smoother.states if state not in keep]:
            self.smoother.marginalise(state)
            self._source.pop(state, None)
            if state in self.scales:
                self.smoother.marginalise(self.scales.pop(state))

    def _of_camera(self, source: str | None) -> list[RelativePose]:
        return [factor for factor in self._transient if self._source[factor.end] == source]

    def _scaled(self, factor: RelativePose) -> RelativePose:
        if factor.scale_sigma is None or (scale := self.scales.get(factor.start)) is None:
            return factor
        return ScaledPose(**vars(factor), scale=scale, measured_at=ScaledPose.least_scale(scale))

    def _retire(self, factors: list[RelativePose], seconds: float) -> None:
        """Those with a free scale leave only a share of their information: their errors are alike."""
        for factor in factors:
            if isinstance(factor, ScaledPose) or seconds == math.inf:
                share = min(seconds / _CORRELATED_S, 1.0)
                self.smoother.absorb(replace(factor, information=factor.information * share))
        self._withdraw(factors)

    def _growth(self) -> Array:
        to_body = adjoint(invert(self.newest.value))
        gained = self.smoother.marginal(self.newest) - self.smoother.marginal(self.previous)
        return positive_part(to_body @ gained @ to_body.T)

    def _withdraw(self, factors: list[RelativePose]) -> None:
        self.smoother.open = [factor for factor in self.smoother.open if factor not in factors]
        self._transient = [factor for factor in self._transient if factor not in factors]


def _scale_free(factor: RelativePose) -> RelativePose:
    """With the translation that its states have now."""
    pose = factor.start_T_end.copy()
    pose[:3, 3] = (invert(factor.start.value) @ factor.end.value)[:3, 3]
    return replace(factor, start_T_end=pose)
