"""Asks the network about a keyframe and a new frame. It sees them upright, and without what is masked."""

from dataclasses import dataclass

import cv2
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from epivot.frame import Action, Frame
from epivot.geometry import Pose, exp
from epivot.odometry import tuning
from epivot.odometry.gaussian import UncertainPose, isotropic
from epivot.odometry.preprocess import View, prepare
from epivot.odometry.propose import Encoding, Vot


@dataclass(frozen=True, eq=False)
class Guess:
    key_T_new: UncertainPose
    overlap: float  # the probability that the two frames share enough for the motion to mean something
    key_depth_m: NDArray[np.float32]


class Network:
    def __init__(self, model: Vot) -> None:
        self._model, self.engines = model, model.engines
        self._encodings: list[tuple[View, bytes, Encoding]] = []
        self.quarter_turns = 0  # anticlockwise, that make the images upright
        # Without a mount: how unsure the network has been each way up. It is surest upright.
        self._uncertainties: np.ndarray | None = np.array([0.0, *3 * [tuning.UPRIGHT_LEAD / 3]])
        self._trials = 0

    def mount(self, base_T_camera: Pose) -> None:
        self._uncertainties = None
        right, down = base_T_camera[2, :2]  # where the base's up points in the image
        self.quarter_turns = int(np.argmax([-down + 0.5, right, down, -right]))

    def thumbnail(self, frame: Frame) -> View:
        settings = self._model.view_settings
        if self.quarter_turns % 2:
            settings = replace(settings, width=settings.height, height=settings.width)
        return prepare(frame, settings)

    def guess(self, key: View, new: View, action: Action | None, mask: NDArray[np.bool_] | None) -> Guess:
        # Depth is understood any way up.
        if self._uncertainties is None or action is not None or key.sensors[1] or new.sensors[1]:
            return self._guess(key, new, action, mask)
        guesses = []
        for self.quarter_turns in range(4):
            guesses.append(self._guess(key, new, action, mask))
        self._uncertainties += [np.linalg.slogdet(each.key_T_new.covariance)[1] for each in guesses]
        self.quarter_turns, self._trials = int(self._uncertainties.argmin()), self._trials + 1
        if np.diff(np.sort(self._uncertainties))[0] + self._trials > tuning.UPRIGHT_LEAD:
            self._uncertainties = None
        return guesses[self.quarter_turns]

    def _guess(self, key: View, new: View, action: Action | None, mask: NDArray[np.bool_] | None) -> Guess:
        proposal = self._model.propose(self._encode(key, mask), self._encode(new, mask), action)
        # It learnt its covariance in simulation, and real cameras have faults that it has not seen.
        covariance = tuning.NETWORK_INFLATION * proposal.covariance + isotropic(tuning.SMALLEST_SIGMA)
        camera_T_upright = exp([0, 0, 0, 0, 0, self.quarter_turns * np.pi / 2])
        motion = UncertainPose(proposal.key_T_new, covariance).between_frames(
            camera_T_upright, camera_T_upright
        )
        depth_m = np.ascontiguousarray(np.rot90(proposal.key_depth_m, -self.quarter_turns))
        return Guess(motion, proposal.overlap, depth_m)

    def _encode(self, view: View, mask: NDArray[np.bool_] | None) -> Encoding:
        variant = bytes([self.quarter_turns]) + (b"" if mask is None else mask.tobytes())
        for seen, seen_variant, encoding in self._encodings:
            if seen is view and seen_variant == variant:
                return encoding
        encoding = self._model.encode_view(self._upright(view if mask is None else _blanked(view, mask)))
        self._encodings = [*self._encodings[-3:], (view, variant, encoding)]
        return encoding

    def _upright(self, view: View) -> View:
        rgb, depth_m, (fx, fy, cx, cy), sensors = view
        for _ in range(self.quarter_turns):
            fx, fy, cx, cy = fy, fx, cy, depth_m.shape[1] - 1 - cx
            rgb, depth_m = np.rot90(rgb), np.rot90(depth_m)
        size = self._model.view_settings.width, self._model.view_settings.height
        sx, sy = size[0] / depth_m.shape[1], size[1] / depth_m.shape[0]
        intrinsics = np.array([fx * sx, fy * sy, (cx + 0.5) * sx - 0.5, (cy + 0.5) * sy - 0.5], np.float32)
        nearest_m = cv2.resize(depth_m, size, interpolation=cv2.INTER_NEAREST)
        return View(
            np.asarray(cv2.resize(rgb, size), np.uint8),
            np.asarray(nearest_m, np.float32),
            intrinsics,
            sensors,
        )


def _blanked(view: View, mask: NDArray[np.bool_]) -> View:
    """Masked pixels get no depth, and a blur of the colours around them."""
    size = view.depth_m.shape[::-1]
    hidden = cv2.resize(mask.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST) > 0
    shown, window = (~hidden).astype(np.float32), (size[0] // 2, size[1] // 2)
    fill = cv2.blur(view.rgb * shown[..., None], window) / (cv2.blur(shown, window)[..., None] + 1e-3)
    rgb = np.where(hidden[..., None], fill, view.rgb).astype(np.uint8)
    return view._replace(rgb=rgb, depth_m=view.depth_m * shown)
