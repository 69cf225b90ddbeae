"""The guided network's layers for one view: a stem for each sensor, summed, then features at three scales."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, normalize, pad

from epivot.odometry.preprocess import ViewSettings
from epivot_training.layers import Residual, TransformerLayer, convolution
from epivot_training.vot.views import CELL_PX

CELL_WIDTH, TOKEN_WIDTH, FINE_WIDTH = 64, 192, 32


def cell_centres_px(view: ViewSettings) -> Tensor:
    """(1, 2, N) pixel coordinates, row by row."""
    columns, rows = (torch.arange((CELL_PX - 1) / 2, side, CELL_PX) for side in (view.width, view.height))
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy")).flatten(1)[None]


def to_rays(pixels: Tensor, intrinsics: Tensor) -> Tensor:
    return (pixels - intrinsics[:, 2:, None]) / intrinsics[:, :2, None]


def to_pixels(rays: Tensor, intrinsics: Tensor) -> Tensor:
    return rays * intrinsics[:, :2, None] + intrinsics[:, 2:, None]


def surface_map(depth_m: Tensor) -> Tensor:
    """(B, 2, H/2, W/2): summed nearness and the share of valid readings, so that means skip the holes."""
    valid = (depth_m > 0).float()
    return avg_pool2d(torch.cat([valid / depth_m.clamp(min=0.1), valid], 1), 2)


def mean_nearness(surface: Tensor) -> tuple[Tensor, Tensor]:
    """The nearness and the valid share, from any weighted mean of a surface map."""
    total, valid = surface.split(1, 1)
    return total / valid.clamp(min=1e-3), valid


def cell_nearness(surface: Tensor) -> tuple[Tensor, Tensor]:
    """The same, (B, 1, N), over the middle 4×4 pixels of each cell."""
    return mean_nearness(avg_pool2d(surface[:, :, 1:, 1:], 2, CELL_PX // 2).flatten(2))


class Encoder(nn.Module):
    """No layer normalises over the batch: its statistics would depend on which sensors were dropped."""

    centres_px: Tensor

    def __init__(self, view: ViewSettings) -> None:
        super().__init__()
        self.register_buffer("centres_px", cell_centres_px(view), persistent=False)
        self.colour_stem, self.depth_stem = (
            nn.Sequential(convolution(channels, 16, 4, 2), nn.ReLU(), convolution(16, 48, 3, 2))
            for channels in (3, 4)
        )
        self.quarter = Residual(convolution(48, 48))
        self.fine = convolution(48, FINE_WIDTH, 1)
        self.eighth = nn.Sequential(convolution(48, 96, 3, 2), nn.ReLU())
        self.place = convolution(7, 96, 1)
        self.mix = Residual(convolution(96, 96), nn.ReLU(), convolution(96, 96))
        self.cells = convolution(96, CELL_WIDTH, 1)
        self.tokens = convolution(96, TOKEN_WIDTH, 3, 2)
        self.position = nn.Parameter(0.2 * torch.randn(1, self.centres_px.shape[2] // 4, TOKEN_WIDTH))
        self.context = TransformerLayer(TOKEN_WIDTH)

    def forward(self, rgb: Tensor, depth_m: Tensor, intrinsics: Tensor, sensors: Tensor) -> dict[str, Tensor]:
        has_colour, has_depth = sensors[:, :, None, None].split(1, 1)
        depth_m = depth_m * has_depth
        colour, shape = self.colour_stem(_standardised(rgb)), self.depth_stem(_shape_channels(depth_m))
        quarter = self.quarter(
            (colour * has_colour.to(colour.dtype) + shape * has_depth.to(shape.dtype)).relu()
        )

        surface = surface_map(depth_m)
        rays = to_rays(self.centres_px, intrinsics)
        nearness, valid = cell_nearness(surface)
        reach = valid / (nearness + 0.1) / 3
        eighth = self.eighth(quarter)
        place = torch.cat([2 * rays, rays * reach, reach, nearness.clamp(max=3), valid], 1)
        eighth = self.mix(eighth + self.place(place.unflatten(2, eighth.shape[2:])))
        return {
            "tokens": self.context(self.tokens(eighth).flatten(2).mT + self.position),
            "cells": self.cells(eighth),
            "fine": normalize(self.fine(quarter), dim=1, eps=1e-3),
            "surface": surface,
            "camera": intrinsics.clone(),
        }


def _standardised(rgb: Tensor) -> Tensor:
    centred = rgb - rgb.mean((1, 2, 3), keepdim=True)
    return centred / (centred.abs().mean((1, 2, 3), keepdim=True) * 1.5 + 0.02)


def _shape_channels(depth_m: Tensor) -> Tensor:
    """Validity, log depth and its slopes, which half precision could not recover from depth itself."""
    valid = (depth_m > 0).float()
    log_depth = (depth_m.clamp(min=0.1) / 2.5).log() * valid
    across = (log_depth[..., 1:] - log_depth[..., :-1]) * valid[..., 1:] * valid[..., :-1]
    down = (log_depth[..., 1:, :] - log_depth[..., :-1, :]) * valid[..., 1:, :] * valid[..., :-1, :]
    slopes = torch.cat([pad(across, (0, 1)), pad(down, (0, 0, 0, 1))], 1)
    return torch.cat([valid, log_depth, 3 * slopes / (slopes.abs() + 0.05)], 1)
