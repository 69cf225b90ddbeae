"""One view against one keyframe: a first pose from the network if need be, alignment, and the verdict."""

from dataclasses import dataclass

import numpy as np

from epivot.geometry import Array, Pose, between
from epivot.mapping.features import Features
from epivot.mapping.map import Map
from epivot.mapping.registration import register
from epivot.mapping.verification import Comparison, compare
from epivot.odometry.gaussian import diagonal, softened

_LIKELY_OVERLAP = 0.5
_UNMODELLED = diagonal(0.002, 0.001)  # calibration errors, which the alignment's residuals do not show
GUESS_ERROR = diagonal(0.1, 0.1)
_DRAG = diagonal(0.3, 0.15)  # for each share of the image whose depth differs, as where someone stands
_LEAST_OVERLAP = 0.15
_FIRM_M = 0.2  # a standard deviation
_LEVER_M = np.array([1, 1, 1, 2.0, 2.0, 2.0])  # makes a twist's radians comparable with its metres
_SLIDE_M = 0.5  # how far alignment may slide in a direction that a view leaves open
_WEAK_M = 0.05  # a standard deviation
_LEAK = diagonal(0.1, 0.03)  # for each metre that alignment has moved in such a direction


@dataclass(frozen=True, eq=False)
class Match:
    key: int
    key_T_camera: Pose
    information: Array
    comparison: Comparison
    equations: Array | None = None  # of the depth's distortion

    @property
    def support(self) -> float:
        """The share of the image whose texture or shape is found again."""
        return self.comparison.texture_matched + self.comparison.shape_matched

    @property
    def conflict(self) -> float:
        """What differs. Blur, glare and screens change texture, so that counts for less.

        A little depth that differs is how a look-alike shows. Much of it, beside much that matches, is a
        person or furniture that has moved, so its count levels off.
        """
        texture, depth = self.comparison.texture_mismatched, self.comparison.depth_mismatched
        return 0.5 * texture + min(3 * depth, 0.04 + 0.15 * depth)

    @property
    def fits(self) -> bool:
        """Good enough where the place is expected. Part of the scene may have changed."""
        return self.comparison.overlap > _LEAST_OVERLAP and self.conflict < 0.015 + 0.7 * self.support

    @property
    def contradicts(self) -> bool:
        return self.comparison.texture_mismatched + self.comparison.depth_mismatched > 0.12 + 2 * self.support

    @property
    def evidence(self) -> float:
        """For this place, against any other."""
        return self.support - 2 * self.conflict

    @property
    def is_degenerate(self) -> bool:
        return bool(_weak_translations(self.information)[0].size)


def match(map_: Map, key: int, view: Features, key_T_guess: Pose | None = None) -> Match | None:
    """Without a guess, the network gives one. None if it sees no overlap, or if the two share no sensor."""
    stored = map_.features(key)
    if key_T_guess is None:
        proposal = map_.network.propose(stored.encoding(), view.encoding())
        if proposal.overlap < _LIKELY_OVERLAP:
            return None
        key_T_guess = proposal.key_T_new
    if (found := register(stored.pyramid, view.pyramid, key_T_guess, GUESS_ERROR)) is None:
        return None
    comparison = compare(stored.appearance, view.appearance, found.key_T_new)
    rotation, unmodelled = found.key_T_new[:3, :3], _UNMODELLED + _DRAG * comparison.depth_mismatched**2
    unmodelled[:3, :3] += (view.openness + rotation.T @ stored.openness @ rotation) * _SLIDE_M**2
    information = softened(_firm(found.information), unmodelled)
    information = _decoupled(information, between(key_T_guess, found.key_T_new)[:3])
    return Match(key, found.key_T_new, information, comparison, found.equations)


def match_as_guessed(map_: Map, key: int, view: Features, key_T_guess: Pose) -> Match:
    """Without alignment, which something large in front of the camera can drag away. It measures nothing."""
    comparison = compare(map_.features(key).appearance, view.appearance, key_T_guess)
    return Match(key, key_T_guess, np.zeros((6, 6)), comparison)


def _weak_translations(information: Array) -> tuple[Array, Array]:
    """Their variances, and their directions as columns."""
    variances, axes = np.linalg.eigh(np.linalg.inv(information + np.eye(6))[:3, :3])
    return variances[variances > _WEAK_M**2], axes[:, variances > _WEAK_M**2]


def _decoupled(information: Array, moved_m: Array) -> Array:
    """With no correlation between a weakly constrained translation and the other directions.

    It is mostly noise, and would let a millimetre's error of height pull the pose far along a corridor.
    """
    variances, axes = _weak_translations(information)
    if not variances.size:
        return information
    weak = np.vstack([axes, np.zeros_like(axes)])
    rest = np.eye(6) - weak @ weak.T
    others = softened(rest @ information @ rest, _LEAK * np.sum((moved_m @ weak[:3]) ** 2))
    return rest @ others @ rest + (weak * (1 / variances - 1).clip(0)) @ weak.T


def _firm(information: Array) -> Array:
    """Without the directions that are only weakly constrained, where alignment settles in local minima."""
    values, axes = np.linalg.eigh(information / np.outer(_LEVER_M, _LEVER_M))
    values = values.clip(0) * values**2 / (values**2 + _FIRM_M**-4)
    return (axes * values) @ axes.T * np.outer(_LEVER_M, _LEVER_M)
