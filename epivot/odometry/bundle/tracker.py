"""Tracks on colour alone. The first landmarks take remembered depth, and hand its scale on to later ones."""

import math
from collections import deque

import numpy as np

from epivot.geometry import Pose, angle_rad, distance_m, invert
from epivot.odometry.alignment.refine import refine
from epivot.odometry.bundle import hints
from epivot.odometry.bundle.floor import floor_weights
from epivot.odometry.bundle.landmarks import LEVELS, WINDOW, is_obscured, plant, sighted, unobstructed
from epivot.odometry.bundle.patches import follow
from epivot.odometry.bundle.window import Solution, Station, Window
from epivot.odometry.keyframe import ASSUMED, Keyframe, splat
from epivot.odometry.motion import STILL, Fix, Motion, rigid
from epivot.odometry.prediction import Expectation
from epivot.odometry.search import is_vague, propose, scatter
from epivot.odometry.view import View

_ITERATIONS = 3
_STARTS = 24
_CREDIBLE = 0.15  # the landmarks' mean vote
_TURN_ONLY = np.diag([0, 0, 0, 1, 1, 1]) / 0.005**2  # the information of a solution whose scale may be off
_CONTRARY = 12.0  # the squared Mahalanobis distance between its turn and the likely one
_LURCH, _IMPLAUSIBLE = 0.04, 50.0  # a step's parallax from the expected one, and that distance again
_CORRELATED = 8.0  # how much too sure of the pose the sightings are
_SCALE_BIAS = 0.06  # and of the scale
_PINNED, _LOOSE, _FREE = 0.01, 1.0, 3.0  # spreads of a station's `nearer`
# A view becomes a station when it is less near to the last, has more parallax or less agreement than this.
_NEAR, _PARALLAX, _WORN = 0.85, 0.06, 0.4
_BLOCKED = 0.015  # less parallax than this after a command to go forward
_BLURRING_RAD = 0.017  # a frame
_SCALE_DRIFT = 0.02  # a station: room for the floor, commands and wheels to correct the scale
_ANCHORS = 6  # landmarks of known depth that it takes to carry the scale on


class Bundle:
    def __init__(self, key: Keyframe) -> None:
        self._assumed, self._scale_spread = key.scale_spread >= ASSUMED, key.scale_spread
        self._metric = False  # whether anything but remembered depth gives scale
        self._sharp = False  # whether the newest view came slowly enough to show every landmark that is there
        self._wary = 0  # the number of stations for which a moving thing may yet be about
        self._anchored, self._derailed = not self._assumed, False
        self._strides: deque[float] = deque(maxlen=2)  # the last steps' lengths, over those commanded
        self._link = STILL  # from the last station to the previous frame
        self._wants_depth = False  # whether the last station's landmarks have yet to be guessed
        self._newest = Station(key.view, key.map_T_key, STILL, 0.0, (0.0, _PINNED))
        self._window = Window(self._newest)
        self._plant(key, trust_readings=not self._assumed)

    def locate(self, previous: Keyframe, view: View, prior: Motion, expected: Expectation) -> Fix | None:
        self._metric, vague = expected.metric or expected.floor is not None, is_vague(prior, view)
        if self._metric and self._assumed:
            self._assumed, self._window.stations[0].nearer_prior = False, (0.0, _LOOSE)
        self._wary = WINDOW if view.hidden else self._wary
        likely, link = self._consult(previous, view, prior, expected.evidence, vague)
        start = self._start(previous, view, likely, search=vague and likely is prior)
        blocked = expected.blocked and distance_m(start) * previous.typical_inverse_depth < _BLOCKED
        self._link = self._link.then(expected.blocked if expected.blocked and blocked else link)
        nearer_prior = 0.0, _LOOSE if self._metric else _FREE
        self._newest = Station(view, rigid(previous.map_T_key @ start), self._link, 0.0, nearer_prior)
        if vague:
            self._adjust(LEVELS[1:], reach_px=2, floor=None)
        solution, agreement = self._adjust(LEVELS, reach_px=1, floor=expected.floor)
        step = invert(previous.map_T_key) @ self._newest.map_T_view
        # On a blank wall a few false sightings can carry the whole window off, and agree with one another.
        self._derailed = vague and (agreement <= _CREDIBLE or likely.misfit(step, _TURN_ONLY) > _CONTRARY)
        self._derailed |= not vague and self._hijacked(previous, step, expected.step, solution)
        if self._derailed:
            self._newest.map_T_view = rigid(previous.map_T_key @ likely.pose)
            return None if likely is prior else Fix(likely.pose, likely.information, 0.0, self._scale_spread)
        self._sharp = not vague and angle_rad(step) < _BLURRING_RAD
        if expected.blocked and not blocked:
            self._check_scale(distance_m(step) / distance_m(expected.step.pose))
        self._scale_spread = (
            ASSUMED if self._assumed else min(math.hypot(solution.scale_spread, _SCALE_BIAS), ASSUMED)
        )
        landmarks, recent = self._window.landmarks, len(self._window.stations) - 2
        obscured = view.in_a_stream and is_obscured(landmarks[landmarks["host"] < recent], view)
        self._wary = WINDOW if obscured else self._wary
        fix = Fix(step, solution.information / _CORRELATED, agreement, self._scale_spread, obscured=obscured)
        return fix if agreement > _CREDIBLE else None

    def keep(self, fix: Fix | None) -> tuple[Keyframe, bool]:
        """The newest view as the next frame's keyframe, and whether its viewpoint earned it a station."""
        window, newest, last = self._window, self._newest, self._window.stations[-1]
        readings = splat(window.points(newest.map_T_view), newest.view)
        key = Keyframe(newest.map_T_view, newest.view, readings, self._scale_spread)
        last_T_new = invert(last.map_T_view) @ newest.map_T_view
        parallax = distance_m(last_T_new) * key.typical_inverse_depth
        if fix and fix.agreement > _WORN and parallax < _PARALLAX and key.nearness(last_T_new) > _NEAR:
            return key, False
        anchors = sighted(window.landmarks, len(window.stations)) & (window.landmarks["variance"] < 0.1**2)
        was_anchored, self._anchored = self._anchored, bool(np.count_nonzero(anchors) >= _ANCHORS)
        if self._derailed or (self._metric and was_anchored and not self._anchored):
            # After a turn on the spot the window only believes that it knows the scale. Let it be found anew.
            newest.nearer, newest.nearer_prior = last.nearer, hints.prior_after(last, self._metric)
            self._window = Window(newest)
        else:
            window.add(newest)
            if self._metric:
                window.loosen(_SCALE_DRIFT)
        self._plant(key, trust_readings=False)
        return key, True

    def move(self, new_T_map: Pose) -> None:
        self._window.move(new_T_map)

    def _hijacked(self, previous: Keyframe, step: Pose, expected: Motion, solution: Solution) -> bool:
        """Whether the pose lurches while something moves about. The window would not recover by itself."""
        return (
            self._wary > 0
            and previous.view.proposer is not None  # without the network's depths, a new one fares worse
            and distance_m(invert(expected.pose) @ step) * previous.typical_inverse_depth > _LURCH
            and expected.misfit(step, solution.information / _CORRELATED) > _IMPLAUSIBLE
        )

    def _plant(self, key: Keyframe, trust_readings: bool) -> None:
        window = self._window
        new = plant(key, len(window.stations) - 1, trust_readings)
        window.landmarks = np.concatenate(
            [
                window.landmarks,
                unobstructed(new, window.landmarks, self._sharp) if self._sharp or self._wary else new,
            ]
        )
        self._link, self._wants_depth, self._wary = STILL, not trust_readings, max(self._wary - 1, 0)

    def _consult(
        self, previous: Keyframe, view: View, prior: Motion, link: Motion, vague: bool
    ) -> tuple[Motion, Motion]:
        """Ask the network, if need be. Returns `prior` and `link` with what it adds to them."""
        wants_depth, self._wants_depth = self._wants_depth, False
        if not (proposal := (vague or wants_depth) and propose(previous, view)):
            return prior, link
        nearer = hints.nearer_than_proposed(previous, proposal)
        if wants_depth:
            hints.guess_depths(self._window, proposal, nearer, self._metric)
        if not vague:
            return prior, link
        close, loose = (
            hints.rescaled(proposal, nearer, 0.3, 0.005),
            hints.rescaled(proposal, nearer, 2.0, 0.03),
        )
        return prior.fused(close.pose, close.information), link.fused(loose.pose, loose.information)

    def _start(self, previous: Keyframe, view: View, likely: Motion, search: bool) -> Pose:
        """Alignment is easily misled by the previous view's sketch of depth, so the landmarks judge."""
        starts = [refine(previous, view, likely.pose, likely, range(len(view.lenses) - 1, 0, -1)).key_T_new]
        starts += [likely.pose, *scatter(likely, _STARTS if search else 0)]
        last = len(self._window.stations) - 1

        def merit(start: Pose) -> float:
            votes = self._follow(last, 1, view, previous.map_T_key @ start, 2, last + 1)[1]
            return votes - min(likely.surprise(start), 30) / 4

        return max(starts, key=merit)

    def _adjust(
        self, levels: tuple[int, ...], reach_px: int, floor: np.ndarray | None
    ) -> tuple[Solution, float]:
        """Find the landmarks in the newest view and solve. Also returns the last station's mean vote."""
        window, newest, slot = self._window, self._newest, len(self._window.stations)
        window.landmarks["sightings"][:, slot] = 0
        tally = [
            [self._follow(host, level, newest.view, newest.map_T_view, reach_px, slot) for level in levels]
            for host in range(slot)
        ]
        window.stations.append(newest)
        for iteration in range(_ITERATIONS):
            if floor is not None and iteration == 1:
                self._stand_on(floor, slot)
            window.take(solution := window.solve())
        window.stations.pop()
        sought, votes = np.sum(tally[-1], axis=0)
        return solution, votes / (sought + 3)

    def _follow(
        self, host: int, level: int, view: View, map_T_view: Pose, reach_px: int, slot: int
    ) -> tuple[int, float]:
        station = self._window.stations[host]
        images = station.view.contrast[level], view.contrast[level]
        new_T_host = invert(map_T_view) @ station.map_T_view
        return follow(
            self._window.hosted_by(host), level, *images, view.lenses[level], new_T_host, slot, reach_px
        )

    def _stand_on(self, floor: np.ndarray, slot: int) -> None:
        """Decide which landmarks in view lie on the floor, with no say for the previous decision."""
        landmarks = self._window.landmarks
        landmarks["floor"] = np.maximum(landmarks["ray"] @ floor[:2] + floor[2], 1e-3)
        weights, in_view = landmarks["floor_weight"].copy(), sighted(landmarks, slot)
        landmarks["floor_weight"] = 0
        without = self._window.solve()
        weights[in_view] = floor_weights(landmarks[in_view], without.nearer, without.scale_spread)
        landmarks["floor_weight"] = weights

    def _check_scale(self, stride: float) -> None:
        """Two steps in a row of quite the wrong length mean a wrong scale, not two collisions."""
        self._strides.append(stride)
        if len(self._strides) == 2 and (max(self._strides) < 0.65 or min(self._strides) > 1.45):
            self._window.loosen(1.0)
            self._window.landmarks["floor_weight"] = 0
