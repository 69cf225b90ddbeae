"""The one mask, of what does not move as the world does.

Cells of a keyframe that move otherwise are masked in that keyframe. Attachments are masked in every frame.
"""

import math
from weakref import WeakKeyDictionary

import numpy as np

from epivot.geometry import Array, Pose
from epivot.odometry import tuning
from epivot.odometry.frontend.attachments import Attachments
from epivot.odometry.frontend.calibration import Calibration
from epivot.odometry.frontend.direct.alignment import Pair
from epivot.odometry.frontend.grid import Flags, Grid, grown, resized
from epivot.odometry.frontend.keyframe import Keyframe, Samples
from epivot.odometry.frontend.outliers import KeyframeCells
from epivot.odometry.frontend.pyramid import Pyramid
from epivot.odometry.frontend.rival import Rival
from epivot.odometry.frontend.segmentation import CLEAR_GAIN, segment
from epivot.odometry.se3 import between, invert


class DynamicMask:
    """Each cell holds the seconds for which it is yet to be masked."""

    def __init__(self, calibration: Calibration) -> None:
        self._calibration = calibration
        self._attached: Attachments | None = None
        self._moving_s: WeakKeyDictionary[Keyframe, Array] = WeakKeyDictionary()
        self._moved: WeakKeyDictionary[Keyframe, Flags] = WeakKeyDictionary()  # cells that have misfitted
        self._cells: KeyframeCells | None = None
        self._static: tuple[Samples, bytes, Samples] | None = None
        self._moving: tuple[Array, Flags | None] | None = None
        self._since_s = math.inf
        self._best_score = 0.0  # since it last fell
        self._hidden: Flags = np.zeros(1, bool)  # cells behind something nearer
        self._rival, self._appeared = Rival(), False
        self.disturbance = 0.0  # the share of the last keyframe's samples that moved otherwise
        self.occluded = 0.0  # and that something nearer hid

    @property
    def crowded(self) -> bool:
        return self.occluded > tuning.OUTLIER_SHARE / 3

    def attached_pixels(self, images: Pyramid) -> Flags | None:
        mask = _pixels(self._attached.left_s, images) if self._attached and images.sensors else None
        # Without the keyframe's samples on it, a small thing does no harm in the new image.
        return mask if mask is not None and np.count_nonzero(mask) > tuning.RIVAL_SHARE * mask.size else None

    def moving_pixels(self, key: Keyframe) -> Flags | None:
        if not (self._moving and self._moving[0] is self._moving_s[key]):
            self._moving = self._moving_s[key], _pixels(self._moving_s[key] + self._hidden, key.images)
        return self._moving[1]

    def static_samples(self, key: Keyframe) -> Samples:
        assert self._attached
        masked = self._moving_s[key] + self._attached.left_s > 0
        if not masked.any():
            return key.samples
        if not key.images.inverse_depth:
            masked[..., 0] = masked.any(2)
        if not (self._static and self._static[0] is key.samples and self._static[1] == masked.tobytes()):
            samples = self._cells_of(key).select(~masked)
            if self._attached.left_s.any() and not key.stereo:  # without it, planes may fill the view
                samples = key.snapped(samples.photometric, samples.geometric[1:])
            self._static = key.samples, masked.tobytes(), samples
        return self._static[2]

    def note_score(self, inlier_score: float) -> None:
        """A fall of the score brings the next test forward: something may have begun to pull at the pose."""
        if inlier_score < self._best_score - CLEAR_GAIN:
            self._since_s, self._best_score = max(self._since_s, 2 * tuning.MASK_PERIOD_S), 0.0
        self._best_score = max(self._best_score, inlier_score)

    def is_due(self, elapsed_s: float) -> bool:
        self._since_s += elapsed_s
        # On colour alone, an attachment spoils the first keyframe's landmarks within a few frames.
        starting = self._cells is not None and not self._cells.measured and len(self._moving_s) < 2
        return self._since_s >= tuning.MASK_PERIOD_S * (
            1 if starting or self.disturbance > tuning.RIVAL_SHARE else 2
        )

    def update(self, pair: Pair, key_T_new: Pose, anchored: bool) -> tuple[Pose, bool, Array]:
        """`pair` has every sample and the unmasked images. `key_T_new` is the motion that was measured.

        If it is `anchored`, it is known to be the world's.
        Returns the world's motion, whether that is another, and the error if it was chosen wrongly.
        """
        assert self._attached
        key, cells, elapsed_s = pair.key, self._cells_of(pair.key), min(self._since_s, 1.0)
        self._since_s, free = 0.0, self._attached.left_s == 0
        result = segment(cells, pair, key_T_new, free, self._calibration.distortion, anchored)
        found, foreign = result.outliers, result.foreign
        hidden = found.occluded > tuning.OUTLIER_SHARE
        self.disturbance, self.occluded = found.share_in(foreign & free), found.share_in(hidden)
        self._hidden = hidden & free.all()  # an attachment is masked already
        # A part of the thing may fit by chance, and being near, it would have a large say.
        large = result.overruled or found.share_in(foreign) > 4 * tuning.RIVAL_SHARE
        # Once it has left its place, no further cells begin to misfit, and what stood beside it counts again.
        moved = self._moved[key]
        moving = foreign | grown(foreign & ~moved, found.around > 0) if large and cells.measured else foreign
        if large:
            self._moved[key] = moved | foreign
        # Without depth, a few outliers may as well be parallax.
        sure = cells.measured or result.overruled or self.disturbance > 2 * tuning.RIVAL_SHARE
        self._moving_s[key] = np.maximum(
            self._moving_s[key] - elapsed_s, (moving & sure) * tuning.MOVING_MEMORY_S
        )
        if self.disturbance > tuning.RIVAL_SHARE / 3 or not free.all() or not cells.measured:
            self._attached.update(cells, pair, result, elapsed_s)
        if not cells.measured:  # a new attachment is masked before it drags far, but it has been seen
            attached = found.share_in(free & (self._attached.left_s > 0))
            self.disturbance = max(self.disturbance, min(attached / 4, tuning.RIVAL_SHARE))
        if result.rival is None:
            return result.world, result.overruled, np.zeros(6)
        return (
            result.world,
            result.overruled,
            self._rival.added(key, between(result.world, result.rival), result.odds),
        )

    def static_images(self, key: Keyframe) -> Pyramid:
        mask = union(self.moving_pixels(key), self.attached_pixels(key.images))
        return key.images if mask is None else key.images.without(mask)

    def fade(self, elapsed_s: float) -> None:
        """Without a measurement: the mask may be what hides the world."""
        if self._attached:
            self._attached.fade(elapsed_s)

    def add(self, key: Keyframe, last: Keyframe | None, last_T_key: Pose | None, appeared: bool) -> None:
        """A new keyframe is masked where it does not fit the last one.

        `appeared` is whether something has been cut out of it for standing in free space.
        """
        cells = self._cells_of(key)
        self._moving_s[key], self._hidden = cells.grid.zeros(), np.zeros(1, bool)
        self._moved[key] = self._moving_s[key] > 0
        # The hole that it left in the last keyframe shows no free space, so it is still suspected.
        lately, self._appeared = appeared or self._appeared, appeared
        if self._attached is None:
            self._attached = Attachments(cells)
        elif (
            last
            and last_T_key is not None
            and (self.disturbance or self.occluded or self._moving_s[last].any() or not cells.measured)
        ):
            pair = Pair(key, key.samples, last.images, self._calibration.lag(key, last.timing))
            found = cells.outliers(pair, invert(last_T_key), cells.level_for(last_T_key))
            moving = found.misfit(occluded=False)
            # While something moves, what is near must be seen to fit before it counts: it has a large say.
            # A thing that has moved away from the last keyframe is hidden there, and shows no misfit.
            if lately or (cells.measured and self.disturbance > 2 * tuning.RIVAL_SHARE):
                moving |= cells.in_front & ~found.fit()
            if cells.measured:  # what is slow may fit, and is still in about the same cells
                self._moving_s[key] = self._moving_s[last] * self._moved[last].any()
            self._moving_s[key][moving] = tuning.MOVING_MEMORY_S

    def _cells_of(self, key: Keyframe) -> KeyframeCells:
        if not self._cells or self._cells.samples is not key.samples:
            self._cells = KeyframeCells(key)
        return self._cells


def union(first: Flags | None, second: Flags | None) -> Flags | None:
    """Of two masks, at the size of the first."""
    if first is None or second is None:
        return second if first is None else first
    return first | resized(second, first.shape)


def _pixels(left_s: Array, images: Pyramid) -> Flags | None:
    if not left_s.any():
        return None
    level = images.mask_level
    if images.inverse_depth:
        return np.asarray(
            left_s.ravel()[Grid.over(images.shape).pixel_cells(images.inverse_depth[level], level)] > 0
        )
    return resized(left_s.max(2) > 0, images.contrast[level].shape)
