"""A trained network as the two model files that `Vot` runs."""

import hashlib
import math
from pathlib import Path

import msgspec
import numpy as np
import safetensors.torch
from torch import nn

from epivot import geometry
from epivot.camera import Camera
from epivot.engines.model_file import Precision
from epivot.frame import Action, Frame
from epivot.odometry.preprocess import View, ViewSettings, prepare
from epivot.odometry.propose import ENCODER_FILE, MOTION_FILE, encoder_inputs, motion_inputs
from epivot.sim import FloorMap, Renderer, generate_home
from epivot_training import onnx_export
from epivot_training.vot.network import OUTPUTS, Network, Tensors

_TOLERANCES: dict[Precision, float] = {"fp32": 1e-3, "fp16": 0.03, "int8": 0.1}


def export(network: Network, folder: Path) -> None:
    weights = {name: value.contiguous() for name, value in network.state_dict().items()}
    settings = {
        "view": msgspec.to_builtins(network.view),
        "weights_sha256": hashlib.sha256(safetensors.torch.save(weights)).hexdigest(),
    }
    key, new = map(encoder_inputs, _reference_views(network.view))
    encoder, motion = _Encoder(network), _Motion(network)
    key_encoding = onnx_export.run(encoder, key)
    new_encoding = onnx_export.run(encoder, new)
    for module, inputs, name in (
        (encoder, key, ENCODER_FILE),
        (motion, motion_inputs(key_encoding, new_encoding, Action.FORWARD), MOTION_FILE),
    ):
        onnx_export.export(
            module, inputs, folder / name, settings=settings, tolerances=_TOLERANCES, layers=network.layers
        )


class _Encoder(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensors) -> Tensors:
        return self.network.encode(**inputs)


class _Motion(_Encoder):
    def forward(self, inputs: Tensors) -> Tensors:
        key, new = (
            {name.removeprefix(role): value for name, value in inputs.items() if name.startswith(role)}
            for role in ("key_", "new_")
        )
        outputs = self.network.relate(key, new, inputs["action"])
        return {name: outputs[name] for name in OUTPUTS if name in outputs}


def _reference_views(settings: ViewSettings) -> list[View]:
    """A step towards an object in a home. On noise the solver would amplify every engine's rounding."""
    scene, camera = generate_home(0), Camera.from_fov(320, 240, 70)
    target, floor, renderer = scene.objects[0].position_m, FloorMap(scene), Renderer(scene)
    x, y, _ = floor.to_world(np.array(np.unravel_index(floor.clearance_m.argmax(), floor.free.shape)))
    start = geometry.planar_pose(x, y, math.atan2(target[1] - y, target[0] - x))
    views = []
    for step in (np.eye(4), geometry.planar_pose(0.25, -0.03, 0.06)):
        rgb, depth_m, _ = renderer.render(camera, start @ step @ geometry.camera_mount(0.88, 0.1))
        views.append(prepare(Frame(0, camera, rgb, depth_m), settings))
    return views
