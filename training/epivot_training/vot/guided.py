"""The shipped network: a small VOT whose cross-attention is taught by true matches.

Joint layers see both views and the action token. The token gives a first motion; cross-attention gives a
match for each cell. Rounds of local matching then correct both, through a solver that is part of the graph.
"""

from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pixel_shuffle

from epivot.odometry.preprocess import ViewSettings
from epivot.odometry.propose import NO_ACTION
from epivot.settings import Settings
from epivot_training.layers import Residual, TransformerLayer, convolution, mlp, starting_small
from epivot_training.vot import guided_losses
from epivot_training.vot.encoder import (
    CELL_PX,
    CELL_WIDTH,
    TOKEN_WIDTH,
    Encoder,
    cell_nearness,
    to_pixels,
    to_rays,
)
from epivot_training.vot.matcher import Matcher, Pair
from epivot_training.vot.network import Network, Pairs, Tensors
from epivot_training.vot.solver import (
    MAX_NEARNESS,
    MIN_NEARNESS,
    Solution,
    Solver,
    eliminate,
    invert_pose,
    move,
    project,
)

_SOLVER_STEPS = (2, 1, 1)  # in each round of matching


class GuidedSettings(Settings, frozen=True):
    view: ViewSettings = ViewSettings()
    layers: Annotated[int, Meta(ge=1, description="Transformer layers over both views.")] = 5
    guidance: Annotated[float, Meta(ge=0, description="Weight of the match and epipolar losses.")] = 1.0


class GuidedVot(Network):
    def __init__(self, settings: GuidedSettings) -> None:
        super().__init__()
        self.view, self.guidance = settings.view, settings.guidance
        self.encoder = Encoder(settings.view)
        self.action_tokens = nn.Parameter(torch.randn(NO_ACTION + 1, TOKEN_WIDTH))
        self.roles = nn.Parameter(0.2 * torch.randn(2, TOKEN_WIDTH))
        self.joint = nn.ModuleList(TransformerLayer(TOKEN_WIDTH) for _ in range(settings.layers))
        self.norm = nn.LayerNorm(TOKEN_WIDTH)
        self.head = mlp(TOKEN_WIDTH, 256, 12)
        self.attention = CrossAttention()
        self.matchers = nn.ModuleList(Matcher(settings.view) for _ in _SOLVER_STEPS)
        self.solver = Solver()
        self.doubt = mlp(TOKEN_WIDTH + CELL_WIDTH + 6, 128, 8)
        self._losses = guided_losses.losses
        starting_small(self.head[-1])
        starting_small(self.doubt[-1])
        self.register_load_state_dict_pre_hook(_add_static_heads)

    def encode(self, rgb: Tensor, depth_m: Tensor, intrinsics: Tensor, sensors: Tensor) -> Tensors:
        return self.encoder(rgb, depth_m, intrinsics, sensors)

    def relate(self, key: Tensors, new: Tensors, action: Tensor) -> Tensors:
        tokens = self.joint_input(key, new, action)
        for layer in self.joint:
            tokens = layer(tokens)
        tokens = self.norm(tokens)
        centres_px = self.encoder.centres_px
        state, found = self.attention(
            torch.cat(tokens[:, 1:].chunk(2, 1)), torch.cat([key["cells"], new["cells"]]), centres_px
        )
        similarity = (avg_pool2d(key["fine"], 2).flatten(2).mT @ new["fine"].flatten(2)).float()

        with _single_precision(tokens):
            twist, certainty = self.head(tokens[:, 0]).split(6, 1)
            nearness, measured = cell_nearness(key["surface"])
            pair = Pair(
                rays=to_rays(centres_px, key["camera"]),
                nearness=torch.where(measured > 0, nearness, found["nearness"].detach()).clamp(
                    MIN_NEARNESS, MAX_NEARNESS
                ),
                measured=measured,
                visible=found["visible"],
                attended_px=found["attended_px"],
                similarity=similarity.view(-1, 1, *new["fine"].shape[2:]),
                new_surface=new["surface"],
                new_camera=new["camera"],
                prior_weight=30 * (5 * (certainty / 5).tanh()).exp(),
            )
            first = move(0.3 * twist, torch.eye(3, 4, device=twist.device)[None])
        solution = Solution(first, pair.nearness, torch.zeros_like(twist))
        motions, matches, statics, look_px = [first], [], [], pair.attended_px
        for matcher, steps in zip(self.matchers, _SOLVER_STEPS, strict=True):
            # Each round learns to improve on what it is given, not to change what it is given.
            solution = Solution(*(part.detach().contiguous() for part in solution))
            state, evidence, static = matcher(state, pair, solution, look_px.detach().contiguous())
            with _single_precision(tokens):
                for _ in range(steps):
                    solution, information = self.solver(solution, pair.rays, evidence)
                look_px = to_pixels(
                    project(solution.new_T_key, pair.rays, solution.nearness)[0], new["camera"]
                )
            motions.append(solution.new_T_key)
            matches.append(evidence.match)
            statics.append(static)

        with _single_precision(tokens):
            summary = torch.cat([tokens[:, 0], state.float().mean((2, 3))], 1)
            covariance, overlap_logit = self._uncertainty(summary, information.detach())
            key_T_new = nn.functional.pad(invert_pose(solution.new_T_key), (0, 0, 0, 1))
        return {
            **found,
            "key_T_new": key_T_new + (torch.arange(16, device=twist.device) == 15).view(4, 4),
            "covariance": covariance,
            "overlap": overlap_logit.sigmoid(),
            "key_depth_m": 1 / solution.nearness.view(-1, *state.shape[2:]),
            "key_static": static.sigmoid().view(-1, *state.shape[2:]),
            "static_logits": torch.cat(statics, 1),
            "overlap_logit": overlap_logit,
            "motions": torch.stack(motions, 1),
            "matches": torch.stack(matches, 1),
        }

    def joint_input(self, key: Tensors, new: Tensors, action: Tensor) -> Tensor:
        token = (action @ self.action_tokens)[:, None].float()
        return torch.cat([token, key["tokens"] + self.roles[0], new["tokens"] + self.roles[1]], 1)

    def losses(self, pairs: Pairs) -> Tensors:
        outputs = self.predict(pairs)
        with _single_precision(pairs.rgb):
            return self._losses(outputs, pairs, self.encoder.centres_px, self.guidance)

    @property
    def layers(self) -> list[nn.Module]:
        return [
            part
            for part in self.modules()
            if isinstance(part, nn.Conv2d | nn.ReLU | Residual | TransformerLayer)
        ]

    def compile(self) -> None:  # type: ignore[override]
        """Part by part: repeated parts compile once, in a fraction of the time that the whole would take."""
        for part in (self.encoder, *self.joint, self.attention, *self.matchers, self.solver):
            part.compile(dynamic=False)
        self._losses = torch.compile(self._losses, dynamic=False)

    def _uncertainty(self, summary: Tensor, information: Tensor) -> tuple[Tensor, Tensor]:
        """The solver takes its evidence for independent, so its covariance is scaled and given a floor."""
        unit = torch.eye(6, device=summary.device)
        inverse, pivots = eliminate(torch.cat([information, unit.expand_as(information)], 2))
        doubts = self.doubt(torch.cat([summary, pivots.clamp(min=1e-3).log() / 4 - 3], 1))
        floor, scale, overlap_logit = doubts.split([6, 1, 1], 1)
        variances = (12 * (torch.cat([floor, scale], 1) / 4).tanh()).exp()[:, :, None]
        return inverse * variances[:, 6:] + unit * 1e-4 * (variances[:, :6] + 1e-4), overlap_logit[:, 0]


class CrossAttention(nn.Module):
    """Brings the tokens back to cells, where each attends to the other view's cells or to "not visible"."""

    def __init__(self) -> None:
        super().__init__()
        self.spread = nn.Linear(TOKEN_WIDTH, 4 * CELL_WIDTH)
        self.mix = Residual(convolution(CELL_WIDTH, 32), nn.ReLU(), convolution(32, CELL_WIDTH, 1))
        self.describe = convolution(CELL_WIDTH, CELL_WIDTH, 1)
        self.output = starting_small(convolution(CELL_WIDTH, 2, 1))

    def forward(self, tokens: Tensor, cells: Tensor, centres_px: Tensor) -> tuple[Tensor, Tensors]:
        spread = self.spread(tokens).mT.unflatten(2, (cells.shape[2] // 2, -1))
        cells = self.mix(cells + pixel_shuffle(spread, 2))
        key, new = self.describe(cells).flatten(2).chunk(2)
        logits = (key.mT @ new).float() / 8
        hidden, log_nearness = self.output(cells).float().flatten(2).split(1, 1)

        with _single_precision(cells):
            shares = torch.cat([logits, 4 * hidden.chunk(2)[0].mT], 2).softmax(2)
            # The mean of the cubed shares follows the peak like an argmax, but smoothly.
            peak = (3 * logits).softmax(2) @ (centres_px.mT / CELL_PX)
        return cells.chunk(2)[0], {
            "logits": logits,
            "hidden_logits": 4 * hidden,
            "visible": 1 - shares[:, :, -1:].mT.detach(),
            "attended_px": CELL_PX * peak.mT.detach(),
            "nearness": 0.4 * (4 * (log_nearness.chunk(2)[0] / 4).tanh()).exp(),
        }


def _add_static_heads(network: nn.Module, weights: Tensors, *_: object) -> None:
    """Checkpoints of format 1 have none."""
    if not any(".static." in name for name in weights):
        weights.update({name: value for name, value in network.state_dict().items() if ".static." in name})


def _single_precision(like: Tensor) -> torch.autocast:
    return torch.autocast(like.device.type, enabled=False)
