"""One view against one keyframe: a first pose from the network if need be, alignment, and the verdict."""

from dataclasses import dataclass

import numpy as np

from epivot.geometry import Array, Pose
from epivot.mapping.degeneracy import LEVER_M
from epivot.mapping.features import Features
from epivot.mapping.map import Map
from epivot.mapping.pose_graph import softened
from epivot.mapping.registration import register
from epivot.mapping.verification import Comparison, compare
from epivot.odometry.gaussian import diagonal

_LIKELY_OVERLAP = 0.5
_UNMODELLED = diagonal(0.002, 0.001)  # calibration errors, which the alignment's residuals do not show
_GUESS_ERROR = diagonal(0.1, 0.1)
_LEAST_OVERLAP = 0.15
_FIRM_M = 0.05  # a standard deviation
_SLIDE_M = 0.5  # how far alignment may slide in a direction that a view leaves open


@dataclass(frozen=True, eq=False)
class Match:
    key: int
    key_T_camera: Pose
    information: Array
    comparison: Comparison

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


def match(map_: Map, key: int, view: Features, key_T_guess: Pose | None = None) -> Match | None:
    """Without a guess, the network gives one. None if it sees no overlap, or if the two share no sensor."""
    stored = map_.features(key)
    if key_T_guess is None:
        proposal = map_.network.propose(stored.encoding(), view.encoding())
        if proposal.overlap < _LIKELY_OVERLAP:
            return None
        key_T_guess = proposal.key_T_new
    if (found := register(stored.pyramid, view.pyramid, key_T_guess, _GUESS_ERROR)) is None:
        return None
    comparison = compare(stored.appearance, view.appearance, found.key_T_new)
    rotation, unmodelled = found.key_T_new[:3, :3], _UNMODELLED.copy()
    unmodelled[:3, :3] += (view.openness + rotation.T @ stored.openness @ rotation) * _SLIDE_M**2
    return Match(key, found.key_T_new, softened(_firm(found.information), unmodelled), comparison)


def match_as_guessed(map_: Map, key: int, view: Features, key_T_guess: Pose) -> Match:
    """Without alignment, which something large in front of the camera can drag away. It measures nothing."""
    comparison = compare(map_.features(key).appearance, view.appearance, key_T_guess)
    return Match(key, key_T_guess, np.zeros((6, 6)), comparison)


def _firm(information: Array) -> Array:
    """Without the directions that are only weakly constrained, where alignment settles in local minima."""
    values, axes = np.linalg.eigh(information / np.outer(LEVER_M, LEVER_M))
    values = values.clip(0) * values**2 / (values**2 + _FIRM_M**-4)
    return (axes * values) @ axes.T * np.outer(LEVER_M, LEVER_M)
