"""Objects in a stream of frames: find, follow, identify, place and remember."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from epivot.errors import InputError
from epivot.frame import Frame
from epivot.geometry import Array, Pose, transform
from epivot.retrieval.boxes import Box, clipped, crop, overlap
from epivot.retrieval.finder import identify_proposals, is_explained, named_once
from epivot.retrieval.gallery import checked_name
from epivot.retrieval.identifier import Identification, Identifier
from epivot.retrieval.live_enrolment import Enrolment
from epivot.retrieval.memory import ObjectMemory, Remembered
from epivot.retrieval.placement import Placement, centre_of, object_points, place, size_of
from epivot.retrieval.proposals import find_candidates
from epivot.retrieval.roll import Roll
from epivot.retrieval.search import Proposal
from epivot.retrieval.tracks import Track, Tracker

_BEST_MATCHES = 6
_RANGE_M = 5.0  # further off, depth errs by more than two objects may be apart
_BOXES_A_FRAME, _PROPOSALS_A_FRAME = 4, 16  # the default budgets, with a detector and without


@dataclass(frozen=True, eq=False)
class Spotted:
    track: int  # the same from frame to frame while the object is followed
    box: Box
    identification: Identification
    points: Array  # (N, 3) in the camera's frame; empty without depth
    position_m: Array | None  # its centre in the camera's frame
    remembered: Remembered | None = None  # when it is named and near, and there is odometry
    placement: Placement | None = None  # its oriented box in the camera's frame


class _Region(NamedTuple):
    """A box in the frame, and what it shows."""

    box: Box
    proposal: Proposal | None  # in the upright image; None for a detector's box
    points: Array
    place_m: Array | None  # in the frame of the odometry

    @property
    def size_m(self) -> float | None:
        return size_of(self.points) if len(self.points) else None


class _Look:
    """One frame, as the camera took it and upright."""

    def __init__(self, frame: Frame, odom_T_camera: Pose | None) -> None:
        self.frame, self.odom_T_camera, self.roll = frame, odom_T_camera, Roll.of(odom_T_camera)
        self.upright = self.roll.upright_frame(frame)
        assert frame.rgb is not None and self.upright.rgb is not None
        self.rgb, self.upright_rgb = frame.rgb, self.upright.rgb

    def region(self, box: Box, proposal: Proposal | None = None) -> _Region:
        points = object_points(self.frame, box)
        if self.odom_T_camera is None or (centre_m := centre_of(points)) is None:
            return _Region(box, proposal, points, None)
        return _Region(box, proposal, points, transform(self.odom_T_camera, centre_m))

    def proposed(self, proposal: Proposal) -> _Region:
        return self.region(
            self.roll.rolled_box(clipped(proposal.box, self.upright_rgb), self.upright.camera), proposal
        )

    def placement(self, points: Array) -> Placement | None:
        return place(points, None if self.odom_T_camera is None else self.odom_T_camera[2, :3])

    def picture(self, region: _Region) -> NDArray[np.uint8]:
        if region.proposal is None:
            return self.roll.upright(crop(self.rgb, region.box))
        return region.proposal.cut_from(self.upright_rgb)


class Spotter:
    def __init__(self, identifier: Identifier) -> None:
        self.identifier = identifier
        self.memory = ObjectMemory()
        self._tracker = Tracker()
        self._reported: set[int] = set()  # the tracks of the last look's result
        self._enrolments: list[Enrolment] = []
        self._revision = identifier.gallery.revision

    def look(
        self,
        frame: Frame,
        odom_T_camera: Pose | None = None,
        boxes: Sequence[Box] | None = None,
        budget: int | None = None,
    ) -> list[Spotted]:
        """Identifies at most `budget` boxes; the others keep their answer or wait for a later frame.

        Without a detector's `boxes` it searches the frame, and returns only what it can name.
        """
        if frame.rgb is None:
            return []
        look = _Look(frame, odom_T_camera)
        moved = self._move(look) if boxes is None else []
        regions = self._search(look) if boxes is None else [look.region(box) for box in boxes]
        tracks = self._match(look, regions)
        if boxes is None:
            self._identify_proposals(look, regions, tracks, _PROPOSALS_A_FRAME if budget is None else budget)
        else:
            self._identify_boxes(look, regions, tracks, _BOXES_A_FRAME if budget is None else budget)
        spotted = [one for pair in zip(regions, tracks, strict=True) if (one := self._spotted(*pair))]
        self._collect_sides(look, regions, tracks)
        spotted = [self._placed(one, look) for one in (named_once(spotted) if boxes is None else spotted)]
        missed = [
            track
            for track in moved
            if track not in tracks and not track.is_due(self.identifier.settings.threshold)
        ]
        spotted += [
            one
            for one in self._followed(look, missed)
            if not is_explained(one.box, one.identification.object, spotted)
        ]
        self._reported = {one.track for one in spotted}
        if odom_T_camera is not None:
            self.memory.forget_absent(frame, odom_T_camera)
        return spotted

    def follow(self, frame: Frame, odom_T_camera: Pose | None = None) -> list[Spotted]:
        """Moves what the last search named into this frame, by optical flow. No network runs.

        It finds nothing new, and remembers nothing.
        """
        if frame.rgb is None:
            return []
        look = _Look(frame, odom_T_camera)
        return self._followed(look, self._move(look))

    def enrol(self, name: str, frame: Frame, box: Box, odom_T_camera: Pose | None = None) -> Enrolment:
        """Adds the box as a view. The next looks add more sides to the result, until it is `finished`."""
        if frame.rgb is None:
            raise InputError("the frame has no colour")
        name, look = checked_name(name), _Look(frame, odom_T_camera)
        region = look.region(box)
        known = self.identifier.identify_crop(picture := look.picture(region), region.size_m).object
        views = int(self.identifier.enrol(name, picture, region.size_m))
        for earlier in self._enrolments:
            earlier.finished |= earlier.name == name
        other_name = None if known == name else known
        enrolment = Enrolment(name, views, other_name, frame.stamp_ns, frame.stamp_ns, box, region.place_m)
        self._enrolments.append(enrolment)
        return enrolment

    def _search(self, look: _Look) -> list[_Region]:
        """What stands out in depth around a template's match comes first, as its box is the more exact."""
        matched, outlined = self.identifier.propose(look.upright_rgb), find_candidates(look.upright)
        both = [
            box for box in outlined if any(overlap(box, one.box) > 0.4 for one in matched[:_BEST_MATCHES])
        ]
        others = [box for box in outlined if box not in both]
        proposals = [*map(Proposal.of_box, both), *matched, *map(Proposal.of_box, others)]
        return [look.proposed(proposal) for proposal in proposals]

    def _forget_if_gallery_changed(self) -> None:
        if (revision := self.identifier.gallery.revision) != self._revision:
            self._revision = revision
            for track in self._tracker.tracks:
                track.answers.clear()

    def _move(self, look: _Look) -> list[Track]:
        self._forget_if_gallery_changed()
        moved = self._tracker.move(look.frame.stamp_ns, look.rgb)
        for track in moved:
            track.forget_if_changed(look.rgb)
        return moved

    def _followed(self, look: _Look, tracks: Sequence[Track]) -> list[Spotted]:
        """The named ones, where the optical flow has put them.

        A second box around an object was not reported, and must not keep the name once the object has gone.
        """
        threshold, spotted = self.identifier.settings.threshold, []
        for track in (track for track in tracks if track.id in self._reported):
            if (answer := track.identification(threshold)) and answer.object is not None:
                points = object_points(look.frame, track.box)
                spotted.append(Spotted(track.id, track.box, answer, points, centre_of(points)))
        return [replace(one, placement=look.placement(one.points)) for one in named_once(spotted)]

    def _match(self, look: _Look, regions: Sequence[_Region]) -> list[Track]:
        self._forget_if_gallery_changed()
        tracks = self._tracker.follow(
            look.frame.stamp_ns, [r.box for r in regions], [r.place_m for r in regions]
        )
        for track in tracks:
            track.forget_if_changed(look.rgb)
        return tracks

    def _identify_boxes(
        self, look: _Look, regions: Sequence[_Region], tracks: Sequence[Track], budget: int
    ) -> None:
        due = [pair for pair in zip(regions, tracks, strict=True) if self._is_due(*pair)]
        for region, track in sorted(due, key=lambda pair: pair[1].answered_ns)[:budget]:
            answer = self.identifier.identify_crop(look.picture(region), region.size_m)
            if (
                look.roll.quarters and answer.object is None
            ):  # it may have been enrolled as this camera sees it
                as_seen = self.identifier.identify_crop(crop(look.rgb, region.box), region.size_m)
                answer = max(answer, as_seen, key=lambda one: one.score)
            track.add(answer, look.rgb)

    def _identify_proposals(
        self, look: _Look, regions: Sequence[_Region], tracks: Sequence[Track], budget: int
    ) -> None:
        threshold = self.identifier.settings.threshold

        def identify(number: int) -> Identification:
            region, track = regions[number], tracks[number]
            assert region.proposal is not None
            answer = self.identifier.identify_crop(
                look.picture(region), region.size_m, region.proposal.prior_logit
            )
            track.add(answer, look.rgb)
            return track.identification(threshold) or answer

        fresh = {
            number: answer
            for number, (region, track) in enumerate(zip(regions, tracks, strict=True))
            if not self._is_due(region, track) and (answer := track.identification(threshold))
        }
        proposals = [(region.box, region.proposal.object if region.proposal else None) for region in regions]
        found = identify_proposals(proposals, identify, fresh, budget)
        for number, track in enumerate(tracks):
            if number not in found and is_explained(*proposals[number], found.values()):
                track.answers.clear()

    def _is_due(self, region: _Region, track: Track) -> bool:
        is_enrolling = any(one.is_near(region.box, region.place_m) for one in self._enrolments)
        return is_enrolling or track.is_due(self.identifier.settings.threshold)

    def _spotted(self, region: _Region, track: Track) -> Spotted | None:
        if (answer := track.identification(self.identifier.settings.threshold)) is None:
            return None
        return Spotted(track.id, region.box, answer, region.points, centre_of(region.points))

    def _placed(self, spotted: Spotted, look: _Look) -> Spotted:
        pose, placement = look.odom_T_camera, look.placement(spotted.points)
        name, score = spotted.identification.object, spotted.identification.score
        if pose is None or name is None or placement is None or placement.position_m[2] > _RANGE_M:
            return replace(spotted, placement=placement)
        if self.memory.is_in_front(name, look.frame, pose, spotted.box, placement.position_m[2]):
            return spotted
        in_odom, size_m = placement.transformed(pose), size_of(spotted.points)
        remembered = self.memory.observe_box(name, in_odom, look.frame.stamp_ns, score, size_m)
        return replace(spotted, placement=placement, remembered=remembered)

    def _collect_sides(self, look: _Look, regions: Sequence[_Region], tracks: Sequence[Track]) -> None:
        stamp_ns = look.frame.stamp_ns
        for enrolment in self._enrolments:
            for region, track in zip(regions, tracks, strict=True):
                if enrolment.finished or track.answered_ns != stamp_ns:
                    continue
                answer = track.answers[-1].identification
                if enrolment.is_near(region.box, region.place_m) and enrolment.recognises(answer):
                    enrolment.seen_ns, enrolment.box, enrolment.place_m = stamp_ns, region.box, region.place_m
                    if enrolment.is_new_side(answer) and _is_whole(region.box, look.rgb):
                        picture = look.roll.upright(crop(look.rgb, region.box))
                        enrolment.views += self.identifier.enrol(enrolment.name, picture, region.size_m)
                    break
            enrolment.finished |= enrolment.is_over(stamp_ns)
        self._enrolments = [one for one in self._enrolments if not one.finished]


def _is_whole(box: Box, rgb: NDArray) -> bool:
    return min(box[0], box[1], rgb.shape[1] - box[2], len(rgb) - box[3]) > 0
