"""The keyframes that frames are aligned with, and the one rule for making another."""

import math
from weakref import WeakKeyDictionary

from epivot.geometry import Pose, angle_rad, distance_m
from epivot.odometry import tuning
from epivot.odometry.estimator.state import BodyState
from epivot.odometry.frontend.keyframe import Keyframe
from epivot.odometry.frontend.pyramid import Pyramid
from epivot.odometry.se3 import invert


class LocalMap:
    def __init__(self) -> None:
        self.states: dict[Keyframe, BodyState] = {}  # oldest first
        self.reference: Keyframe | None = None  # the one that the next frame is aligned with
        self._matched_ns: WeakKeyDictionary[Keyframe, int] = WeakKeyDictionary()
        self._best_score: WeakKeyDictionary[Keyframe, float] = WeakKeyDictionary()
        self._temporary: Keyframe | None = None

    def add(self, key: Keyframe, state: BodyState, lasting: bool) -> None:
        """One that is not lasting is kept only while it is the reference."""
        self.refer_to(key)
        self.states[key], self._temporary = state, None if lasting else key
        if len(self.states) > tuning.LOCAL_MAP_KEYFRAMES:
            del self.states[next(iter(self.states))]

    def refer_to(self, key: Keyframe) -> None:
        if self._temporary and self._temporary is not key:
            del self.states[self._temporary]
            self._temporary = None
        self.reference = key

    def other(self, images: Pyramid, world_T_camera: Pose, least: float, older_only: bool) -> Keyframe | None:
        """The oldest keyframe but the reference that is more covisible than `least`: it has drifted least."""
        camera_T_world = invert(world_T_camera)
        for key, state in self.states.items():
            if key is self.reference:
                if older_only:
                    break
            elif (
                key.images.has_every_sensor_of(images)
                and key.covisibility(camera_T_world @ state.world_T_camera) > least
            ):
                return key
        return None

    def note_match(self, stamp_ns: int, inlier_score: float) -> None:
        """A frame has matched the reference."""
        assert self.reference
        self._matched_ns[self.reference] = stamp_ns
        self._best_score[self.reference] = max(self._best_score.get(self.reference, 0), inlier_score)

    def serves(self, key: Keyframe, images: Pyramid, key_T_new: Pose, inlier_score: float) -> bool:
        """The keyframe rule. Landmarks need keyframes closer together than measured depth does."""
        if not key.images.has_every_sensor_of(images):
            return False
        covisibility = key.covisibility(invert(key_T_new))
        if key.images.inverse_depth:
            # Where noise keeps every score low, another keyframe would fit no better.
            usual = max((1 - tuning.OUTLIER_SHARE / 2) * self._best_score.get(key, 1), tuning.LEAST_SCORE)
            return covisibility > tuning.LEAST_COVISIBILITY and inlier_score > min(tuning.GOOD_SCORE, usual)
        return (
            inlier_score > tuning.GOOD_SCORE
            and covisibility > (1 + tuning.LEAST_COVISIBILITY) / 2
            and key.parallax_rad(key_T_new) < tuning.PARALLAX_RAD
        )

    def recent(self, stamp_ns: int) -> list[Keyframe]:
        """Those of a depth camera that have matched lately, unless the camera has since been lost."""
        lately = [key for key in self.states if self._age_s(key, stamp_ns) < tuning.LONG_MEMORY_S]
        with_depth = [key for key in lately if key.images.inverse_depth and not key.stereo]
        return with_depth if self.is_fresh(stamp_ns) else []

    def is_fresh(self, stamp_ns: int) -> bool:
        """Whether a frame has matched so lately that the velocity still holds."""
        return any(self._age_s(key, stamp_ns) <= tuning.VELOCITY_MEMORY_S / 2 for key in self.states)

    def _age_s(self, key: Keyframe, stamp_ns: int) -> float:
        return abs(stamp_ns - self._matched_ns.get(key, math.inf)) / 1e9


def is_wide(step: Pose) -> bool:
    """After such a step the next is as wide, and the reference would no longer serve for it."""
    return angle_rad(step) + distance_m(step) / 2 > tuning.WIDE_STEP
