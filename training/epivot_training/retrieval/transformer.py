"""The reranking transformer. It reads [CLS, A, SEP, B]; A and B are the patches on each view's object."""

import math
from typing import Annotated, Literal, NamedTuple

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from epivot.retrieval.describe import PATCH_SCALE
from epivot.settings import Settings
from epivot_training.layers import TransformerLayer, mlp, starting_small

_SHARPNESS = 15.0  # of the soft match, on the sum of the early and the late cosine
_MATCH_FEATURES = 32  # the columns of `_match_features`


class NetworkSettings(Settings, frozen=True):
    layers: Annotated[int, Meta(ge=0, le=24, description="Of the transformer; 0 leaves it out.")] = 2
    width: Annotated[int, Meta(ge=32, multiple_of=32, description="Of its tokens; 32 for each head.")] = 32
    expansion: Annotated[int, Meta(ge=1, description="How much wider its MLPs are.")] = 2
    reads: Annotated[
        Literal["similarities", "features", "both"],
        Meta(description="Of each patch: how it compares with the other view's, or the backbone's features."),
    ] = "similarities"
    guidance: Annotated[
        Literal["none", "epi", "max_epi"], Meta(description="The loss on its last cross-attention.")
    ] = "max_epi"
    guidance_weight: Annotated[float, Meta(ge=0, description="Of that loss.")] = 0.05


class Sides(NamedTuple):
    """Fields of `Description`, for one view of each pair. A transformer uses only those that it reads."""

    cells: Tensor
    patches: Tensor | None = None  # of the last layer
    weights: Tensor | None = None
    colour_ranges: Tensor | None = None


class _Layer(TransformerLayer):
    def attend(self, tokens: Tensor, bias: Tensor | None, rows: int) -> Tensor:
        """Gives only the first `rows` tokens."""
        query, key, value = self.split(tokens)
        attended = scaled_dot_product_attention(query[:, :, :rows], key, value, bias)
        tokens = tokens[:, :rows] + self.merge(attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)


class PairTransformer(nn.Module):
    def __init__(self, channels: int, settings: NetworkSettings) -> None:
        super().__init__()
        width, reads = settings.width, settings.reads
        self.features = nn.Linear(channels, width) if reads != "similarities" else None
        self.clues = mlp(_MATCH_FEATURES, 2 * width, width) if reads != "features" else None
        self.places = nn.Linear(16, width)
        self.markers = nn.Parameter(0.3 * torch.randn(4, width))  # CLS, SEP, in A, in B
        self.layers = nn.ModuleList(
            _Layer(width, expansion=settings.expansion) for _ in range(settings.layers)
        )
        if self.clues is not None:  # how far each head leans towards patches with high cosines
            self.leanings = nn.Parameter(torch.zeros(settings.layers, width // 32, 2, 1, 1))
        self.verdict = nn.Sequential(nn.LayerNorm(width), starting_small(nn.Linear(width, 1)))

    @property
    def inputs(self) -> list[str]:
        return [
            "cells",
            *["patches"] * bool(self.features),
            *["cosines", "weights", "colour_ranges"] * bool(self.clues),
        ]

    def forward(self, a: Sides, b: Sides, cosines: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Each pair's logit, and the last raw attention from A to B and from B to A. All may share one A."""
        in_a, in_b, count = self._embed(a), self._embed(b), b.cells.shape[1]
        if self.clues is not None:
            assert cosines is not None
            from_a, from_b = _match_features(a, b, cosines)
            in_a, in_b = in_a + self.clues(from_a), in_b + self.clues(from_b)
        start, separator, of_a, of_b = self.markers[:, None, None].expand(-1, len(in_b), 1, -1)
        tokens = torch.cat([start, in_a + of_a, separator, in_b + of_b], 1)
        *first, last = self.layers
        for number, layer in enumerate(first):
            assert isinstance(layer, _Layer)
            bias = (
                None
                if cosines is None or self.clues is None
                else _across(self._attention_bias(cosines, number))
            )
            tokens = layer.attend(tokens, bias, tokens.shape[1])
        assert isinstance(last, _Layer)
        queries, keys = (part[:, :, 1:] * 32**-0.25 for part in last.split(tokens)[:2])
        a_to_b = (queries[:, :, :count] @ keys[:, :, -count:].mT).float()
        b_to_a = (queries[:, :, -count:] @ keys[:, :, :count].mT).float()
        logits = self.verdict(last.attend(tokens, None, 1)[:, 0]).squeeze(-1).float()
        return logits, a_to_b, b_to_a

    def _embed(self, side: Sides) -> Tensor:
        angles = side.cells[..., None] * math.pi / 2 * 2 ** torch.arange(4, device=side.cells.device)
        tokens = self.places(torch.cat([angles.flatten(-2).sin(), angles.flatten(-2).cos()], -1))
        if self.features is None or side.patches is None:
            return tokens
        return tokens + self.features(side.patches.float() * (side.patches.shape[-1] ** 0.5 / PATCH_SCALE))

    def _attention_bias(self, cosines: Tensor, layer: int) -> Tensor:
        early, late = (_SHARPNESS * (0.3 + self.leanings[layer])).unbind(1)
        return early * (cosines[:, :1] - 0.5) + late * (cosines[:, 1:] - 0.5)


def _across(a_to_b: Tensor) -> Tensor:
    """A bias for the whole sequence, which is zero within each view."""
    count = a_to_b.shape[-1]
    return torch.cat([pad(a_to_b, (count + 2, 0, 1, 0)), pad(a_to_b.mT, (1, count + 1, 1, 0))], 2)


def _match_features(a: Sides, b: Sides, cosines: Tensor) -> list[Tensor]:
    """How well each patch is matched, where, and in what colours. Neither the kind nor the light shows."""
    with torch.autocast(cosines.device.type, enabled=False):
        views = []
        for side in (a, b):
            assert side.weights is not None and side.colour_ranges is not None
            weights, colour_ranges = side.weights[:, None], side.colour_ranges
            colour_ranges = 4 * (colour_ranges - (weights @ colour_ranges[:, :, 0])[:, :, None]).flatten(2)
            # Columns 0 to 8 are the mean, least and most colour; 9 and 10 the place; 11 the weight.
            views.append(torch.cat([colour_ranges, side.cells, weights.mT * weights.shape[-1]], 2))
        joint, found = _SHARPNESS * (cosines[:, 0] + cosines[:, 1]), []
        matches = joint.softmax(2), joint.mT.softmax(2)
        for own, other, compared, forth, back in (
            (*views, cosines, *matches),
            (*views[::-1], cosines.mT, *matches[::-1]),
        ):
            matched, share = forth @ other, own[..., -1:].mT / own.shape[1]
            change = matched[..., :9] - own[..., :9]
            change = change - (share @ change[..., :3]).repeat(1, 1, 3)
            best = compared.amax(3).mT
            parts = [  # each scaled to vary by about 1
                own[..., :3].expand(len(joint), -1, -1),
                (own[..., 6:9] - own[..., 3:6]).expand(len(joint), -1, -1),  # how many-coloured it is
                2 * change,
                4 * change[..., :3].abs(),
                matched[..., 9:],
                2 * (matched[..., 9:11] - own[..., 9:11]),
                own[..., -1:].expand(len(joint), -1, -1),
                6 * (best - 0.7),
                10 * (best - share @ best),
                6 * (best - compared.mean(3).mT) - 2,
                3 * (forth * back.mT).sum(2, keepdim=True),  # whether the match is mutual
                2 * forth.amax(2, keepdim=True),  # and how distinct
            ]
            found.append(torch.cat(parts, 2))
        return found
