"""A belief about the camera's pose. It is relative to a keyframe, so it moves with it when a loop closes."""

from dataclasses import dataclass, field

import numpy as np

from epivot.geometry import Array, Pose, angle_rad, between, distance_m, exp, invert
from epivot.mapping.features import Features
from epivot.mapping.map import Map
from epivot.mapping.matching import Match, match, match_as_guessed
from epivot.odometry.gaussian import UncertainPose, diagonal, softened

NEAR_DRIFT_M = 0.5  # keyframes that may have drifted further from the anchor are found by place recognition
SAME_PLACE_M, _SAME_PLACE_RAD = 0.3, 0.15
_NEIGHBOUR_DRIFT_M = 0.25
_LEAST_COVISIBILITY, _CLEAR_COVISIBILITY, _COVERED = 0.2, 0.35, 0.6
_CLEAR_SUPPORT, _CLEAR_OVERLAP = 0.05, 0.4
_MAP_ERROR = diagonal(0.08, 0.04)  # how far neighbouring keyframes may disagree
_GATE = 25.0  # chi-square
_MOST_FAILURES = 2


@dataclass
class Observation:
    matches: list[Match] = field(default_factory=list)  # those that fit, the most covisible first
    contradicting: list[int] = field(
        default_factory=list
    )  # keyframes that should show this scene, and do not
    covered: bool = False  # whether a new keyframe would add nothing: neither a view nor a loop

    @property
    def supported(self) -> bool:
        """A bare wall fits, and proves nothing."""
        return any(found.support > _CLEAR_SUPPORT for found in self.matches)

    @property
    def evidence(self) -> float:
        return max((found.evidence for found in self.matches), default=0.0)

    @property
    def consistent(self) -> bool:
        return self.supported or any(found.comparison.overlap > _CLEAR_OVERLAP for found in self.matches)

    @property
    def contradicted(self) -> bool:
        return bool(self.contradicting) and not self.consistent


@dataclass(frozen=True, eq=False)
class Track:
    anchor: int
    anchor_T_camera: Pose
    covariance: Array  # 6×6, on the right

    @classmethod
    def at(cls, keyframe: int) -> "Track":
        return cls(keyframe, np.eye(4), np.zeros((6, 6)))

    @classmethod
    def near(cls, map_: Map, map_T_camera: Pose, covariance: Array) -> "Track":
        """Anchored to the nearest keyframe that is joined to the map."""
        distances_m = np.linalg.norm(map_.poses[:, :3, 3] - map_T_camera[:3, 3], axis=1)
        anchor = int(np.where(map_.joined, distances_m, np.inf).argmin())
        return cls(anchor, invert(map_.poses[anchor]) @ map_T_camera, covariance)

    def pose(self, map_: Map) -> Pose:
        """`map_T_camera`."""
        return map_.poses[self.anchor] @ self.anchor_T_camera

    @property
    def deviation_m(self) -> float:
        return float(np.sqrt(self.covariance[:3, :3].trace()))

    def is_near(self, other: "Track", map_: Map) -> bool:
        """Whether the two are one place, in one part of the map."""
        if map_.components[self.anchor] != map_.components[other.anchor]:
            return False
        offset = invert(self.pose(map_)) @ other.pose(map_)
        return distance_m(offset) < SAME_PLACE_M and angle_rad(offset) < _SAME_PLACE_RAD

    def moved(self, step: UncertainPose) -> "Track":
        moved = UncertainPose(self.anchor_T_camera, self.covariance).then(step)
        return Track(self.anchor, moved.pose, moved.covariance)

    def observe(
        self, map_: Map, view: Features, wanted: int, own: bool = False, before: int | None = None
    ) -> Observation:
        """Aligns the view with the keyframes that it should see, or those `before` one, until enough fit.

        The robot's `own` track, unlike a hypothesis, needs no more once a keyframe covers the view.
        """
        pose, result = self.pose(map_), Observation()
        drift_m = map_.drift_m(self.anchor)
        # A growing map has loops to close, which takes more than one match if the track is vague.
        most_m = max(NEAR_DRIFT_M - own * self.deviation_m, _NEIGHBOUR_DRIFT_M / 2)
        comparable = (drift_m < most_m) & (map_.has_colour | view.pyramid.has_depth)
        comparable[len(map_) if before is None else before :] = False
        covisibility = map_.covisibility(pose, view.keyframe) * comparable
        for key in np.argsort(-covisibility)[: wanted + _MOST_FAILURES].tolist():
            if covisibility[key] < _LEAST_COVISIBILITY or len(result.matches) == wanted:
                break
            guess = invert(map_.poses[key]) @ pose
            found = match(map_, key, view, guess)
            if not (result.matches or result.contradicting or self._accepts(found, guess)):
                proposed = match(map_, key, view)
                found = proposed if self._accepts(proposed, guess) else found
            if found and found.contradicts:
                unaligned = match_as_guessed(map_, key, view, guess)
                found = unaligned if unaligned.fits and unaligned.support > _CLEAR_SUPPORT else found
            if found and self._accepts(found, guess):
                result.matches.append(found)
                same_sensors = map_.has_colour[key] or not view.pyramid.has_colour
                result.covered |= (
                    covisibility[key] > _COVERED and drift_m[key] < _NEIGHBOUR_DRIFT_M and same_sensors
                )
                if own and result.covered:
                    break
            elif found and found.contradicts and covisibility[key] > _CLEAR_COVISIBILITY:
                result.contradicting.append(key)
        return result

    def updated(self, map_: Map, found: Match) -> "Track":
        """Combined with the match, and anchored to its keyframe."""
        prior, covariance = invert(map_.poses[found.key]) @ self.pose(map_), self.covariance
        error = between(prior, found.key_T_camera)
        # The belief gives way to a match that flatly contradicts it.
        covariance = covariance * max(1.0, float(error @ softened(found.information, covariance) @ error) / 6)
        covariance = softened(covariance, found.information)  # the same formula, with the roles swapped
        return Track(
            found.key, prior @ exp(covariance @ found.information @ error), (covariance + covariance.T) / 2
        )

    def _accepts(self, found: Match | None, guess: Pose) -> bool:
        if found is None or not found.fits:
            return False
        error = between(guess, found.key_T_camera)
        return bool(error @ np.linalg.solve(self.covariance + _MAP_ERROR, error) < _GATE)
