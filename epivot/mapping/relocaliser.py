"""Place recognition, for closing loops and for finding the robot's place: shortlist, rerank, verify.

Each place that fits becomes a hypothesis, which odometry carries to the next views to be tested again. One
view is enough where several keyframes agree and nothing else in the map looks like it. Among look-alikes it
takes many. While the robot is lost, scan matching finds places that were mapped from another side, and
look-alikes of the places that were recognised.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from epivot.frame import Frame
from epivot.geometry import Pose, angle_rad, distance_m, invert
from epivot.mapping.features import Features
from epivot.mapping.map import Map
from epivot.mapping.matching import Match, match
from epivot.mapping.scan import Scan
from epivot.mapping.track import NEAR_DRIFT_M, SAME_PLACE_M, Track
from epivot.odometry.gaussian import UncertainPose, diagonal

_SHORTLIST, _MOST_PROPOSED, _MOST_HYPOTHESES = 16, 6, 6
_WITNESSES = 3  # keyframes that a hypothesis is tested against
_FIRST_GUESS = diagonal(0.7, 0.2)
_EXPECTED_RAD = 0.5
_LOCATED_M = 0.08  # the largest standard deviation of a pose that is accepted
_CONSTRAINED_M = 0.06, 0.15  # a view's own, from full weight to none: along a bare corridor every place fits
_ENOUGH_EVIDENCE, _CHANCE = 0.2, 0.04  # shares of the image; that much fits in many places
_MOST_EVIDENCE = 0.7  # of one view
# Windows, doors and panels repeat along a wall. A view has its full weight with this much relief or texture.
_RELIEF, _RICH = (0.15, 0.3), (0.4, 0.6)
_RIVAL = 0.5  # a distant place that fits this well, relative to the best, makes a view ambiguous
_DISTANT_M = 2.0
_DISTINCTIVE = (
    1.25,
    1.55,
)  # from no weight to full: a place's similarity over that of the most alike elsewhere
_MISMATCH_PENALTY = 20  # raises those ratios, for each share of the image whose depth differs
_LEAST_WEIGHT, _LONE_WEIGHT = (
    0.15,
    0.2,
)  # of a view that is not distinctive, and of one that a single keyframe fits
_FORGETTING = 0.9  # at each view
_CONFIRMING_VIEWS, _CONFIRMING_M = 3, 1.5
_JOINING_EVIDENCE, _JOINING_M, _JOINING_UNSEEN_M = 1.0, 2.0, 10.0
_JOINING_SCANS, _JOINING_SCANNED_M = 6, 4.0
_STRONG_EVIDENCE = 1.0  # more than one view gives: it holds though furniture has moved
_UNIQUE = 3.5  # such a ratio of similarities holds whatever scan matching says
_LEAST_LEAD = 0.6  # of scan matching, for a place that has also been recognised
_SCAN_ERROR = diagonal(0.1, 0.03)
_DRIFT_PER_M = 0.03
_UNSEEN_M = 4.0  # a hypothesis that nothing has supported for this far is dropped


@dataclass(eq=False)
class Hypothesis:
    track: Track
    matches: list[Match] = field(default_factory=list)  # with the latest view
    covered: bool = False  # whether a keyframe shows nearly all of that view
    evidence: float = 0.0  # over all views, each weighed by how much it tells this place from others
    distinctiveness: float = 0.0  # its similarity to the latest view, over that of the most alike elsewhere
    views: int = 0  # distinct ones that supported it
    scans: int = 0  # how often scan matching has found it
    travelled_m: float = 0.0  # since the first of them
    unseen_m: float = 0.0  # and since the last
    turned_rad: float = 0.0
    expected: bool = False  # the robot was here when it lost its place, and has hardly moved since
    accepted: bool = False

    @property
    def fit(self) -> float:
        return max((found.evidence for found in self.matches), default=0.0)

    def confirmed(self, joins: bool) -> bool:
        """Sure enough to change the map: many views agree, or none has disagreed for a long way.

        A loop within one part is also within reach of the drift. Nothing limits one that `joins` two parts,
        and a wrong one would misplace a whole run, so that takes far more.
        """
        if self.accepted and self.scans >= _JOINING_SCANS and self.travelled_m > _JOINING_SCANNED_M:
            return self.unseen_m == 0
        if not (self.accepted and self.views):
            return False
        if joins:
            borne_out = self.evidence > _JOINING_EVIDENCE and self.travelled_m > _JOINING_M
            return (borne_out and self.track.deviation_m < _LOCATED_M) or self.unseen_m > _JOINING_UNSEEN_M
        tested = self.views >= _CONFIRMING_VIEWS or self.unseen_m > _CONFIRMING_M
        return tested and self.track.deviation_m < 2 * _LOCATED_M


class Relocaliser:
    """For each view: `test`, `search` if new places are wanted, and `decide`."""

    def __init__(self, map_: Map) -> None:
        self._map, self._allowed = map_, map_.joined
        self.hypotheses: list[Hypothesis] = []
        self._scan = Scan()

    def forget(self) -> None:
        self.hypotheses, self._scan = [], Scan()

    def move(self, step: UncertainPose) -> None:
        self._scan.move(step)
        for one in self.hypotheses:
            one.track = one.track.moved(step)
            one.travelled_m += distance_m(step.pose)
            one.unseen_m += distance_m(step.pose)
            one.turned_rad += angle_rad(step.pose)
            one.expected &= one.unseen_m < SAME_PLACE_M and one.turned_rad < _EXPECTED_RAD

    def test(self, view: Features) -> None:
        """Drops the hypotheses that the view contradicts."""
        kept = []
        for one in self.hypotheses:
            seen = one.track.observe(self._map, view, _WITNESSES)
            one.matches, one.covered = seen.matches, seen.covered
            if one.expected or (not seen.contradicted and (one.accepted or one.unseen_m < _UNSEEN_M)):
                kept.append(one)
        self.hypotheses = kept

    def search(
        self, view: Features, allowed: NDArray[np.bool_], plausible: Callable[[Track], bool] = lambda _: True
    ) -> None:
        """Adds a hypothesis for each place, among the allowed keyframes, that fits the view."""
        self._allowed, similarities = allowed, self._map.index.similarities(view.descriptors)
        best = np.argpartition(-similarities, min(_SHORTLIST, len(similarities) - 1))[:_SHORTLIST]
        best = best[np.argsort(-similarities[best])]
        tested = [found.key for one in self.hypotheses for found in one.matches]
        for key in best[allowed[best] & (similarities[best] > 0) & ~np.isin(best, tested)][
            :_MOST_PROPOSED
        ].tolist():
            if (found := match(self._map, key, view)) is None or not found.fits or found.evidence <= 0:
                continue
            first = Track(key, found.key_T_camera, _FIRST_GUESS)
            if not plausible(first) or any(first.is_near(one.track, self._map) for one in self.hypotheses):
                continue
            # The keyframes around it see more of the place, and must agree too.
            seen = first.updated(self._map, found).observe(self._map, view, _WITNESSES)
            if not seen.contradicting or len(seen.matches) > len(seen.contradicting):
                self.hypotheses.append(Hypothesis(first, seen.matches or [found], seen.covered))

    def search_nearby(self, view: Features, own: Track, unmatched_m: float) -> None:
        """Among the keyframes that drift may have brought near, after that far without a match."""
        map_, pose = self._map, own.pose(self._map)
        reach_m = map_.drift_m(own.anchor) + 3 * own.deviation_m + _DRIFT_PER_M * unmatched_m
        distances_m = np.linalg.norm(map_.poses[:, :3, 3] - pose[:3, 3], axis=1)
        allowed = (reach_m > NEAR_DRIFT_M) & (distances_m < reach_m + 0.4 * map_.typical_depths_m)

        def plausible(track: Track) -> bool:
            correction, most_m = invert(pose) @ track.pose(map_), reach_m[track.anchor]
            return distance_m(correction) < most_m and angle_rad(correction) < 0.1 + 0.2 * most_m

        allowed &= np.arccos((map_.poses[:, :3, 2] @ pose[:3, 2]).clip(-1, 1)) < 0.8 + 0.1 * reach_m
        if (allowed := allowed if map_.growing else allowed & map_.joined).any():
            self.search(view, allowed, plausible)

    def decide(self, view: Features, distinct: bool = True, lost: bool = True) -> Hypothesis | None:
        """The accepted hypothesis, if any. A view is `distinct` if the camera has moved since the last."""
        if not lost:
            self._scan = Scan()
        elif distinct or not self._scan:
            self._scan.add(view)
        self._weigh(view, distinct)
        self._accept_recognised()
        if (
            distinct
            and len(self._scan) > 1
            and not any(one.accepted and one.fit > 0 for one in self.hypotheses)
        ):
            self._match_scan()
        return next((one for one in self.hypotheses if one.accepted), None)

    def _weigh(self, view: Features, distinct: bool) -> None:
        """Brings the hypotheses up to date with the view, the best first."""
        ranked: list[Hypothesis] = []
        for one in sorted(
            self.hypotheses, key=lambda one: (one.accepted, one.evidence + one.fit), reverse=True
        ):
            if distinct or not one.views:
                for found in reversed(one.matches):
                    one.track = one.track.updated(self._map, found)
            if not any(one.track.is_near(other.track, self._map) for other in ranked):
                ranked.append(one)
        self.hypotheses = ranked = ranked[:_MOST_HYPOTHESES]
        for one in ranked:
            ambiguous = any(other.fit > _RIVAL * one.fit for other in self._rivals(one))
            telling = one.fit > 0 and not ambiguous
            one.distinctiveness = self._distinctiveness(one.track, view) if telling else 0.0
            evidence = self._evidence(one, view) if telling else 0.0
            kept = _FORGETTING if one.matches else 1.0
            one.evidence = kept * one.evidence + evidence if distinct else max(one.evidence, evidence)
            if one.fit > 0 and (distinct or not one.views):
                one.views, one.unseen_m = one.views + 1, 0.0

    def _accept_recognised(self) -> None:
        for one in self.hypotheses:
            rivals = self._rivals(one)
            sure = one.evidence > _ENOUGH_EVIDENCE and one.track.deviation_m < _LOCATED_M
            leads = all(other.evidence <= _RIVAL * one.evidence for other in rivals)
            returned = one.expected and one.fit > 2 * _CHANCE
            if leads and (returned or (sure and not self._is_doubted(one))):
                self.hypotheses = [other for other in self.hypotheses if other not in rivals]
                one.accepted, one.expected = True, False
                self.hypotheses.sort(key=lambda other: other is not one)
                return

    def _is_doubted(self, one: Hypothesis) -> bool:
        """Identical shelves match in any number of views. What stands around them tells them apart."""
        if one.accepted or one.distinctiveness > _UNIQUE or not self._scan:
            return False
        if (matcher := self._map.scan_matcher()) is None:
            return False
        pose, weak = one.track.pose(self._map), one.evidence <= _STRONG_EVIDENCE
        if weak and (self.contradicts(one.track) or self._scan.has_look_alike(matcher, pose)):
            return True
        return self._scan.fits_better_elsewhere(matcher, pose)

    def contradicts(self, track: Track) -> bool:
        """Whether the views since the robot was lost have a shape that the map does not have there."""
        matcher = self._map.scan_matcher() if self._scan else None
        return matcher is not None and self._scan.contradicts(matcher, track.pose(self._map))

    def _match_scan(self) -> None:
        """Drops the hypotheses that only the scan can refute, and accepts a place that it finds."""
        self.hypotheses = [
            one for one in self.hypotheses if one.fit > 0 or one.expected or not self.contradicts(one.track)
        ]
        if (matcher := self._map.scan_matcher()) is None or (found := self._scan.locate(matcher)) is None:
            return
        track, lead = Track.near(self._map, found[0], _SCAN_ERROR), found[1]
        one = next((one for one in self.hypotheses if one.track.is_near(track, self._map)), Hypothesis(track))
        if lead > max(1 - one.evidence / _ENOUGH_EVIDENCE, _LEAST_LEAD):
            one.track = min(one.track, track, key=lambda track: track.deviation_m)
            one.scans, one.unseen_m, one.accepted, self.hypotheses = one.scans + 1, 0.0, True, [one]

    def _distinctiveness(self, track: Track, view: Features) -> float:
        count, pose = len(self._allowed), track.pose(self._map)
        similarities = self._map.index.similarities(view.descriptors)
        covisibility = self._map.covisibility(pose, view.keyframe)
        distances_m = np.linalg.norm(self._map.poses[:, :3, 3] - pose[:3, 3], axis=1)
        distant = (covisibility < 0.03) & (distances_m > _DISTANT_M)
        here = similarities[covisibility > 0.1].max(initial=similarities[track.anchor])
        return float(here / similarities[:count][self._allowed & distant[:count]].max(initial=0.1))

    def _evidence(self, one: Hypothesis, view: Features) -> float:
        mismatch = max(found.comparison.depth_mismatched for found in one.matches)
        weight = np.interp(
            one.distinctiveness - _MISMATCH_PENALTY * mismatch, _DISTINCTIVE, (_LEAST_WEIGHT, 1)
        )
        weight *= np.interp(_deviation_m(one.matches), _CONSTRAINED_M, (1, 0))
        shaped = view if view.pyramid.has_depth else self._map.features(one.matches[0].key)
        texture = max(found.comparison.texture_matched for found in one.matches)
        weight *= max(
            np.interp(*by, (_LEAST_WEIGHT, 1))
            for by in ((shaped.appearance.planes.relief, _RELIEF), (texture, _RICH))
        )
        evidences = [found.evidence - _CHANCE for found in one.matches if found.evidence > _CHANCE]
        witnessed = len(evidences) > 1 or one.distinctiveness > _UNIQUE
        return float(
            min(sum(evidences), _MOST_EVIDENCE) * (weight if witnessed else min(weight, _LONE_WEIGHT))
        )

    def _rivals(self, one: Hypothesis) -> list[Hypothesis]:
        """A part that is not yet joined to the map may show the very same place, so it is no rival."""
        components = self._map.components
        return [
            other
            for other in self.hypotheses
            if other is not one and components[other.track.anchor] == components[one.track.anchor]
        ]


def _deviation_m(matches: list[Match]) -> float:
    information = np.linalg.inv(_FIRST_GUESS) + sum(found.information for found in matches)
    return float(np.sqrt(np.linalg.inv(information)[:3, :3].trace()))


def locate_frame(map_: Map, frame: Frame) -> Pose | None:
    """`map_T_camera` from one frame alone, with either sensor or both. None unless that is sure."""
    relocaliser, view = Relocaliser(map_), map_.view(frame)
    if view.usable:
        relocaliser.search(view, map_.joined)
    found = relocaliser.decide(view)
    return found.track.pose(map_) if found else None
