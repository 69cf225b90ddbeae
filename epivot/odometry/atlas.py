"""Where the camera is among the keyframes, and which of them to keep."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from epivot.geometry import Pose, angle_rad, distance_m, invert, transform, transform_covariance
from epivot.odometry.bundle import Bundle
from epivot.odometry.keyframe import Keyframe, splat
from epivot.odometry.motion import Fix, Motion, diagonal, softened
from epivot.odometry.prediction import Expectation
from epivot.odometry.search import guesses, is_vague, propose
from epivot.odometry.view import View

Locator = Callable[[Keyframe, View, Motion], Fix | None]
MAX_KEYFRAMES = 32
_NEAR = 0.7
_WORN = 0.4
_WIDE = 0.1


class Atlas:
    def __init__(self, locate: Locator) -> None:
        self._locate = locate
        self._kept: list[Keyframe] = []  # those with measured depth, oldest first
        self._bundle: Bundle | None = None
        self._drift = np.zeros((6, 6))  # every step's covariance, summed in the map's frame
        self.key: Keyframe | None = None
        self.map_T_camera: Pose = np.eye(4)

    def advance(self, view: View, expected: Expectation) -> tuple[Motion, Fix | None]:
        """Move to a new view. Returns the step, and what the images said about it."""
        step, fix, key = expected.step, None, self.key
        if key is None:
            return Motion(np.eye(4), step.covariance), None
        last = self._seen_from(key)
        prior = last.then(step)
        if self._bundle and view.contrast:
            likely = prior
            if is_vague(prior, view) and (proposal := propose(key, view)):
                likely = prior.fused(proposal.pose, proposal.information)
                information = softened(proposal.information, diagonal(0.05, 0.005))
                expected = replace(expected, evidence=expected.evidence.fused(proposal.pose, information))
            starts = guesses(key, view, prior, likely)
            costs = [min(likely.surprise(start), prior.surprise(start) + 16) for start in starts]
            starts = [_rigid(key.map_T_key @ start) for start in starts]
            pose, information, agreement = self._bundle.adjust(view, starts, costs, expected, _is_wide(step))
            fix = Fix(invert(key.map_T_key) @ pose, information, agreement) if agreement > 0.15 else None
        elif key.shares_a_sensor(view):
            fix = self._locate(key, view, prior)
        if fix:
            # Whatever doubt there was about the last pose, the fix corrects without calling it motion.
            doubt = prior.covariance - step.covariance
            step = step.fused(invert(last.pose) @ fix.key_T_new, softened(fix.information, doubt))
        self.map_T_camera = self.map_T_camera @ step.pose
        self._drift = self._drift + transform_covariance(self.map_T_camera, step.covariance)
        if fix:
            self._correct(key, prior, fix)
        return step, fix

    def keep(self, view: View, expected: Expectation, step: Motion, fix: Fix | None) -> bool:
        """Choose the keyframe for the next frame. Returns whether this view became one."""
        if view.blank:
            return False
        wide = _is_wide(step)
        for key in list(self._kept):
            if key.has_every_sensor_of(view) and self._nearness(key) > _NEAR + 0.05 * (key is not self.key):
                if key is not self.key:
                    prior = self._seen_from(key)
                    again = self._locate(key, view, prior)
                    if again is None or again.agreement < _WORN:
                        if fix:
                            self._kept.remove(key)
                        break
                    self._correct(key, prior, again)
                elif fix is None or fix.agreement < _WORN:
                    break
                if wide and view.inverse_depth:
                    break
                self.key, self._bundle = key, None
                return False
        joined = True
        if view.inverse_depth:
            key, self._bundle = Keyframe(self.map_T_camera, view, view.inverse_depth[0], True), None
            if fix or not self._kept:
                self._kept = [*self._kept[1 - MAX_KEYFRAMES :], key]
        elif self._bundle and self.key:
            key, joined = self._bundle.keep(expected, fix.agreement if fix else 0.0, self.key.scale_measured)
        else:
            points = np.zeros((0, 3))
            if self.key:
                points = transform(invert(self.map_T_camera) @ self.key.map_T_key, self.key.points)
            key = Keyframe(
                self.map_T_camera, view, splat(points, view), bool(self.key and self.key.scale_measured)
            )
            self._bundle = Bundle(key, expected)
        key.drift_when_seen, self.key = self._drift, key
        return joined

    def _nearness(self, key: Keyframe) -> float:
        return key.nearness(invert(self.map_T_camera) @ key.map_T_key)

    def _seen_from(self, key: Keyframe) -> Motion:
        doubt = transform_covariance(invert(self.map_T_camera), self._drift - key.drift_when_seen)
        return Motion(invert(key.map_T_key) @ self.map_T_camera, doubt + 1e-10 * np.eye(6))

    def _correct(self, key: Keyframe, prior: Motion, fix: Fix) -> None:
        placed = prior.fused(fix.key_T_new, fix.information)
        self.map_T_camera = _rigid(key.map_T_key @ placed.pose)
        key.drift_when_seen = self._drift - transform_covariance(self.map_T_camera, placed.covariance)


def _rigid(pose: Pose) -> Pose:
    """Rounding errors would otherwise double with every product of a pose and an inverse."""
    rotation = pose[:3, :3]
    pose[:3, :3] = 1.5 * rotation - 0.5 * rotation @ rotation.T @ rotation
    return pose


def _is_wide(step: Motion) -> bool:
    return angle_rad(step.pose) + distance_m(step.pose) / 2 > _WIDE
