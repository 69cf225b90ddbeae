"""Makes clean renders look like the output of many real cameras, and drops sensors. Runs on the device."""

from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor
from torch.nn.functional import conv2d, grid_sample, interpolate, max_pool2d, pad

from epivot.odometry.propose import NO_ACTION
from epivot.settings import Settings
from epivot_training.loop import Fraction
from epivot_training.vot.network import Pairs


class AugmentSettings(Settings, frozen=True):
    camera_faults: Annotated[bool, Meta(description="Vary exposure, blur, noise and depth holes.")] = True
    colour_only: Annotated[Fraction, Meta(description="Share of pairs without depth.")] = 0.33
    depth_only: Annotated[Fraction, Meta(description="Share of pairs without colour.")] = 0.25
    mixed: Annotated[Fraction, Meta(description="Share of views that get sensors of their own.")] = 0.07
    hide_action: Annotated[Fraction, Meta(description="Share of actions that are withheld.")] = 0.15


def augment(pairs: Pairs, settings: AugmentSettings) -> Pairs:
    dice = _Dice(pairs.rgb)
    rgb, depth_m = pairs.rgb, pairs.depth_m
    if settings.camera_faults:
        rgb = _colour_faults(rgb, dice)
        depth_m = _depth_faults(depth_m, rgb, dice)

    luck = torch.where(dice.view() < settings.mixed, dice.view(), dice.pair())[:, :, 0, 0]
    kept = pairs.sensors * torch.cat([luck >= settings.depth_only, luck < 1 - settings.colour_only], 1)
    sensors = torch.where(kept.any(1, keepdim=True), kept, pairs.sensors)
    hidden = torch.rand_like(pairs.action, dtype=torch.float32) < settings.hide_action
    action = pairs.action.masked_fill(hidden, NO_ACTION)
    return pairs._replace(rgb=rgb, depth_m=depth_m, sensors=sensors, action=action)


class _Dice:
    """Random numbers shaped to combine with a batch's images."""

    def __init__(self, images: Tensor) -> None:
        self._count, self._size, self._device = len(images), images.shape[2:], images.device

    def view(self, low: float = 0, high: float = 1, channels: int = 1) -> Tensor:
        return low + (high - low) * torch.rand(self._count, channels, 1, 1, device=self._device)

    def pair(self, low: float = 0, high: float = 1, channels: int = 1) -> Tensor:
        """The same for both views of a pair: a property of the camera or the scene."""
        return self.view(low, high, channels)[: self._count // 2].repeat(2, 1, 1, 1)

    def sometimes(self, share: float) -> Tensor:
        """For that share of the pairs a strength up to 1, otherwise 0."""
        return (1 - self.pair() / share).relu()

    def field(self, scale_px: int, channels: int = 1, shared: bool = False) -> Tensor:
        """Smooth noise of about unit size."""
        count, coarse = self._count // (1 + shared), [side // scale_px + 2 for side in self._size]
        noise = interpolate(
            torch.randn(count, channels, *coarse, device=self._device), self._size, mode="bilinear"
        )
        return noise.repeat(2, 1, 1, 1) if shared else noise

    def grid(self) -> tuple[Tensor, Tensor]:
        """Pixel centres from −1 to 1: across, and down."""
        down, across = (
            (torch.arange(side, device=self._device) + 0.5) * (2 / side) - 1 for side in self._size
        )
        return across[None, None, None, :], down[None, None, :, None]


def _colour_faults(rgb: Tensor, dice: _Dice) -> Tensor:
    grey = rgb.mean(1, keepdim=True)
    is_grey = (rgb - grey).abs().amax((1, 2, 3), keepdim=True) < 1e-3
    hue = dice.pair(-1, 1) * dice.sometimes(0.5)
    rgb = grey + (rgb - grey + hue * (rgb.roll(1, 1) - rgb.roll(-1, 1))) * (dice.pair(-0.1, 1.6).relu())

    across, down = dice.grid()
    unsteady = dice.sometimes(0.6)
    log_gain = (
        dice.pair(-0.4, 0.5)
        + dice.pair(-0.15, 0.15, 3)
        + unsteady * (dice.view(-0.5, 0.5) + dice.view(-0.08, 0.08, 3) + 0.2 * dice.field(32))
        - 0.3 * dice.sometimes(0.5) * (across.square() + down.square())
    )
    rgb = 0.45 * (rgb.clamp(min=1e-3) / 0.45) ** dice.pair(-0.4, 0.6).exp()
    rgb = _blurred(rgb * log_gain.exp(), dice)
    contrast = 1 + dice.sometimes(0.4)
    rgb = 0.3 + (rgb - 0.3) * contrast
    rgb = (rgb + (0.004 + 0.09 * dice.sometimes(0.65)) * torch.randn_like(rgb)).clamp(0, 1)
    return torch.where(is_grey, rgb[:, 1:2], rgb)  # a grey camera has no white balance or colour noise


def _blurred(rgb: Tensor, dice: _Dice) -> Tensor:
    """Motion blur along a line, with a little defocus."""
    count, reach = len(rgb), 3
    offsets = torch.arange(-reach, reach + 1, device=rgb.device)
    angle, focus = dice.view(0, torch.pi), 0.25 + 0.6 * dice.sometimes(0.3)
    along = offsets * angle.cos() + offsets[:, None] * angle.sin()
    aside = offsets * angle.sin() - offsets[:, None] * angle.cos()
    length = focus + 2.5 * dice.sometimes(0.4) * dice.view()
    kernels = (
        (-((along / length).square() + (aside / focus).square()) / 2).flatten(2).softmax(2).view_as(along)
    )
    padded = pad(rgb, (reach,) * 4, mode="replicate").transpose(0, 1).contiguous()
    return conv2d(padded, kernels, groups=count).transpose(0, 1)


def _depth_faults(depth_m: Tensor, rgb: Tensor, dice: _Dice) -> Tensor:
    across, down = dice.grid()
    pixel = 2 / depth_m.shape[3]
    # Depth is never registered exactly to colour, and its edges are ragged.
    shift = pixel * (
        dice.pair(-1.5, 1.5, 2) * dice.sometimes(0.6) + 0.7 * dice.sometimes(0.7) * dice.field(2, 2)
    )
    grid = torch.stack([across + shift[:, :1], down + shift[:, 1:]], 4)[:, 0]
    depth_m = grid_sample(depth_m, grid, "nearest", align_corners=False)
    valid, nearness = depth_m > 0, 1 / depth_m.clamp(min=0.1)
    edge = max_pool2d(nearness * valid, 3, 1, 1) > nearness * 1.08

    # Stereo and structured light measure disparity, in steps; all sensors bend planes a little.
    bowl = dice.pair(-1, 2) * across.square() + dice.pair(-1, 1) * down.square() + dice.pair(-0.5, 0.5)
    bent = nearness + dice.sometimes(0.8) * (0.012 * bowl + 0.005 * dice.field(32, shared=True))
    noise = dice.sometimes(0.8).square() * 0.005 * torch.randn_like(nearness) + dice.sometimes(
        0.3
    ) * 0.004 * dice.field(4)
    step = 1e-5 + 0.006 * dice.sometimes(0.6)
    depth_m = 1 / (((bent + noise) / step).round() * step).clamp(min=0.03)

    blotches = dice.field(16) + 0.5 * dice.field(3)
    margins = dice.pair(0, 0.35, 4) ** 2 * 3 * dice.sometimes(0.5)
    holes = (
        (depth_m * (1 + 0.05 * blotches) > dice.pair(2.5, 18))
        | (depth_m < dice.pair(0.1, 0.5))
        | (edge & (dice.field(6) < 5 * dice.sometimes(0.6) - 2.5))
        | (blotches > 4 - 3.8 * dice.sometimes(0.5).sqrt())
        | (rgb.mean(1, keepdim=True) + 0.03 * blotches < 0.3 * dice.sometimes(0.3) - 0.12)
        | (torch.rand_like(depth_m) < 0.3 * dice.sometimes(0.25))
        | (across < margins[:, :1] - 1)
        | (across > 1 - margins[:, 1:2])
        | (down < margins[:, 2:3] - 1)
        | (down > 1 - margins[:, 3:])
    )
    return depth_m * (valid & ~holes)
