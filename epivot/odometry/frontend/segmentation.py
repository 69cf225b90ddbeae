"""Whether a measured motion is the world's, or that of something which moves in front of it.

The world is the rigid motion that is spread widest and deepest, and not the one with the strongest gradients.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from epivot.geometry import Array, Pose, angle_rad
from epivot.odometry import tuning
from epivot.odometry.frontend.direct.alignment import Pair, align
from epivot.odometry.frontend.direct.distortion import DepthDistortion
from epivot.odometry.frontend.direct.information import measurements
from epivot.odometry.frontend.outliers import KeyframeCells, Outliers
from epivot.odometry.gaussian import UncertainPose, far_gate, gate, isotropic

CLEAR_GAIN = tuning.OUTLIER_SHARE / 4  # of an inlier score: more than noise changes it


class Segmentation(NamedTuple):
    world: Pose  # `key_T_new`
    outliers: Outliers  # of that motion
    foreign: NDArray[np.bool_]  # the cells that move otherwise
    overruled: bool = False  # whether the measured motion was not the world's
    rival: Pose | None = None  # a second rigid motion,
    odds: float = 0.0  # and the odds that it is the world's instead


def segment(
    cells: KeyframeCells,
    pair: Pair,
    key_T_new: Pose,
    free: NDArray[np.bool_],
    distortion: DepthDistortion,
    anchored: bool,
) -> Segmentation:
    """`pair` has every sample and the unmasked images. `free` is the cells not known to be attached."""
    found = cells.outliers(pair, key_T_new, cells.level_for(key_T_new))
    if anchored:
        return Segmentation(key_T_new, found, found.misfit())
    if not cells.measured:
        return _widest(cells, pair, key_T_new, found, free)
    return _deepest(cells, pair, key_T_new, found, free, distortion)


def _deepest(
    cells: KeyframeCells,
    pair: Pair,
    key_T_new: Pose,
    found: Outliers,
    free: NDArray[np.bool_],
    distortion: DepthDistortion,
) -> Segmentation:
    """Aligns the background by itself, which then judges the foreground.

    A near thing that moves sideways can carry the pose with it while the background still nearly fits.
    """
    level, in_front = cells.level_for(key_T_new), cells.in_front
    misfit = found.misfit(occluded=False)
    far_off = np.sum(found.in_view, where=misfit & ~in_front) > 2 * tuning.RIVAL_SHARE * found.in_view.sum()
    if not far_off and cells.background_chi_square() < gate(tuning.IMAGE_FAULT_PROBABILITY):
        return Segmentation(key_T_new, found, misfit & in_front)
    background = replace(
        pair, samples=cells.select(free & (found.occluded < tuning.OUTLIER_SHARE), cells.background_m)
    )
    near = UncertainPose(key_T_new, isotropic(tuning.DEGENERATE_SIGMA))
    second = align(background, key_T_new, near, pair.levels[0 if far_off else -2 :])
    measured = UncertainPose(key_T_new, pair.lag.covariance)
    chi_square = sum(
        measured.chi_square(*each[1:]) for each in measurements(background, second, distortion, measured)[0]
    )
    unchanged = Segmentation(key_T_new, found, misfit & in_front)
    if second.inlier_score < tuning.LEAST_SCORE:
        return unchanged
    other = cells.outliers(pair, second.key_T_new, level)
    foreign = other.misfit(occluded=False) & in_front
    disputed, gain = (
        other.share_in(foreign & ~found.misfit()),
        second.inlier_score - _score_at(background, key_T_new),
    )
    if disputed < 2 * tuning.RIVAL_SHARE and gain < 2 * CLEAR_GAIN:
        return unchanged
    # Far readings are distorted, and a background seen alone is nearly degenerate, so the gate is wide.
    # A clearly better fit decides too, unless a turn has brought out the distortion.
    gain *= min(
        max(2 * disputed / tuning.OUTLIER_SHARE, 1), 2
    )  # a large part leaves little background to fit
    gain *= second.inlier_score > tuning.CONVINCING_SCORE
    if chi_square > far_gate() or (gain > CLEAR_GAIN and angle_rad(key_T_new) < 2 * tuning.WIDE_STEP):
        odds = gate(tuning.IMAGE_FAULT_PROBABILITY) / max(chi_square, far_gate())
        if disputed < 2 * tuning.RIVAL_SHARE:  # what pulled at the pose still fits: it may be anything near
            foreign = in_front & (other.in_view > 0)
        return Segmentation(second.key_T_new, other, foreign, True, key_T_new, odds)
    odds = (
        max(chi_square / far_gate(), min(max(gain, 0) / CLEAR_GAIN, 1) ** 2 / 2)
        * min(disputed / tuning.OUTLIER_SHARE, 1) ** 2
    )
    return unchanged._replace(rival=second.key_T_new, odds=odds)


def _score_at(pair: Pair, key_T_new: Pose) -> float:
    held = UncertainPose(key_T_new, isotropic(tuning.SMALLEST_SIGMA**2))
    return align(pair, key_T_new, held, pair.levels[-1:]).inlier_score


def _widest(
    cells: KeyframeCells, pair: Pair, key_T_new: Pose, found: Outliers, free: NDArray[np.bool_]
) -> Segmentation:
    """Aligns the outliers by themselves. The two motions compete with the cells that only one explains."""
    misfit, count = found.misfit(), found.in_view * free
    if np.sum(count, where=misfit) < tuning.RIVAL_SHARE * count.sum() + 1:
        return Segmentation(key_T_new, found, misfit)
    near = UncertainPose(key_T_new, isotropic(tuning.DEGENERATE_SIGMA))
    second = align(replace(pair, samples=cells.select(misfit & free)), key_T_new, near, pair.levels).key_T_new
    level = cells.level_for(key_T_new, second)
    first = found if level == cells.level_for(key_T_new) else cells.outliers(pair, key_T_new, level)
    other = cells.outliers(pair, second, level)
    lead, count = other.share - first.share, np.minimum(count, other.in_view)
    ours = support(count * (lead > tuning.OUTLIER_SHARE) * ~first.misfit())
    theirs = support(count * (-lead > tuning.OUTLIER_SHARE) * ~other.misfit())
    if theirs > ours:
        return Segmentation(second, other, other.misfit(), True, key_T_new, ours / theirs)
    return Segmentation(key_T_new, found, misfit, False, second, theirs / (ours + 1e-9))


def support(count: Array) -> float:
    """How much the samples in these cells look like the world: many, and spread widely."""
    flat = count.sum(2)
    if (total := flat.sum()) < tuning.FEW_SAMPLES / 4:
        return 0.0
    places = np.indices(flat.shape).reshape(2, -1)
    return float(
        (total * np.linalg.det(np.cov(places, aweights=flat.ravel(), ddof=0) + np.eye(2) / 4)) ** 0.5
    )
