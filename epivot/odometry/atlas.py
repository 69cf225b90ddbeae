"""Where the camera is among the keyframes, and which of them to keep."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from epivot.geometry import Array, Pose, angle_rad, distance_m, exp, invert, transform, transform_covariance
from epivot.odometry.bundle.tracker import Bundle
from epivot.odometry.keyframe import ASSUMED, Keyframe, splat
from epivot.odometry.motion import Fix, Motion, rigid, softened
from epivot.odometry.prediction import Expectation
from epivot.odometry.view import View

Locator: TypeAlias = Callable[[Keyframe, View, Motion], Fix | None]
MAX_KEYFRAMES = 32
_NEAR = 0.7  # a keyframe serves while it is nearer than this,
_WORN, _WORN_WITHOUT_DEPTH = 0.4, 0.3  # and its agreement is above this
_WIDE = 0.1  # radians, or metres over two: after such a step every view becomes a keyframe


class Atlas:
    def __init__(self, locate: Locator, adjusts_bundles: bool) -> None:
        self._locate, self._adjusts_bundles = locate, adjusts_bundles
        self._kept: list[Keyframe] = []  # those with measured depth, oldest first
        self._bundle: Bundle | None = None
        self._drift = np.zeros((6, 6))  # every step's covariance, summed in the map's frame
        self.key: Keyframe | None = None
        self.map_T_camera: Pose = np.eye(4)

    @property
    def adjusting(self) -> bool:
        """Whether the camera is beyond every keyframe that had depth."""
        return self._bundle is not None

    def forget(self) -> None:
        """Start afresh from where the camera is."""
        self._kept, self._bundle, self.key = [], None, None

    def locate(self, view: View, expected: Expectation) -> Fix | None:
        if self.key is None or view.sensors is None:
            return None
        prior = self._seen_from(self.key).then(expected.step)
        if self._bundle and view.contrast:
            return self._bundle.locate(self.key, view, prior, expected)
        return self._locate(self.key, view, prior)

    def move(self, expected: Expectation, fix: Fix | None) -> Motion:
        """Take the step that expectation and images agree on."""
        if fix is None or self.key is None:
            self._take(expected.step)
            return expected.step
        last = self._seen_from(self.key)
        # The fix also corrects whatever doubt there was about the last pose, but that part is not motion.
        doubt = transform_covariance(invert(expected.step.pose), last.covariance)
        measured = invert(last.pose) @ fix.key_T_new, softened(fix.information, doubt)
        outcome = expected.outcome_given(*measured)
        step = outcome.fused(*measured)
        self._take(step)
        self._correct(self.key, last.then(outcome), fix)
        return step

    def doubt(self, covariance: Array) -> None:
        """Grow less sure of the camera's pose."""
        self._drift = self._drift + transform_covariance(self.map_T_camera, covariance)

    def shift(self, twist: Array) -> None:
        """Move the camera, and with it the views without depth that it is tracked from."""
        if self._bundle and self.key:
            moved = self.map_T_camera @ exp(twist) @ invert(self.map_T_camera)
            self.map_T_camera, self.key.map_T_key = moved @ self.map_T_camera, moved @ self.key.map_T_key
            self._bundle.move(moved)

    def keep(self, view: View, expected: Expectation, fix: Fix | None) -> bool:
        """Choose the keyframe for the next frame. Returns whether this view was added to the map."""
        if view.sensors is None:
            return False
        wide = angle_rad(expected.step.pose) + distance_m(expected.step.pose) / 2 > _WIDE
        if (key := self._revisit(view, fix)) and not (wide and view.inverse_depth):
            self.key, self._bundle = key, None
            return False
        added = True
        if view.inverse_depth:
            key, self._bundle = Keyframe(self.map_T_camera, view, view.inverse_depth[0], 0.0), None
            if fix or not self._kept:  # a hand over the lens must not crowd out real places
                self._kept = [*self._kept[1 - MAX_KEYFRAMES :], key]
                if view.proposer:
                    view.proposer.shrink()
        elif self._bundle:
            key, added = self._bundle.keep(fix)
        else:
            key = self._from_memory(view)
            self._bundle = Bundle(key) if self._adjusts_bundles else None
        key.drift_when_seen, self.key = self._drift, key
        return added

    def _revisit(self, view: View, fix: Fix | None) -> Keyframe | None:
        """The oldest keyframe that would serve: it has drifted least. The pose is corrected to it."""
        camera_T_map = invert(self.map_T_camera)
        worn = not fix or fix.agreement <= (_WORN if view.inverse_depth else _WORN_WITHOUT_DEPTH)
        for key in self._kept:
            if key is self.key and worn:
                continue
            least = _NEAR if key is self.key else _NEAR + 0.05
            if key.view.has_every_sensor_of(view) and key.nearness(camera_T_map @ key.map_T_key) > least:
                break
        else:
            return None
        if key is self.key:
            return key
        prior = self._seen_from(key)
        again = self._locate(key, view, prior)
        if again and again.agreement > _WORN:
            self._correct(key, prior, again)
            return key
        if fix:  # the view is sound, so the place has changed or the map has drifted too far
            self._kept.remove(key)
        return None

    def _from_memory(self, view: View) -> Keyframe:
        """A keyframe without depth, which takes what the last one knew."""
        if self.key is None:
            return Keyframe(self.map_T_camera, view, splat(np.zeros((0, 3)), view), ASSUMED)
        points = transform(invert(self.map_T_camera) @ self.key.map_T_key, self.key.points)
        return Keyframe(self.map_T_camera, view, splat(points, view), self.key.scale_spread)

    def _seen_from(self, key: Keyframe) -> Motion:
        """The camera's pose in a keyframe, as doubtful as the steps since the two were last aligned."""
        doubt = transform_covariance(invert(self.map_T_camera), self._drift - key.drift_when_seen)
        return Motion(invert(key.map_T_key) @ self.map_T_camera, doubt + 1e-10 * np.eye(6))

    def _take(self, step: Motion) -> None:
        self.map_T_camera = self.map_T_camera @ step.pose
        self.doubt(step.covariance)

    def _correct(self, key: Keyframe, prior: Motion, fix: Fix) -> None:
        placed = prior.fused(fix.key_T_new, fix.information)
        self.map_T_camera = rigid(key.map_T_key @ placed.pose)
        key.drift_when_seen = self._drift - transform_covariance(self.map_T_camera, placed.covariance)
