"""Holds the factors of one step against each other and against the motion prior.

Each is a mixture of its Gaussian and a heavy-tailed fault. Every combination of faults is tried, and the
likeliest wins. The others, weighted by their likelihood, give the covariance of having chosen wrongly.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np

from epivot.geometry import Array, Pose, distance_m
from epivot.odometry import tuning
from epivot.odometry.estimate import Source
from epivot.odometry.estimator.smoother import Smoother
from epivot.odometry.estimator.state import BodyState
from epivot.odometry.factors.constant_velocity import MotionPrior
from epivot.odometry.factors.relative_pose import RelativePose, ScaledPose
from epivot.odometry.gaussian import UncertainPose, along, diagonal, gate, isotropic, softened, translation_of
from epivot.odometry.kernels import inverse
from epivot.odometry.se3 import between, exp, invert, transform_covariance

_IMAGES = Source.COLOUR, Source.DEPTH
# A wheel that slips now probably slips at the next frame too.
_LASTING = Source.WHEELS, Source.GYROSCOPE, Source.ACCELEROMETER
_ZERO = np.zeros((6, 6))


class Step(NamedTuple):
    """What a factor says about the step from the previous state."""

    factor: RelativePose
    pose: Pose
    information: Array
    lasting: Array  # the part of its covariance that the next steps share, from a scale or a calibration


@dataclass(frozen=True, eq=False)
class Verdict:
    step: UncertainPose
    prior: MotionPrior
    jolt: Array  # the covariance to add to the prior, if it was outvoted
    accepted: list[RelativePose]
    rejected: list[RelativePose]
    ambiguity: Array  # the covariance of having chosen wrongly

    @property
    def wheel_distance(self) -> RelativePose | None:
        """The wheels' factor for the translation, accepted or not."""
        factors = self.accepted + self.rejected
        return next((f for f in factors if f.source is Source.WHEELS and _is_of_distance(f)), None)


def as_steps(
    smoother: Smoother, previous: BodyState, factors: list[RelativePose], prior: MotionPrior
) -> list[Step]:
    """A factor from a keyframe says less about the step, by the uncertainty of the previous pose there."""
    steps, origins = [], {}
    expected_m = distance_m(
        next((f.start_T_end for f in factors if f.source is Source.WHEELS), prior.step.pose)
    )
    wheeled = any(factor.source is Source.WHEELS for factor in factors)
    for factor in factors:
        pose, covariance = factor.start_T_end, None
        lasting = _ZERO
        if factor.start is not previous:
            if factor.start not in origins:
                origins[factor.start] = smoother.relative(factor.start, previous)
            pose = invert(origins[factor.start].pose) @ pose
            covariance = transform_covariance(invert(pose), origins[factor.start].covariance)
            if isinstance(factor, ScaledPose):  # its error moves the previous pose alike
                covariance = smoother.covariance(*factor.step_jacobian(previous))
        if factor.scale_sigma:
            # A scale multiplies, so its error is linearised on the way to the length that the others expect.
            ratio = min(max(expected_m / (distance_m(pose) + 1e-9), 1e-3), 10)
            stretch = (ratio - 1) / math.log(ratio) if ratio != 1 else 1
            # A turn on the spot loses the scale, and the window then claims too much of it.
            doubt = max(factor.scale_sigma / tuning.KNOWN_DEPTH_SIGMA, 1) ** 2
            lasting = along(translation_of(pose) * stretch * min(factor.scale_sigma * doubt, 1))
            if wheeled and factor.scale_sigma >= tuning.GUESSED_SCALE_SIGMA:  # it cannot outvote them
                lasting = lasting + diagonal(min(expected_m, distance_m(pose)), 0)
        if factor.calibration:
            variable, jacobian = factor.calibration
            lasting = lasting + jacobian @ smoother.marginal(variable) @ jacobian.T
        if lasting is not _ZERO:
            covariance = lasting if covariance is None else lasting + covariance
        if factor.tolerance is not None:
            covariance = factor.tolerance if covariance is None else factor.tolerance + covariance
        information = factor.information if covariance is None else softened(factor.information, covariance)
        steps.append(Step(factor, pose, information, lasting))
    return steps


@dataclass
class _Record:
    """How one factor of wheels or an IMU has agreed with the others lately."""

    error: Array = field(default_factory=lambda: np.zeros(6))  # a running mean
    suspended_s: float = 0.0  # how much longer it must agree to count again


class ConsistencyTest:
    def __init__(self) -> None:
        self._records: defaultdict[tuple[Source, bool], _Record] = defaultdict(_Record)

    def predict(self, priors: list[MotionPrior], steps: list[Step]) -> UncertainPose:
        """The step, before the images are looked at. It allows for an aid that is at fault."""
        prior = priors[0]
        if not (trusted := self._trusted(steps)):
            return prior.step
        step = _vote(priors, trusted).step
        if any(each.factor.source in _LASTING for each in trusted):
            return step.widened(prior.noise + along(between(prior.step.pose, step.pose)))
        return step

    def judge(self, priors: list[MotionPrior], steps: list[Step]) -> Verdict:
        if any(s.factor.scale_sigma and distance_m(s.pose) > tuning.DEGENERATE_SIGMA / 4 for s in steps):
            priors = priors[:1]  # a step that was cut short cannot be told from a wrong scale
        verdict = _vote(priors, self._trusted(steps))
        if any(factor.source in _IMAGES for factor in verdict.accepted):
            self._update_records(verdict, steps, priors[0].seconds)
            kept = [step for step in self._trusted(steps) if step.factor in verdict.accepted]
            verdict = verdict if len(kept) == len(verdict.accepted) else _vote(priors, kept)
        verdict.rejected[:] = [step.factor for step in steps if step.factor not in verdict.accepted]
        return verdict

    def suspend(self, source: Source) -> None:
        for of_distance in False, True:
            self._records[source, of_distance].suspended_s = tuning.SUSPENSION_S

    def _update_records(self, verdict: Verdict, steps: list[Step], seconds: float) -> None:
        """A slip that each step would excuse shows in their mean, which has a third of their noise."""
        for step in (step for step in steps if step.factor.source in _LASTING):
            record, accepted = self._record(step), step.factor in verdict.accepted
            others = _without(verdict.step, step) if accepted else verdict.step
            record.error = error = (record.error + between(others.pose, step.pose)) / 2
            covariance = others.covariance + 2 * sum(each.lasting for each in steps)
            chi_square = 3 * error @ softened(step.information, covariance) @ error
            # It takes more to suspend a factor that is in use than to keep one suspended.
            agrees = chi_square < gate(tuning.AID_FAULT_PROBABILITY ** (2 if accepted else 0.5), 3)
            record.suspended_s = record.suspended_s - seconds if agrees else tuning.SUSPENSION_S

    def _record(self, step: Step) -> _Record:
        return self._records[step.factor.source, _is_of_distance(step.factor)]

    def _trusted(self, steps: list[Step]) -> list[Step]:
        return [s for s in steps if s.factor.source not in _LASTING or self._record(s).suspended_s <= 0]


def _is_of_distance(factor: RelativePose) -> bool:
    return bool(factor.information[0, 0] > factor.information[5, 5])


def _without(fused: UncertainPose, step: Step) -> UncertainPose:
    """What the other factors say."""
    covariance = inverse(fused.information - step.information)
    return UncertainPose(
        fused.pose @ exp(-covariance @ step.information @ between(fused.pose, step.pose)), covariance
    )


def _vote(priors: list[MotionPrior], steps: list[Step]) -> Verdict:
    """The terms are the motion priors, then any plausible motion in their place, then the factors."""
    origin, modes = priors[0].step.pose, len(priors)
    plausible = isotropic(1 / (tuning.FASTEST_M_S * priors[0].seconds + tuning.DEGENERATE_SIGMA / 2))
    informations = np.array(
        [*(prior.step.information for prior in priors), plausible, *(step.information for step in steps)]
    )
    poses = [*(prior.step.pose for prior in priors), origin, *(step.pose for step in steps)]
    errors = np.array([np.zeros(6) if pose is origin else between(origin, pose) for pose in poses])
    if modes == 1 and (verdict := _unanimous(priors[0], steps, informations, errors)):
        return verdict
    kept, faulty = _combinations(modes, len(steps))

    totals = (kept @ informations.reshape(-1, 36)).reshape(-1, 6, 6)
    pulls = kept @ (informations @ errors[..., None])[..., 0]
    solutions = np.linalg.solve(totals, pulls[..., None])[..., 0]
    residuals = solutions[:, None] - errors
    chi_squares = np.abs(np.einsum("cti,tij,ctj->ct", residuals, informations, residuals))
    # A fault strikes a sensor, and so all of its factors at the price of one.
    sources = list(dict.fromkeys(step.factor.source for step in steps))
    owners = [*range(modes + 1), *(modes + 1 + sources.index(step.factor.source) for step in steps)]
    by_owner = np.eye(modes + 1 + len(sources))[owners]
    surprisals = [-math.log(tuning.AID_FAULT_PROBABILITY)] * (modes + 1) + list(map(_surprisal, sources))
    tails = tuning.FAULT_TAIL / 2 * np.log1p(faulty * chi_squares @ by_owner / tuning.FAULT_TAIL)
    costs = (kept * chi_squares / 2).sum(1) + (faulty @ by_owner > 0) @ surprisals + tails.sum(1)
    if modes > 1:
        costs += _mode_costs(priors, totals)

    best = int(costs.argmin())
    weights, apart = np.exp((costs[best] - costs) / 2), solutions - solutions[best]
    mode = best % (modes + 1)
    return Verdict(
        UncertainPose(origin @ exp(solutions[best]), np.linalg.inv(totals[best])),
        priors[mode % modes],
        along(solutions[best]) if mode == modes else _ZERO,
        [step.factor for step, is_kept in zip(steps, kept[best, modes + 1 :], strict=True) if is_kept],
        [step.factor for step, is_kept in zip(steps, kept[best, modes + 1 :], strict=True) if not is_kept],
        (apart.T * weights) @ apart / weights.sum(),
    )


def _unanimous(prior: MotionPrior, steps: list[Step], informations: Array, errors: Array) -> Verdict | None:
    """The usual case: all agree so well that no fault is likely."""
    pulls = (informations[2:] @ errors[2:, :, None])[..., 0]
    covariance, pull = inverse(informations[0] + informations[2:].sum(0)), pulls.sum(0)
    if np.vdot(pulls, errors[2:]) - pull @ covariance @ pull > -2 * math.log(tuning.AID_FAULT_PROBABILITY):
        return None
    step = UncertainPose(prior.step.pose @ exp(covariance @ pull), covariance)
    return Verdict(step, prior, _ZERO, [each.factor for each in steps], [], _ZERO)


def _surprisal(source: Source) -> float:
    return -math.log(tuning.IMAGE_FAULT_PROBABILITY if source in _IMAGES else tuning.AID_FAULT_PROBABILITY)


def _mode_costs(priors: list[MotionPrior], totals: Array) -> Array:
    """Of each outcome of a command, against the first: its probability and its Occam factor."""
    volumes = np.linalg.slogdet(totals)[1].reshape(-1, len(priors) + 1)
    volumes[:, :-1] += [
        np.linalg.slogdet(prior.step.covariance)[1] - 2 * math.log(prior.probability) for prior in priors
    ]
    volumes[:, -1] = volumes[:, 0]
    return np.asarray((volumes - volumes[:, :1]).ravel() / 2)


@cache
def _combinations(modes: int, factors: int) -> tuple[Array, Array]:
    """For each combination, which terms hold and which are at fault."""
    subsets = itertools.product((1.0, 0.0), repeat=factors)
    kept = np.array([[*prior, *subset] for subset in subsets for prior in np.eye(modes + 1)])
    faulty = 1 - kept
    faulty[:, : modes + 1] = 0
    faulty[:, 0] = kept[:, modes]
    return kept, faulty
