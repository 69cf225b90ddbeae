"""Finds what is attached to the robot: the cells that hold still in the image while the world moves."""

from dataclasses import replace

import numpy as np

from epivot.odometry import tuning
from epivot.odometry.frontend.direct.alignment import Pair
from epivot.odometry.frontend.grid import Flags, Grid, grown
from epivot.odometry.frontend.keyframe import Samples
from epivot.odometry.frontend.outliers import KeyframeCells, Outliers
from epivot.odometry.frontend.segmentation import Segmentation, support


class Attachments:
    """Each cell holds the seconds for which it is yet to be masked."""

    def __init__(self, first: KeyframeCells) -> None:
        # Until it is seen to move, whatever is near and in front of the scene may be the robot.
        near_m = min(tuning.ATTACHED_WITHIN_M, first.background_m / tuning.MASK_DEPTH_RATIO**2)
        suspected = first.occupied() & (Grid.layer_depths_m() < near_m)
        self.left_s, self._has_changed = np.where(suspected, tuning.MOVING_MEMORY_S, 0.0), np.zeros(1, bool)

    def fade(self, elapsed_s: float) -> None:
        self.left_s = np.maximum(self.left_s - elapsed_s / 4, 0)

    def update(self, cells: KeyframeCells, pair: Pair, result: Segmentation, elapsed_s: float) -> None:
        changed = cells.changed(pair)
        still, gone = changed.fit(), changed.share > tuning.OUTLIER_SHARE
        if cells.measured:
            within_reach = Grid.layer_depths_m() < tuning.ATTACHED_WITHIN_M * tuning.MASK_DEPTH_RATIO
            within_reach[0] = True
            still &= within_reach
            # A floor holds still in the depth image too, but it goes on fitting however far the camera moves.
            harmless = result.outliers.fit() * (pair.key.parallax_rad(result.world) > tuning.PARALLAX_RAD / 2)
            left_s, found = np.maximum(self.left_s - elapsed_s * harmless, 0), result.foreign & still
            if pair.samples.photometric and pair.images.contrast:
                by_colour = cells.changed(replace(pair, samples=Samples(pair.samples.photometric, [])))
                found |= self._never_changed(by_colour) & still
        else:
            # The far scene holds still too while the robot drives straight, and it alone fixes the rotation.
            distant = cells.seems_far() & ~result.outliers.misfit()
            left_s = self.left_s.copy()
            found = (result.foreign & still) | (self._never_changed(changed) & ~distant)
            gone = changed.share > tuning.OUTLIER_SHARE * 2 / 3
            found[..., 1] = False  # this layer only repeats the first, too faintly ever to be released
        left_s[gone | (changed.around == 0)] = 0
        if changed.share_in((left_s > 0) | found) < tuning.RIVAL_SHARE / 6:  # too little to pull at the pose
            left_s[:], found = 0, found & False
        self.left_s = np.where(
            grown(found, still) if cells.measured else found, tuning.MOVING_MEMORY_S, left_s
        )

    def _never_changed(self, changed: Outliers) -> Flags:
        """The textured cells that hold still while more of the scene moves, as they always have.

        This needs no pose, which an attachment may have spoilt.
        """
        gone, still = changed.share > tuning.OUTLIER_SHARE, changed.fit() & ~self._has_changed
        if support(changed.in_view * gone) <= support(changed.in_view * still) / 2:
            return np.zeros_like(still)
        self._has_changed = self._has_changed | gone
        return still
