"""The Visual Odometry Transformer at inference: a coarse motion between two frames, from any sensors.

A model is a folder of two files. `encoder.onnx` sees one view, so a keyframe passes through it only once.
`motion.onnx` takes each of the encoder's outputs twice, as `key_<name>` and `new_<name>`, and the action.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from epivot import geometry
from epivot.engines import EngineSettings, ModelFile, load_engine
from epivot.engines.model_file import SHIPPED_MODELS
from epivot.errors import ModelError
from epivot.frame import Action, Frame
from epivot.geometry import Array, Pose
from epivot.odometry.preprocess import View, ViewSettings, prepare
from epivot.settings import updated

ENCODER_FILE, MOTION_FILE = "encoder.onnx", "motion.onnx"
NO_ACTION = len(Action)  # the token after the real actions'

Encoding: TypeAlias = dict[str, NDArray[np.float32]]


@dataclass(frozen=True, eq=False)
class Proposal:
    key_T_new: Pose
    covariance: Array  # 6×6
    overlap: float  # the probability that the two views share enough for the motion to mean something
    key_depth_m: NDArray[np.float32]  # a coarse map over the keyframe's view, guessed where none was measured

    @property
    def cautious_covariance(self) -> Array:
        """The network learnt its own in simulation, and is too sure on real cameras."""
        return 3 * self.covariance


class Vot:
    def __init__(self, folder: Path | None = None, engine: EngineSettings | None = None) -> None:
        folder = folder or SHIPPED_MODELS / "vot"
        encoder, motion = (ModelFile.open(folder / name) for name in (ENCODER_FILE, MOTION_FILE))
        if "view" not in encoder.settings or encoder.settings != motion.settings:
            raise ModelError(f"the two files in {folder} do not come from one export of an odometry network")
        self.view_settings = updated(ViewSettings(), encoder.settings["view"], str(folder))
        self.engines = tuple(load_engine(model, engine or EngineSettings()) for model in (encoder, motion))

    def encode(self, frame: Frame) -> Encoding:
        return self.encode_view(prepare(frame, self.view_settings))

    def encode_view(self, view: View) -> Encoding:
        return self.engines[0].run(encoder_inputs(view))

    def propose(self, key: Encoding, new: Encoding, action: Action | None = None) -> Proposal:
        outputs = self.engines[1].run(motion_inputs(key, new, action))
        motion = outputs["key_T_new"][0].astype(float)
        covariance = outputs["covariance"][0].astype(float)
        return Proposal(
            # Single precision leaves the rotation slightly skew, which would build up along a path.
            geometry.from_quaternion(motion[:3, 3], geometry.quaternion(motion)),
            (covariance + covariance.T) / 2,
            outputs["overlap"].item(),
            outputs["key_depth_m"][0],
        )


def encoder_inputs(view: View) -> dict[str, NDArray[np.float32]]:
    return {
        "rgb": view.rgb.transpose(2, 0, 1)[None].astype(np.float32, order="C") / np.float32(255),
        "depth_m": view.depth_m[None, None],
        "intrinsics": view.intrinsics[None],
        "sensors": view.sensors[None],
    }


def motion_inputs(key: Encoding, new: Encoding, action: Action | None) -> dict[str, NDArray[np.float32]]:
    return {
        **{f"key_{name}": value for name, value in key.items()},
        **{f"new_{name}": value for name, value in new.items()},
        "action": np.eye(NO_ACTION + 1, dtype=np.float32)[[NO_ACTION if action is None else action]],
    }
