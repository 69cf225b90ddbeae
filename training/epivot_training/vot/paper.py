"""The Visual Odometry Transformer as published (Memmel, Bachmann and Zamir, CVPR 2023).

It regresses a planar step from two stacked frames and the action. The paper gives no uncertainty, so the
covariance that the odometry needs is the recent training error for that action.
"""

import math
from typing import TYPE_CHECKING, Annotated, Literal

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, one_hot

from epivot import geometry
from epivot.errors import InputError
from epivot.frame import Action
from epivot.odometry.preprocess import ViewSettings
from epivot.odometry.propose import NO_ACTION
from epivot.settings import Settings
from epivot_training.loop import Fraction
from epivot_training.vot import paper_losses
from epivot_training.vot.network import Network, Pairs, Tensors
from epivot_training.vot.views import CHANNELS, PAPER_VIEW

if TYPE_CHECKING:
    from epivot_training.vot.paper_backbones import Backbone

# 150 epochs of 250,000 pairs, the first 10 of them warm-up. The network drops sensors itself.
PAPER_RECIPE = {
    "loop": {
        "steps": 150 * 250_000 // 128,
        "batch_size": 128,
        "optimiser": "adamw",
        "learning_rate": 2e-4,
        "weight_decay": 0,
        "warm_up": 10 / 150,
        "cool_down": 0,
        "seed": 1,
    },
    "augment": {"camera_faults": False, "colour_only": 0, "depth_only": 0, "mixed": 0, "hide_action": 0},
    "gaps": (0, 1),
}
_NEAR_M, _FAR_M = 0.1, 10.0
_UNKNOWN_VARIANCE = 0.25  # m² and rad², for an action or a mix of sensors that it was never taught
_OFF_PLANE_VARIANCE = 1e-4


class PaperSettings(Settings, frozen=True):
    view: ViewSettings = PAPER_VIEW
    backbone: Annotated[str, Meta(description="`multimae`, or a timm ViT or ResNet by name.")] = "multimae"
    pretrained: Annotated[str, Meta(description="A file of the backbone's weights, or `timm`.")] = ""
    sensors: Annotated[Literal["rgbd", "rgb", "depth"], Meta(description="What it is built for.")] = "rgbd"
    action_token: Annotated[bool, Meta(description="If false, one token stands for every action.")] = True
    depth_only: Annotated[Fraction, Meta(description="Share of batches without colour.")] = 0.3
    colour_only: Annotated[Fraction, Meta(description="Share of batches without depth.")] = 0.2
    drop_by: Annotated[Literal["batch", "sample"], Meta(description="What each draw is for.")] = "batch"
    pitch_down_deg: Annotated[float, Meta(ge=-90, le=90, description="Of the robot's camera.")] = 0.0

    def __post_init__(self) -> None:
        if self.depth_only + self.colour_only > 1:
            raise ValueError("depth_only and colour_only add up to more than 1")


class PaperVot(Network):
    base_T_camera: Tensor
    variances: Tensor

    def __init__(self, settings: PaperSettings) -> None:
        super().__init__()
        self.settings, self.view = settings, settings.view
        self._sensors = [name for name in CHANNELS if settings.sensors in (name, "rgbd")]
        self.standardise = nn.ModuleDict({name: RunningStandardiser(CHANNELS[name]) for name in CHANNELS})
        self.backbone = _backbone(settings.backbone, settings.view, self._sensors)
        width = self.backbone.width
        self.head = nn.Sequential(nn.Linear(width, width // 2), nn.GELU(), nn.Linear(width // 2, 3))
        mount = geometry.camera_mount(0, math.radians(settings.pitch_down_deg))
        self.register_buffer("base_T_camera", torch.tensor(mount, dtype=torch.float32), persistent=False)
        self.register_buffer("variances", torch.full((NO_ACTION + 1, 3), _UNKNOWN_VARIANCE))

    def load_pretrained(self) -> None:
        if self.settings.pretrained:
            self.backbone.load_pretrained(self.settings.pretrained)

    def encode(self, rgb: Tensor, depth_m: Tensor, intrinsics: Tensor, sensors: Tensor) -> Tensors:
        """Only scaling: every layer sees both frames. A hole in depth reads as the near limit."""
        images = {"rgb": rgb, "depth": (depth_m.clamp(_NEAR_M, _FAR_M) - _NEAR_M) / (_FAR_M - _NEAR_M)}
        present = dict(zip(CHANNELS, sensors.unbind(1), strict=True))
        scaled = {
            f"scaled_{name}": self.standardise[name](images[name], present[name]) for name in self._sensors
        }
        measured = avg_pool2d((depth_m > 0).float(), 8)
        coarse_m = torch.where(measured > 0, avg_pool2d(depth_m, 8) / measured.clamp(min=1e-3), 2.5)
        kept = torch.stack([present[name] for name in self._sensors], 1).clamp(max=1)
        return {**scaled, "present": kept, "coarse_m": coarse_m[:, 0]}

    def relate(self, key: Tensors, new: Tensors, action: Tensor) -> Tensors:
        images, present, action = self.joint_input(key, new, action)
        steps = self._steps(images, present, action)
        overlap = present.amax(1)  # frames that share no sensor cannot be compared
        variances = torch.where(overlap[:, None] > 0, action @ self.variances, _UNKNOWN_VARIANCE)
        x, y, yaw = steps.unbind(1)
        cos, sin, zero, one = yaw.cos(), yaw.sin(), torch.zeros_like(x), torch.ones_like(x)
        rows = [cos, -sin, zero, x, sin, cos, zero, y, zero, zero, one, zero, zero, zero, zero, one]
        flat = torch.full_like(variances, _OFF_PLANE_VARIANCE)
        spread = torch.cat([variances[:, :2], flat, variances[:, 2:]], 1)
        base_R_camera = torch.block_diag(*2 * [self.base_T_camera[:3, :3]])
        return {
            "key_T_new": self.base_T_camera.T @ torch.stack(rows, 1).view(-1, 4, 4) @ self.base_T_camera,
            "covariance": base_R_camera.T @ (spread[:, :, None] * base_R_camera),
            "overlap": overlap,
            "key_depth_m": key["coarse_m"].clamp(min=_NEAR_M),
        }

    def joint_input(self, key: Tensors, new: Tensors, action: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
        if not self.settings.action_token:
            action = action.sum(1, keepdim=True) * (
                torch.arange(NO_ACTION + 1, device=action.device) == NO_ACTION
            )
        images = [torch.cat([key[f"scaled_{name}"], new[f"scaled_{name}"]], 2) for name in self._sensors]
        return images, key["present"] * new["present"], action

    def losses(self, pairs: Pairs) -> Tensors:
        both = self.encode(pairs.rgb, pairs.depth_m, pairs.intrinsics, pairs.sensors)
        truth, planar = self._labels(pairs.key_T_new)
        shared = both["present"].unflatten(0, (2, -1)).prod(0)
        # Shards may also hold a camera in a hand, whose steps this network cannot express.
        (used,) = ((planar | (pairs.action != NO_ACTION)) & shared.any(1)).nonzero(as_tuple=True)
        action, count = pairs.action[used], len(pairs.action)
        turns = (action == Action.LEFT) | (action == Action.RIGHT)
        key_rows, new_rows = torch.cat([used, used[turns] + count]), torch.cat([used + count, used[turns]])
        key, new = ({name: value[rows] for name, value in both.items()} for rows in (key_rows, new_rows))
        actions = torch.cat([action, Action.LEFT + Action.RIGHT - action[turns]])
        images, present, tokens = self.joint_input(key, new, one_hot(actions, NO_ACTION + 1).float())
        if self.training:
            present = self.dropped(shared)[key_rows % count]
        steps = (
            self._steps(images, present, tokens)
            if len(used)
            else self.head(truth.new_zeros(0, self.backbone.width))
        )
        forward, backward = steps[: len(used)], steps[len(used) :]
        if self.training:
            self._note_errors(forward.detach() - truth[used], tokens[: len(used)])
        return paper_losses.losses(forward, truth[used], backward, turns)

    def dropped(self, present: Tensor) -> Tensor:
        """(B, sensors), less the sensor that the draw takes away, unless it is a pair's only one."""
        if len(self._sensors) == 1:
            return present
        luck = torch.rand(1 if self.settings.drop_by == "batch" else len(present), 1, device=present.device)
        kept = present * torch.cat(
            [luck >= self.settings.depth_only, luck < 1 - self.settings.colour_only], 1
        )
        return torch.where(kept.any(1, keepdim=True), kept, present)

    @property
    def layers(self) -> list[nn.Module]:
        return list(self.backbone.modules())

    def compile(self) -> None:  # type: ignore[override]
        raise InputError(
            "network `paper` cannot use loop.compile: reversed turns change the size of its batches"
        )

    def _steps(self, images: list[Tensor], present: Tensor, action: Tensor) -> Tensor:
        features = self.backbone(images, present, action)
        with torch.autocast(features.device.type, enabled=False):
            return self.head(features.float())

    def _labels(self, key_T_new: Tensor) -> tuple[Tensor, Tensor]:
        """Each pair's step, and whether that is all of its motion."""
        with torch.autocast(key_T_new.device.type, enabled=False):
            motion = self.base_T_camera @ key_T_new @ self.base_T_camera.T
        steps = torch.cat([motion[:, :2, 3], torch.atan2(motion[:, 1, :1], motion[:, 0, :1])], 1)
        return steps, (motion[:, 2, 3].abs() < 0.03) & (motion[:, 2, :2].norm(dim=1) < 0.03)

    def _note_errors(self, errors: Tensor, tokens: Tensor) -> None:
        counts = tokens.sum(0)[:, None]
        means = (tokens[:, :, None] * errors[:, None].square()).sum(0) / counts.clamp(min=1)
        self.variances.lerp_(means.nan_to_num(_UNKNOWN_VARIANCE) + 1e-6, 0.05 * (counts > 0))


class RunningStandardiser(nn.Module):
    """By each channel's mean and variance over all training so far, so depth keeps its metric scale."""

    moments: Tensor
    count: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("moments", torch.zeros(2, channels, 1, 1))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    def forward(self, images: Tensor, present: Tensor) -> Tensor:
        if self.training and len(seen := images[present > 0]):
            self.count += len(seen)
            moments = torch.stack([seen.mean((0, 2, 3)), seen.square().mean((0, 2, 3))])
            self.moments.lerp_(moments[..., None, None], len(seen) / self.count)
        mean, square = self.moments
        return (images - mean) / (square - mean.square()).clamp(min=0.01).sqrt()


def _backbone(name: str, view: ViewSettings, sensors: list[str]) -> "Backbone":
    # Imported here, so that the guided network does not wait for timm.
    from epivot_training.vot.paper_backbones import TimmConvNet, TimmTransformer
    from epivot_training.vot.paper_multimae import MultiMae

    if name == "multimae":
        return MultiMae(sensors)
    return (TimmTransformer if "vit" in name or "deit" in name else TimmConvNet)(name, view, sensors)
