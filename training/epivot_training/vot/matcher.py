"""One round of matching: look around each cell's expected place in the new view, correct it, and weigh it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from epivot.odometry.preprocess import ViewSettings
from epivot_training.layers import Residual, convolution, starting_small
from epivot_training.vot.encoder import CELL_WIDTH, mean_nearness, to_pixels, to_rays
from epivot_training.vot.solver import Evidence, Solution, project

_STEP_PX = 3.0
_CROSS = torch.tensor([[0.0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
_WINDOW = torch.cartesian_prod(torch.arange(-2.0, 3), torch.arange(-2.0, 3))
_CLUES = len(_WINDOW) + len(_CROSS) + 10


class Pair(NamedTuple):
    """What stays the same from round to round."""

    rays: Tensor  # (B, 2, N), of the keyframe's cells
    nearness: Tensor  # (B, 1, N), measured or guessed
    measured: Tensor  # (B, 1, N), the share of valid depth readings
    visible: Tensor  # (B, 1, N), the probability of being in the new view
    attended_px: Tensor  # (B, 2, N), where cross-attention points
    similarity: Tensor  # (B·N, 1, H/4, W/4), of each cell to the new view
    new_surface: Tensor
    new_camera: Tensor
    prior_weight: Tensor  # (B, 6)


class Matcher(nn.Module):
    size_px: Tensor
    cross_px: Tensor
    window_px: Tensor

    def __init__(self, view: ViewSettings) -> None:
        super().__init__()
        self.register_buffer("size_px", torch.tensor([view.width, view.height]).float(), persistent=False)
        self.register_buffer("cross_px", _STEP_PX * _CROSS, persistent=False)
        self.register_buffer("window_px", _STEP_PX * _WINDOW, persistent=False)
        self.read = convolution(_CLUES, CELL_WIDTH, 1)
        self.update = Residual(convolution(CELL_WIDTH, 48), nn.ReLU(), convolution(48, CELL_WIDTH, 1))
        self.output = starting_small(convolution(CELL_WIDTH, 9, 1))
        self.static = StaticHead(CELL_WIDTH + _CLUES + 3)

    def forward(
        self, state: Tensor, pair: Pair, solution: Solution, look_px: Tensor
    ) -> tuple[Tensor, Evidence, Tensor]:
        """Also gives the log odds, (B, 1, N), that each cell shows the static world."""
        with torch.autocast(state.device.type, enabled=False):
            clues, plane, plane_valid = self._look(pair, solution, look_px)
            unmoved = self._unmoved(pair)
        state = self.update((state + self.read(clues.unflatten(2, state.shape[2:]))).relu())
        shift, shear, strengths = self.output(state).float().flatten(2).split([2, 4, 3], 1)

        match, on_plane, known = (4 * (strengths / 4).tanh()).exp().split(1, 1)
        shape = shear.unflatten(1, (2, 2)) + torch.eye(2, device=state.device)[..., None]
        static = self.static(
            torch.cat([state, torch.cat([clues, unmoved], 1).unflatten(2, state.shape[2:])], 1)
        )
        trust = (pair.visible + 0.01).sqrt() * (2 * static.detach().sigmoid()).clamp(max=1)
        evidence = Evidence(
            match=to_rays(look_px + 2 * shift, pair.new_camera),
            match_weight=shape * (0.5 * match * trust * pair.new_camera[:, :2, None])[:, :, None],
            plane=plane,
            plane_weight=20 * on_plane * trust * plane_valid,
            nearness=pair.nearness,
            nearness_weight=known * (4 / pair.nearness + 100 * pair.measured),
            prior_weight=pair.prior_weight,
        )
        return state, evidence, static

    def _unmoved(self, pair: Pair) -> Tensor:
        """Clues to a part of the robot: it is near, and looks and measures the same at the same pixel."""
        own_px = to_pixels(pair.rays, pair.new_camera).mT[:, :, None]
        similarity = self._sample(pair.similarity, own_px.flatten(0, 1)[:, None]).view_as(pair.nearness)
        nearness, valid = mean_nearness(self._sample(pair.new_surface, own_px)[..., 0])
        kept = (2 - _squash((nearness / pair.nearness - 1).abs(), 0.05)) * valid * pair.measured
        return torch.cat([4 * similarity, kept, pair.nearness.clamp(max=3)], 1).detach()

    def _look(self, pair: Pair, solution: Solution, look_px: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The clues for the network, and the new view's surface there with whether it is whole."""
        centres = look_px.mT[:, :, None]
        window = self._sample(pair.similarity, (centres + self.window_px).flatten(0, 1)[:, None])
        nearness, valid = mean_nearness(self._sample(pair.new_surface, centres + self.cross_px))
        nearness, whole = nearness[:, 0].mT, (valid.amin(3) * 2 - 1).relu()

        look = to_rays(look_px, pair.new_camera)
        slope = (nearness[:, 1::2] - nearness[:, 2::2]) * pair.new_camera[:, :2, None] / (2 * _STEP_PX)
        plane = torch.cat([slope, nearness.mean(1, keepdim=True) - (slope * look).sum(1, keepdim=True)], 1)

        expected, ratio = project(solution.new_T_key, pair.rays, solution.nearness)
        clues = [
            4 * window.view(len(look_px), -1, len(_WINDOW)).mT,
            _squash(nearness / (solution.nearness * ratio) - 1, 0.05) * valid[:, 0].mT,
            _squash(to_pixels(expected, pair.new_camera) - look_px, 4),
            _squash(pair.attended_px - look_px, 4),
            _squash(solution.nearness / pair.nearness - 1, 0.2),
            _squash(ratio - 1, 0.2),
            _squash((expected - pair.rays).abs().sum(1, keepdim=True), 0.05),
            whole,
            pair.measured,
            pair.visible,
        ]
        return torch.cat(clues, 1), plane, whole

    def _sample(self, image: Tensor, pixels: Tensor) -> Tensor:
        return grid_sample(image, (pixels + 0.5) * (2 / self.size_px) - 1, align_corners=False)


class StaticHead(nn.Sequential):
    """Untrained, it takes every cell for static, and so changes no motion."""

    def __init__(self, inputs: int) -> None:
        last = convolution(16, 1, 1)
        super().__init__(convolution(inputs, 32, 1), nn.ReLU(), convolution(32, 16), nn.ReLU(), last)
        for parameter in last.parameters():
            nn.init.zeros_(parameter)

    def forward(self, input: Tensor) -> Tensor:
        return 3 + 8 * super().forward(input).float().flatten(2)


def _squash(value: Tensor, scale: float) -> Tensor:
    return 2 * value / (value.abs() + scale)
