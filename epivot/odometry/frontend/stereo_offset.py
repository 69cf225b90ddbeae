"""Learns the error that all disparities share, as when the cameras have turned since their calibration.

It makes far points seem nearer or farther, and near ones hardly so. No pose can explain that once the camera
has moved, so it shows in the residuals. Half a pixel of it would change lengths by 4 % in a hall.
"""

import math

import numpy as np

from epivot.geometry import Pose
from epivot.odometry import tuning
from epivot.odometry.frontend.direct.alignment import COLOUR, Pair
from epivot.odometry.frontend.direct.residuals import RESIDUAL, empty_terms, photometric_terms
from epivot.odometry.frontend.direct.samples import POINT
from epivot.odometry.kernels import solved
from epivot.odometry.se3 import invert

_FIRST_SIGMA_PX = 0.3  # a calibration from the factory, or from last year
_WANDER_PX = 0.01  # at each keyframe: housings warm up and bend
_LEAST_SIGMA_PX = 0.1  # of one keyframe's evidence: the errors of its own depth pass for an offset
_CORRELATION = tuning.PHOTOMETRIC_CORRELATION / 4  # what neighbouring samples share goes into the pose


class DisparityOffset:
    def __init__(self) -> None:
        self.px, self._variance = 0.0, _FIRST_SIGMA_PX**2  # it is to be added

    @property
    def sigma_px(self) -> float:
        return math.sqrt(self._variance)

    def learn(self, pair: Pair, key_T_new: Pose) -> None:
        """From the last frame that a stereo keyframe serves, which is the farthest from it."""
        stereo, terms, new_T_key = pair.key.stereo, empty_terms(), invert(key_T_new)
        assert stereo
        samples, contrast, intrinsics = pair.level(COLOUR, 0)
        skews = pair.lag.skews(COLOUR, key_T_new)
        photometric_terms(terms, samples, contrast, intrinsics, new_T_key, skews, tuning.LEAST_RESIDUAL_SCALE)
        used = slice(terms["count"])
        rows = terms["equation"][:, used].astype(float)
        # More inverse depth moves a sample as more of the translation would.
        by_offset = new_T_key[:3, 3] @ rows[:3] * samples[POINT + 2, terms["sample"][used]] * stereo.per_px
        by_offset /= terms["nearer"][used]
        rows = np.vstack([rows[:RESIDUAL], by_offset, rows[RESIDUAL]])
        matrix = (rows * terms["weight"][used]) @ rows.T / _CORRELATION
        information, pull = matrix[6, 6:] - matrix[6, :6] @ solved(matrix[:6, :6] + np.eye(6), matrix[:6, 6:])
        if information > 1e-3:
            surprise = stereo.offset_px + pull / information - self.px
            noise = 1 / information + _LEAST_SIGMA_PX**2
            noise *= 1 + surprise**2 / (self._variance + noise) / tuning.FAULT_TAIL  # things may move
            gain = self._variance / (self._variance + noise)
            self.px += gain * surprise
            self._variance = min((1 - gain) * self._variance + _WANDER_PX**2, _FIRST_SIGMA_PX**2)
